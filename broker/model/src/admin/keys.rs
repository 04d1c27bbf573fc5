//! What a queue does with its messages' keys, and the groups that hold it up.

use serde::{Deserialize, Serialize};

use crate::{Deduplication, Groups, LastValue, Policy};

/// As a queue's policy has them. What is unset has its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeySettingsView {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Box<Groups>>,
    /// Its window is always filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deduplication: Option<Box<Deduplication>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_value: Option<Box<LastValue>>,
}

impl From<Policy> for KeySettingsView {
    fn from(Policy { groups, mut deduplication, last_value, .. }: Policy) -> Self {
        if let Some(deduplication) = &mut deduplication {
            deduplication.window_ms.get_or_insert(Deduplication::DEFAULT_WINDOW_MS);
        }
        Self { groups, deduplication, last_value }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KeyFigures {
    /// How many different group keys its messages have.
    pub group_keys: u64,
    /// How many ids are in its deduplication window.
    pub remembered_ids: u64,
    /// Repeats that were confirmed and not stored, since its leader took over.
    pub duplicates: u64,
    /// Messages that a newer one of their key replaced, since its leader took over.
    pub replaced: u64,
}

/// A group key whose messages wait. `GET /api/v1/queues/ID/blocking-keys` answers a list of them, by `waiting`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockingKeyView {
    /// It is part of a message, so it is unset for a caller that may not read messages.
    pub key: Option<String>,
    /// The consumer that holds its unacknowledged messages, or else the one that it is tied to.
    pub consumer: Option<KeyConsumer>,
    pub waiting: u64,
    pub unacknowledged: u64,
    pub delayed: u64,
    /// When the longest-held of its messages went to the consumer.
    pub held_since_unix_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyConsumer {
    pub connection: u64,
    /// When its connection opened. That tells it from one with the same id after a restart.
    pub connected_unix_ms: u64,
    pub container_id: String,
    pub link_name: String,
}
