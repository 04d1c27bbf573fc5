//! This crate's bounds.

use std::ops::RangeInclusive;

use crate::amount::Amount;

/// An entry takes no more batches at this size, so that one sync does not delay other publishers for long.
pub const ENTRY_BYTES: usize = 2 << 20;
/// Towards [`ENTRY_BYTES`] each message counts as this much more, since the cost of small messages follows their
/// number.
pub const ENTRY_BYTES_PER_MESSAGE: usize = 128;

/// How many messages a consumer with a filter is asked to scan at a time.
pub(crate) const SCAN_MESSAGES: u64 = 1024;

/// Competing consumers take one message a turn, until the backlog is enough for each to have this many turns.
pub(crate) const TURNS_PER_BACKLOG: u64 = 32;

/// The most that one of several competing consumers takes in a turn.
pub(crate) const TURN_MESSAGES: u64 = 64;

/// How often one dispatch of a queue may look for a message in vain. It then goes on a millisecond later.
pub(crate) const SEARCH_STEPS: u64 = 8192;
/// How many messages' priorities one such step reads.
pub(crate) const SEARCH_STEP_MESSAGES: u64 = 128;
/// With fewer keyed consumers than this on a queue, asking each costs less than reading every message's keys.
pub(crate) const KEYED_CONSUMERS: usize = 4;
/// How long a pod has to say what its consumers hold, after an election or a lost connection to the leader.
pub const GRACE_MS: u64 = 1000;

/// After a check for overdue deliveries, the next is put off by a millisecond for each this many ranges that it
/// checked.
pub(crate) const TIMEOUT_CHECKS_PER_MS: u64 = 1000;

/// How many separate ranges a relay remembers a browser to have seen. Beyond this the oldest gap is closed, so after an
/// election the browser skips it.
pub(crate) const BROWSED_RANGES: usize = 1024;

/// The dead letters that one queue offers at a time. The first may be larger by itself.
pub(crate) const OFFER: Amount = Amount { messages: 1024, bytes: 1 << 20 };

/// One page of a group's export. Its last message may be larger by itself.
pub(crate) const EXPORT_PAGE: Amount = Amount { messages: 4096, bytes: 1 << 20 };

/// The messages that one listing has. The first may be larger by itself.
pub(crate) const LISTING: Amount = Amount { messages: 1024, bytes: 4 << 20 };

/// How far the dead letters of one queue may get ahead of their forwarding, before the queue is slowed.
pub(crate) const FORWARDING_LAG: Amount = Amount { messages: OUTBOX.messages / 4, bytes: OUTBOX.bytes / 4 };

/// How many messages of one group key a consumer is sent before its other keys have their turns.
pub(crate) const KEY_TURN_MESSAGES: u64 = 64;

/// How many group keys a queue ties to consumers. Further ones go by their hash. Consuming frees no ties, so once a Raft
/// group has [`TIES_PER_GROUP`], its queues stop at [`TIES_IN_ANY_QUEUE`].
pub(crate) const TIES_PER_QUEUE: u64 = 1 << 16;
pub(crate) const TIES_PER_GROUP: u64 = 1 << 18;
pub(crate) const TIES_IN_ANY_QUEUE: u64 = 1 << 10;

/// A new key goes to the consumer with the fewest keys among this many, so that tying it takes no longer with thousands.
pub(crate) const TIE_CANDIDATES: usize = 32;

/// How many group keys may be parked for each consumer, and for four at least. A parked key takes a few hundred bytes.
pub(crate) const PARKED_KEYS_PER_CONSUMER: u64 = 8192;

/// How many consecutive messages' holders may wait to be indexed by key. All of them are indexed in one step.
pub(crate) const RECENT_HOLDS: usize = 1 << 14;

/// What a search has passed over is forgotten once it is this much more than twice what waits.
pub(crate) const STALE_RANKS: u64 = 4096;

/// For each message that a filtered consumer is sent, it may look again at this many that it has passed over.
pub(crate) const PASSED_PER_DISPATCHED: u64 = 8;

/// How many keys that hold a queue up are reported, and among how many messages they are looked for.
pub(crate) const REPORTED_KEYS: usize = 10;
pub(crate) const REPORTED_KEY_SEARCH: usize = 8192;
pub(crate) const REPORTED_KEY_CHARACTERS: usize = 100;

/// How many replaced last values are kept for browsers while their queue cannot dispatch.
pub(crate) const REPLACED_FOR_BROWSERS: usize = 1 << 15;

/// A message with more application properties than this gets an index of them while its keys are read.
pub(crate) const UNINDEXED_PROPERTIES: usize = 32;

/// What a key takes in a queue's memory, besides its bytes.
pub(crate) const KEY_OVERHEAD_BYTES: u64 = 80;

// Apply reads the constants below, so they are part of the stored format: replicas that differed in one would diverge.
// To change one, branch on the state's cluster version.

/// The annotations that `modified` outcomes may add to one message.
pub const MESSAGE_ANNOTATION_BYTES: usize = 16 << 10;

/// The annotations that `modified` outcomes may add to one queue's messages, which are held in memory.
pub const QUEUE_ANNOTATION_BYTES: usize = 8 << 20;

/// How much of annotations one command may read to merge them. Since version 2.
pub(crate) const MERGED_ANNOTATION_BYTES: usize = QUEUE_ANNOTATION_BYTES;
/// The most that the bookkeeping for one message takes, counted wherever memory is bounded.
pub const MESSAGE_OVERHEAD_BYTES: u64 = 64;

/// How many ranges of one queue's messages expire, and how many end their delay, in one entry.
pub(crate) const ADVANCE_STEPS: usize = 4096;

/// How many messages of one queue expire, and how many a ring drops, for one command. Each range counts as
/// [`REMOVED_RANGE_COST`] more. Since version 2.
pub(crate) const REMOVAL_STEP_MESSAGES: u64 = 1 << 17;
pub(crate) const REMOVED_RANGE_COST: u64 = 15;
/// When more dead letters than this wait, they count against their queue's limits, whatever the strategy.
pub(crate) const OUTBOX: Amount = Amount { messages: 100_000, bytes: 64 << 20 };

/// Forwarding has stalled when a dead letter has waited this long and none has left meanwhile.
pub(crate) const STALLED_OUTBOX_MS: u64 = 2000;

/// For how many source queues a target can recognize repeated dead letters. Beyond this, the least recently used is
/// forgotten.
pub(crate) const LETTER_SOURCES: usize = 4096;
/// For how many streams a queue keeps the latest replay. Beyond this the oldest is forgotten, a finished one if there is any.
pub(crate) const REPLAYED_STREAMS: usize = 16;

/// For how many source queues a target remembers the last move. Beyond this, the oldest move is forgotten.
pub(crate) const MOVE_SOURCES: usize = 4096;

/// How long a rejected message waits in a queue that keeps it, so that a consumer that rejects all does not spin.
pub const KEPT_REJECTION_DELAY_MS: u64 = 60_000;

/// The longest id or last-value key, and how much of a group key counts. Since version 2, like all that follows.
pub const KEY_BYTES: usize = 512;

/// A removal of more messages than this leaves their keys to be freed in steps.
pub(crate) const RELEASED_AT_ONCE: u64 = 1024;

/// An id is freed a sixteenth of its window after it has left it, but within these bounds.
pub(crate) const SWEEP_DELAY_MS: RangeInclusive<u64> = 500..=60_000;

/// How many branches of one queue's window are swept for one command. Each has some thousand ids.
pub(crate) const SWEPT_BRANCHES: usize = 8;
