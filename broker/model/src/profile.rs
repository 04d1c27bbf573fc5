use serde::{Deserialize, Serialize};

use crate::{Policy, Verifier};

/// Who a client is and what it may do. What is not listed is denied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ProfileSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Verifier>,
    /// The common name of the client certificates that log in as this profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub common_name: Option<String>,
    /// Clients that give no name get this profile.
    pub anonymous: bool,
    /// Patterns such as `queue://orders*`, `topic://orders/>` or `#P2P/>`.
    pub publish: Vec<String>,
    pub consume: Vec<String>,
    pub create: CreateRights,
    pub templates: Templates,
    #[serde(skip_serializing_if = "ProfileLimits::is_empty")]
    pub limits: ProfileLimits,
}

/// Limits for all of a profile's clients together, over all pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ProfileLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_connections: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_links: Option<u64>,
    /// The queues and subscriptions that its clients have created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_endpoints: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_message_bytes: Option<u64>,
    /// Messages a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish_rate: Option<u64>,
}

impl ProfileLimits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CreateRights {
    pub queues: bool,
    pub topic_endpoints: bool,
    pub topics: bool,
    pub temporary: bool,
    pub on_publish: bool,
}

/// Settings for what a profile's clients create.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Templates {
    pub queue: Policy,
    pub topic_endpoint: Policy,
}
