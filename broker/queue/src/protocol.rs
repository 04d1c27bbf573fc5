//! What a connection and a group's leader say to each other. It is plain data, so the two need not share a pod.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::{Bodies, EntryIndex, GroupId, QueueId};
use moorline_stream::Compaction;
use serde::{Deserialize, Serialize};

use crate::command::Ceiling;
use crate::ranges::count;
use crate::resume::Claim;
use crate::{
    Command, DeliveryOptions, KeyColumn, KeySettings, LetterNumbers, Letters, MoveStep, Refused, ReplayStep,
    RestoreBatch, Resume, Route, Seniority, Seq, Settlement, is_default,
};

/// Names a consumer within its pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumption {
    /// The consumer gets copies, and the messages stay in the queue.
    pub browse: bool,
    /// The consumer is sent [`Event::Scan`], and gets only the messages that it answers that it wants.
    pub filtered: bool,
    /// The consumer gets only the messages that those of higher priority have no credit for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// Overrides the queue's consumer timeout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    /// The consumer is sent [`Event::Activity`].
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "hears_activity")]
    pub wants_activity: bool,
    /// A hash that is among the keys of every message that the filter takes. The leader need not offer it any other.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<u64>,
    /// [`Delivery::first_acquirer`] concerns this queue alone, so a dead letter or a moved message starts with it set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignores_earlier_queues: bool,
}

/// Messages that are stored together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub sequence: u64,
    pub bodies: Bodies,
    pub routes: Vec<Route>,
    /// By position, ascending, for the messages whose options are not the default.
    #[serde(rename = "terms")]
    pub delivery_options: Vec<(Range<u32>, DeliveryOptions)>,
    pub purpose: Purpose,
    /// Subscribing queues that must not block this publisher, such as another tenant's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "bystanders")]
    pub nonblocking_queues: Vec<QueueId>,
    /// If it is set, the leader refuses the batch unless the disks have room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs_room: Option<RoomNeed>,
    /// See [`Batch::read_keys`]. Since version 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) keys: Vec<KeyColumn>,
    /// The relay fills in this field and the next.
    #[serde(rename = "heard")]
    pub(crate) answered_below: u64,
    pub(crate) claims: Vec<Claim>,
}

/// Who wants room on the disks for a batch, and for what.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoomNeed {
    pub namespace: Arc<str>,
    pub used_for: RoomUse,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum RoomUse {
    OwnQueues,
    /// Only subscribers that must not block the publisher, and so miss what does not fit.
    NonblockingQueues,
    /// The messages leave this group. On a pod that holds both groups, they only replace others.
    MovedFrom(GroupId),
}

impl Batch {
    pub fn new(sequence: u64, bodies: Bodies, routes: Vec<Route>) -> Self {
        Self { sequence, bodies, routes, ..Self::default() }
    }

    /// Reads the keys that the batch's queues want of its messages. Call it once the batch has its purpose, and only at
    /// cluster version 2 or later. `settings_of` gives `None` for a queue with the defaults. A caller that has found no
    /// `Envelope::has_key` in any of the messages spares them a second look, with `may_have_keys`.
    pub fn read_keys(&mut self, may_have_keys: bool, settings_of: impl Fn(QueueId) -> Option<Arc<KeySettings>>) {
        let mut routes = Vec::from_iter(self.routes.iter().map(|route| (route.queue, route.start..route.end)));
        if let Purpose::Restore(parts) = &self.purpose {
            let mut start = 0;
            for RestoreBatch { queue, message_ranges, .. } in parts {
                let end = start + count(message_ranges.iter().map(|range| &range.numbers)) as u32;
                routes.push((*queue, mem::replace(&mut start, end)..end));
            }
        }
        routes.retain(|(_, positions)| !positions.is_empty());
        let published = matches!(self.purpose, Purpose::Publish | Purpose::Transaction(_));
        self.keys = KeyColumn::read_all(&self.bodies, &routes, settings_of, published, may_have_keys);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Publish,
    /// If anything is refused, nothing is stored and the acknowledged messages are requeued as failed.
    Transaction(Transaction),
    Letters(LetterNumbers),
    /// Stores all or nothing, drops no old message to make room, and in the same step removes these from their queue.
    Move(QueueId, Vec<Range<Seq>>),
    /// Messages from a backup, in place of routes and options. The batch has one body for each of them, and a pipeline to
    /// itself.
    Restore(Vec<RestoreBatch>),
    /// One step of a move to a queue of another group. Only the reservation names the messages. Since version 2.
    MoveStep(MoveStep, Vec<Range<Seq>>),
    /// Messages that a stream has already, in place of routes. The batch has a pipeline to itself. Since version 2.
    Compact(QueueId, Compaction),
    /// One step of a replay. Like a move, it stores all or nothing, and drops no old message. Since version 2.
    Replay(Box<ReplayStep>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transaction {
    /// The consumers no longer hold these messages, whatever the transaction's outcome.
    pub settlements: Vec<Acknowledgement>,
    /// Queues that may refuse their messages without failing the transaction.
    pub optional: Vec<QueueId>,
    /// Since version 2.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ceiling: Ceiling,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub consumer: ConsumerId,
    pub messages: Range<Seq>,
    pub settlement: Settlement,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Event::Enqueued`], in order.
    Enqueue(Batch),
    Subscribe {
        consumer: ConsumerId,
        queue: QueueId,
        #[serde(rename = "reading")]
        consumption: Consumption,
    },
    /// `limit` is cumulative: it counts every message ever dispatched to the consumer, so deliveries in flight do not
    /// change its meaning. With `drain`, running out of messages short of the limit is answered by [`Event::Drained`]
    /// with that number.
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
    /// Ends a consumer. Of what it holds, `keep` stays held until it is settled or a transaction takes it, `sent` gets
    /// the settlement, and the rest goes back as unsent.
    Cancel {
        consumer: ConsumerId,
        sent: Vec<Range<Seq>>,
        settlement: Settlement,
        keep: Vec<Range<Seq>>,
    },
    /// Proposes a command on behalf of the topology or an administrator.
    Execute(Command),
    /// Answered by [`Event::Synced`] once all that the pipeline asked for before is committed.
    Sync {
        token: u64,
    },
    /// Asks for [`Event::Letters`]. Of several pipelines that ask, the latest gets them.
    WatchLetters,
    /// Removes a queue's dead letters that are numbered below `before`, and asks for its next ones.
    Forwarded {
        queue: QueueId,
        before: u64,
    },
    /// Only a relay sends this.
    Resume(Box<Resume>),
    /// Ends the pipeline. The messages that its consumers still hold are requeued as failed, and only each consumer's
    /// oldest counts against the delivery limit.
    Close,
}

impl Request {
    /// Whether the relay and the leader both count this request, so that [`Event::Committed`] can acknowledge it by
    /// number.
    pub(crate) fn is_counted(&self) -> bool {
        matches!(self, Self::Settle { .. } | Self::Cancel { .. } | Self::Execute(_) | Self::Close)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    #[serde(rename = "Dealt")]
    Dispatched {
        consumer: ConsumerId,
        deliveries: Vec<Delivery>,
    },
    Scan {
        consumer: ConsumerId,
        candidates: Vec<Delivery>,
    },
    /// The consumer's limit is now the number of messages dispatched to it, so it has no credit.
    Drained {
        consumer: ConsumerId,
        drain: u64,
    },
    /// These messages were held for too long, and are requeued. The consumer gets no more until it has settled them,
    /// which has no other effect.
    TimedOut {
        consumer: ConsumerId,
        messages: Vec<Range<Seq>>,
    },
    /// The leader is out of reach. The consumer should give back the messages that it has not yet sent to its client.
    Recalled {
        consumer: ConsumerId,
    },
    /// Whether the consumer is active, or a standby of an exclusive queue. A new leader sends this again.
    Activity {
        consumer: ConsumerId,
        active: bool,
    },
    Synced {
        token: u64,
    },
    /// Dead letters to forward. No more of that queue's are offered until [`Request::Forwarded`].
    Letters(Letters),
    /// For the relay: the pipeline's counted requests up to this number are committed.
    Committed {
        through: u64,
    },
    /// For the relay: later events take the [`Resume`] with this epoch into account.
    Resumed {
        epoch: u64,
    },
    /// For the relay: the consumer's seniority, to pass on to the next leader.
    #[serde(rename = "Ranked")]
    SeniorityChanged {
        consumer: ConsumerId,
        #[serde(rename = "standing")]
        consumer_seniority: Seniority,
    },
}

/// Consecutive messages with the same history, whose bodies lie side by side from `ordinal` in `entry`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "SentDelivery", into = "SentDelivery")]
pub struct Delivery {
    pub messages: Range<Seq>,
    pub entry: EntryIndex,
    pub ordinal: u32,
    /// The publisher's [`PipelineId::origin`](crate::PipelineId::origin).
    pub origin: u32,
    pub delivery_count: u32,
    pub first_acquirer: bool,
    /// See [`Route::unfiltered`].
    pub unfiltered: bool,
    pub annotations: Option<Bytes>,
    /// The earlier of the messages' own expiry and the end of their queue's TTL.
    pub expires_unix_ms: Option<u64>,
    /// How often the messages have been requeued, for any reason.
    pub round: u32,
    #[serde(rename = "dealt_unix_ms")]
    pub dispatched_unix_ms: u64,
    /// How many of those rounds reached no client.
    pub unsent_rounds: u32,
    /// The numbers are a stream's offsets. Such a delivery is made on the reader's own pod, and crosses to no other.
    pub from_stream: bool,
}

impl Delivery {
    /// How often a client has had these messages before, with or without failing them.
    pub fn acquisitions(&self) -> u32 {
        self.round.saturating_sub(self.unsent_rounds).max(self.delivery_count)
    }

    /// It must have at least `count` messages.
    #[inline]
    pub(crate) fn split_off_first(&mut self, count: u64) -> Self {
        let first = Self { messages: self.messages.start..self.messages.start + count, ..self.clone() };
        (self.messages.start, self.ordinal) = (first.messages.end, self.ordinal + count as u32);
        first
    }
}

/// The form in which a [`Delivery`] crosses pods. It has no field names, because competing consumers get one for each
/// message.
#[derive(Serialize, Deserialize)]
struct SentDelivery(
    Seq,
    Seq,
    EntryIndex,
    u32,
    u32,
    u32,
    bool,
    bool,
    Option<Bytes>,
    Option<u64>,
    u32,
    u64,
    /// Since version 2.
    #[serde(default, skip_serializing_if = "is_default")]
    u32,
);

impl From<Delivery> for SentDelivery {
    fn from(it: Delivery) -> Self {
        Self(
            it.messages.start,
            it.messages.end,
            it.entry,
            it.ordinal,
            it.origin,
            it.delivery_count,
            it.first_acquirer,
            it.unfiltered,
            it.annotations,
            it.expires_unix_ms,
            it.round,
            it.dispatched_unix_ms,
            it.unsent_rounds,
        )
    }
}

impl From<SentDelivery> for Delivery {
    fn from(it: SentDelivery) -> Self {
        Self {
            messages: it.0..it.1,
            entry: it.2,
            ordinal: it.3,
            origin: it.4,
            delivery_count: it.5,
            first_acquirer: it.6,
            unfiltered: it.7,
            annotations: it.8,
            expires_unix_ms: it.9,
            round: it.10,
            dispatched_unix_ms: it.11,
            unsent_rounds: it.12,
            from_stream: false,
        }
    }
}
