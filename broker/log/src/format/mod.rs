//! The bytes on disk, as `docs/storage.md` lays them out. Decoders give `None` for malformed input and never panic.

pub mod batch;
mod codec;
mod live_set;
pub mod manifest;
mod record;
pub mod stop;
pub mod summary;

use std::ops::Range;

pub use live_set::{LiveSet, LiveSetBuilder};
pub use record::{Carried, ImportId, Record, Run};

/// The format version of the segments. The manifest has the cluster version that is needed to read their contents.
const SEGMENT_VERSION: u32 = 1;

pub type SegmentId = u32;

/// Where a record is, its header included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub segment: SegmentId,
    pub offset: u32,
    pub length: u32,
}

impl Place {
    pub fn end(&self) -> u64 {
        u64::from(self.offset) + u64::from(self.length)
    }
}

/// A record that holds bodies: an entry, or bodies carried forward from a range of entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub entries: Range<u64>,
    pub place: Place,
    pub bodies: u32,
}
