use moorline_model::{
    ExchangeSpec, HashInput, Limits, Manager, Policy, ProfileSpec, QueueSpec, Resource, Spec, Subscription, Templates,
    TopicEndpointSpec, TopicSpec,
};
use moorline_routing::validate;

use crate::support::{assert_mentions, selector};

fn resource(spec: Spec) -> Resource {
    Resource {
        namespace: "shop".into(),
        name: "r".into(),
        uid: None,
        definition_uid: None,
        manager: Manager::Api,
        spec,
    }
}

fn queue(address: &str) -> Spec {
    Spec::Queue(QueueSpec { address: address.into(), ..QueueSpec::default() })
}

/// A queue whose second subscription is the one given.
fn subscribed(topic: &str, exclude: bool, text: &str) -> Spec {
    let first = Subscription { topic: "a/>".into(), ..Subscription::default() };
    let subscriptions =
        vec![first, Subscription { topic: topic.into(), exclude, filter: selector(text), ..Subscription::default() }];
    Spec::Queue(QueueSpec { address: "q".into(), subscriptions, ..QueueSpec::default() })
}

fn topic(address: &str, topic: &str) -> Spec {
    Spec::Topic(Box::new(TopicSpec { address: address.into(), topic: topic.into(), ..TopicSpec::default() }))
}

fn exchange(address: &str, exchange: ExchangeSpec, rule: Subscription) -> Spec {
    let (address, topic, subscriptions) = (address.into(), address.into(), vec![rule]);
    Spec::Topic(Box::new(TopicSpec { address, topic, exchange: Some(exchange), subscriptions, ..TopicSpec::default() }))
}

fn endpoint(link_name: &str, selector: &str, policy: Policy) -> Spec {
    let (link_name, selector) = (link_name.into(), Some(selector.into()));
    Spec::TopicEndpoint(Box::new(TopicEndpointSpec { link_name, selector, policy, ..TopicEndpointSpec::default() }))
}

fn profile(consume: &[&str], topic_endpoint: Policy) -> Spec {
    let consume = consume.iter().map(ToString::to_string).collect();
    let templates = Templates { topic_endpoint, ..Templates::default() };
    Spec::ClientProfile(Box::new(ProfileSpec { consume, templates, ..ProfileSpec::default() }))
}

#[test]
fn ordinary_resources_are_valid() {
    for spec in [
        queue("orders/eu"),
        queue("#DEAD_MSG_QUEUE"),
        subscribed("a/test/>", true, ""),
        subscribed("#P2P/other", false, "region = 'EU'"),
        topic("news", "amq.topic"),
        topic("amq.topic", "amq.topic"),
        topic("all", "orders/>"),
        endpoint("audit", "amount > 1000", Policy::default()),
        profile(&["queue://orders*", "topic://orders/>", "#P2P/>"], Policy::default()),
    ] {
        assert_eq!(validate(&resource(spec)), Ok(()));
    }
}

#[test]
fn a_fault_is_reported_at_its_path_in_the_manifest() {
    let (none, direct) = (Policy::default, ExchangeSpec::default);
    let rule = || Subscription { topic: "a".into(), ..Subscription::default() };
    let foreign = |weight| Subscription { namespace: Some("other".into()), weight, ..rule() };
    let hashing = ExchangeSpec { hash: Some(HashInput::Header("h".into())), ..direct() };
    let limited = |bytes| Policy { limits: Limits { max_message_bytes: Some(bytes), ..Limits::default() }, ..none() };
    for (spec, field, message) in [
        (queue(""), "spec.address", "empty"),
        (queue("#P2P/QUE/a"), "spec.address", "broker's own"),
        (queue("Queue://a"), "spec.address", "bare name"),
        (queue("/queues/a"), "spec.address", "bare name"),
        (queue("/management"), "spec.address", "bare name"),
        (queue("amq.match"), "spec.address", "built-in"),
        (subscribed(&"a".repeat(256), false, ""), "spec.subscriptions[1].topic", "255 bytes"),
        (subscribed("topic://a", false, ""), "spec.subscriptions[1].topic", "bare topic"),
        (subscribed("a", false, "a = = 1"), "spec.subscriptions[1].selector", "character 5"),
        (subscribed("a", true, "a = 1"), "spec.subscriptions[1].selector", "exclusion"),
        (topic("amq.topic", "other"), "spec.topic", "built-in"),
        (queue("/queue/a"), "spec.address", "bare name"),
        (exchange("amq.topic", direct(), rule()), "spec.exchange.type", "must be Topic"),
        (exchange("x/>", direct(), rule()), "spec.subscriptions", "wildcards"),
        (exchange("x", direct(), foreign(None)), "spec.subscriptions[0].namespace", "own namespace"),
        (exchange("x", direct(), foreign(Some(1))), "spec.subscriptions[0].weight", "a topic alone"),
        (exchange("x", hashing, rule()), "spec.exchange.hashHeader", "ConsistentHash"),
        (topic("spy", "#P2P/TTMP/x"), "spec.topic", "temporary topic"),
        (endpoint("", "", none()), "spec.linkName", "empty"),
        (endpoint("e", "a >", none()), "spec.selector", "at its end"),
        (endpoint("e", "", limited(17 << 20)), "spec.limits.maxMessageBytes", "16Mi"),
        (endpoint("e", "", Policy { auto_delete: Some(true), ..none() }), "spec.autoDelete", "templates"),
        (profile(&["a", "queue://"], none()), "spec.consume[1]", "empty"),
        (profile(&["queues://a"], none()), "spec.consume[0]", "queue:// or topic://"),
        (profile(&["a"; 257], none()), "spec.consume", "256"),
        (profile(&[], limited(0)), "spec.templates.topicEndpoint.limits.maxMessageBytes", "at least 1"),
    ] {
        let invalid = validate(&resource(spec)).expect_err(field);
        assert_eq!(invalid.field, field);
        assert_mentions(invalid.message, message);
    }
}

#[test]
fn names_that_would_make_a_login_ambiguous_are_invalid() {
    let valid = resource(profile(&[], Policy::default()));
    assert_eq!(validate(&Resource { name: "a@b".into(), ..valid.clone() }).unwrap_err().field, "metadata.name");
    assert_eq!(validate(&Resource { namespace: "".into(), ..valid }).unwrap_err().field, "metadata.namespace");
}
