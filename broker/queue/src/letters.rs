//! Dead letters, as they pass from a queue's outbox to their target.
//!
//! A queue numbers its dead letters in the order of their deaths, and they are forwarded in that order. A target keeps
//! the highest number that it has taken from each source, so forwarding one again stores nothing.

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
    /// As a message's annotations have it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLen => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// One series of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LetterSource {
    pub queue: QueueId,
    /// The time of its first death, since the id of a queue in memory may be used again after a restart.
    pub since_unix_ms: u64,
}

/// The oldest dead letters of one queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letters {
    pub source: LetterSource,
    /// They wait even for a target that is missing or full.
    pub patient: bool,
    pub letters: Vec<Letter>,
}

/// Dead letters that are alike, whose bodies lie side by side from `ordinal` in `entry`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    pub numbers: Range<u64>,
    pub entry: EntryIndex,
    pub ordinal: u32,
    pub reason: Reason,
    /// The time of death.
    pub unix_ms: u64,
    /// What `modified` outcomes have added.
    pub annotations: Option<Bytes>,
}

/// Where a batch of dead letters comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub source: LetterSource,
    /// One for each body, ascending.
    pub numbers: Vec<u64>,
    /// What is refused will be sent again, so a target that refuses one refuses the rest.
    pub patient: bool,
}
