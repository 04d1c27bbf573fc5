//! Looking at a queue's messages, moving them, and sending one.

use serde::{Deserialize, Serialize};

use super::StartingPoint;
use crate::QueueId;

/// `POST` takes an [`Explain`](super::Explain), publishes its message, and answers [`Sent`].
pub const MESSAGES_PATH: &str = "/api/v1/messages";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub outcome: SendOutcome,
    /// Why it was refused, as a client would be told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// AMQP's outcomes for a published message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SendOutcome {
    /// Every queue that it is for has it. A topic may have none.
    Accepted,
    /// It was for an exchange that led to no queue.
    Released,
    /// A topic's other subscribers may have it all the same.
    Refused,
}

/// The query of `GET /api/v1/queues/ID/messages`, which answers a [`MessagePage`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Peek {
    pub limit: Option<usize>,
    /// A position, such as the last page's `next`.
    pub after: Option<u64>,
    /// For a stream, in place of `after`.
    pub start: Option<StartingPoint>,
    pub selector: Option<String>,
    /// As in a [`Redrive`].
    pub from: Option<String>,
    pub reason: Option<String>,
    /// Where each body is cut.
    pub body_bytes: Option<usize>,
    /// Lists the dead letters that wait for their target, which have positions of their own.
    pub dead_letters: bool,
}

/// `M` is how a message is shown, which is `moorline_amqp::message::View`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessagePage<M> {
    pub messages: Vec<Peeked<M>>,
    /// Unset at the end of the queue. A page can be short, or empty, without being the last.
    pub next: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peeked<M> {
    /// Rises with the order of arrival, and is never reused in its queue. In a stream it is the offset.
    pub position: u64,
    pub state: MessageState,
    pub arrived_unix_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_unix_ms: Option<u64>,
    /// No consumer is known to have been sent it.
    pub first_acquirer: bool,
    /// Its subscription's filter has yet to be applied to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfiltered: bool,
    #[serde(flatten)]
    pub message: M,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MessageState {
    Ready,
    Unacknowledged,
    Delayed,
    /// It has died, and waits for its target.
    DeadLetter,
    /// It is in a stream, whoever has read it.
    Kept,
}

/// The body of `POST /api/v1/queues/ID/redrive`, which answers [`Redriven`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Redrive {
    pub selector: Option<String>,
    /// Only what last died in a queue or a subscription of this name.
    pub from: Option<String>,
    /// Only what last died for this reason.
    pub reason: Option<String>,
    /// The most messages to move.
    pub limit: Option<u64>,
    /// In place of where each message came from.
    pub to: Option<QueueRef>,
    /// Says where the messages would go, and moves none.
    pub dry_run: bool,
    /// Answers after looking at about this many, for a caller that shows progress.
    pub step: Option<u64>,
    /// The last step's `next` and `end`.
    pub after: Option<u64>,
    pub end: Option<u64>,
}

/// A queue or a subscription by its id, or a queue by its address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum QueueRef {
    Id(QueueId),
    Address(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Redriven {
    pub examined: u64,
    pub moved: u64,
    pub targets: Vec<TargetCount>,
    /// What the selector chose, and stays where it is.
    pub skipped: Vec<Skipped>,
    /// Set if `step` ended it early.
    pub next: Option<u64>,
    /// What has arrived from this position on is left alone, so a message that dies again is not moved again.
    pub end: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetCount {
    pub id: QueueId,
    pub name: String,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub reason: SkipReason,
    /// The name of the queue that they were meant for.
    pub target: Option<String>,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SkipReason {
    NotADeadLetter,
    /// A consumer holds it.
    Unacknowledged,
    TargetMissing,
    /// Several subscriptions have its name.
    TargetAmbiguous,
    TargetIsSource,
    TargetFull,
    TargetPaused,
    /// Its group has no leader.
    TargetUnavailable,
    TooLarge,
}

impl Redriven {
    /// A message can name any queue, so beyond this many kinds the skipped are counted without their target.
    pub const MAX_SKIPPED_TARGETS: usize = 100;

    pub fn note_moved(&mut self, id: QueueId, name: &str, count: u64) {
        self.moved += count;
        match self.targets.binary_search_by_key(&id, |target| target.id) {
            Ok(place) => self.targets[place].count += count,
            Err(place) => self.targets.insert(place, TargetCount { id, name: name.to_owned(), count }),
        }
    }

    pub fn note_skipped(&mut self, reason: SkipReason, target: Option<&str>, count: u64) {
        let same = |known: &&mut Skipped| (known.reason, known.target.as_deref()) == (reason, target);
        if let Some(known) = self.skipped.iter_mut().find(same) {
            known.count += count;
        } else if target.is_some() && self.skipped.len() >= Self::MAX_SKIPPED_TARGETS {
            self.note_skipped(reason, None, count);
        } else {
            self.skipped.push(Skipped { reason, target: target.map(str::to_owned), count });
        }
    }
}
