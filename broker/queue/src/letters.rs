//! Dead letters, as they pass from a queue's outbox to their target. *Letter* always means a dead letter.
//!
//! A queue numbers its dead letters in the order in which they were dead-lettered, and they are forwarded in that
//! order. A target keeps the highest number that it has taken from each source, so forwarding one again stores nothing.

use std::ops::Range;

use bytes::Bytes;
use moorline_model::{EntryIndex, QueueId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLen,
    DeliveryLimit,
}

impl Reason {
    /// The spelling in a message's annotations.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLen => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// Identifies one series of dead-letter numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LetterSource {
    pub queue: QueueId,
    /// The time of the queue's first dead letter. The id is not enough, since an in-memory queue's may be reused after
    /// a restart.
    pub since_unix_ms: u64,
}

/// The oldest dead letters of one queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letters {
    pub source: LetterSource,
    /// The letters wait for a target that is missing or full, instead of being dropped.
    #[serde(rename = "patient")]
    pub waits_for_target: bool,
    pub letters: Vec<Letter>,
}

/// Consecutive dead letters with the same reason and annotations, whose bodies lie side by side from `ordinal` in
/// `entry`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    pub numbers: Range<u64>,
    pub entry: EntryIndex,
    pub ordinal: u32,
    pub reason: Reason,
    /// When they were dead-lettered.
    pub unix_ms: u64,
    /// What `modified` outcomes have added.
    pub annotations: Option<Bytes>,
}

/// Where a batch of dead letters comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LetterNumbers {
    pub source: LetterSource,
    /// The dead-letter number of each body, ascending.
    pub numbers: Vec<u64>,
    /// Refused letters will be sent again, so a target that refuses one must refuse the rest, to keep their order.
    #[serde(rename = "patient")]
    pub waits_for_target: bool,
}
