//! The settings that a Queue, a TopicEndpoint, a Topic's policy and a profile's templates share.

use moorline_model::{self as model, AccessType, DeadLetterStrategy, Overflow, RetryType};
use moorline_routing::limits::{
    MAX_DELIVERY_LIMIT, MAX_KEY_BYTES, MAX_MEMBER_COUNT, MAX_NAME_BYTES, MAX_PROPERTY_NAME_BYTES,
};
use moorline_routing::rules::{
    DEAD_LETTER_WITHOUT_QUEUE, DISCARD_WITH_TARGET, EXCHANGE_WITH_QUEUE, KEY_WITHOUT_EXCHANGE, PROPERTY_WITHOUT_GROUPS,
    RETRY_MAX_BELOW_MIN, RETRY_WITHOUT_MIN,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::duration::{Duration, or_zero};
use crate::from_model::{capped, unless_default};
use crate::size::{Size, at_most_one_message};

const RETRY_WITHOUT_TYPE: &str =
    "is required with min, which does nothing alone: set All, Failed, Returned or Disabled";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// Exclusive gives everything to the earliest consumer; NonExclusive makes consumers compete. The default is
    /// NonExclusive for a Queue, and Exclusive for a TopicEndpoint and for what clients create.
    #[schemars(with = "Option<String>", extend("enum" = ["Exclusive", "NonExclusive"]))]
    access_type: Option<AccessType>,
    /// Bounds on what the queue holds and serves.
    limits: Option<Limits>,
    /// How long a message may wait before it expires, such as 24h. Its own expiry may be earlier. With 0s it expires
    /// unless a consumer can take it at once. The default is forever.
    #[serde(rename = "messageTTL")]
    #[schemars(transform = or_zero)]
    message_ttl: Option<Duration>,
    /// True delivers by the messages' priority, from 9 down to 0. The default is false.
    priorities: Option<bool>,
    /// Turns priorities on as RabbitMQ's x-max-priority does: from this down to 0, and a message without one has 0.
    #[schemars(range(min = 1, max = 255))]
    max_priority: Option<u8>,
    /// A message is dead-lettered once it has itself failed more than this many times. -1 is no limit. The default is 20
    /// for a queue, and no limit for a subscription.
    #[schemars(range(min = -1, max = MAX_DELIVERY_LIMIT))]
    delivery_limit: Option<i64>,
    /// How long a consumer may hold a message unsettled before it is requeued, such as 5m. The default is forever.
    consumer_timeout: Option<Duration>,
    /// Makes requeued messages wait, while those behind them flow.
    delayed_retry: Option<DelayedRetry>,
    /// Where rejected, expired and overflowed messages go, and those beyond the delivery limit. Without it, failed
    /// ones go to the namespace's #DEAD_MSG_QUEUE, and the others are dropped.
    dead_letter: Option<DeadLetter>,
    /// How many pods hold the queue, as far as there are that many. Only its value when the queue is created counts.
    /// The default is 3.
    #[schemars(range(min = 1, max = MAX_MEMBER_COUNT))]
    initial_member_count: Option<u8>,
    /// Queues with different numbers spread over the pods. Those with the same share a leader, and can be in one
    /// transaction. The default is 0. Immutable on a Queue and a TopicEndpoint, and a retained or adopted queue stays
    /// where it is.
    #[schemars(range(max = u32::MAX))]
    shard: Option<u32>,
    /// Stops messages from entering or leaving. Links stay attached.
    paused: Option<Paused>,
    /// Keeps the messages of one key in order, and with one consumer at a time. On by default, by a message's group-id,
    /// or else its JMSXGroupID property.
    groups: Option<Groups>,
    /// Stores a message once, however often its id is published within a window. With {} the id is the message-id.
    /// Without it, only messages with an _AMQ_DUPL_ID property are checked, for 10m.
    deduplication: Option<Deduplication>,
    /// Lets a new message replace the waiting one of its key. Off by default.
    last_value: Option<LastValue>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Limits {
    /// The most messages held, the unacknowledged included. With 0 and DropOldest, a message is dropped unless a
    /// consumer can take it at once. Unlimited by default.
    #[schemars(range(min = 0))]
    max_messages: Option<u64>,
    /// The most bytes held, counting whole messages, such as 1Gi. Unlimited by default.
    max_bytes: Option<Size>,
    /// The largest message taken, such as 1Mi. The default, and the most, is 16Mi.
    #[schemars(transform = at_most_one_message)]
    max_message_bytes: Option<Size>,
    /// The most consumers attached at once. Unlimited by default.
    #[schemars(range(min = 1))]
    max_consumers: Option<u64>,
    /// What a full queue does: Reject (the default) refuses the new message, DropOldest makes room for it, and
    /// RejectAndDeadLetter refuses it and sends it to deadLetter.
    #[schemars(with = "Option<String>", extend("enum" = ["Reject", "DropOldest", "RejectAndDeadLetter"]))]
    overflow: Option<Overflow>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.type) || !has(self.min)", "fieldPath": ".type", "message": RETRY_WITHOUT_TYPE},
    {
        "rule": "has(self.min) || (!has(self.max) && (!has(self.type) || self.type == 'Disabled'))",
        "fieldPath": ".min",
        "message": RETRY_WITHOUT_MIN,
    },
    {"rule": max_is_not_below_min(), "fieldPath": ".max", "message": RETRY_MAX_BELOW_MIN},
]))]
struct DelayedRetry {
    /// Which requeued messages wait: All, Failed (the delivery count rose), Returned (it did not), or none when
    /// Disabled, the default.
    #[serde(rename = "type")]
    #[schemars(with = "Option<String>", extend("enum" = ["Disabled", "All", "Failed", "Returned"]))]
    type_: Option<RetryType>,
    /// The first delay, such as 1s. Later ones are this times the delivery count. Every type but Disabled needs it.
    min: Option<Duration>,
    /// The longest delay. The default is min.
    max: Option<Duration>,
}

fn max_is_not_below_min() -> String {
    let readable = |field| format!("has({field}) && {}", Duration::is_readable(field));
    format!("!({} && {}) || duration(self.max) >= duration(self.min)", readable("self.min"), readable("self.max"))
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.queue) || has(self.exchange) || has(self.strategy) && self.strategy == 'Discard'",
        "fieldPath": ".queue",
        "message": DEAD_LETTER_WITHOUT_QUEUE,
    },
    {
        "rule": "!has(self.strategy) || self.strategy != 'Discard' || !has(self.queue) && !has(self.exchange)",
        "fieldPath": ".strategy",
        "message": DISCARD_WITH_TARGET,
    },
    {"rule": "!has(self.queue) || !has(self.exchange)", "fieldPath": ".exchange", "message": EXCHANGE_WITH_QUEUE},
    {"rule": "has(self.exchange) || !has(self.routingKey)", "fieldPath": ".routingKey", "message": KEY_WITHOUT_EXCHANGE},
]))]
#[serde(rename_all = "camelCase")]
struct DeadLetter {
    /// The address of another queue in this namespace. Required, unless there is an exchange or the strategy is Discard.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    queue: Option<String>,
    /// In place of queue, the address of a Topic to publish to, as in RabbitMQ. The empty name leads to the queue
    /// that the routing key names.
    #[schemars(length(max = MAX_NAME_BYTES))]
    exchange: Option<String>,
    /// With exchange, the routing key to publish with. The default is the message's own.
    #[schemars(length(max = MAX_KEY_BYTES))]
    routing_key: Option<String>,
    /// AtLeastOnce (the default) keeps a message until that queue has it, waiting while it is missing or full.
    /// AtMostOnce drops it then. Discard drops every dead message, and takes no target.
    #[schemars(with = "Option<String>", extend("enum" = ["AtLeastOnce", "AtMostOnce", "Discard"]))]
    strategy: Option<DeadLetterStrategy>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
struct Paused {
    /// True takes in no messages. The default is false.
    ingress: Option<bool>,
    /// True delivers no messages. The default is false.
    egress: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.property) || !has(self.enabled) || self.enabled",
    "fieldPath": ".property",
    "message": PROPERTY_WITHOUT_GROUPS,
}]))]
struct Groups {
    /// False delivers messages without regard to their keys. The default is true.
    enabled: Option<bool>,
    /// The application property that has the key, in place of group-id and JMSXGroupID.
    #[schemars(length(min = 1, max = MAX_PROPERTY_NAME_BYTES))]
    property: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Deduplication {
    /// How long an id is remembered, such as 1h. The default is 10m.
    window: Option<Duration>,
    /// The application property that has the id. A message without it goes by _AMQ_DUPL_ID, or else by its message-id.
    #[schemars(length(min = 1, max = MAX_PROPERTY_NAME_BYTES))]
    property: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct LastValue {
    /// The application property that has the key. A message without it queues as usual.
    #[schemars(length(min = 1, max = MAX_PROPERTY_NAME_BYTES))]
    property: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreationPolicy {
    #[serde(flatten)]
    policy: Policy,
    /// False keeps a shared non-durable subscription after its last consumer has left. The default is true.
    auto_delete: Option<bool>,
}

impl Policy {
    /// `path` is where the policy stands in its manifest.
    pub fn to_model(&self, path: &str) -> Result<model::Policy, Invalid> {
        let limits = self.limits.clone().unwrap_or_default();
        let dead_letter = |DeadLetter { queue, exchange, routing_key, strategy }| {
            Box::new(model::DeadLetter { queue, exchange, routing_key, strategy: strategy.unwrap_or_default() })
        };
        let paused = |Paused { ingress, egress }| model::Paused {
            ingress: ingress.unwrap_or_default(),
            egress: egress.unwrap_or_default(),
        };
        Ok(model::Policy {
            access_type: self.access_type,
            limits: model::Limits {
                max_messages: limits.max_messages,
                max_bytes: Invalid::read(path, "limits.maxBytes", &limits.max_bytes, Size::bytes)?,
                max_message_bytes: Invalid::read(
                    path,
                    "limits.maxMessageBytes",
                    &limits.max_message_bytes,
                    Size::bytes,
                )?,
                max_consumers: limits.max_consumers,
                overflow: limits.overflow,
            },
            auto_delete: None,
            message_ttl_ms: Invalid::read(path, "messageTTL", &self.message_ttl, Duration::milliseconds)?,
            priorities: self.priorities,
            max_priority: self.max_priority,
            delivery_limit: self.delivery_limit,
            consumer_timeout_ms: Invalid::read(
                path,
                "consumerTimeout",
                &self.consumer_timeout,
                Duration::milliseconds,
            )?,
            delayed_retry: self.delayed_retry.as_ref().map(|retry| retry.to_model(path)).transpose()?,
            dead_letter: self.dead_letter.clone().map(dead_letter),
            initial_member_count: self.initial_member_count,
            shard: self.shard,
            paused: self.paused.map(paused),
            groups: self
                .groups
                .clone()
                .map(|Groups { enabled, property }| Box::new(model::Groups { enabled, property })),
            deduplication: self.deduplication.as_ref().map(|it| it.to_model(path).map(Box::new)).transpose()?,
            last_value: self.last_value.clone().map(|LastValue { property }| Box::new(model::LastValue { property })),
        })
    }
}

/// A field that is set stays, even at its default: in a template or a Topic's policy, it overrides the next source.
impl From<model::Policy> for Policy {
    fn from(policy: model::Policy) -> Self {
        let model::Policy {
            access_type,
            limits,
            // Only a `CreationPolicy` has this field.
            auto_delete: _,
            message_ttl_ms,
            priorities,
            max_priority,
            delivery_limit,
            consumer_timeout_ms,
            delayed_retry,
            dead_letter,
            initial_member_count,
            shard,
            paused,
            groups,
            deduplication,
            last_value,
        } = policy;
        Self {
            access_type,
            limits: Some(limits.into()),
            message_ttl: message_ttl_ms.map(Duration::of),
            priorities,
            max_priority,
            delivery_limit,
            consumer_timeout: consumer_timeout_ms.map(Duration::of),
            delayed_retry: delayed_retry.map(Into::into),
            dead_letter: dead_letter.map(|target| (*target).into()),
            initial_member_count,
            shard,
            paused: paused.map(Into::into),
            groups: groups.map(|groups| (*groups).into()),
            deduplication: deduplication.map(|deduplication| (*deduplication).into()),
            last_value: last_value.map(|last_value| (*last_value).into()),
        }
    }
}

impl From<model::Limits> for Limits {
    fn from(limits: model::Limits) -> Self {
        let model::Limits { max_messages, max_bytes, max_message_bytes, max_consumers, overflow } = limits;
        Self {
            max_messages: capped(max_messages),
            max_bytes: max_bytes.map(Size::of),
            max_message_bytes: max_message_bytes.map(Size::of),
            max_consumers: capped(max_consumers),
            overflow,
        }
    }
}

impl From<model::DeadLetter> for DeadLetter {
    fn from(model::DeadLetter { queue, exchange, routing_key, strategy }: model::DeadLetter) -> Self {
        Self { queue, exchange, routing_key, strategy: unless_default(strategy) }
    }
}

impl From<model::Paused> for Paused {
    fn from(model::Paused { ingress, egress }: model::Paused) -> Self {
        // With both off, one is spelt out, because the writer leaves out an empty object.
        Self { ingress: (ingress || !egress).then_some(ingress), egress: unless_default(egress) }
    }
}

impl From<model::DelayedRetry> for DelayedRetry {
    fn from(model::DelayedRetry { r#type, min_ms, max_ms }: model::DelayedRetry) -> Self {
        Self { type_: Some(r#type), min: min_ms.map(Duration::of), max: max_ms.map(Duration::of) }
    }
}

impl DelayedRetry {
    fn to_model(&self, path: &str) -> Result<model::DelayedRetry, Invalid> {
        if self.type_.is_none() && self.min.is_some() {
            return Err(Invalid::new(format!("{path}.delayedRetry.type"), RETRY_WITHOUT_TYPE));
        }
        Ok(model::DelayedRetry {
            r#type: self.type_.unwrap_or_default(),
            min_ms: Invalid::read(path, "delayedRetry.min", &self.min, Duration::milliseconds)?,
            max_ms: Invalid::read(path, "delayedRetry.max", &self.max, Duration::milliseconds)?,
        })
    }
}

impl From<model::Groups> for Groups {
    fn from(model::Groups { enabled, property }: model::Groups) -> Self {
        Self { enabled, property }
    }
}

impl From<model::Deduplication> for Deduplication {
    fn from(model::Deduplication { window_ms, property }: model::Deduplication) -> Self {
        Self { window: window_ms.map(Duration::of), property }
    }
}

impl Deduplication {
    fn to_model(&self, path: &str) -> Result<model::Deduplication, Invalid> {
        Ok(model::Deduplication {
            window_ms: Invalid::read(path, "deduplication.window", &self.window, Duration::milliseconds)?,
            property: self.property.clone(),
        })
    }
}

impl From<model::LastValue> for LastValue {
    fn from(model::LastValue { property }: model::LastValue) -> Self {
        Self { property }
    }
}

impl CreationPolicy {
    pub fn to_model(policy: Option<&Self>, path: &str) -> Result<model::Policy, Invalid> {
        let Some(Self { policy, auto_delete }) = policy else { return Ok(model::Policy::default()) };
        Ok(model::Policy { auto_delete: *auto_delete, ..policy.to_model(path)? })
    }
}

impl From<model::Policy> for CreationPolicy {
    fn from(policy: model::Policy) -> Self {
        Self { auto_delete: policy.auto_delete, policy: policy.into() }
    }
}
