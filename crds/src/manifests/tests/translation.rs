//! What manifests come to mean.

use moorline_model::{Manager, Spec};
use serde_json::{Value, json};

use super::{manifest, profile_with_password, read, secret};

fn model_of(kind: &str, spec: &str) -> Value {
    let resource = read(manifest(kind, "one", spec)).unwrap().remove(0);
    assert_eq!((resource.namespace.as_str(), resource.manager), ("default", Manager::Files));
    serde_json::to_value(resource.spec).unwrap()
}

#[test]
fn every_field_of_a_queue_reaches_the_model() {
    let spec = "address: Orders\naccessType: Exclusive\ndeletionPolicy: Delete\nbrokerRef: {name: other}\n\
        subscriptions: [{topic: 'orders/>', selector: a = 1}, {topic: '!orders/test/>'}]\n\
        limits: {maxMessages: 1e3, maxBytes: 1Gi, maxMessageBytes: 4096, maxConsumers: 2, overflow: DropOldest}";
    let limits = json!({
        "maxMessages": 1000, "maxBytes": 1 << 30, "maxMessageBytes": 4096, "maxConsumers": 2, "overflow": "DropOldest",
    });
    let expected = json!({"queue": {
        "address": "Orders",
        "subscriptions": [
            {"topic": "orders/>", "filter": {"selectors": ["a = 1"]}},
            {"topic": "orders/test/>", "exclude": true},
        ],
        "deletionPolicy": "Delete",
        "policy": {"accessType": "Exclusive", "limits": limits},
    }});
    assert_eq!(model_of("Queue", spec), expected);
}

#[test]
fn a_policy_means_the_same_in_all_its_places() {
    let fields = "messageTTL: 1h30m, priorities: true, deliveryLimit: -1, consumerTimeout: 500ms, \
        delayedRetry: {type: Failed, min: 1s, max: 0.5m}, deadLetter: {queue: dead, strategy: AtMostOnce}, \
        initialMemberCount: 5, shard: 2, paused: {egress: true}, groups: {property: customer}, \
        deduplication: {window: 1h, property: order}, lastValue: {property: symbol}";
    let expected = json!({
        "limits": {}, "messageTtlMs": 5_400_000, "priorities": true, "deliveryLimit": -1, "consumerTimeoutMs": 500,
        "delayedRetry": {"type": "Failed", "minMs": 1000, "maxMs": 30_000},
        "deadLetter": {"queue": "dead", "strategy": "AtMostOnce"},
        "initialMemberCount": 5, "shard": 2, "paused": {"ingress": false, "egress": true},
        "groups": {"property": "customer"}, "deduplication": {"windowMs": 3_600_000, "property": "order"},
        "lastValue": {"property": "symbol"},
    });
    let template = |name| format!("{{authentication: {{anonymous: true}}, templates: {{{name}: {{{fields}}}}}}}");
    for (kind, spec, place) in [
        ("Queue", format!("{{{fields}}}"), "/queue/policy"),
        ("TopicEndpoint", format!("{{{fields}}}"), "/topicEndpoint/policy"),
        ("Topic", format!("subscriptionPolicy: {{{fields}}}"), "/topic/subscriptionPolicy"),
        ("ClientProfile", template("queue"), "/clientProfile/templates/queue"),
        ("ClientProfile", template("topicEndpoint"), "/clientProfile/templates/topicEndpoint"),
    ] {
        assert_eq!(model_of(kind, &spec).pointer(place), Some(&expected), "{place}");
    }
}

#[test]
fn only_another_namespace_reaches_the_model() {
    let queue = model_of("Queue", "subscriptions: [{topic: a, namespace: pricing}, {topic: b, namespace: default}]");
    assert_eq!(queue["queue"]["subscriptions"], json!([{"topic": "a", "namespace": "pricing"}, {"topic": "b"}]));
    assert_eq!(model_of("TopicEndpoint", "{topic: a, namespace: pricing}")["topicEndpoint"]["namespace"], "pricing");
    assert_eq!(model_of("Topic", "allowedNamespaces: [a, '*']")["topic"]["allowedNamespaces"], json!(["a", "*"]));
}

#[test]
fn a_profile_with_a_certificate_needs_no_password_and_carries_its_limits() {
    let spec = "authentication: {certificate: {commonName: shop.example.com}}\n\
        limits: {maxConnections: 1, maxLinks: 2, maxEndpoints: 3, maxMessageBytes: 1Ki, publishRate: 5}";
    let profile = &model_of("ClientProfile", spec)["clientProfile"];
    let limits =
        json!({"maxConnections": 1, "maxLinks": 2, "maxEndpoints": 3, "maxMessageBytes": 1024, "publishRate": 5});
    assert_eq!((&profile["commonName"], &profile["limits"]), (&json!("shop.example.com"), &limits));
}

#[test]
fn addresses_default_to_the_name() {
    assert_eq!(model_of("Queue", "")["queue"]["address"], "one");
    assert_eq!(model_of("Topic", "")["topic"]["topic"], "one");
    assert_eq!(model_of("Topic", "address: news")["topic"]["topic"], "news");
    assert_eq!(model_of("TopicEndpoint", "")["topicEndpoint"]["linkName"], "one");
}

#[test]
fn a_topic_carries_its_subscription_policy() {
    let topic = model_of("Topic", "topic: amq.topic\nsubscriptionPolicy: {autoDelete: false, limits: {maxBytes: 1M}}");
    assert_eq!(topic["topic"]["subscriptionPolicy"], json!({"autoDelete": false, "limits": {"maxBytes": 1_000_000}}));
}

#[test]
fn a_profile_carries_its_rights_and_templates() {
    let spec = "authentication: {anonymous: true}\npublish: ['queue://a']\nconsume: ['topic://b/>']\n\
        create: {queues: true, temporary: true}\n\
        templates: {queue: {accessType: NonExclusive}, topicEndpoint: {limits: {maxBytes: 1Ki}}}";
    let expected = json!({"clientProfile": {
        "anonymous": true,
        "publish": ["queue://a"],
        "consume": ["topic://b/>"],
        "create": {"queues": true, "topicEndpoints": false, "topics": false, "temporary": true, "onPublish": false},
        "templates": {
            "queue": {"accessType": "NonExclusive", "limits": {}},
            "topicEndpoint": {"limits": {"maxBytes": 1024}},
        },
    }});
    assert_eq!(model_of("ClientProfile", spec), expected);
}

#[test]
fn a_password_comes_from_either_section_of_a_secret() {
    let bodies = [
        "stringData: {password: pencil}",
        "data: {password: cGVuY2ls}",
        "data: {password: b3RoZXI=}\nstringData: {password: pencil}",
    ];
    let [first, rest @ ..] = bodies.map(|body| read(profile_with_password() + &secret(body)).unwrap());
    let Spec::ClientProfile(profile) = &first[0].spec else { panic!("not a profile") };
    assert!(profile.password.as_ref().unwrap().accepts(b"pencil"));
    assert!(rest.iter().all(|other| *other == first));
}

#[test]
fn each_namespace_has_its_own_addresses() {
    let text = manifest("Queue", "orders", "") + &manifest("Queue", "orders, namespace: billing", "");
    let namespaces: Vec<_> = read(text).unwrap().into_iter().map(|resource| resource.namespace).collect();
    assert_eq!(namespaces, ["default", "billing"]);
}
