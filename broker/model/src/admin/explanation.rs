//! Where a message would go.

use serde::{Deserialize, Serialize};

use super::{Alarm, QueueKind};
use crate::QueueId;

/// `POST` takes an [`Explain`] and answers an [`Explanation`]. Nothing is sent.
pub const EXPLAIN_PATH: &str = "/api/v1/explain";

/// `P` is a map of JSON values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Explain<P> {
    /// Unset, the broker's own.
    pub namespace: Option<String>,
    pub address: String,
    /// The ClientProfile that sends it. Unset, one with every right.
    pub profile: Option<String>,
    pub subject: Option<String>,
    pub application_properties: Option<P>,
    pub body: Option<String>,
    /// In place of those three: a whole message as AMQP encodes it, in Base64.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: String,
    /// Set if the address stands for a topic.
    pub topic: Option<String>,
    /// Why the sender would be refused. A topic's other subscribers may be reached all the same.
    pub refusal: Option<String>,
    /// No queue has the address, and sending would make one.
    #[serde(default)]
    pub creates_queue: bool,
    /// The Topics that the message would be passed on to, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed_on: Vec<PassedOn>,
    /// Alternates that it would have gone to, but that are missing or beyond the rights of the profile that named them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_alternates: Vec<String>,
    pub reached: Vec<Verdict>,
    /// The nearest misses come first.
    pub missed: Vec<Verdict>,
    /// Those of the queues that it is routed to, of the sender's namespace, and of whole pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alarms: Vec<Alarm>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PassedOn {
    /// A topic.
    pub from: String,
    /// A Topic's address.
    pub to: String,
    /// As the alternate of an exchange that routed it nowhere, and not by a subscription.
    pub alternate: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub id: QueueId,
    pub namespace: String,
    pub name: String,
    pub kind: QueueKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Miss>,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Miss {
    /// The queue's namespace has no room under its `maxBytes`.
    Quota,
    /// Disk or memory is low, or the queue has no leader.
    HeldBack,
    Full,
    TooLarge,
    Paused,
    Filter,
    Excluded,
    NoConsent,
    Retained,
    OtherTopic,
    NoSubscription,
    /// The message is addressed to another queue.
    OtherQueue,
}
