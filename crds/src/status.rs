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
    /// Ready is true while this generation is in force and clients can attach. Reconciling says what the operator is
    /// waiting for, and Stalled what needs a person. ResolvedRefs is false while a dead-letter queue, a Secret or
    /// another namespace's consent is missing. DiskLow, MemoryLow, QuotaReached and MessagesMissed are there while the broker
    /// holds back or drops messages.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}

/// What the operator and the broker last found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LiveStatus<Counts> {
    #[serde(flatten)]
    status: Status,
    /// Its Broker, as NAMESPACE/NAME.
    broker: Option<String>,
    /// What the broker reports. It is written only when it changes.
    live: Option<Live<Counts>>,
    /// Where the broker last had the resource. A change means that data was lost, and comes with an Event.
    placement: Option<Placement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// Names the broker's data as a whole.
    pub cluster_id: String,
    /// The Raft group that holds the messages of a Queue, a Stream or a TopicEndpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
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
#[serde(rename_all = "camelCase")]
pub struct QueueCounts {
    /// Messages held, the unacknowledged included.
    messages: Option<u64>,
    /// Messages delivered and not yet settled.
    unacknowledged: Option<u64>,
    /// The size of the messages held.
    bytes: Option<u64>,
    /// Consumers attached.
    consumers: Option<u64>,
    /// Dead letters that wait here for their target. They are no part of messages.
    dead_letters: Option<u64>,
    /// The queue that its dead letters go to, while that exists.
    dead_letter_queue: Option<DeadLetterQueueCounts>,
    /// The pod that serves the queue.
    leader: Option<String>,
    /// The pods that store it and keep up with the leader.
    members: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct DeadLetterQueueCounts {
    /// Its address.
    address: Option<String>,
    /// The messages that it holds, from this queue and from any other.
    messages: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StreamCounts {
    /// Messages kept.
    messages: Option<u64>,
    /// The size of the messages kept.
    bytes: Option<u64>,
    /// The offset of the oldest message. Unset while the stream is empty.
    first_offset: Option<u64>,
    /// The offset of the newest message. Unset while the stream is empty.
    last_offset: Option<u64>,
    /// Readers attached, with a name or without.
    readers: Option<u64>,
    /// Readers whose position the stream stores, attached or not.
    named_readers: Option<u64>,
    /// Up to 10 of the named readers, those furthest behind first.
    lags: Option<Vec<ReaderLag>>,
    /// The pod that takes in the stream's messages.
    leader: Option<String>,
    /// The pods that store it and keep up with the leader.
    members: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ReaderLag {
    /// The reader's name, cut short if it is long.
    name: Option<String>,
    /// The client ID that the name belongs to, if any.
    client_id: Option<String>,
    /// How many of the kept messages it has yet to acknowledge.
    lag: Option<u64>,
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

#[cfg(test)]
mod tests {
    use moorline_model::admin::{Live as Reported, QueueLive, ReaderLag, StreamLive};
    use serde::de::DeserializeOwned;
    use serde_json::{from_value, json};

    use super::*;

    /// The API server refuses a whole report for one field that the schema lacks.
    #[test]
    fn the_schema_has_exactly_what_the_broker_reports() {
        fn check<Counts: Serialize + DeserializeOwned>(reported: Reported) {
            assert_eq!(json!(from_value::<Counts>(json!(reported)).unwrap()), json!(reported));
        }
        check::<QueueCounts>(Reported::Queue(QueueLive {
            dead_letter_queue: Some(Default::default()),
            ..QueueLive::default()
        }));
        check::<StreamCounts>(Reported::Stream(StreamLive {
            first_offset: Some(0),
            last_offset: Some(0),
            lags: vec![ReaderLag { client_id: Some("a".into()), ..ReaderLag::default() }],
            ..StreamLive::default()
        }));
        check::<TopicCounts>(Reported::Topic { subscribers: 1 });
        check::<ProfileCounts>(Reported::Profile { connections: 1 });
    }
}
