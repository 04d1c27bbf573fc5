//! The statistics that a group reports for its queues.

use std::ops::{Add, AddAssign};

use moorline_model::QueueId;
use moorline_model::metrics::QueueTotals;
use moorline_stream::Extent;
use serde::{Deserialize, Serialize};

use crate::{ConsumerId, PipelineId, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Depth {
    /// Includes the unacknowledged and the delayed messages.
    pub messages: u64,
    pub unacknowledged: u64,
    /// Scheduled for later, or waiting for a retry.
    pub delayed: u64,
    pub bytes: u64,
    pub oldest_unix_ms: Option<u64>,
    /// Dead letters that wait to be forwarded. They are not counted in `messages` and `bytes`.
    pub dead_letters: u64,
    pub dead_letter_bytes: u64,
    /// How many different group keys its messages have.
    #[serde(skip_serializing_if = "is_default")]
    pub group_keys: u64,
    /// How many ids are in its deduplication window.
    #[serde(skip_serializing_if = "is_default")]
    pub remembered_ids: u64,
    /// When the longest-held message went to its consumer. Only the leader knows this and `totals`.
    #[serde(skip_serializing_if = "is_default")]
    pub held_since_unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub totals: Totals,
    /// Set for a stream.
    #[serde(skip_serializing_if = "is_default")]
    pub stream: Option<Extent>,
}

impl Depth {
    pub fn ready(&self) -> u64 {
        self.messages.saturating_sub(self.unacknowledged + self.delayed)
    }
}

/// One queue's statistics, as its leader knows them.
#[derive(Clone, Copy, Debug)]
pub struct QueueStats {
    pub queue: QueueId,
    pub depth: Depth,
    /// Browsers are not counted.
    pub consumers: u64,
}

/// A group key whose messages wait behind some that are unacknowledged or delayed, or for its consumer's credit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockingKey {
    /// A client's text, cut short if it is long. Bytes that are not UTF-8 are shown in hexadecimal.
    pub key: String,
    /// The consumer that holds its unacknowledged messages, or else the one that it is tied to.
    pub consumer: Option<(PipelineId, ConsumerId)>,
    pub waiting: u64,
    pub unacknowledged: u64,
    pub delayed: u64,
    /// When the longest-held of its messages went to the consumer.
    pub held_since_unix_ms: Option<u64>,
}

/// Messages counted since a leader took over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub stored: u64,
    pub acknowledged: u64,
    pub requeued: u64,
    /// Purged, or dead-lettered with no target.
    pub discarded: u64,
    pub dead_lettered: u64,
    /// Each expired message is also counted as either discarded or dead-lettered.
    pub expired: u64,
    /// The part of `discarded` that the queue's own settings destroyed. The rest was purged or deleted.
    pub dropped: u64,
    /// Confirmed and not stored, because their ids were in the deduplication window.
    pub duplicates: u64,
    /// Removed because a newer message had their last-value key.
    pub replaced: u64,
}

impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            stored: self.stored + other.stored,
            acknowledged: self.acknowledged + other.acknowledged,
            requeued: self.requeued + other.requeued,
            discarded: self.discarded + other.discarded,
            dead_lettered: self.dead_lettered + other.dead_lettered,
            expired: self.expired + other.expired,
            dropped: self.dropped + other.dropped,
            duplicates: self.duplicates + other.duplicates,
            replaced: self.replaced + other.replaced,
        }
    }
}

/// Messages that a queue's own settings have destroyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drops {
    pub expired: u64,
    /// Pushed out of a full queue, or failed, with no dead-letter target.
    pub discarded: u64,
    /// Dead letters that no queue took.
    pub dead_letters: u64,
}

impl AddAssign for Drops {
    fn add_assign(&mut self, other: Self) {
        self.expired += other.expired;
        self.discarded += other.discarded;
        self.dead_letters += other.dead_letters;
    }
}

impl From<Totals> for QueueTotals {
    fn from(Totals { stored, acknowledged, requeued, dead_lettered, .. }: Totals) -> Self {
        Self { stored, acknowledged, redelivered: requeued, dead_lettered }
    }
}
