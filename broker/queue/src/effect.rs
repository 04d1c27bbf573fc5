use std::ops::Range;

use moorline_model::QueueId;

use crate::{Seq, StreamId};

/// What applying a command did. Followers have no use for these.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Configured {
        queue: QueueId,
    },
    Deleted {
        queue: QueueId,
    },
    Stored {
        queue: QueueId,
        messages: Range<Seq>,
    },
    /// Messages went without a consumer's word: a ring overflowed, or the queue was purged.
    Dropped {
        queue: QueueId,
        messages: Range<Seq>,
    },
    /// One for each `Return` command, with those of its messages that the queue still has.
    Returned {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
    },
    /// One for each `Enqueue` command that was its stream's next.
    Enqueued {
        stream: StreamId,
        sequence: u64,
        refused: Vec<Refused>,
    },
    /// An `Enqueue` was a repeat or left a gap, and stored nothing.
    OutOfSequence {
        stream: StreamId,
        sequence: u64,
        expected: u64,
    },
}

/// Messages of a batch that one queue did not take.
#[derive(Clone, Debug, PartialEq)]
pub struct Refused {
    pub queue: QueueId,
    pub positions: Range<u32>,
    pub reason: Refusal,
}

/// Each limit comes with its value, for the publisher to be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoSuchQueue,
    MaxMessages(u64),
    MaxBytes(u64),
    MaxMessageBytes(u64),
}
