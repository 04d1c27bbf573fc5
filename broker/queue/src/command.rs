//! What a data group's log holds. These types are stored by name: add variants and defaulted fields, and rename none.

use std::ops::Range;

use bytes::Bytes;
use moorline_model::{AccessType, Limits, QueueId};
use serde::{Deserialize, Serialize};

/// A message's place in its queue, counted from 0 and never reused.
pub type Seq = u64;

/// One connection's dealings with a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId {
    /// Random for each run of a pod.
    pub boot: u64,
    pub number: u64,
}

impl StreamId {
    /// A short form that is kept with every message, by which a no-local filter knows its own.
    pub fn origin(self) -> u32 {
        self.boot.wrapping_add(self.number) as u32
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueSettings {
    pub access_type: AccessType,
    pub limits: Limits,
}

/// Consecutive messages of a batch that go to one queue. It is stored without its field names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredRoute", into = "StoredRoute")]
pub struct Route {
    pub queue: QueueId,
    /// Positions in the batch.
    pub start: u32,
    pub end: u32,
    /// The subscription's filter was too costly for the publisher to wait for, so its consumer has to apply it.
    pub unfiltered: bool,
}

type StoredRoute = (QueueId, u32, u32, bool);

impl Route {
    pub fn new(queue: QueueId, positions: Range<u32>) -> Self {
        Self { queue, start: positions.start, end: positions.end, unfiltered: false }
    }
}

impl From<StoredRoute> for Route {
    fn from((queue, start, end, unfiltered): StoredRoute) -> Self {
        Self { queue, start, end, unfiltered }
    }
}

impl From<Route> for StoredRoute {
    fn from(route: Route) -> Self {
        (route.queue, route.start, route.end, route.unfiltered)
    }
}

/// An entry without its bodies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The leader's wall clock, which is the only time that applying knows.
    pub unix_ms: u64,
    pub commands: Vec<Command>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Copies the topology's intent: settings for each queue, or `None` to delete it. A version older than the last
    /// one applied is passed over, so a late copy cannot undo a newer one.
    Configure {
        version: u64,
        queues: Vec<(QueueId, Option<QueueSettings>)>,
    },
    /// Stores the entry's next batch. A stream's sequence numbers start at 0 and leave no gaps.
    Enqueue {
        stream: StreamId,
        sequence: u64,
        routes: Vec<Route>,
    },
    /// Notes that consumers hold these, so that a later leader knows that they may have been seen.
    Deliver {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
    },
    /// Removes messages that consumers accepted.
    Settle {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
    },
    /// Removes messages that consumers would not take.
    Reject {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
    },
    Return {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
        how: Requeue,
    },
    /// Removes every message that no consumer holds.
    Purge {
        queue: QueueId,
    },
    CloseStream {
        stream: StreamId,
    },
    /// Forgets the streams of pods that have stopped.
    ForgetBoots {
        except: Vec<u64>,
    },
}

/// Why a message comes back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Requeue {
    /// It never reached the consumer.
    Unsent,
    Seen {
        failed: bool,
        /// An encoded map to merge into the message's annotations.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        annotations: Option<Bytes>,
    },
}

impl Requeue {
    pub const RELEASED: Self = Self::Seen { failed: false, annotations: None };
    pub const FAILED: Self = Self::Seen { failed: true, annotations: None };
}
