//! What a data group's log holds. These types are stored by name: add variants and defaulted fields, and change no
//! stored name.

use std::ops::Range;

use bytes::Bytes;
use moorline_model::{ClusterVersion, QueueId};
use moorline_stream::{Compaction, ReaderCommand};
use serde::{Deserialize, Serialize};

use crate::{
    KeyColumn, LetterNumbers, MoveId, MoveStep, QueueSettings, ReplayStep, RestoreBatch, TieChange, is_default,
};

/// A message's sequence number in its queue, counted from 0 and never reused.
pub type Seq = u64;

/// Names a pipeline: the ordered requests and events between one connection and one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PipelineId {
    /// The pod's incarnation: a random number that changes each time its process starts.
    #[serde(rename = "boot")]
    pub incarnation: u64,
    pub number: u64,
}

impl PipelineId {
    /// A short form of the id that is kept with every message, so that a no-local filter can recognize what its own
    /// connection sent.
    pub fn origin(self) -> u32 {
        self.incarnation.wrapping_add(self.number) as u32
    }
}

/// The priority, expiry and delay that a publisher asks for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredDeliveryOptions", into = "StoredDeliveryOptions")]
pub struct DeliveryOptions {
    /// Anything above the queue's highest priority counts as that.
    pub priority: u8,
    /// Counted from the message's arrival. With 0 it expires unless a consumer has credit as it arrives.
    pub ttl_ms: Option<u32>,
    pub expires_unix_ms: Option<u64>,
    pub due_unix_ms: Option<u64>,
}

type StoredDeliveryOptions = (u8, Option<u32>, Option<u64>, Option<u64>);

impl DeliveryOptions {
    pub(crate) const DEFAULT_PRIORITY: u8 = 4;
    pub(crate) const HIGHEST_PRIORITY: u8 = 9;

    pub(crate) fn effective_priority(&self) -> u8 {
        self.priority.min(Self::HIGHEST_PRIORITY)
    }

    pub(crate) fn has_times(&self) -> bool {
        self.ttl_ms.is_some() || self.expires_unix_ms.is_some() || self.due_unix_ms.is_some()
    }
}

impl Default for DeliveryOptions {
    fn default() -> Self {
        Self { priority: Self::DEFAULT_PRIORITY, ttl_ms: None, expires_unix_ms: None, due_unix_ms: None }
    }
}

impl From<StoredDeliveryOptions> for DeliveryOptions {
    fn from((priority, ttl_ms, expires_unix_ms, due_unix_ms): StoredDeliveryOptions) -> Self {
        Self { priority, ttl_ms, expires_unix_ms, due_unix_ms }
    }
}

impl From<DeliveryOptions> for StoredDeliveryOptions {
    fn from(delivery_options: DeliveryOptions) -> Self {
        (
            delivery_options.priority,
            delivery_options.ttl_ms,
            delivery_options.expires_unix_ms,
            delivery_options.due_unix_ms,
        )
    }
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

    pub fn positions(&self) -> Range<u32> {
        self.start..self.end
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
    /// The leader's wall clock when it proposed the entry. Apply reads no other clock.
    pub unix_ms: u64,
    pub commands: Vec<Command>,
}

impl Head {
    /// The version that it takes to apply this entry to a state of version `before`.
    pub fn version_after(&self, before: ClusterVersion) -> ClusterVersion {
        self.commands.iter().fold(before, |version, command| match command {
            Command::RaiseVersion { to } => version.max(*to),
            _ => version,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Copies the topology's settings for each queue, or `None` to delete the queue. A version older than the last one
    /// applied is ignored, so a late copy cannot undo a newer one.
    Configure {
        version: u64,
        queues: Vec<(QueueId, Option<QueueSettings>)>,
    },
    /// Stores the entry's next batch. A pipeline's sequence numbers start at 0 and leave no gaps.
    Enqueue {
        #[serde(rename = "stream")]
        pipeline: PipelineId,
        sequence: u64,
        routes: Vec<Route>,
        /// The pipeline has received the outcome of every batch below this sequence number.
        #[serde(default)]
        #[serde(rename = "heard")]
        answered_below: u64,
        /// By position in the batch, for the messages whose options are not the default.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[serde(rename = "terms")]
        delivery_options: Vec<(Range<u32>, DeliveryOptions)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        letters: Option<Box<LetterNumbers>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        commit: Option<Box<Commit>>,
        /// How many messages the leader has left out for lack of room. If any, the batch has no bodies or routes. The
        /// refusal has to be in the log, or the next leader would confirm a repeat of the batch. Since version 2.
        #[serde(default, skip_serializing_if = "is_default")]
        left_out: u32,
        /// Since version 2.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        keys: Vec<KeyColumn>,
    },
    /// Records that consumers hold these messages, so that a later leader knows that they may have been seen.
    Deliver {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
    },
    /// Removes messages that consumers accepted.
    Settle {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
    },
    /// Dead-letters messages that consumers would not take.
    Reject {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        annotations: Option<Bytes>,
    },
    Return {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
        how: Requeue,
    },
    /// Expires the messages that are due to expire, and ends the delays that are over. The leader dispatches no message
    /// that expires by `until_unix_ms`, so no consumer gets one while this entry is being synced.
    Advance {
        queue: QueueId,
        until_unix_ms: u64,
    },
    /// Removes the dead letters that are numbered below `before`.
    Forwarded {
        queue: QueueId,
        before: u64,
    },
    /// Removes every message that no consumer holds, and the dead letters.
    Purge {
        queue: QueueId,
    },
    #[serde(rename = "CloseStream")]
    ClosePipeline {
        #[serde(rename = "stream")]
        pipeline: PipelineId,
    },
    /// Forgets the pipelines of pods that have stopped.
    #[serde(rename = "ForgetBoots")]
    ForgetIncarnations {
        except: Vec<u64>,
    },
    /// Stores the entry's next batch, which comes from a backup. A repeat stores nothing, whatever its sequence number.
    Restore {
        #[serde(rename = "stream")]
        pipeline: PipelineId,
        sequence: u64,
        #[serde(rename = "lots")]
        restore_batches: Vec<RestoreBatch>,
        /// Since version 2.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        keys: Vec<KeyColumn>,
    },
    /// Copies the cluster's version. The commands after it are applied by that version's rules. Since version 2.
    RaiseVersion {
        to: ClusterVersion,
    },
    /// Removes the messages that a move has reserved if their target has copies, and else frees them. Since version 2.
    FinishMove {
        id: MoveId,
        copied: bool,
    },
    /// Removes every message that no consumer holds, and leaves the dead letters. Since version 2.
    PurgeMessages {
        queue: QueueId,
    },
    /// Records which consumers the leader has tied group keys to. Since version 2.
    Tie {
        queue: QueueId,
        changes: Vec<TieChange>,
    },
    /// Drops or dead-letters the ready messages that the leader found beyond a ring's limits. Since version 2.
    PushOut {
        queue: QueueId,
        messages: Vec<Range<Seq>>,
    },
    /// Drops the messages of a stream that are too old. Since version 2, like the two that follow.
    Trim {
        queue: QueueId,
    },
    /// Changes one of a stream's named readers.
    Reader {
        queue: QueueId,
        command: ReaderCommand,
    },
    /// Replaces small runs of a stream by the entry's next batch. A repeat changes nothing, whatever its sequence number.
    Compact {
        pipeline: PipelineId,
        sequence: u64,
        queue: QueueId,
        compaction: Compaction,
    },
}

impl Command {
    /// Whether `earlier` need not be sent once this is: both store the position of one reader.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        let reader = |command: &Self| match *command {
            Self::Reader { queue, command: ReaderCommand::Store { epoch, .. } } => Some((queue, epoch)),
            _ => None,
        };
        reader(self).is_some_and(|own| reader(earlier) == Some(own))
    }
}

/// Makes a batch a transaction. Either the whole batch is stored and `settlements` take effect, or nothing is stored
/// and the messages in `settlements` are requeued as failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub settlements: Vec<(QueueId, Range<Seq>, Settlement)>,
    /// Queues that may refuse their messages without failing the transaction, sorted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: Vec<QueueId>,
    /// The transaction names messages that their consumer no longer held, and so must fail.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "spoiled")]
    pub must_fail: bool,
    /// For a move between groups. Since version 2.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<MoveStep>,
    /// Since version 2.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ceiling: Ceiling,
    /// For a replay. Since version 2.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replay: Option<Box<ReplayStep>>,
}

/// In what a transaction may store no more than it accepts, because its namespace is short of room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ceiling {
    /// Copies of messages, which take memory.
    pub copies: bool,
    /// The bytes of bodies, which take disk.
    pub bytes: bool,
}

impl Commit {
    /// A replay's copies are stored like a move's: they push nothing out, replace nothing, and may have been seen.
    pub(crate) fn is_move(&self) -> bool {
        self.step.is_some()
            || self.replay.is_some()
            || matches!(self.settlements.first(), Some((_, _, Settlement::Moved)))
    }

    pub(crate) fn accepts_any(&self) -> bool {
        self.settlements.iter().any(|(_, _, how)| *how == Settlement::Accepted)
    }

    pub(crate) fn can_spare(&self, queue: QueueId) -> bool {
        self.optional.binary_search(&queue).is_ok()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Settlement {
    Accepted,
    Rejected,
    /// Rejected, with an encoded map to merge into the dead letter's annotations.
    Undeliverable(Bytes),
    Requeued(Requeue),
    /// Only in a [`Commit`]: no consumer holds the messages, and the batch has their copies. If the batch is refused
    /// they stay as they were. A queue of another group is ignored.
    Moved,
}

impl Settlement {
    pub(crate) const UNSENT: Self = Self::Requeued(Requeue::Unsent);
    pub(crate) const RELEASED: Self = Self::Requeued(Requeue::RELEASED);
    pub(crate) const FAILED: Self = Self::Requeued(Requeue::FAILED);
    pub(crate) const EXCUSED: Self = Self::Requeued(Requeue::EXCUSED);
}

/// Why a message comes back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Requeue {
    /// The message never reached the consumer.
    Unsent,
    Seen {
        failed: bool,
        /// The failure was not this message's own, as when it was only prefetched by a consumer that crashed. It raises
        /// the delivery count, but counts against no delivery limit. Since version 2.
        #[serde(default, skip_serializing_if = "is_default")]
        excused: bool,
        /// An encoded map to merge into the message's annotations. A future `x-opt-delivery-time` in it delays the
        /// message until then.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        annotations: Option<Bytes>,
    },
}

impl Requeue {
    pub const RELEASED: Self = Self::Seen { failed: false, excused: false, annotations: None };
    pub const FAILED: Self = Self::Seen { failed: true, excused: false, annotations: None };
    pub const EXCUSED: Self = Self::Seen { failed: true, excused: true, annotations: None };
}
