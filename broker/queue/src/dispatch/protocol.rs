//! What a connection and a group's leader say to each other. It is plain data, so the two need not share a pod.

use std::ops::Range;

use bytes::Bytes;
use moorline_model::{Bodies, EntryIndex, QueueId};

use crate::{Command, Refused, Requeue, Route, Seq};

/// Names a consumer within its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// Takes copies, and leaves the messages.
    pub browse: bool,
    /// Is sent [`Event::Scan`], and dealt only what it answers that it wants.
    pub filtered: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Settlement {
    Accepted,
    Rejected,
    Requeued(Requeue),
}

#[derive(Clone, Debug)]
pub enum Request {
    /// Answered by [`Event::Enqueued`], in order.
    Enqueue {
        sequence: u64,
        bodies: Bodies,
        routes: Vec<Route>,
    },
    Subscribe {
        consumer: ConsumerId,
        queue: QueueId,
        reading: Reading,
    },
    /// `limit` counts all that the consumer has ever been dealt, so deliveries on their way cannot confuse it. With
    /// `drain`, running out of messages short of the limit is answered by [`Event::Drained`] with that number.
    Credit {
        consumer: ConsumerId,
        limit: u64,
        drain: Option<u64>,
    },
    /// Answers [`Event::Scan`].
    Scanned {
        consumer: ConsumerId,
        wanted: Vec<Range<Seq>>,
    },
    Settle {
        consumer: ConsumerId,
        messages: Range<Seq>,
        settlement: Settlement,
    },
    /// Ends a consumer. Of what it holds, `sent` gets the settlement and the rest goes back as unsent.
    Cancel {
        consumer: ConsumerId,
        sent: Vec<Range<Seq>>,
        settlement: Settlement,
    },
    /// Proposes a command on behalf of the topology or an administrator.
    Execute(Command),
    /// Answered by [`Event::Synced`] once all that the stream asked for before is committed.
    Sync {
        token: u64,
    },
    /// Ends the stream. What its consumers still hold has failed.
    Close,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Enqueued {
        sequence: u64,
        refused: Vec<Refused>,
    },
    /// The batch was not stored, because the group expected another.
    OutOfSequence {
        sequence: u64,
        expected: u64,
    },
    Dealt {
        consumer: ConsumerId,
        deliveries: Vec<Delivery>,
    },
    Scan {
        consumer: ConsumerId,
        candidates: Vec<Delivery>,
    },
    /// The consumer's limit now stands at what it has been dealt.
    Drained {
        consumer: ConsumerId,
        drain: u64,
    },
    Synced {
        token: u64,
    },
}

/// Consecutive messages with the same history, whose bodies lie side by side from `ordinal` in `entry`.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub messages: Range<Seq>,
    pub entry: EntryIndex,
    pub ordinal: u32,
    /// The publisher's [`StreamId::origin`](crate::StreamId::origin).
    pub origin: u32,
    pub delivery_count: u32,
    pub first_acquirer: bool,
    /// See [`Route::unfiltered`].
    pub unfiltered: bool,
    pub annotations: Option<Bytes>,
}
