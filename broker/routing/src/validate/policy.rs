//! Validates a policy, in whichever resource it appears.

use moorline_model::{
    BUILT_IN_TOPICS, DeadLetter, DeadLetterStrategy, DelayedRetry, Groups, MAX_MESSAGE_BYTES, Policy, RetryType,
};

use super::{Checked, Invalid, address, invalid, require, rules};
use crate::limits::{MAX_DELIVERY_LIMIT, MAX_DURATION_HOURS, MAX_KEY_BYTES, MAX_MEMBER_COUNT, MAX_PROPERTY_NAME_BYTES};

/// `path` is where the policy stands in its manifest.
pub fn validate_policy(path: &str, policy: &Policy) -> Result<(), Invalid> {
    let limits = policy.limits;
    let counts = [
        ("maxBytes", limits.max_bytes),
        ("maxMessageBytes", limits.max_message_bytes),
        ("maxConsumers", limits.max_consumers),
    ];
    at_least_one(path, &counts)?;
    message_size(path, limits.max_message_bytes)?;
    duration(path, "messageTTL", policy.message_ttl_ms.filter(|&ttl_ms| ttl_ms > 0))?;
    duration(path, "consumerTimeout", policy.consumer_timeout_ms)?;
    require(
        policy.delivery_limit.is_none_or(|limit| (-1..=MAX_DELIVERY_LIMIT).contains(&limit)),
        format_args!("{path}.deliveryLimit"),
        format_args!("must be from 0 to {MAX_DELIVERY_LIMIT}, or -1 for no limit"),
    )?;
    require(
        policy.initial_member_count.is_none_or(|count| (1..=MAX_MEMBER_COUNT).contains(&count)),
        format_args!("{path}.initialMemberCount"),
        format_args!("must be from 1 to {MAX_MEMBER_COUNT}"),
    )?;
    policy.delayed_retry.iter().try_for_each(|retry| delayed_retry(path, retry))?;
    policy.dead_letter.iter().try_for_each(|target| dead_letter(path, target))?;
    policy.groups.iter().try_for_each(|settings| groups(path, settings))?;
    if let Some(deduplication) = &policy.deduplication {
        duration(path, "deduplication.window", deduplication.window_ms)?;
        property_name(path, "deduplication", deduplication.property.as_deref())?;
    }
    property_name(path, "lastValue", policy.last_value.as_ref().map(|last_value| last_value.property.as_str()))
}

pub(super) fn at_least_one(path: &str, limits: &[(&str, Option<u64>)]) -> Checked {
    limits.iter().try_for_each(|(name, limit)| {
        require(*limit != Some(0), format_args!("{path}.limits.{name}"), "must be at least 1; omit it for no limit")
    })
}

pub(super) fn message_size(path: &str, bytes: Option<u64>) -> Checked {
    require(bytes <= Some(MAX_MESSAGE_BYTES), format_args!("{path}.limits.maxMessageBytes"), rules::MESSAGE_TOO_LARGE)
}

pub(super) fn duration(path: &str, name: &str, ms: Option<u64>) -> Checked {
    let in_range = ms.is_none_or(|ms| (1..=MAX_DURATION_HOURS * 3_600_000).contains(&ms));
    require(in_range, format_args!("{path}.{name}"), rules::DURATION)
}

fn property_name(path: &str, setting: &str, name: Option<&str>) -> Checked {
    require(
        name.is_none_or(|name| (1..=MAX_PROPERTY_NAME_BYTES).contains(&name.len())),
        format_args!("{path}.{setting}.property"),
        format_args!("must name an application property, in 1 to {MAX_PROPERTY_NAME_BYTES} bytes"),
    )
}

fn groups(path: &str, groups: &Groups) -> Checked {
    property_name(path, "groups", groups.property.as_deref())?;
    require(
        groups.property.is_none() || groups.enabled != Some(false),
        format_args!("{path}.groups.property"),
        rules::PROPERTY_WITHOUT_GROUPS,
    )
}

fn delayed_retry(path: &str, retry: &DelayedRetry) -> Checked {
    duration(path, "delayedRetry.min", retry.min_ms)?;
    duration(path, "delayedRetry.max", retry.max_ms)?;
    require(
        retry.min_ms.is_some() || (retry.r#type == RetryType::Disabled && retry.max_ms.is_none()),
        format_args!("{path}.delayedRetry.min"),
        rules::RETRY_WITHOUT_MIN,
    )?;
    require(
        retry.max_ms.is_none() || retry.max_ms >= retry.min_ms,
        format_args!("{path}.delayedRetry.max"),
        rules::RETRY_MAX_BELOW_MIN,
    )
}

fn dead_letter(path: &str, target: &DeadLetter) -> Checked {
    let field = |name| format!("{path}.deadLetter.{name}");
    match (&target.queue, &target.exchange) {
        (None, None) if target.strategy == DeadLetterStrategy::Discard => {
            require(target.routing_key.is_none(), field("routingKey"), rules::KEY_WITHOUT_EXCHANGE)
        }
        _ if target.strategy == DeadLetterStrategy::Discard => {
            Err(invalid(field("strategy"), rules::DISCARD_WITH_TARGET))
        }
        (None, None) => Err(invalid(field("queue"), rules::DEAD_LETTER_WITHOUT_QUEUE)),
        (Some(_), Some(_)) => Err(invalid(field("exchange"), rules::EXCHANGE_WITH_QUEUE)),
        (Some(queue), None) => {
            address(&field("queue"), queue)?;
            require(target.routing_key.is_none(), field("routingKey"), rules::KEY_WITHOUT_EXCHANGE)?;
            require(!BUILT_IN_TOPICS.contains(&queue.as_str()), field("queue"), "is a built-in Topic: name a queue")
        }
        (None, Some(exchange)) => {
            // The empty name is the default exchange.
            if !exchange.is_empty() {
                address(&field("exchange"), exchange)?;
            }
            let fits = target.routing_key.as_ref().is_none_or(|key| key.len() <= MAX_KEY_BYTES);
            require(fits, field("routingKey"), format_args!("must have at most {MAX_KEY_BYTES} bytes"))
        }
    }
}
