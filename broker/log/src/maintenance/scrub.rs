use crate::error::Result;
use crate::format::SegmentId;
use crate::format::batch::SEGMENT_HEADER_BYTES;
use crate::limits::{SCRUB_PAUSE_TICKS, SCRUB_TICK_BYTES};
use crate::reader::Reader;
use crate::state::Shared;

/// Checks every checksum in the log, a little at a time, so that damage is found before the data is wanted.
#[derive(Default)]
pub struct Scrub {
    segment: SegmentId,
    /// The next batch, or 0 for the segment's header.
    offset: u32,
    pause_ticks: u32,
}

impl Scrub {
    pub fn tick(&mut self, shared: &Shared) -> Result<()> {
        if self.pause_ticks > 0 {
            self.pause_ticks -= 1;
            return Ok(());
        }
        let Some(segment) = shared.state.lock().index.segments_from(self.segment).next() else {
            *self = Self { pause_ticks: SCRUB_PAUSE_TICKS, ..Self::default() };
            return Ok(());
        };
        let mut reader = Reader::new(&shared.folder, segment)?;
        if segment.id != self.segment || self.offset == 0 {
            reader.check_header()?;
            (self.segment, self.offset) = (segment.id, SEGMENT_HEADER_BYTES);
        }
        let stop = segment.length.min(self.offset.saturating_add(SCRUB_TICK_BYTES));
        while self.offset < stop {
            self.offset += reader.batch(self.offset)?.header.length;
        }
        if self.offset == segment.length {
            (self.segment, self.offset) = (segment.id.saturating_add(1), 0);
        }
        Ok(())
    }
}
