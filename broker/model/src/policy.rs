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

/// One source's say in a queue's settings. What it leaves unset, the next source decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Policy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_type: Option<AccessType>,
    pub limits: Limits,
    /// Only in a Topic's policy and in templates: false keeps a shared subscription after its last consumer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_delete: Option<bool>,
}

impl Policy {
    /// This policy, with its gaps filled from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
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
        }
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
