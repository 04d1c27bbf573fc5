//! The admin API's requests and answers, as JSON.

use serde::{Deserialize, Serialize};

use crate::{Resource, ResourceKey, Spec};

/// `GET` answers a [`Listing`]. `POST` takes [`Changes`] and answers [`Applied`].
pub const RESOURCES_PATH: &str = "/api/v1/resources";

/// The largest request body that the API reads.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// Chosen when the broker's data was founded. Another value means another set of data.
    pub cluster_id: String,
    pub resources: Vec<Listed>,
}

/// A resource in force, as the API shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    /// Without its password verifier.
    pub resource: Resource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_fingerprint: Option<String>,
}

impl From<Resource> for Listed {
    fn from(mut resource: Resource) -> Self {
        let password = match &mut resource.spec {
            Spec::ClientProfile(profile) => profile.password.take(),
            _ => None,
        };
        Self { resource, password_fingerprint: password.map(|verifier| verifier.fingerprint()) }
    }
}

/// Removals take effect first, so one request can hand an address from one resource to another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Changes {
    pub remove: Vec<Removal>,
    pub apply: Vec<Resource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Removal {
    pub key: ResourceKey,
    /// Lets a stored `deletionPolicy: Delete` destroy the messages. Otherwise they are retained whatever it says.
    #[serde(default)]
    pub honour_deletion_policy: bool,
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
    pub unacknowledged: u64,
    pub bytes: u64,
    pub consumers: u64,
    /// Pod names.
    pub leader: String,
    pub members: Vec<String>,
}
