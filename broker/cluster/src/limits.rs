//! This crate's bounds and timings.

use std::time::Duration;

/// How long settlements and delivery marks wait for an enqueue whose sync they can share.
pub(crate) const LAZY_DELAY: Duration = Duration::from_millis(4);

/// A group takes a snapshot after this much log, which bounds what a restart replays.
pub(crate) const SNAPSHOT_AFTER_BYTES: u64 = 32 << 20;

/// A large state waits for this many times its own size of log, so that snapshots stay a small part of what is written.
pub(crate) const SNAPSHOT_SPACING: u64 = 2;

/// A quiet group also takes snapshots, so that its few entries pin no segment. It spends about this much on them.
pub(crate) const QUIET_SNAPSHOT_BYTES_PER_SECOND: u64 = 1 << 20;

/// It does not wait for that once its entries keep this much of the other groups' log from being freed.
pub(crate) const PINNED_BYTES: u64 = 1 << 30;

/// How often a group looks for space to give back.
pub(crate) const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(1);

/// What temporary queues and non-durable subscriptions may hold together. From half of it, each is held to a share.
pub const MEMORY_GROUP_BYTES: u64 = 256 << 20;

/// What one of them may hold, where no setting says.
pub const MEMORY_QUEUE_BYTES: u64 = 64 << 20;

/// The memory group looks for bodies to free after taking in at least this much.
pub(crate) const SWEEP_AFTER_BYTES: u64 = 8 << 20;

/// How many pods a queue asks for.
pub(crate) const DEFAULT_MEMBERS: u8 = 3;
