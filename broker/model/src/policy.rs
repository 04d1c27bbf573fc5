use serde::{Deserialize, Serialize};

/// How a queue shares its messages among consumers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessType {
    /// The earliest consumer gets everything.
    #[default]
    Exclusive,
    /// Consumers compete.
    NonExclusive,
}

/// What a full queue does with one more message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    #[default]
    Reject,
    DropOldest,
    /// Refuses the message, and dead-letters it too. Since version 2.
    RejectAndDeadLetter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_messages: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_message_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_consumers: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overflow: Option<Overflow>,
}

/// Which requeued messages wait before they are dispatched again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RetryType {
    #[default]
    Disabled,
    All,
    /// Messages whose delivery count rose.
    Failed,
    /// Messages whose delivery count did not rise.
    Returned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DelayedRetry {
    pub r#type: RetryType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_ms: Option<u64>,
    /// Defaults to `min_ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeadLetterStrategy {
    /// The message stays until the target has it.
    #[default]
    AtLeastOnce,
    AtMostOnce,
    /// There is no target: the message is dropped and counted. Since version 2.
    Discard,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DeadLetter {
    /// A queue's address in the same namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// In place of `queue`, for a queue made over the management link: a Topic's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
    /// With `exchange`: the key that replaces the message's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing_key: Option<String>,
    pub strategy: DeadLetterStrategy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Paused {
    pub ingress: bool,
    pub egress: bool,
}

/// Keeps the messages of one key in order, and with one consumer at a time. Since version 2.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Groups {
    /// True unless it is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// The application property that has the key, in place of `group-id` and `JMSXGroupID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub property: Option<String>,
}

/// Stores a message once, however often it is published within a window. Since version 2.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Deduplication {
    /// [`Self::DEFAULT_WINDOW_MS`] unless it is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_ms: Option<u64>,
    /// The application property that has the id. A message without it goes by `_AMQ_DUPL_ID`, or else by `message-id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub property: Option<String>,
}

impl Deduplication {
    /// Apply reads this, so it is part of the stored format.
    pub const DEFAULT_WINDOW_MS: u64 = 600_000;
}

/// Lets a new message replace the waiting one of its key. Since version 2.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct LastValue {
    /// The application property that has the key.
    pub property: String,
}

/// A partial set of queue settings from one source, such as a resource or a template. The next source decides what it
/// leaves unset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Policy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_type: Option<AccessType>,
    pub limits: Limits,
    /// Only in a Topic's policy and in templates: false keeps a shared subscription after its last consumer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_delete: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_ttl_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priorities: Option<bool>,
    /// Priorities as a classic queue has them: from this down to 0, and none means 0. Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_priority: Option<u8>,
    /// -1 for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_limit: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delayed_retry: Option<DelayedRetry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<Box<DeadLetter>>,
    /// Read only when the queue is created, like `shard`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_member_count: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<Paused>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Box<Groups>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deduplication: Option<Box<Deduplication>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_value: Option<Box<LastValue>>,
}

impl Policy {
    /// This policy, with its gaps filled from `fallback`.
    pub fn or(self, fallback: &Self) -> Self {
        let (own, other) = (self.limits, fallback.limits);
        Self {
            access_type: self.access_type.or(fallback.access_type),
            limits: Limits {
                max_messages: own.max_messages.or(other.max_messages),
                max_bytes: own.max_bytes.or(other.max_bytes),
                max_message_bytes: own.max_message_bytes.or(other.max_message_bytes),
                max_consumers: own.max_consumers.or(other.max_consumers),
                overflow: own.overflow.or(other.overflow),
            },
            auto_delete: self.auto_delete.or(fallback.auto_delete),
            message_ttl_ms: self.message_ttl_ms.or(fallback.message_ttl_ms),
            priorities: self.priorities.or(fallback.priorities),
            max_priority: self.max_priority.or(fallback.max_priority),
            delivery_limit: self.delivery_limit.or(fallback.delivery_limit),
            consumer_timeout_ms: self.consumer_timeout_ms.or(fallback.consumer_timeout_ms),
            delayed_retry: self.delayed_retry.or(fallback.delayed_retry),
            dead_letter: self.dead_letter.or_else(|| fallback.dead_letter.clone()),
            initial_member_count: self.initial_member_count.or(fallback.initial_member_count),
            shard: self.shard.or(fallback.shard),
            paused: self.paused.or(fallback.paused),
            groups: self.groups.or_else(|| fallback.groups.clone()),
            deduplication: self.deduplication.or_else(|| fallback.deduplication.clone()),
            last_value: self.last_value.or_else(|| fallback.last_value.clone()),
        }
    }

    /// Only the settings that say where a queue or a stream is stored.
    pub fn placement(&self) -> Self {
        Self { initial_member_count: self.initial_member_count, shard: self.shard, ..Self::default() }
    }

    /// Only the settings that apply to a stream.
    pub fn for_stream(&self) -> Self {
        Self {
            limits: Limits { max_message_bytes: self.limits.max_message_bytes, ..Limits::default() },
            paused: self.paused.map(|paused| Paused { egress: false, ..paused }),
            ..self.placement()
        }
    }

    /// The name of a setting in this policy that needs cluster version 2, if there is one.
    pub fn setting_of_second_version(&self) -> Option<&'static str> {
        let strategy = self.dead_letter.as_ref().map(|target| target.strategy);
        let settings = [
            (strategy == Some(DeadLetterStrategy::Discard), "deadLetter.strategy: Discard"),
            (self.limits.overflow == Some(Overflow::RejectAndDeadLetter), "limits.overflow: RejectAndDeadLetter"),
            (self.limits.max_messages == Some(0), "limits.maxMessages: 0"),
            (self.message_ttl_ms == Some(0), "messageTTL: 0s"),
            (self.max_priority.is_some(), "maxPriority"),
            (self.groups.is_some(), "groups"),
            (self.deduplication.is_some(), "deduplication"),
            (self.last_value.is_some(), "lastValue"),
        ];
        settings.into_iter().find_map(|(is_set, name)| is_set.then_some(name))
    }

    /// This policy, with no limit that it sets above the one in `ceiling`.
    pub fn capped_by(mut self, ceiling: Limits) -> Self {
        let cap = |asked: &mut Option<u64>, most: Option<u64>| *asked = asked.map(|n| n.min(most.unwrap_or(n)));
        cap(&mut self.limits.max_messages, ceiling.max_messages);
        cap(&mut self.limits.max_bytes, ceiling.max_bytes);
        cap(&mut self.limits.max_message_bytes, ceiling.max_message_bytes);
        cap(&mut self.limits.max_consumers, ceiling.max_consumers);
        self
    }
}
