use serde::{Deserialize, Serialize};

use crate::{Policy, Verifier};

/// Who a client is and what it may do. What is not listed is denied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ProfileSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Verifier>,
    /// Clients that give no name get this profile.
    pub anonymous: bool,
    /// Patterns such as `queue://orders*`, `topic://orders/>` or `#P2P/>`.
    pub publish: Vec<String>,
    pub consume: Vec<String>,
    pub create: CreateRights,
    pub templates: Templates,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Templates {
    pub queue: Policy,
    pub topic_endpoint: Policy,
}
