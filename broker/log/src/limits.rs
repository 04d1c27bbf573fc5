//! Every bound of the log.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The bounds that a caller may choose. None of them is part of the stored format.
#[derive(Clone, Debug)]
pub struct Config {
    /// A segment is sealed once it is this long, or a 128th of a small volume. At most 1 GiB.
    pub segment_bytes: u64,
    /// Memory for recently written and read entries, overhead included.
    pub cache_bytes: usize,
    /// Beyond this many purged entries with records of their own, the smallest are copied into shared records.
    pub indexed_entries: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { segment_bytes: 64 << 20, cache_bytes: 16 << 20, indexed_entries: 1 << 18 }
    }
}

/// With `MAX_CHANGE_BYTES`, this keeps every offset in a segment below 4 GiB.
pub const MAX_SEGMENT_BYTES: u64 = 1 << 30;
/// The most that one call may write.
pub const MAX_CHANGE_BYTES: usize = 1 << 30;
/// A batch takes no further change once it is this long, or fills its segment.
pub const BATCH_BYTES: usize = 8 << 20;
/// Shorter data is copied into the batch's buffer, which is cheaper than a slice of its own in the write.
pub const OWN_SLICE_BYTES: usize = 8 << 10;
/// A real file is written in whole blocks of this size.
pub const BLOCK_BYTES: usize = 4096;
/// When a batch shorter than `SMALL_BATCH_BLOCKS` lengthens its file, up to `PREALLOCATED_BLOCKS` of zeros are written
/// after it.
pub const SMALL_BATCH_BLOCKS: usize = 8;
pub const PREALLOCATED_BLOCKS: usize = 64;
/// A write of at least `DIRECT_BYTES` bypasses the page cache, in pieces of at most `STAGING_BYTES`.
pub const DIRECT_BYTES: usize = 64 << 10;
pub const STAGING_BYTES: usize = 2 << 20;
pub const MAX_MANIFEST_BYTES: u64 = 256 << 20;

pub const MAX_OPEN_FILES: usize = 32;
/// How much one read fetches, unless a single record is longer.
pub const READ_BYTES: usize = 256 << 10;
pub const READ_AHEAD_RECORDS: usize = 2048;
/// What the cache charges for a record, and for each batch in it, beyond their contents.
pub const CACHE_RECORD_OVERHEAD_BYTES: usize = 256;
pub const CACHE_BATCH_OVERHEAD_BYTES: usize = 128;
/// A lookup in a live set decodes at most this many ranges before the one that it wants. It is part of the format.
pub const LIVE_SET_BLOCK_RANGES: usize = 128;

/// A segment is sparse when less than one part in this many is needed.
pub const SPARSE_PARTS: u64 = 2;
/// While space is low, a segment is emptied for as little as one part in this many of a full one.
pub const SCARCE_GAIN_PARTS: u64 = 32;
/// A segment is nearly dead when less than one part in this many is needed.
pub const NEARLY_DEAD_PARTS: u64 = 8;
/// A segment is copied without being measured first when, by the count of its bodies, less than one part in this many
/// is needed.
pub const PRESUMED_SPARSE_PARTS: u64 = 64;
/// A nearly dead active segment is sealed once it is this long, or half a segment.
pub const EARLY_ROLL_BYTES: u64 = 1 << 20;
/// The log is busy while it has written one part in this many of a segment, since the tick before the last.
pub const BUSY_PARTS: u64 = 8;
/// A busy log keeps up to `MAX_SPARES` released segments to write over, if the volume has room for
/// `SPARES_NEED_FREE_SEGMENTS` more.
pub const MAX_SPARES: usize = 3;
pub const SPARES_NEED_FREE_SEGMENTS: u64 = 8;
/// A file's blocks are freed this many bytes at a time.
pub const SHRINK_STEP_BYTES: usize = 2 << 20;
/// One step of copying forward ends at either of these.
pub const COPY_STEP_BYTES: usize = 1 << 20;
pub const COPY_STEP_RECORDS: usize = 8192;
/// Live records that lie at most this far apart are fetched by one read.
pub const COPY_GAP_BYTES: u64 = 16 << 10;
/// Live bodies go to a cold segment if they take one part in this many of a full segment, and at least
/// `LEAST_COLD_BYTES`. Fewer cost less to copy with the writer's next batch than a sync and a summary of their own.
pub const COLD_PARTS: u64 = 256;
pub const LEAST_COLD_BYTES: u64 = 128;
/// A step also ends at one part in this many of a segment, which bounds how far a cold one exceeds its size.
pub const COLD_STEP_PARTS: u64 = 4;
/// A busy log writes this many segments between finding one sparse and copying it to a cold segment. By then a queue
/// has consumed most of what it had there.
pub const AGING_SEGMENTS: u64 = 4;
/// A segment is short at under one part in this many of a full one. Beyond `MAX_SHORT_SEGMENTS` they are merged.
pub const SHORT_PARTS: u64 = 8;
pub const MAX_SHORT_SEGMENTS: usize = 16;
/// A record of carried bodies takes no further entry once it is this long.
pub const CARRIED_RECORD_BYTES: usize = 256 << 10;
/// Towards that, each run counts as this much more, which is about what it takes once it is read.
pub const CARRIED_RUN_BYTES: usize = 128;
/// Entries of this size or more keep their own records, since sharing one would save little of the index.
pub const SMALL_ENTRY_BYTES: u64 = 32 << 10;

/// How often the maintenance thread scrubs a little, measures free space, and asks for a sync marker after the last
/// batch.
pub const TICK: Duration = Duration::from_secs(1);
pub const SCRUB_TICK_BYTES: u32 = 2 << 20;
/// The pause between two passes of the scrub.
pub const SCRUB_PAUSE_TICKS: u32 = 6 * 3600;

/// The reserve is one part in this many of the volume.
pub const VOLUME_PARTS: u64 = 16;
/// A segment is at most one part in this many. Space comes back a segment at a time, so the reserve must hold several.
pub const SEGMENT_VOLUME_PARTS: u64 = 8 * VOLUME_PARTS;
/// The space kept for settlements, votes and copying forward. Room for snapshots comes on top.
pub const RESERVE_BYTES: RangeInclusive<u64> = 4 << 20..=512 << 20;
/// The writer looks at free space whenever it has written this much.
pub const SPACE_CHECK_BYTES: u64 = 512 << 10;

/// How many torn ends of the log are kept, and how much of each. No batch is longer.
pub(crate) const TORN_FILES: usize = 4;
pub(crate) const TORN_BYTES: u64 = 32 << 20;
