//! Everything that can be wrong with one resource, whatever else exists.

mod policy;
pub mod rules;
mod stream;

use std::fmt::Display;

use moorline_model::{
    BUILT_IN_TOPICS, ExchangeKind, ExchangeSpec, FilterSpec, HashInput, Kind, MAX_ISSUER_NAME_BYTES, OidcRule, Policy,
    ProfileSpec, QueueSpec, Resource, Spec, Subscription, TopicEndpointSpec, TopicSpec,
};

pub use self::policy::validate_policy;
use self::policy::{at_least_one, message_size};
use crate::address::{RESERVED_PREFIX, TEMPORARY_TOPIC_PREFIX, built_in_kind, split_prefix, validate_name};
use crate::limits::{
    MAX_ALLOWED_NAMESPACES, MAX_CLAIM_BYTES, MAX_CLAIMS, MAX_COMMON_NAME_BYTES, MAX_FIRST_VERSION_NAME_BYTES,
    MAX_KEY_BYTES, MAX_NAMESPACE_BYTES, MAX_RESOURCE_NAME_BYTES, MAX_SUBSCRIPTIONS_PER_QUEUE, MAX_WEIGHT,
};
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
    if matches!(resource.spec, Spec::ClientProfile(_)) {
        require(!resource.name.contains('@'), "metadata.name", "cannot contain @: a login is NAME@NAMESPACE")?;
    }
    validate_spec(&resource.spec)
}

/// As [`validate`], for what a client asks to have created.
pub fn validate_spec(spec: &Spec) -> Result<(), Invalid> {
    match spec {
        Spec::Queue(spec) => queue(spec),
        Spec::Stream(spec) => stream::stream(spec),
        Spec::Topic(spec) => topic(spec),
        Spec::TopicEndpoint(spec) => topic_endpoint(spec),
        Spec::ClientProfile(spec) => profile(spec),
    }
}

pub fn is_queue_name(name: &str) -> bool {
    address("", name).is_ok() && !BUILT_IN_TOPICS.contains(&name)
}

/// Whether it has a name or a pattern that is too long for pods of cluster version 1.
pub fn has_long_name(spec: &Spec) -> bool {
    let (names, subscriptions): (Vec<_>, &[_]) = match spec {
        Spec::Queue(spec) => (vec![&spec.address], &spec.subscriptions),
        Spec::Stream(spec) => (vec![&spec.address], &spec.subscriptions),
        Spec::Topic(spec) => (vec![&spec.address, &spec.topic], &spec.subscriptions),
        Spec::TopicEndpoint(spec) => (spec.topic.iter().chain([&spec.link_name]).collect(), &[]),
        Spec::ClientProfile(spec) => (spec.publish.iter().chain(&spec.consume).collect(), &[]),
    };
    let mut names = names.into_iter().chain(subscriptions.iter().map(|rule| &rule.topic));
    names.any(|name| split_prefix(name).1.len() > MAX_FIRST_VERSION_NAME_BYTES)
}

fn identifier(field: &str, text: &str, max_bytes: usize) -> Checked {
    require((1..=max_bytes).contains(&text.len()), field, format_args!("must have 1 to {max_bytes} bytes"))?;
    require(!text.contains(char::is_control), field, "cannot contain a control character")
}

fn queue_address(kind: Kind, name: &str) -> Checked {
    address("spec.address", name)?;
    require(
        !BUILT_IN_TOPICS.contains(&name),
        "spec.address",
        format_args!("{name} is a built-in Topic, and a {kind:?} cannot share its address"),
    )
}

fn queue(spec: &QueueSpec) -> Checked {
    queue_address(Kind::Queue, &spec.address)?;
    subscriptions(&spec.subscriptions)?;
    let target = spec.policy.dead_letter.as_ref().and_then(|dead_letter| dead_letter.queue.as_ref());
    require(target != Some(&spec.address), "spec.deadLetter.queue", rules::DEAD_LETTER_TO_ITSELF)?;
    policy::duration("spec", "collectAfterRemoval", spec.collect_after_removal_ms)?;
    declared_policy(&spec.policy)
}

fn subscriptions(listed: &[Subscription]) -> Checked {
    require(
        listed.len() <= MAX_SUBSCRIPTIONS_PER_QUEUE,
        "spec.subscriptions",
        format_args!("there are more than the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE} subscriptions"),
    )?;
    for (position, subscription) in listed.iter().enumerate() {
        let field = |name| format!("spec.subscriptions[{position}].{name}");
        pattern(&field("topic"), &subscription.topic)?;
        subscription.namespace.iter().try_for_each(|name| namespace(&field("namespace"), name))?;
        let filter = &subscription.filter;
        if let Some(weight) = subscription.weight {
            require(
                (1..=MAX_WEIGHT).contains(&weight),
                field("weight"),
                format_args!("must be from 1 to {MAX_WEIGHT}"),
            )?;
            // Another namespace would take messages away from the topic's own.
            let is_plain = filter.is_empty() && !subscription.exclude && subscription.namespace.is_none();
            require(is_plain, field("weight"), "goes with a topic alone: omit the filters, the namespace and the !")?;
        }
        let only_selectors = *filter == FilterSpec { selectors: filter.selectors.clone(), ..FilterSpec::default() };
        let field = field(if only_selectors { "selector" } else { "filter" });
        require(!subscription.exclude || filter.is_empty(), &field, "an exclusion goes by topic alone")?;
        require(!filter.no_local, &field, "no-local needs a connection, and a Queue has none")?;
        Filter::compile(filter).map_err(|error| invalid(&field, error))?;
    }
    Ok(())
}

fn topic(spec: &TopicSpec) -> Checked {
    address("spec.address", &spec.address)?;
    pattern("spec.topic", &spec.topic)?;
    require(
        !BUILT_IN_TOPICS.contains(&spec.address.as_str()) || spec.topic == spec.address,
        "spec.topic",
        format_args!("must be {}: a built-in Topic can be given a policy, but not another topic", spec.address),
    )?;
    spec.exchange.iter().try_for_each(|settings| exchange(&spec.address, settings))?;
    subscriptions(&spec.subscriptions)?;
    if let Some(position) = spec.subscriptions.iter().position(|rule| rule.namespace.is_some()) {
        let message = "a Topic subscribes only within its own namespace: omit this";
        return Err(invalid(format_args!("spec.subscriptions[{position}].namespace"), message));
    }
    require(
        spec.subscriptions.is_empty() || Pattern::parse(&spec.topic).is_ok_and(|topic| !topic.has_wildcards()),
        "spec.subscriptions",
        "nothing can be published to a topic with wildcards: omit these, or name one topic",
    )?;
    require(
        spec.allowed_namespaces.len() <= MAX_ALLOWED_NAMESPACES,
        "spec.allowedNamespaces",
        format_args!("has more than {MAX_ALLOWED_NAMESPACES} entries; * allows all"),
    )?;
    for (position, name) in spec.allowed_namespaces.iter().enumerate().filter(|(_, name)| *name != "*") {
        namespace(&format!("spec.allowedNamespaces[{position}]"), name)?;
    }
    validate_policy("spec.subscriptionPolicy", &spec.subscription_policy)
}

fn exchange(own_address: &str, spec: &ExchangeSpec) -> Checked {
    if let Some(kind) = built_in_kind(own_address).filter(|&kind| kind != spec.r#type) {
        return Err(invalid("spec.exchange.type", format_args!("must be {kind:?}, as this is a built-in Topic")));
    }
    let is_built_in = built_in_kind(own_address).is_some();
    require(!(spec.delayed && is_built_in), "spec.exchange.delayed", "a built-in Topic delays nothing: omit it")?;
    // The empty name is the default exchange.
    spec.alternate
        .iter()
        .filter(|name| !name.is_empty())
        .try_for_each(|name| address("spec.exchange.alternate", name))?;
    let field = match &spec.hash {
        None => return Ok(()),
        Some(HashInput::Header(name)) => {
            identifier("spec.exchange.hashHeader", name, MAX_KEY_BYTES)?;
            "spec.exchange.hashHeader"
        }
        Some(HashInput::Property(_)) => "spec.exchange.hashProperty",
    };
    require(spec.r#type == ExchangeKind::ConsistentHash, field, "goes with the type ConsistentHash: omit it")
}

fn topic_endpoint(spec: &TopicEndpointSpec) -> Checked {
    validate_name(&spec.link_name).map_err(|error| invalid("spec.linkName", error))?;
    if let Some(topic) = &spec.topic {
        pattern("spec.topic", topic)?;
    }
    if let Some(name) = &spec.namespace {
        namespace("spec.namespace", name)?;
        require(spec.topic.is_some(), "spec.namespace", rules::NAMESPACE_WITHOUT_TOPIC)?;
    }
    let filter = FilterSpec::from_selector(spec.selector.as_deref());
    Filter::compile(&filter).map_err(|error| invalid("spec.selector", error))?;
    policy::duration("spec", "collectAfterRemoval", spec.collect_after_removal_ms)?;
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
    if let Some(name) = &spec.common_name {
        identifier("spec.authentication.certificate.commonName", name, MAX_COMMON_NAME_BYTES)?;
    }
    if let Some(name) = &spec.service_account {
        identifier("spec.authentication.serviceAccount.name", name, MAX_RESOURCE_NAME_BYTES)?;
    }
    spec.oidc.iter().try_for_each(oidc)?;
    let overlap_ms = spec.password_overlap_ms;
    policy::duration("spec.authentication", "passwordOverlap", overlap_ms.filter(|&ms| ms > 0))?;
    require(!(spec.anonymous && spec.admin.is_some()), "spec.admin", rules::ANONYMOUS_ADMIN)?;
    let limits = spec.limits;
    let counts = [
        ("maxConnections", limits.max_connections),
        ("maxLinks", limits.max_links),
        ("maxEndpoints", limits.max_endpoints),
        ("maxMessageBytes", limits.max_message_bytes),
        ("publishRate", limits.publish_rate),
    ];
    at_least_one("spec", &counts)?;
    message_size("spec", limits.max_message_bytes)?;
    validate_policy("spec.templates.queue", &spec.templates.queue)?;
    validate_policy("spec.templates.topicEndpoint", &spec.templates.topic_endpoint)
}

fn oidc(rule: &OidcRule) -> Checked {
    identifier("spec.authentication.oidc.issuer", &rule.issuer, MAX_ISSUER_NAME_BYTES)?;
    let field = "spec.authentication.oidc.claims";
    let why = format_args!("must have 1 to {MAX_CLAIMS} claims: with none, every user of the issuer would get in");
    require((1..=MAX_CLAIMS).contains(&rule.claims.len()), field, why)?;
    rule.claims.iter().flat_map(<[_; 2]>::from).try_for_each(|text| identifier(field, text, MAX_CLAIM_BYTES))
}

fn namespace(field: &str, text: &str) -> Checked {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    require(
        (1..=MAX_NAMESPACE_BYTES).contains(&text.len()) && text.trim_matches('-') == text && text.bytes().all(allowed),
        field,
        format_args!("must name a namespace: up to {MAX_NAMESPACE_BYTES} lower-case letters and digits, joined by -"),
    )
}

fn address(field: &str, text: &str) -> Checked {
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
         /exchanges/, /queue/, /amq/queue/, /exchange/, /topic/ and /management before it looks a name up",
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
    validate_policy("spec", own)
}
