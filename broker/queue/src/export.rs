//! Messages with all their history, in a form that stands apart from their queue, for backups and repairs. These types
//! are stored by name, in the log and in backups: add variants and defaulted fields, and change no stored name.

use std::ops::Range;

use bytes::Bytes;
use moorline_model::{EntryIndex, Offset, QueueId, ReaderName};
use serde::{Deserialize, Serialize};

use crate::{Reason, Seq, is_default};

/// The two sections in which a queue has messages. Each numbers its own from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QueueSection {
    #[default]
    Messages,
    /// The dead letters that wait for their target.
    DeadLetters,
}

/// Consecutive messages with the same history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MessageRange {
    pub numbers: Range<Seq>,
    /// Together with the time and the number, this tells a message from another that got the same number later or
    /// elsewhere.
    pub origin: u32,
    /// When the messages arrived or, for dead letters, were dead-lettered.
    pub unix_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub delivery_count: u32,
    /// How much of that count is excused, and so does not count against the delivery limit. In the log since version 2.
    #[serde(skip_serializing_if = "is_default")]
    pub excused_count: u32,
    /// `None` for the default priority.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<u8>,
    /// The earlier of the messages' own expiry and the end of their queue's TTL.
    #[serde(skip_serializing_if = "is_default")]
    pub expires_unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub due_unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub unfiltered: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Option<Bytes>,
    /// For dead letters, why they were dead-lettered.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<Reason>,
}

/// An exported range, whose bodies lie side by side from `ordinal` in `entry`.
#[derive(Clone, Debug, PartialEq)]
pub struct ExportedRange {
    pub queue: QueueId,
    pub section: QueueSection,
    pub message_range: MessageRange,
    pub entry: EntryIndex,
    pub ordinal: u32,
}

/// A position in a group's export. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) queue: QueueId,
    #[serde(rename = "shelf")]
    pub(crate) section: QueueSection,
    pub(crate) number: Seq,
}

impl Cursor {
    /// This position if its queue is in `queues`, or else the start of the next queue that is. `queues` is sorted.
    pub fn within(self, queues: &[QueueId]) -> Option<Self> {
        let &queue = queues.get(queues.partition_point(|&queue| queue < self.queue))?;
        Some(self.max(Self { queue, ..Self::default() }))
    }
}

/// The broker, queue and section that gave a backup's messages their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RestoreSource {
    /// Identifies the broker that was backed up.
    pub source: u64,
    pub queue: QueueId,
    #[serde(rename = "shelf")]
    pub section: QueueSection,
}

/// Messages from a backup, for one queue. No range is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreBatch {
    pub queue: QueueId,
    pub series: RestoreSource,
    #[serde(rename = "stretches")]
    pub message_ranges: Vec<MessageRange>,
    /// With a stream's last messages. Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_stream: Option<SavedStream>,
}

/// What a backup has of a stream, beside its messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedStream {
    /// The offset of the next message to arrive.
    pub end: Offset,
    /// With their positions.
    pub readers: Vec<(ReaderName, Offset)>,
}
