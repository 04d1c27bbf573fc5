//! What a folder holds and what it has lost, as JSON.

use std::ops::RangeInclusive;

use moorline_model::{GroupId, QueueId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub segments: Vec<Segment>,
    /// The folder is that of one of several pods.
    pub clustered: bool,
    pub pods: Vec<String>,
    pub resources: usize,
    pub damage: Vec<Damage>,
    /// A write that was cut short at the very end. It is not damage.
    pub torn: Option<Damage>,
    pub queues: Vec<Queue>,
    pub gaps: Vec<Gap>,
    /// What cannot be known, in words.
    pub unknown: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Segment {
    pub file: String,
    pub bytes: u64,
    pub records: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Damage {
    pub file: String,
    pub offset: u32,
    /// 0 for a whole file.
    pub length: u32,
    pub reason: String,
    /// What the bytes appear to have been.
    pub held: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub id: QueueId,
    pub namespace: String,
    pub name: String,
    pub subscription: bool,
    pub group: GroupId,
    /// These three count what is intact.
    pub messages: u64,
    pub dead_letters: u64,
    pub bytes: u64,
    /// The messages and dead letters that are known to be lost.
    pub lost: u64,
    pub losses: Vec<Loss>,
    /// Its group has lost entries, or is not in this folder, so it may have lost more.
    pub may_have_lost_more: bool,
    /// At most this many of those that are intact were delivered before.
    pub may_be_delivered_again: u64,
    /// The repair makes it, for messages whose own queue is not known.
    pub recovered: bool,
}

/// Messages that followed each other in their queue.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub messages: u64,
    pub dead_letters: bool,
    /// Counted from 0 since the queue was made.
    pub positions: RangeInclusive<u64>,
    pub arrived_unix_ms: RangeInclusive<u64>,
    /// The message ids of the intact messages on either side.
    pub after: Option<String>,
    pub before: Option<String>,
    /// As far as the damaged bytes show them, so any may be wrong.
    pub message_ids: Vec<String>,
}

/// Entries that are lost, and that no intact snapshot makes up for.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub group: GroupId,
    pub entries: RangeInclusive<u64>,
    /// The times of the entries on either side.
    pub after_unix_ms: Option<u64>,
    pub before_unix_ms: Option<u64>,
    /// As far as the damaged bytes show it.
    pub appears_to_hold: Vec<Sighting>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    pub queue: QueueId,
    pub messages: u64,
    pub message_ids: Vec<String>,
}
