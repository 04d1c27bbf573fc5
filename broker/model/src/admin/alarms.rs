//! What holds publishers back, or has messages refused or dropped.

use serde::{Deserialize, Serialize};

use crate::{GroupId, QueueId};

/// `GET` answers a list of [`Alarm`]: those of every pod within reach.
pub const ALARMS_PATH: &str = "/api/v1/alarms";

/// Pods send these to each other, so a new variant needs a new cluster version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AlarmReason {
    DiskLow,
    MemoryLow,
    QuotaReached,
    /// A subscriber was not given messages that their publishers had confirmed.
    MessagesMissed,
    /// A pod's replica stays behind its leader.
    CannotCatchUp,
}

impl AlarmReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::DiskLow => "DiskLow",
            Self::MemoryLow => "MemoryLow",
            Self::QuotaReached => "QuotaReached",
            Self::MessagesMissed => "MessagesMissed",
            Self::CannotCatchUp => "CannotCatchUp",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alarm {
    pub reason: AlarmReason,
    /// The pod that raised it. Raising fills this in.
    pub pod: String,
    /// Unset, it is about the pod as a whole, and nobody in particular is held back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// If set, it concerns only this queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueId>,
    /// If there are any, it concerns only the queues in these groups: the namespace's, or without one everybody's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupId>,
    /// Which field of the namespace's quota has refused a client, such as `maxBytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<String>,
    /// The cause and the remedy. The namespace's users read it, so it must name no other namespace's queues.
    pub message: String,
}

impl Alarm {
    pub fn new(reason: AlarmReason, message: impl Into<String>) -> Self {
        let (pod, namespace, queue, groups, quota) = Default::default();
        Self { reason, pod, namespace, queue, groups, quota, message: message.into() }
    }

    pub fn quota_reached(namespace: &str, quota: Option<&str>, message: &str) -> Self {
        let (namespace, quota) = (Some(namespace.to_owned()), quota.map(str::to_owned));
        Self { namespace, quota, ..Self::new(AlarmReason::QuotaReached, message) }
    }

    pub fn concerns(&self, namespace: &str, queue: QueueId, group: GroupId) -> bool {
        self.namespace.as_deref().map_or(!self.groups.is_empty(), |own| own == namespace)
            && self.queue.is_none_or(|only| only == queue)
            && (self.groups.is_empty() || self.groups.contains(&group))
    }
}
