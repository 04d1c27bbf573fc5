//! Queues, subscriptions and Topics.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::streams::SentStream;
use super::{Alarm, KeyFigures, KeySettingsView, QueueLive, StreamView};
use crate::metrics::QueueTotals;
use crate::{AccessType, DeadLetterStrategy, GroupId, Limits, Paused, Policy, QueueId, Subscription};

/// `GET` answers a list of [`QueueView`]. `namespace` and `name` in the query narrow it.
pub const QUEUES_PATH: &str = "/api/v1/queues";

/// `GET` answers a list of [`TopicView`].
pub const TOPICS_PATH: &str = "/api/v1/topics";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum QueueKind {
    Queue,
    Subscription,
    Stream,
}

impl QueueKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Subscription => "subscription",
            Self::Stream => "stream",
        }
    }
}

/// A queue, a subscription or a stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct QueueView {
    pub id: QueueId,
    /// Unset for one in memory.
    pub group: Option<GroupId>,
    pub namespace: String,
    pub name: String,
    pub kind: QueueKind,
    pub client_id: Option<String>,
    pub durable: bool,
    /// A resource in force declares it.
    pub declared: bool,
    pub retained: bool,
    /// Set while a retained one still collects what is published to its topics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collects_until_unix_ms: Option<u64>,
    /// It has ended, and is kept only until its dead letters have left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
    /// Unset for a stream.
    pub access_type: Option<AccessType>,
    pub limits: Limits,
    #[serde(default)]
    pub paused: Paused,
    pub delivery_limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_ttl_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_timeout_ms: Option<u64>,
    #[serde(flatten)]
    pub key_settings: KeySettingsView,
    /// Unset where what fails goes to no other queue.
    pub dead_letter: Option<DeadLetterTarget>,
    pub subscriptions: Vec<Subscription>,
    pub oldest_age_seconds: Option<u64>,
    /// The same more exactly, by which the broker sorts. It is not sent.
    #[serde(skip)]
    pub oldest_unix_ms: Option<u64>,
    #[serde(default)]
    pub delayed: u64,
    #[serde(default)]
    pub totals: QueueTotals,
    #[serde(flatten)]
    pub key_figures: KeyFigures,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alarms: Vec<Alarm>,
    #[serde(flatten)]
    pub live: QueueLive,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<Box<StreamView>>,
}

impl Serialize for QueueView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match SentStream::of(self) {
            Some(stream) => stream.serialize(serializer),
            None => Self::serialize(self, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for QueueView {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer)
    }
}

impl QueueView {
    /// The messages that wait to be consumed, which a stream's do not.
    pub fn backlog(&self) -> u64 {
        if self.kind == QueueKind::Stream { 0 } else { self.live.messages }
    }

    /// The messages that only wait for a consumer.
    pub fn ready(&self) -> u64 {
        self.backlog().saturating_sub(self.live.unacknowledged + self.delayed)
    }
}

/// Where a queue's dead letters go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetterTarget {
    /// An address in the same namespace. Unset where an exchange or each message's key decides.
    pub queue: Option<String>,
    /// Set while that queue exists and serves.
    pub id: Option<QueueId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing_key: Option<String>,
    pub strategy: DeadLetterStrategy,
    /// No setting names a target, so only what has failed goes there.
    pub implicit: bool,
    /// The first few queues of the same namespace that the exchange may route them to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reaches: Vec<QueueId>,
}

impl DeadLetterTarget {
    /// The queues that get the dead letters, by name or through the exchange.
    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.id.into_iter().chain(self.reaches.iter().copied())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicView {
    pub namespace: String,
    pub address: String,
    pub topic: String,
    pub subscription_policy: Policy,
    pub declared: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange: Option<crate::ExchangeSpec>,
    /// To the topics whose messages it passes on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscriptions: Vec<Subscription>,
}
