//! All that a queue knows of its messages, apart from the queue: for backups and repairs.
//! These types are stored by name, in the log and in backups: add variants and defaulted fields, and rename none.

use std::ops::Range;

use bytes::Bytes;
use moorline_model::{EntryIndex, QueueId};
use serde::{Deserialize, Serialize};

use crate::{Reason, Seq, is_default};

/// The two places in which a queue has messages. Each counts its own from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Shelf {
    #[default]
    Messages,
    /// Those that wait for their target.
    DeadLetters,
}

/// Consecutive messages with the same history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stretch {
    pub numbers: Range<Seq>,
    /// With the time and the number, it tells a message from any that took its number later or elsewhere.
    pub origin: u32,
    /// When they arrived or, for dead letters, died.
    pub unix_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub delivery_count: u32,
    /// How much of that count was not the messages' own failures. In the log since version 2.
    #[serde(skip_serializing_if = "is_default")]
    pub excused_count: u32,
    /// Unless it is the usual one.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<u8>,
    /// The earliest of what the messages and their queue ask for.
    #[serde(skip_serializing_if = "is_default")]
    pub expires_unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub due_unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub unfiltered: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Option<Bytes>,
    /// Why dead letters died.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<Reason>,
}

/// A stretch whose bodies lie side by side from `ordinal` in `entry`.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub queue: QueueId,
    pub shelf: Shelf,
    pub stretch: Stretch,
    pub entry: EntryIndex,
    pub ordinal: u32,
}

/// A place in the list of all that a group holds. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) queue: QueueId,
    pub(crate) shelf: Shelf,
    pub(crate) number: Seq,
}

impl Cursor {
    /// This place, or the start of the first of `queues` that is after it. `queues` is in order.
    pub fn within(self, queues: &[QueueId]) -> Option<Self> {
        let &queue = queues.get(queues.partition_point(|&queue| queue < self.queue))?;
        Some(self.max(Self { queue, ..Self::default() }))
    }
}

/// Whose numbers a backup's messages have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    /// Stands for the broker that was backed up.
    pub source: u64,
    pub queue: QueueId,
    pub shelf: Shelf,
}

/// Messages from a backup, for one queue. No stretch is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lot {
    pub queue: QueueId,
    pub series: Series,
    pub stretches: Vec<Stretch>,
}
