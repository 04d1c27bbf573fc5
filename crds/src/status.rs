//! What the operator and the broker report. Every field has one writer.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator last found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation that the conditions describe, or -1 before the operator has seen any.
    #[schemars(extend("default" = -1))]
    pub observed_generation: Option<i64>,
    /// Ready is true while this generation is in force and clients can attach. Otherwise it gives the reason.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}

/// What the operator and the broker last found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LiveStatus<Counts> {
    #[serde(flatten)]
    status: Status,
    /// What the broker reports. It is written only when it changes.
    live: Option<Live<Counts>>,
}

/// What the operator and the broker last found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProfileStatus {
    #[serde(flatten)]
    status: LiveStatus<ProfileCounts>,
    /// The Secret from which a client takes the broker's address and its credentials.
    binding: Option<Binding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Binding {
    /// The Secret's name, in the profile's namespace.
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Live<Counts> {
    #[serde(flatten)]
    counts: Counts,
    /// When these figures were taken.
    sampled_at: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueCounts {
    /// Messages held, the unacknowledged included.
    messages: Option<u64>,
    /// Messages delivered and not yet settled.
    unacknowledged: Option<u64>,
    /// The size of the messages held.
    bytes: Option<u64>,
    /// Consumers attached.
    consumers: Option<u64>,
    /// The pod that serves the queue.
    leader: Option<String>,
    /// The pods that store it.
    members: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TopicCounts {
    /// Subscriptions to the topic.
    subscribers: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct ProfileCounts {
    /// Connections logged in as this profile.
    connections: Option<u64>,
}
