//! From a queue's `x-` arguments to its policy.

use moorline_amqp::Error;
use moorline_model::{AccessType, DeadLetter, DeadLetterStrategy, DelayedRetry, Limits, Overflow, Policy, RetryType};

use super::streams::ONLY_FOR_STREAMS;
use super::{Fields, conflict};
use crate::limits::{MAX_DELIVERY_LIMIT, MAX_KEY_BYTES, MAX_MEMBER_COUNT, MAX_NAME_BYTES};
use crate::validate::is_queue_name;

const CONSUMER_TIMEOUT_MS: u64 = 30 * 60 * 1000;

pub const QUEUE_TYPE: &str = "x-queue-type";
const STRATEGY: &str = "x-dead-letter-strategy";

const KNOWN: [&str; 19] = [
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
    "x-max-delivery-limit",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-quorum-initial-group-size",
    "x-single-active-consumer",
];

/// What RabbitMQ compares when a queue is declared again: for either type, and for only one.
const FOR_BOTH: [&str; 9] = [
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-single-active-consumer",
    "x-queue-leader-locator",
];
const FOR_CLASSIC: [&str; 4] = ["x-max-priority", "x-queue-mode", "x-queue-version", "x-queue-master-locator"];
const FOR_QUORUM: [&str; 5] =
    [STRATEGY, "x-delivery-limit", "x-quorum-initial-group-size", "x-max-in-memory-length", "x-max-in-memory-bytes"];

/// The arguments that have to be the same when AMQP 0-9-1 declares a queue of this type again.
pub fn compared_arguments(quorum: bool) -> impl Iterator<Item = &'static str> {
    FOR_BOTH.iter().chain(foreign_arguments(!quorum)).copied()
}

/// The arguments that RabbitMQ refuses for a queue of this type, as they belong to the other.
pub fn foreign_arguments(quorum: bool) -> &'static [&'static str] {
    if quorum { &FOR_CLASSIC } else { &FOR_QUORUM }
}

/// Whether either type of queue takes the argument.
pub(super) fn is_queue_argument(key: &str) -> bool {
    [&KNOWN[..], &FOR_CLASSIC, &FOR_QUORUM].iter().any(|keys| keys.contains(&key))
}

/// Whether the argument `key` has a say in a queue whose arguments gave `asked`.
pub fn has_effect(key: &str, asked: &Policy) -> bool {
    KNOWN.contains(&key)
        && (key != STRATEGY || asked.dead_letter.is_some())
        && (!key.starts_with("x-delayed-retry-") || asked.delayed_retry.is_some())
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

/// The same for a queue that AMQP 0-9-1 declared. Its clients hold messages for hours, and reject what they want gone.
pub fn amqp091_policy(quorum: bool) -> Policy {
    let discard = DeadLetter { strategy: DeadLetterStrategy::Discard, ..DeadLetter::default() };
    let (policy, dead_letter) = (default_policy(quorum), Some(Box::new(discard)));
    if quorum { policy } else { Policy { delivery_limit: Some(-1), consumer_timeout_ms: None, dead_letter, ..policy } }
}

/// A classic queue's highest priority, if it has priorities.
pub fn max_priority(arguments: &Fields) -> Result<Option<u8>, Error> {
    let highest = arguments.count("x-max-priority")?.map(u8::try_from).transpose();
    Ok(highest.map_err(|_| conflict("`x-max-priority` must be at most 255"))?.filter(|&highest| highest > 0))
}

pub fn queue_policy(name: &str, arguments: &Fields) -> Result<Policy, Error> {
    if let Some(key) = arguments.keys().find(|key| ONLY_FOR_STREAMS.contains(key)) {
        return Err(conflict(format!("`{key}` is for streams, and this is a queue: leave it out")));
    }
    let overflows = [
        ("drop-head", Overflow::DropOldest),
        ("reject-publish", Overflow::Reject),
        ("reject-publish-dlx", Overflow::RejectAndDeadLetter),
    ];
    let access = |single| if single { AccessType::Exclusive } else { AccessType::NonExclusive };
    // The Python and JavaScript clients misspell it.
    let misspelt = arguments.integer("x-deliver-limit")?.or(arguments.integer("x-max-delivery-limit")?);
    let delivery_limit = arguments.integer("x-delivery-limit")?.or(misspelt);
    let (max_messages, max_bytes) = (arguments.count("x-max-length")?, arguments.count("x-max-length-bytes")?);
    let members = arguments.positive("x-quorum-initial-group-size")?;
    Ok(Policy {
        access_type: arguments.flag("x-single-active-consumer")?.map(access),
        limits: Limits {
            // Room for no bytes is room for no messages.
            max_messages: if max_bytes == Some(0) { Some(0) } else { max_messages },
            max_bytes: max_bytes.filter(|&bytes| bytes > 0),
            overflow: arguments.choice("x-overflow", &overflows)?,
            ..Limits::default()
        },
        message_ttl_ms: arguments.count("x-message-ttl")?,
        priorities: arguments.integer("x-max-priority")?.map(|highest| highest > 0),
        delivery_limit: delivery_limit.map(|limit| limit.clamp(-1, MAX_DELIVERY_LIMIT)),
        consumer_timeout_ms: arguments.positive("x-consumer-timeout")?,
        delayed_retry: delayed_retry(arguments)?,
        dead_letter: dead_letter(name, arguments)?.map(Box::new),
        initial_member_count: members.map(|count| count.min(MAX_MEMBER_COUNT.into()) as u8),
        ..Policy::default()
    })
}

fn delayed_retry(arguments: &Fields) -> Result<Option<DelayedRetry>, Error> {
    use RetryType::{All, Disabled, Failed, Returned};
    let types = [("disabled", Disabled), ("all", All), ("failed", Failed), ("returned", Returned)];
    let (min_ms, max_ms) = (arguments.positive("x-delayed-retry-min")?, arguments.positive("x-delayed-retry-max")?);
    match (arguments.choice("x-delayed-retry-type", &types)?, min_ms, max_ms) {
        (Some(Disabled), ..) => Ok(Some(DelayedRetry::default())),
        (Some(r#type), Some(min_ms), _) => {
            Ok(Some(DelayedRetry { r#type, min_ms: Some(min_ms.min(max_ms.unwrap_or(min_ms))), max_ms }))
        }
        // RabbitMQ takes these too, and delays nothing.
        (None, ..) | (_, None, _) => Ok(None),
    }
}

/// The exchange without a name, together with a key, is a queue's address. Only by way of that exchange can a queue
/// name itself.
fn dead_letter(name: &str, arguments: &Fields) -> Result<Option<DeadLetter>, Error> {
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
        (Some(exchange), Some(key)) if exchange.is_empty() && key != name && is_queue_name(&key) => {
            Ok(Some(DeadLetter { queue: Some(key), ..plain }))
        }
        (exchange, routing_key) => Ok(Some(DeadLetter { exchange, routing_key, ..plain })),
    }
}
