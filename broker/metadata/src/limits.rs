//! This crate's bounds and timings.

/// What a queue in a memory group may hold, where no setting says.
pub const MEMORY_QUEUE_BYTES: u64 = 64 << 20;
/// How many pods a queue asks for. Apply reads it, so it is part of the stored format.
pub(crate) const DEFAULT_MEMBERS: u8 = 3;
/// How many pods vote on the topology. More would only slow each change.
pub(crate) const TOPOLOGY_VOTERS: usize = 5;
