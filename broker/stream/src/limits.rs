//! Every bound of a stream. Apply reads all but the last group, so those are part of the stored format.

/// A run has at most this many messages and bytes, unless it is a single larger message.
pub const RUN_MESSAGES: u32 = 4096;
pub const RUN_BYTES: u32 = 1 << 20;
/// Retention drops whole runs, so a run has at most one part in this many of `maxBytes`.
pub(crate) const RUNS_PER_MAX_BYTES: u64 = 16;
/// A run below both of these is small, and so worth compacting.
pub(crate) const SMALL_RUN_MESSAGES: u32 = 512;
pub(crate) const SMALL_RUN_BYTES: u32 = 64 << 10;
pub const NAMED_READERS: usize = 1000;

/// A compaction is due once this many runs follow the oldest small one.
pub const COMPACTION_DUE_RUNS: usize = 1024;
/// One compaction looks at no more runs than this, and ends once it has [`RUN_BYTES`] to write.
pub(crate) const COMPACTION_RUNS: usize = 8192;
/// A run is kept until its newest message is too old. So a compacted one spans at most one part in this many of
/// `maxAge`, or [`LEAST_SPAN_MS`].
pub(crate) const SPANS_PER_MAX_AGE: u64 = 1000;
pub(crate) const LEAST_SPAN_MS: u64 = 1000;
/// The runs in one answer to a query.
pub(crate) const PAGE_RUNS: usize = 256;
/// The runs in one block of the index, which is what a snapshot shares and a change copies.
pub(crate) const BLOCK_RUNS: usize = 256;
