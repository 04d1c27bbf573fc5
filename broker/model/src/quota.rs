//! What the broker's owner allows each namespace, as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// `GET` answers the [`Quotas`] in force. `PUT` replaces them, and answers the same.
pub const QUOTAS_PATH: &str = "/api/v1/quotas";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Quotas {
    /// Applies to each namespace separately, wherever its own quota leaves a field unset.
    pub default: Quota,
    pub namespaces: BTreeMap<String, Quota>,
}

/// One namespace's limits, over all pods. Unset means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Quota {
    /// The size of the messages in all the namespace's queues and subscriptions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u64>,
    /// Queues and subscriptions, be they declared, retained or created by clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_queues: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_connections: Option<u64>,
    /// The fewest pods that a new durable queue or subscription is placed on. Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_member_count: Option<u8>,
}

impl Quotas {
    pub fn of(&self, namespace: &str) -> Quota {
        let own = self.namespaces.get(namespace).copied().unwrap_or_default();
        Quota {
            max_bytes: own.max_bytes.or(self.default.max_bytes),
            max_queues: own.max_queues.or(self.default.max_queues),
            max_connections: own.max_connections.or(self.default.max_connections),
            min_member_count: own.min_member_count.or(self.default.min_member_count),
        }
    }

    /// Every `minMemberCount` that is set.
    pub fn min_member_counts(&self) -> impl Iterator<Item = u8> {
        self.namespaces.values().chain([&self.default]).filter_map(|quota| quota.min_member_count)
    }

    /// The name of a setting here that needs cluster version 2, if there is one.
    pub fn setting_of_second_version(&self) -> Option<&'static str> {
        self.min_member_counts().next().map(|_| "the quota minMemberCount")
    }
}
