//! Everything that can be wrong with one resource, whatever else exists.

use std::fmt::Display;

use moorline_model::{
    BUILT_IN_TOPICS, FilterSpec, MAX_MESSAGE_BYTES, Policy, ProfileSpec, QueueSpec, Resource, Spec, TopicEndpointSpec,
    TopicSpec,
};

use crate::address::{RESERVED_PREFIX, TEMPORARY_TOPIC_PREFIX, validate_name};
use crate::limits::{MAX_NAMESPACE_BYTES, MAX_RESOURCE_NAME_BYTES, MAX_SUBSCRIPTIONS_PER_QUEUE};
use crate::{Address, AddressKind, Filter, Pattern, Rights, RightsError, Side};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Invalid {
    /// The path in the manifest, such as `spec.subscriptions[1].selector`.
    pub field: String,
    pub message: String,
}

type Checked = Result<(), Invalid>;

fn invalid(field: impl Display, message: impl Display) -> Invalid {
    Invalid { field: field.to_string(), message: message.to_string() }
}

fn require(holds: bool, field: impl Display, message: impl Display) -> Checked {
    if holds { Ok(()) } else { Err(invalid(field, message)) }
}

/// Reports the first fault.
pub fn validate(resource: &Resource) -> Result<(), Invalid> {
    identifier("metadata.name", &resource.name, MAX_RESOURCE_NAME_BYTES)?;
    identifier("metadata.namespace", &resource.namespace, MAX_NAMESPACE_BYTES)?;
    require(
        !resource.namespace.contains(['@', '/']),
        "metadata.namespace",
        "cannot contain @ or /, which join it to a name",
    )?;
    match &resource.spec {
        Spec::Queue(spec) => queue(spec),
        Spec::Topic(spec) => topic(spec),
        Spec::TopicEndpoint(spec) => topic_endpoint(spec),
        Spec::ClientProfile(spec) => {
            require(!resource.name.contains('@'), "metadata.name", "cannot contain @: a login is NAME@NAMESPACE")?;
            profile(spec)
        }
    }
}

fn identifier(field: &str, text: &str, max_bytes: usize) -> Checked {
    require((1..=max_bytes).contains(&text.len()), field, format_args!("must have 1 to {max_bytes} bytes"))?;
    require(!text.contains(char::is_control), field, "cannot contain a control character")
}

fn queue(spec: &QueueSpec) -> Checked {
    address(&spec.address)?;
    require(
        !BUILT_IN_TOPICS.contains(&spec.address.as_str()),
        "spec.address",
        format_args!("{} is a built-in Topic, and a Queue cannot share its address", spec.address),
    )?;
    require(
        spec.subscriptions.len() <= MAX_SUBSCRIPTIONS_PER_QUEUE,
        "spec.subscriptions",
        format_args!("there are more than the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE} subscriptions"),
    )?;
    for (position, subscription) in spec.subscriptions.iter().enumerate() {
        let field = |name| format!("spec.subscriptions[{position}].{name}");
        pattern(&field("topic"), &subscription.topic)?;
        let filter = &subscription.filter;
        let only_selectors = *filter == FilterSpec { selectors: filter.selectors.clone(), ..FilterSpec::default() };
        let field = field(if only_selectors { "selector" } else { "filter" });
        require(!subscription.exclude || filter.is_empty(), &field, "an exclusion goes by topic alone")?;
        require(!filter.no_local, &field, "no-local needs a connection, and a Queue has none")?;
        Filter::compile(filter).map_err(|error| invalid(&field, error))?;
    }
    declared_policy(&spec.policy)
}

fn topic(spec: &TopicSpec) -> Checked {
    address(&spec.address)?;
    pattern("spec.topic", &spec.topic)?;
    require(
        !BUILT_IN_TOPICS.contains(&spec.address.as_str()) || spec.topic == spec.address,
        "spec.topic",
        format_args!("must be {}: a built-in Topic can be given a policy, but not another topic", spec.address),
    )?;
    policy("spec.subscriptionPolicy", &spec.subscription_policy)
}

fn topic_endpoint(spec: &TopicEndpointSpec) -> Checked {
    validate_name(&spec.link_name).map_err(|error| invalid("spec.linkName", error))?;
    if let Some(topic) = &spec.topic {
        pattern("spec.topic", topic)?;
    }
    let filter = FilterSpec::from_selector(spec.selector.as_deref());
    Filter::compile(&filter).map_err(|error| invalid("spec.selector", error))?;
    declared_policy(&spec.policy)
}

fn profile(spec: &ProfileSpec) -> Checked {
    for (field, patterns) in [("spec.publish", &spec.publish), ("spec.consume", &spec.consume)] {
        Rights::parse(patterns).map_err(|error| match error {
            RightsError::TooMany => invalid(field, error),
            RightsError::Pattern { position, .. } | RightsError::Prefix { position } => {
                invalid(format_args!("{field}[{position}]"), error)
            }
        })?;
    }
    policy("spec.templates.queue", &spec.templates.queue)?;
    policy("spec.templates.topicEndpoint", &spec.templates.topic_endpoint)
}

fn address(text: &str) -> Checked {
    let field = "spec.address";
    validate_name(text).map_err(|error| invalid(field, error))?;
    require(
        !text.starts_with(RESERVED_PREFIX),
        field,
        format_args!("addresses that start with {RESERVED_PREFIX} are the broker's own"),
    )?;
    let is_bare = Address::parse(text, Side::Source, None)
        .is_ok_and(|address| address.name == text && address.kind != AddressKind::Management);
    require(
        is_bare,
        field,
        "must be a bare name: the broker strips or interprets amqp://, queue://, topic://, dsub://, /queues/, \
         /exchanges/ and /management before it looks a name up",
    )
}

fn pattern(field: &str, text: &str) -> Checked {
    Pattern::parse(text).map_err(|error| invalid(field, error))?;
    require(!text.starts_with(TEMPORARY_TOPIC_PREFIX), field, "only its own connection consumes a temporary topic")?;
    let is_bare = Address::parse(text, Side::Source, None).is_ok_and(|address| address.name == text);
    require(is_bare, field, "must be a bare topic, without a prefix such as topic://")
}

fn declared_policy(own: &Policy) -> Checked {
    require(own.auto_delete.is_none(), "spec.autoDelete", "applies only in a Topic's policy and in templates")?;
    policy("spec", own)
}

fn policy(path: &str, policy: &Policy) -> Checked {
    let limits = policy.limits;
    for (name, limit) in [
        ("maxMessages", limits.max_messages),
        ("maxBytes", limits.max_bytes),
        ("maxMessageBytes", limits.max_message_bytes),
        ("maxConsumers", limits.max_consumers),
    ] {
        require(limit != Some(0), format_args!("{path}.limits.{name}"), "must be at least 1; omit it for no limit")?;
    }
    require(
        limits.max_message_bytes.is_none_or(|bytes| bytes <= MAX_MESSAGE_BYTES),
        format_args!("{path}.limits.maxMessageBytes"),
        format_args!("is above the broker's own limit of {MAX_MESSAGE_BYTES} bytes"),
    )
}
