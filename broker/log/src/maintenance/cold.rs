//! Writes cold segments, which hold only carried records. This is the generational cleaning of log-structured file
//! systems: bodies that outlived their neighbours are kept apart from new traffic, so their segment stays dense.
//!
//! A *copy* appends the live bodies of one source to a cold segment, a synced batch at a time, and ends with a summary
//! of the whole segment. The writer then appends the record that adopts it. The invariants:
//!
//! - Nothing refers to the new bytes until that record is synced, so the source stays needed until then. Recovery cuts
//!   off what was not adopted. Adopted bytes never change.
//! - A carried record holds every body of its range that can still be needed: the range is purged, and later snapshots
//!   of a lineage only drop bodies from it. So a copy stays right across snapshots, and it does not matter which of two
//!   copies recovery applies last. A removal or a full import changes the lineage, which voids the copy.
//! - A cold segment's id was never used before, and lies below that of the active segment in the durable manifest.

use moorline_model::Bodies;

use super::copy::{self, Cursor, LiveRecords};
use crate::error::Result;
use crate::format::batch::BatchBuilder;
use crate::format::summary::{self, Section};
use crate::format::{Holder, Record, SegmentId};
use crate::index::{Index, Segment};
use crate::limits::{COLD_STEP_PARTS, COPY_STEP_BYTES, COPY_STEP_RECORDS};
use crate::maintenance_write::MaintenanceWrite;
use crate::reader::Reader;
use crate::state::Shared;

/// Each generation has cold segments of its own. Otherwise the bodies that are kept longest would move again whenever
/// those beside them, which were only late, are consumed.
#[derive(Clone, Copy)]
pub enum Generation {
    /// From a segment with entries' own records.
    Young,
    /// From a segment of which only carried records are needed.
    Old,
}

#[derive(Default)]
pub struct ColdSegments {
    /// For each generation, the segment that takes its next copy. A restart begins new ones.
    open: [Option<Segment>; 2],
    copy: Option<ColdCopy>,
}

struct ColdCopy {
    source: Segment,
    generation: Generation,
    /// As far as it is synced.
    target: Segment,
    cursor: Cursor,
    added: Vec<Section>,
}

impl ColdSegments {
    pub fn is_open(&self, id: SegmentId) -> bool {
        self.open.iter().flatten().any(|segment| segment.id == id)
    }

    /// The target of the copy that is under way.
    pub fn being_written(&self) -> Option<SegmentId> {
        self.copy.as_ref().map(|copy| copy.target.id)
    }

    /// Adds nothing more to a segment, which is about to be emptied or released.
    pub fn close(&mut self, id: SegmentId) {
        self.open.iter_mut().for_each(|open| _ = open.take_if(|segment| segment.id == id));
    }

    /// Begins a copy, or asks for the roll that leaves an id for its target.
    pub fn begin(
        &mut self,
        shared: &Shared,
        source: Segment,
        generation: Generation,
    ) -> Result<Option<MaintenanceWrite>> {
        self.close(source.id);
        let target = match self.open[generation as usize].take() {
            Some(open) => open,
            None => {
                let mut state = shared.state.lock();
                state.skips_ids = true;
                let Some(id) = state.unused_id.take() else {
                    return Ok(Some(MaintenanceWrite::Roll(state.index.active.id)));
                };
                drop(state);
                let segment = Segment::empty(id, (shared.folder.random)());
                shared.folder.create_segment(segment)?;
                shared.status.lock().count_cold_write(segment.length.into());
                segment
            }
        };
        self.copy = Some(ColdCopy { source, generation, target, cursor: Cursor::START, added: Vec::new() });
        Ok(None)
    }

    /// Writes and syncs one batch of the copy that is under way. After the last, asks for its adoption.
    pub fn step(&mut self, shared: &Shared) -> Result<Option<MaintenanceWrite>> {
        let Some(mut copy) = self.copy.take() else { return Ok(None) };
        let Segment { id, salt, length } = copy.target;
        let mut batch = BatchBuilder::new(id, salt, length);
        let is_whole = copy.add_bodies(shared, &mut batch)?;
        let is_full = u64::from(length + batch.length()) >= shared.segment_bytes;
        let summary = (is_whole || is_full).then(|| copy.summarize(&shared.state.lock().index));
        let summary = summary.map(|summary| batch.push(&summary));

        let file = shared.folder.segment(id)?;
        file.write(length, &mut batch.finish())?;
        file.sync()?;
        copy.target.length += batch.length();
        shared.status.lock().count_cold_write(batch.length().into());

        let Some(summary) = summary else {
            self.copy = Some(copy);
            return Ok(None);
        };
        self.open[copy.generation as usize] = (!is_full).then_some(copy.target);
        Ok(Some(MaintenanceWrite::Adopt(Record::Adopt { summary, salt, added: copy.added })))
    }
}

impl ColdCopy {
    /// Adds up to a step of bodies. True if the source has no more.
    fn add_bodies(&mut self, shared: &Shared, batch: &mut BatchBuilder) -> Result<bool> {
        let mut left_bytes = COPY_STEP_BYTES.min((shared.segment_bytes / COLD_STEP_PARTS).max(1) as usize);
        while let Some(needed) = self.next_records(shared) {
            if left_bytes == 0 {
                return Ok(false);
            }
            let LiveRecords { group, lineage, .. } = needed;
            let mut section = Section { group, entries: Vec::new(), lineage, carried: Vec::new() };
            let mut reader = Reader::new(&shared.folder, self.source)?;
            for carried in copy::read_copies(&mut reader, &needed, &mut left_bytes)? {
                let (entries, record) = (carried.entries.clone(), Record::Carried { group, carried });
                self.cursor = Cursor { group, entry: entries.end };
                let bodies = record.batches().map(Bodies::len).sum();
                section.carried.push(Holder { entries, place: batch.push(&record), bodies });
            }
            match self.added.last_mut().filter(|last| (last.group, last.lineage) == (group, lineage)) {
                Some(last) => last.carried.extend(section.carried),
                None => self.added.push(section),
            }
        }
        Ok(true)
    }

    /// A snapshot is left in the source. It is soon replaced, and moves with the writer's batches.
    fn next_records(&self, shared: &Shared) -> Option<LiveRecords> {
        let index = &shared.state.lock().index;
        copy::live_records(index, self.source.id, self.cursor, COPY_STEP_RECORDS).find(|it| !it.holders.is_empty())
    }

    fn summarize(&self, index: &Index) -> Record {
        let mut out = Vec::new();
        for (&id, group) in &index.groups {
            let carried: Vec<_> = group.carried_in(self.target.id, 0).collect();
            if let Some(lineage) = group.lineage().filter(|_| !carried.is_empty()) {
                summary::encode_section(&mut out, id, std::iter::empty(), lineage, &carried);
            }
        }
        for Section { group, lineage, carried, .. } in &self.added {
            summary::encode_section(&mut out, *group, std::iter::empty(), *lineage, carried);
        }
        Record::Summary { encoded: out.into() }
    }
}
