//! A queue's settings, with every default filled in. They are stored by name.

use std::sync::Arc;

use moorline_model::{AccessType, ClusterVersion, DelayedRetry, Limits, Overflow, Paused, Retention, RetryType};
use serde::{Deserialize, Serialize};

use crate::{DeliveryOptions, KeySettings, Reason, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueSettings {
    pub access_type: AccessType,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Limits,
    #[serde(skip_serializing_if = "is_default")]
    pub message_ttl_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub priorities: bool,
    /// The messages that arrive get a priority from this down to 0, and 0 if they state none. Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    pub max_priority: Option<u8>,
    /// The limits on messages and bytes, and a purge that leaves the dead letters, concern only the messages that are
    /// neither held nor delayed. Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    pub counts_only_ready: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub delivery_limit: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub consumer_timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub delayed_retry: DelayedRetry,
    #[serde(skip_serializing_if = "is_default")]
    pub dead_lettering: DeadLettering,
    #[serde(skip_serializing_if = "is_default")]
    pub paused: Paused,
    /// The queue is deleted, and only its dead letters are left. Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: bool,
    /// `None` stands for the defaults. Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Option<Arc<KeySettings>>,
    /// It is a stream, and of the other settings only `limits.max_message_bytes` and `paused.ingress` apply. This is set
    /// or unset for good when it is created. Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    pub stream: Option<Box<Retention>>,
}

/// Which messages a queue dead-letters, and with what guarantee. The forwarder decides where they go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadLettering {
    #[default]
    None,
    /// Only rejected messages and those over the delivery limit, for the namespace's `#DEAD_MSG_QUEUE`.
    Fallback,
    AtMostOnce,
    /// Dead letters count against the queue's limits until their target has them.
    AtLeastOnce,
    /// For `#DEAD_MSG_QUEUE` itself: a rejected message stays in the queue. Since version 2.
    Keep,
    /// As `Fallback`, but a rejected message is dropped. Since version 2.
    FallbackOverLimit,
}

impl QueueSettings {
    /// These settings, reduced to what a group of that version can store.
    pub fn for_version(self, version: ClusterVersion) -> Self {
        if version >= ClusterVersion::SECOND {
            return self;
        }
        let dead_lettering = match self.dead_lettering {
            DeadLettering::Keep => DeadLettering::None,
            DeadLettering::FallbackOverLimit => DeadLettering::Fallback,
            other => other,
        };
        Self { dead_lettering, keys: None, max_priority: None, counts_only_ready: false, ..self }
    }

    pub(crate) fn highest_priority(&self) -> u8 {
        self.max_priority.unwrap_or(DeliveryOptions::HIGHEST_PRIORITY)
    }

    pub(crate) fn keys(&self) -> &KeySettings {
        self.keys.as_deref().unwrap_or(KeySettings::DEFAULT)
    }

    /// Whether a message that arrives can remove an older one that must then not go to a consumer too.
    pub(crate) fn arrivals_remove(&self) -> bool {
        (self.overflows_into_letters() && !self.is_trimmed_by_leader()) || self.keys().last_value_property.is_some()
    }

    /// Whether the queue forwards any dead letters to another.
    pub fn forwards_letters(&self) -> bool {
        self.dead_letters(Reason::DeliveryLimit)
    }

    /// Whether a message that arrives can make a dead letter of an older one.
    pub(crate) fn overflows_into_letters(&self) -> bool {
        self.is_ring() && self.dead_letters(Reason::MaxLen)
    }

    /// Whether a message that finds the queue full becomes a dead letter.
    pub(crate) fn refuses_into_letters(&self) -> bool {
        self.limits.overflow == Some(Overflow::RejectAndDeadLetter) && self.dead_letters(Reason::MaxLen)
    }

    /// Whether the TTL is 0, so that a message expires unless a consumer has credit as it arrives.
    pub(crate) fn is_immediate(&self) -> bool {
        self.ttl_ms() == Some(0)
    }

    /// A ring with a length of 0 acts like a queue with a TTL of 0, except for the reason that its dead letters record.
    pub(crate) fn is_empty_ring(&self) -> bool {
        self.is_ring() && self.limits.max_messages == Some(0)
    }

    pub(crate) fn ttl_ms(&self) -> Option<u64> {
        if self.is_empty_ring() { Some(0) } else { self.message_ttl_ms }
    }

    /// Only the leader knows which messages are ready, and which of those that arrive go straight to a consumer. So it
    /// chooses what such a ring drops, and apply does not.
    pub(crate) fn is_trimmed_by_leader(&self) -> bool {
        self.counts_only_ready && self.is_ring()
    }

    /// The limits that apply trims a ring to.
    pub(crate) fn ring_limits(&self) -> Limits {
        if self.is_trimmed_by_leader() {
            return Limits { max_messages: None, max_bytes: None, ..self.limits };
        }
        Limits { max_messages: self.limits.max_messages.filter(|_| !self.is_empty_ring()), ..self.limits }
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.access_type == AccessType::Exclusive
    }

    pub(crate) fn is_ring(&self) -> bool {
        self.limits.overflow == Some(Overflow::DropOldest)
    }

    pub(crate) fn dead_letters(&self, reason: Reason) -> bool {
        match self.dead_lettering {
            DeadLettering::None | DeadLettering::Keep => false,
            DeadLettering::Fallback => matches!(reason, Reason::Rejected | Reason::DeliveryLimit),
            DeadLettering::FallbackOverLimit => reason == Reason::DeliveryLimit,
            DeadLettering::AtMostOnce | DeadLettering::AtLeastOnce => true,
        }
    }

    /// The retry delay of a message that is requeued with this delivery count.
    pub(crate) fn retry_delay_ms(&self, failed: bool, count: u32) -> u64 {
        let DelayedRetry { r#type, min_ms, max_ms } = self.delayed_retry;
        let applies = match r#type {
            RetryType::Disabled => false,
            RetryType::All => true,
            RetryType::Failed => failed,
            RetryType::Returned => !failed,
        };
        let min_ms = min_ms.filter(|_| applies).unwrap_or(0);
        min_ms.saturating_mul(count.max(1).into()).min(max_ms.unwrap_or(min_ms))
    }
}
