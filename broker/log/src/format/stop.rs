//! Where the log ended at its last clean stop. Segments only grow, so this stays true whatever is written later.

use super::SegmentId;
use super::codec::{Decoder, Encode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    pub segment: SegmentId,
    /// Tells the segment from one of the same number in a log that has replaced this one.
    pub salt: u64,
    pub length: u32,
}

impl Stop {
    pub const MAX_BYTES: u64 = 32;

    /// How much of this segment was synced at the stop.
    pub fn length_of(self, segment: SegmentId, salt: u64) -> u32 {
        if (self.segment, self.salt) == (segment, salt) { self.length } else { 0 }
    }

    pub fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        out.number(self.segment);
        out.fixed(self.salt);
        out.number(self.length);
        out.extend(crc32fast::hash(&out).to_le_bytes());
        out
    }

    /// `None` if the file is incomplete or damaged, in which case the stop does not count as clean.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (content, checksum) = bytes.split_last_chunk()?;
        let mut input = Decoder(Some(content).filter(|_| crc32fast::hash(content) == u32::from_le_bytes(*checksum))?);
        let stop = Self { segment: input.small()?, salt: input.fixed()?, length: input.small()? };
        input.finish(stop)
    }
}
