//! The settings that a declaration asks for, and that a queue which was made in another way lacks.

use moorline_metadata::QueueRecord;
use moorline_model::{DeadLetter, DeadLetterStrategy, DelayedRetry, Overflow, Retention};
use moorline_routing::rabbitmq::{MAX_AGE, MAX_LENGTH_BYTES};

use super::manifest::duration_in_yaml;
use crate::definition::QueueDefinition;

/// Each as the argument that asks for it, and the field that would give it.
pub(super) fn lacking(record: &QueueRecord, wanted: &QueueDefinition) -> Vec<(&'static str, String)> {
    let (asked, actual, target) = (&wanted.asked, record.settings(), record.policy().dead_letter);
    let (limits, overflow) = (actual.limits, actual.limits.overflow.unwrap_or_default());
    let overflow_counts = |asked: &Overflow| {
        // A quorum queue in RabbitMQ takes reject-publish-dlx and drops its oldest, as the imported one does.
        let is_imported =
            wanted.managed.quorum && (*asked, overflow) == (Overflow::RejectAndDeadLetter, Overflow::DropOldest);
        !is_imported && [limits, wanted.asked.limits].iter().any(|it| it.max_messages.or(it.max_bytes).is_some())
    };
    let lacks_priorities = asked.priorities == Some(true)
        && (!actual.priorities || asked.max_priority.zip(actual.max_priority).is_some_and(|(one, other)| one != other));
    let priorities = asked.max_priority.map_or("priorities: true".to_owned(), |most| format!("maxPriority: {most}"));
    let fields = [
        (
            "x-message-ttl",
            unless(asked.message_ttl_ms, actual.message_ttl_ms)
                .map(|ms| format!("messageTTL: {}", duration_in_yaml(ms))),
        ),
        (
            "x-dead-letter-exchange",
            (asked.dead_letter.as_deref())
                .filter(|asked| !target.as_deref().is_some_and(|target| serves(target, asked)))
                .map(dead_letter_in_yaml),
        ),
        (
            "x-max-length",
            unless(asked.limits.max_messages, limits.max_messages).map(|most| format!("limits.maxMessages: {most}")),
        ),
        (
            "x-max-length-bytes",
            unless(asked.limits.max_bytes, limits.max_bytes).map(|most| format!("limits.maxBytes: {most}")),
        ),
        (
            "x-overflow",
            (unless(asked.limits.overflow, Some(overflow)).filter(overflow_counts))
                .map(|overflow| format!("limits.overflow: {overflow:?}")),
        ),
        ("x-max-priority", lacks_priorities.then_some(priorities)),
        (
            "x-single-active-consumer",
            unless(asked.access_type, Some(actual.access_type)).map(|access| format!("accessType: {access:?}")),
        ),
        (
            "x-delivery-limit",
            unless(asked.delivery_limit, Some(actual.delivery_limit.map_or(-1, i64::from)))
                .map(|limit| format!("deliveryLimit: {limit}")),
        ),
        (
            "x-consumer-timeout",
            unless(asked.consumer_timeout_ms, actual.consumer_timeout_ms)
                .map(|ms| format!("consumerTimeout: {}", duration_in_yaml(ms))),
        ),
        ("x-delayed-retry-type", unless(asked.delayed_retry, Some(actual.delayed_retry)).map(retry_in_yaml)),
    ];
    fields.into_iter().filter_map(|(argument, field)| Some((argument, field?))).collect()
}

/// The same for a stream.
pub(super) fn lacking_retention(asked: Retention, actual: Retention) -> Vec<(&'static str, String)> {
    let age = unless(asked.max_age_ms, actual.max_age_ms).map(duration_in_yaml);
    let age = age.map(|age| (MAX_AGE, format!("retention.maxAge: {age}")));
    let bytes = unless(asked.max_bytes, actual.max_bytes);
    age.into_iter().chain(bytes.map(|most| (MAX_LENGTH_BYTES, format!("retention.maxBytes: {most}")))).collect()
}

fn unless<T: PartialEq>(asked: Option<T>, actual: Option<T>) -> Option<T> {
    if asked == actual { None } else { asked }
}

/// Whether it leads to the same place, and at least as surely.
fn serves(actual: &DeadLetter, asked: &DeadLetter) -> bool {
    fn way(target: &DeadLetter) -> (Option<&str>, Option<&str>) {
        let DeadLetter { queue, exchange, routing_key, .. } = target;
        queue.as_deref().map_or((exchange.as_deref(), routing_key.as_deref()), |queue| (Some(""), Some(queue)))
    }
    way(actual) == way(asked) && [asked.strategy, DeadLetterStrategy::AtLeastOnce].contains(&actual.strategy)
}

/// The default strategy serves every declaration.
fn dead_letter_in_yaml(DeadLetter { queue, exchange, routing_key, .. }: &DeadLetter) -> String {
    let fields = [("queue", queue), ("exchange", exchange), ("routingKey", routing_key)];
    let fields = fields.into_iter().filter_map(|(name, value)| Some(format!("{name}: {:?}", value.as_ref()?)));
    format!("deadLetter: {{{}}}", Vec::from_iter(fields).join(", "))
}

fn retry_in_yaml(DelayedRetry { r#type, min_ms, max_ms }: DelayedRetry) -> String {
    let [min, max] = [("min", min_ms), ("max", max_ms)]
        .map(|(name, ms)| ms.map(|ms| format!(", {name}: {}", duration_in_yaml(ms))).unwrap_or_default());
    format!("delayedRetry: {{type: {type:?}{min}{max}}}")
}
