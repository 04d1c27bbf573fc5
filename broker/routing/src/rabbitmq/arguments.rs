//! From a queue's `x-` arguments to its policy.

use moorline_amqp::Error;
use moorline_model::{AccessType, DeadLetter, DeadLetterStrategy, DelayedRetry, Limits, Overflow, Policy, RetryType};

use super::{Fields, conflict};
use crate::limits::{MAX_KEY_BYTES, MAX_NAME_BYTES};

const CONSUMER_TIMEOUT_MS: u64 = 30 * 60 * 1000;

pub const QUEUE_TYPE: &str = "x-queue-type";
const STRATEGY: &str = "x-dead-letter-strategy";

const KNOWN: [&str; 18] = [
    QUEUE_TYPE,
    STRATEGY,
    "x-consumer-timeout",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-delayed-retry-max",
    "x-delayed-retry-min",
    "x-delayed-retry-type",
    "x-deliver-limit",
    "x-delivery-limit",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-quorum-initial-group-size",
    "x-single-active-consumer",
];

/// Whether the argument `key` has a say in a queue whose arguments gave `asked`.
pub fn has_effect(key: &str, asked: &Policy) -> bool {
    KNOWN.contains(&key) && (key != STRATEGY || asked.dead_letter.is_some())
}

/// The settings that hold where no argument has a say.
pub fn default_policy(quorum: bool) -> Policy {
    Policy {
        limits: Limits { overflow: Some(Overflow::DropOldest), ..Limits::default() },
        consumer_timeout_ms: Some(CONSUMER_TIMEOUT_MS),
        priorities: Some(quorum),
        ..Policy::default()
    }
}

pub fn queue_policy(arguments: &Fields) -> Result<Policy, Error> {
    let overflows = [("drop-head", Overflow::DropOldest), ("reject-publish", Overflow::Reject)];
    let access = |single| if single { AccessType::Exclusive } else { AccessType::NonExclusive };
    // The Python client misspells it.
    let delivery_limit = arguments.integer("x-delivery-limit")?.or(arguments.integer("x-deliver-limit")?);
    let members = arguments.positive("x-quorum-initial-group-size")?;
    Ok(Policy {
        access_type: arguments.flag("x-single-active-consumer")?.map(access),
        limits: Limits {
            max_messages: arguments.positive("x-max-length")?,
            max_bytes: arguments.positive("x-max-length-bytes")?,
            overflow: arguments.choice("x-overflow", &overflows)?,
            ..Limits::default()
        },
        message_ttl_ms: arguments.positive("x-message-ttl")?,
        priorities: arguments.integer("x-max-priority")?.map(|highest| highest > 0),
        delivery_limit: delivery_limit.map(|limit| limit.max(-1)),
        consumer_timeout_ms: arguments.positive("x-consumer-timeout")?,
        delayed_retry: delayed_retry(arguments)?,
        dead_letter: dead_letter(arguments)?.map(Box::new),
        initial_member_count: members.map(|count| count.try_into().unwrap_or(u8::MAX)),
        ..Policy::default()
    })
}

fn delayed_retry(arguments: &Fields) -> Result<Option<DelayedRetry>, Error> {
    use RetryType::{All, Disabled, Failed, Returned};
    let types = [("disabled", Disabled), ("all", All), ("failed", Failed), ("returned", Returned)];
    let (min_ms, max_ms) = (arguments.positive("x-delayed-retry-min")?, arguments.positive("x-delayed-retry-max")?);
    match (arguments.choice("x-delayed-retry-type", &types)?, min_ms, max_ms) {
        (None, None, None) => Ok(None),
        (None, ..) => Err(conflict("`x-delayed-retry-min` and `x-delayed-retry-max` need `x-delayed-retry-type`")),
        (Some(Disabled), ..) => Ok(Some(DelayedRetry::default())),
        (Some(_), None, _) => Err(conflict("`x-delayed-retry-type` needs `x-delayed-retry-min`")),
        (_, Some(min_ms), Some(max_ms)) if max_ms < min_ms => {
            Err(conflict("`x-delayed-retry-max` is below `x-delayed-retry-min`"))
        }
        (Some(r#type), ..) => Ok(Some(DelayedRetry { r#type, min_ms, max_ms })),
    }
}

/// The exchange without a name, together with a key, is a queue's address.
fn dead_letter(arguments: &Fields) -> Result<Option<DeadLetter>, Error> {
    use DeadLetterStrategy::{AtLeastOnce, AtMostOnce};
    let strategy = arguments.choice(STRATEGY, &[("at-most-once", AtMostOnce), ("at-least-once", AtLeastOnce)])?;
    let text = |key, most| match arguments.text(key)? {
        Some(text) if text.len() > most => Err(conflict(format!("`{key}` is longer than the limit of {most} bytes"))),
        text => Ok(text.map(str::to_owned)),
    };
    let plain = DeadLetter { strategy: strategy.unwrap_or(AtMostOnce), ..DeadLetter::default() };
    match (text("x-dead-letter-exchange", MAX_NAME_BYTES)?, text("x-dead-letter-routing-key", MAX_KEY_BYTES)?) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(conflict("`x-dead-letter-routing-key` needs `x-dead-letter-exchange`")),
        (Some(exchange), queue @ Some(_)) if exchange.is_empty() => Ok(Some(DeadLetter { queue, ..plain })),
        (exchange, routing_key) => Ok(Some(DeadLetter { exchange, routing_key, ..plain })),
    }
}
