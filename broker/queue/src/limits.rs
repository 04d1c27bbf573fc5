//! This crate's bounds.

use crate::amount::Amount;

/// An entry stops taking batches at this size, so that no sync keeps the others waiting for long.
pub const ENTRY_BYTES: usize = 2 << 20;
/// There each message counts as this much more, since small ones take their time by number.
pub const ENTRY_BYTES_PER_MESSAGE: usize = 128;

/// How many messages a consumer with a filter is asked to look at in one go.
pub(crate) const SCAN_MESSAGES: u64 = 1024;

/// Competing consumers take turns one message at a time, until there are enough messages for this many rounds.
pub(crate) const DEALING_ROUNDS: u64 = 32;

/// The most that one of several competing consumers takes in a turn.
pub(crate) const TURN_MESSAGES: u64 = 64;

/// How long a pod has to say what its consumers hold, after an election or a broken link.
pub const GRACE_MS: u64 = 1000;

/// After looking for overdue deliveries, a queue rests a millisecond for each so many that it had to look at.
pub(crate) const TIMEOUT_CHECKS_PER_MS: u64 = 1000;

/// The separate stretches that a browser is remembered to have seen. Beyond it, an election makes it skip the oldest gap.
pub(crate) const BROWSED_RANGES: usize = 1024;

/// The dead letters that one queue offers at a time. The first may be larger by itself.
pub(crate) const OFFER: Amount = Amount { messages: 1024, bytes: 1 << 20 };

/// One page of the list of all that a group holds. Its last message may be larger by itself.
pub(crate) const STOCK_PAGE: Amount = Amount { messages: 4096, bytes: 1 << 20 };

/// The messages that one listing has. The first may be larger by itself.
pub(crate) const LISTING: Amount = Amount { messages: 1024, bytes: 4 << 20 };

/// How far the dead letters of one queue may get ahead of their forwarding, before the queue is slowed.
pub(crate) const FORWARDING_LAG: Amount = Amount { messages: OUTBOX.messages / 4, bytes: OUTBOX.bytes / 4 };

// Apply reads the rest, so they are part of the stored format: replicas that differed in one would diverge. To change
// one, branch on the state's cluster version.

/// The annotations that `modified` outcomes may add to one message.
pub const MESSAGE_ANNOTATION_BYTES: usize = 16 << 10;

/// The annotations that `modified` outcomes may add to one queue's messages, which are held in memory.
pub const QUEUE_ANNOTATION_BYTES: usize = 8 << 20;

/// The most that the bookkeeping for one message takes, counted wherever memory is bounded.
pub const MESSAGE_OVERHEAD_BYTES: u64 = 64;

/// How many stretches of one queue's messages expire, and how many wake, in one entry.
pub(crate) const ADVANCE_STEPS: usize = 4096;

/// More waiting dead letters than this count against their queue's limits, whatever the strategy.
pub(crate) const OUTBOX: Amount = Amount { messages: 100_000, bytes: 64 << 20 };

/// Forwarding has stalled when a dead letter has waited this long and none has left meanwhile.
pub(crate) const STALLED_OUTBOX_MS: u64 = 2000;

/// The queues whose dead letters one target can tell from repeats. Beyond it, the longest silent is forgotten.
pub(crate) const LETTER_SOURCES: usize = 4096;

/// The queues whose last move one target remembers. Beyond it, the one that moved longest ago is forgotten.
pub(crate) const MOVE_SOURCES: usize = 4096;

/// How long a rejected message waits in a queue that keeps it, so that a consumer that rejects all does not spin.
pub const KEPT_REJECTION_DELAY_MS: u64 = 60_000;
