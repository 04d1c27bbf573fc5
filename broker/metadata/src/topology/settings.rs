//! Fills in what a queue's policy leaves unset.

use moorline_model::{AccessType, DeadLetterStrategy, Kind, Paused, is_memory};
use moorline_queue::{DeadLettering, KeySettings, QueueSettings};

use super::{Holder, QueueRecord};
use crate::limits::MEMORY_QUEUE_BYTES;

/// For a queue. A subscription has none.
const DEFAULT_DELIVERY_LIMIT: u32 = 20;

impl QueueRecord {
    pub fn settings(&self) -> QueueSettings {
        let policy = self.policy();
        let default_access = match &self.holder {
            _ if self.is_stream() => AccessType::NonExclusive,
            Holder::Client(creation) => creation.default_access,
            Holder::Declared(_) if self.is_queue() => AccessType::NonExclusive,
            Holder::Declared(_) => AccessType::Exclusive,
        };
        let mut limits = policy.limits;
        if is_memory(self.group) {
            limits.max_bytes.get_or_insert(MEMORY_QUEUE_BYTES);
        }
        // What fails there has nowhere further to go.
        let is_last_resort = self.is_last_resort();
        let (ended, paused) = (self.has_ended(), policy.paused.unwrap_or_default());
        let keys = KeySettings::of(&policy);
        QueueSettings {
            access_type: policy.access_type.unwrap_or(default_access),
            limits,
            message_ttl_ms: policy.message_ttl_ms,
            priorities: policy.priorities.unwrap_or(policy.max_priority.is_some()),
            max_priority: policy.max_priority,
            counts_only_ready: self.counts_only_ready(),
            delivery_limit: match policy.delivery_limit {
                Some(limit) => u32::try_from(limit).ok(),
                None => (self.kind() == Kind::Queue && !is_last_resort).then_some(DEFAULT_DELIVERY_LIMIT),
            },
            consumer_timeout_ms: policy.consumer_timeout_ms.filter(|&timeout_ms| timeout_ms > 0),
            delayed_retry: policy.delayed_retry.unwrap_or_default(),
            dead_lettering: match policy.dead_letter.map(|target| target.strategy) {
                Some(DeadLetterStrategy::AtLeastOnce) => DeadLettering::AtLeastOnce,
                Some(DeadLetterStrategy::AtMostOnce) => DeadLettering::AtMostOnce,
                Some(DeadLetterStrategy::Discard) => DeadLettering::None,
                None if self.is_stream() => DeadLettering::None,
                None if is_last_resort => DeadLettering::Keep,
                // Its messages were never promised to outlive their consumer.
                None if is_memory(self.group) => DeadLettering::None,
                // These clients reject what they want gone, but never asked for a delivery limit to drop anything.
                None if self.managed().is_some_and(|managed| managed.amqp091) => DeadLettering::FallbackOverLimit,
                None => DeadLettering::Fallback,
            },
            paused: Paused { ingress: paused.ingress || ended, ..paused },
            ended,
            keys,
            stream: self.retention().map(Box::new),
        }
    }
}
