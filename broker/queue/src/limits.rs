//! This crate's bounds.

/// An entry stops taking batches at this size, so that no sync keeps the others waiting for long.
pub const ENTRY_BYTES: usize = 1 << 20;

/// The annotations that `modified` outcomes may add to one message.
pub const MESSAGE_ANNOTATION_BYTES: usize = 16 << 10;

/// The annotations that `modified` outcomes may add to one queue's messages, which are held in memory.
pub const QUEUE_ANNOTATION_BYTES: usize = 8 << 20;

/// The most that the bookkeeping for one message takes, counted wherever memory is bounded.
pub const MESSAGE_OVERHEAD_BYTES: u64 = 64;

/// How many messages a consumer with a filter is asked to look at in one go.
pub(crate) const SCAN_MESSAGES: u64 = 1024;

/// Competing consumers take turns one message at a time, until there are enough messages for this many rounds.
pub(crate) const DEALING_ROUNDS: u64 = 32;

/// The most that one of several competing consumers takes in a turn.
pub(crate) const TURN_MESSAGES: u64 = 64;
