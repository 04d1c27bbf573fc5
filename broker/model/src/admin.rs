//! The admin API's requests and answers, as JSON.

mod access;
mod alarms;
mod clients;
mod dead_letter_queues;
mod explanation;
mod findings;
mod keys;
mod messages;
mod nodes;
mod replay;
mod starting_point;
mod stream_live;
mod streams;
mod wording;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::access::{ACCESS_PATH, AccessView, RouteView};
pub use self::alarms::{ALARMS_PATH, Alarm, AlarmReason};
pub use self::clients::{
    CONNECTIONS_PATH, ConnectionDetail, ConnectionView, ConsumerStats, ConsumerView, LINKS_PATH, LinkRole, LinkView,
};
pub use self::dead_letter_queues::{DeadLetterSource, dead_letter_queues};
pub use self::explanation::{EXPLAIN_PATH, Explain, Explanation, Miss, PassedOn, Verdict};
pub use self::findings::{Cause, Evidence, Finding, STALLED_SECONDS, Severity, findings};
pub use self::keys::{BlockingKeyView, KeyConsumer, KeyFigures, KeySettingsView};
pub use self::messages::{
    MESSAGES_PATH, MessagePage, MessageState, Peek, Peeked, QueueRef, Redrive, Redriven, SendOutcome, Sent, SkipReason,
    Skipped, TargetCount,
};
pub use self::nodes::{DeadLetterTarget, QUEUES_PATH, QueueKind, QueueView, TOPICS_PATH, TopicView};
pub use self::replay::{Replay, ReplayProgress, ReplayRequest, Replayed};
pub use self::starting_point::StartingPoint;
pub use self::stream_live::{ReaderLag, StreamLive};
pub use self::streams::{DeleteReader, ReaderView, Rewind, Rewound, StreamView};
pub use crate::quota::{QUOTAS_PATH, Quota, Quotas};
use crate::{ClusterVersion, GroupId, QueueId, Resource, ResourceKey, Spec};

/// `GET` answers a [`Listing`]. `POST` takes [`Changes`] and answers [`Applied`].
pub const RESOURCES_PATH: &str = "/api/v1/resources";

/// The largest request body that the API reads.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// Chosen when the broker's data was founded. Another value means another set of data.
    pub cluster_id: String,
    /// The release of version 1 names none.
    #[serde(default)]
    pub cluster_version: ClusterVersion,
    pub resources: Vec<Listed>,
    /// How many queues keep messages whose resource is gone.
    #[serde(default)]
    pub retained_queues: u64,
    /// Whose data each namespace holds, as [`Changes::namespace_uids`] last said.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub namespace_uids: BTreeMap<String, String>,
}

/// A resource in force, as the API shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    /// Without its password verifier.
    pub resource: Resource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_fingerprint: Option<String>,
    /// The id of the queue of a Queue, a Stream or a TopicEndpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<QueueId>,
    /// The group that holds the messages of a Queue, a Stream or a TopicEndpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<Lack>,
    /// Names a setting that its queue does not have, since that was placed before the setting changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_in_force: Option<String>,
}

/// Something that a resource refers to and does not have. The rest of the resource works.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lack {
    /// No queue serves at this address.
    DeadLetterQueue(String),
    /// No Topic has this address.
    Alternate(String),
    /// No Topic in that namespace lets this one subscribe to the topic.
    Consent { namespace: String, topic: String },
}

impl From<Resource> for Listed {
    fn from(mut resource: Resource) -> Self {
        resource.spec.forget_previous_password();
        let password = match &mut resource.spec {
            Spec::ClientProfile(profile) => profile.password.take(),
            _ => None,
        };
        let password_fingerprint = password.map(|verifier| verifier.fingerprint());
        Self { resource, password_fingerprint, queue_id: None, group: None, lacks: Vec::new(), not_in_force: None }
    }
}

/// Removals take effect first, so one request can hand an address from one resource to another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Changes {
    pub remove: Vec<Removal>,
    pub apply: Vec<Resource>,
    /// Kubernetes' UIDs, by namespace. The broker only remembers each, for as long as that namespace holds anything.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub namespace_uids: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Removal {
    pub key: ResourceKey,
    /// Lets a stored `deletionPolicy: Delete` destroy the messages. Otherwise they are retained whatever it says.
    #[serde(default)]
    pub honour_deletion_policy: bool,
    /// Removes the resource only if it has this UID, so that a late or repeated request spares its successor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

impl Removal {
    pub fn retaining(key: ResourceKey) -> Self {
        Self { key, honour_deletion_policy: false, uid: None }
    }
}

/// Sent once the changes are synced and clients see them. Whatever is not listed as refused is in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub refused: Vec<Refusal>,
}

/// A refused resource keeps the version that was in force before, if any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub key: ResourceKey,
    pub reason: RefusalReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalReason {
    /// The spec cannot work, whatever else exists.
    Invalid,
    /// Something else holds the address; the message names it.
    Conflict,
    /// It goes beyond its namespace's quota, or its namespace's share of the budget for definitions.
    OverQuota,
}

/// The body of every answer that is not a success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
}

/// What the broker sees of one declared resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LiveReport {
    pub key: ResourceKey,
    pub uid: Option<String>,
    pub live: Live,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Live {
    /// For a Queue or a TopicEndpoint.
    Queue(QueueLive),
    /// Since version 2.
    Stream(StreamLive),
    Topic {
        subscribers: u64,
    },
    Profile {
        connections: u64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueLive {
    /// Includes the unacknowledged.
    pub messages: u64,
    #[serde(default)]
    pub unacknowledged: u64,
    pub bytes: u64,
    pub consumers: u64,
    /// Those that wait for their target. They are no part of `messages`.
    #[serde(default)]
    pub dead_letters: u64,
    /// Set while the queue that its dead letters go to exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letter_queue: Option<DeadLetterQueueLive>,
    /// Pod names.
    pub leader: String,
    pub members: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeadLetterQueueLive {
    pub address: String,
    /// From all its sources.
    pub messages: u64,
}
