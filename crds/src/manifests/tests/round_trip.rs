//! A resource that is written as a manifest reads back the same.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSONSchemaProps, JSONSchemaPropsOrArray};
use moorline_model::Resource;
use serde_json::{Value, json};

use super::read;
use crate::TOPOLOGY_KINDS;
use crate::definitions::spec_schema;
use crate::manifests::{Names, to_manifest, to_yaml};

fn manifest(kind: &str, spec: Value) -> Value {
    let metadata = json!({"name": "one", "namespace": "default"});
    json!({"apiVersion": "moorline.dev/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

#[track_caller]
fn assert_round_trip(manifest: &Value) {
    // YAML takes these two characters only as escapes.
    let resources = read(manifest.to_string().replace('\u{9b}', r"\u009b").replace('\u{85}', r"\u0085")).unwrap();
    let Resource { namespace, name, spec, .. } = &resources[0];
    let written = to_manifest(namespace, name, spec).unwrap();
    assert_eq!(&written, manifest);
    assert_eq!(read(to_yaml(&written)), Ok(resources));
}

fn with(mut fields: Value, more: &Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

fn every_field(dead_letter: Value, hashing: &Value) -> [Value; 5] {
    let policy = json!({
        "accessType": "Exclusive", "messageTTL": "1h30m", "priorities": false, "deliveryLimit": -1,
        "limits": {"maxMessages": 5, "maxBytes": "1Gi", "maxMessageBytes": 4097, "maxConsumers": 2, "overflow": "Reject"},
        "consumerTimeout": "1s500ms", "delayedRetry": {"type": "Failed", "min": "1ms", "max": "87600h"},
        "deadLetter": dead_letter, "initialMemberCount": 5, "shard": 0, "paused": {"ingress": true, "egress": true},
        "groups": {"enabled": true, "property": "customer"}, "deduplication": {"window": "1h", "property": "order"},
        "lastValue": {"property": "symbol"}, "maxPriority": 10,
    });
    let template = with(json!({"autoDelete": false}), &policy);
    let properties = json!([
        {"name": "a"}, {"name": "b", "boolean": false}, {"name": "c", "integer": 1}, {"name": "d", "number": 1.0},
        {"name": "e", "string": ""}, {"name": "f", "number": -1.5e300},
    ]);
    let subscriptions = json!([{"topic": "!a/b"}, {
        "topic": "a/>", "namespace": "other", "selector": "a = 1", "subjects": ["", "b"], "subjectPatterns": ["#"],
        "headers": [{"properties": []}, {"match": "Any", "properties": properties}], "xpaths": ["./a"],
    }, {"topic": "c", "weight": 2}]);
    let mut of_topic = subscriptions.clone();
    of_topic[1].as_object_mut().unwrap().remove("namespace");
    let queue = json!({
        "address": "Orders", "deletionPolicy": "Delete", "collectAfterRemoval": "1h", "countsOnlyReady": true,
        "subscriptions": subscriptions,
    });
    let stream = json!({
        "address": "History", "deletionPolicy": "Delete", "collectAfterRemoval": "1h", "subscriptions": subscriptions,
        "retention": {"maxAge": "7d", "maxBytes": "10Gi"}, "initialMemberCount": 5, "shard": 1,
    });
    let endpoint = json!({"linkName": "A", "topic": "a", "namespace": "b", "selector": "c", "deletionPolicy": "Delete", "collectAfterRemoval": "5m"});
    let topic = json!({
        "address": "A", "topic": "b", "allowedNamespaces": ["*"], "subscriptionPolicy": template,
        "exchange": with(json!({"type": "ConsistentHash", "internal": true, "alternate": "", "delayed": true}), hashing),
        "subscriptions": of_topic,
    });
    let profile = json!({
        "authentication": {"anonymous": true, "certificate": {"commonName": "a"}}, "publish": [">"], "consume": ["*"],
        "create": {"queues": true, "topicEndpoints": true, "topics": true, "temporary": true, "onPublish": true},
        "templates": {"queue": template, "topicEndpoint": template},
        "limits": {"maxConnections": 1, "maxLinks": 2, "maxEndpoints": 3, "maxMessageBytes": "5M", "publishRate": 4},
    });
    [
        manifest("Queue", with(queue, &policy)),
        manifest("Stream", stream),
        manifest("Topic", topic),
        manifest("TopicEndpoint", with(endpoint, &policy)),
        manifest("ClientProfile", profile),
    ]
}

/// Adds the paths of the schema's fields that none of `values` has.
fn find_unused(schema: &JSONSchemaProps, values: &[&Value], path: &str, unused: &mut BTreeSet<String>) {
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &schema.items {
        let items: Vec<_> = values.iter().filter_map(|value| value.as_array()).flatten().collect();
        find_unused(item, &items, path, unused);
    }
    for (name, field) in schema.properties.iter().flatten() {
        let inner: Vec<_> = values.iter().filter_map(|value| value.get(name)).collect();
        if inner.is_empty() {
            unused.insert(format!("{path}.{name}"));
        } else {
            find_unused(field, &inner, &format!("{path}.{name}"), unused);
        }
    }
}

#[test]
fn every_field_that_the_broker_holds_comes_back() {
    let to_queue = every_field(json!({"queue": "dead", "strategy": "AtMostOnce"}), &json!({"hashHeader": "h"}));
    let mut to_exchange =
        every_field(json!({"exchange": "", "routingKey": "key"}), &json!({"hashProperty": "MessageId"}));
    // An anonymous profile cannot have `admin`.
    let logins = json!({"passwordOverlap": "0s", "serviceAccount": {"name": "a"}, "oidc": {"issuer": "b", "claims": {"c.d": "e"}}});
    let spec = &mut to_exchange[4]["spec"];
    (spec["admin"], spec["authentication"]) = (json!("Operate"), logins);
    let mut unused = BTreeSet::new();
    for ((kind, first), second) in TOPOLOGY_KINDS.into_iter().zip(&to_queue).zip(&to_exchange) {
        [first, second].into_iter().for_each(assert_round_trip);
        find_unused(&spec_schema(kind), &[&first["spec"], &second["spec"]], "spec", &mut unused);
    }
    // A Topic's subscription cannot name a namespace.
    let expected = ["spec.authentication.passwordSecretRef", "spec.brokerRef", "spec.subscriptions.namespace"];
    assert_eq!(Vec::from_iter(unused), expected);
}

#[test]
fn a_setting_that_is_spelt_out_as_off_stays() {
    assert_round_trip(&manifest("Queue", json!({"paused": {"ingress": false}, "delayedRetry": {"type": "Disabled"}})));
    assert_round_trip(&manifest("Queue", json!({"messageTTL": "0s", "limits": {"maxMessages": 0}})));
    assert_round_trip(&manifest("Queue", json!({"groups": {"enabled": false}})));
}

#[test]
fn a_setting_that_is_on_without_any_field_stays() {
    let policy = json!({"groups": {}, "deduplication": {}});
    assert_round_trip(&manifest("Topic", json!({"subscriptionPolicy": policy})));
    assert_round_trip(&manifest("Queue", policy));
}

#[test]
fn text_that_yaml_would_take_for_something_else_stays_text() {
    let texts = [
        "yes",
        "n",
        "null",
        "~",
        "010",
        "1e3",
        "0x1F",
        "1_000",
        "1:30",
        ".inf",
        "2026-01-01",
        "<<",
        "=",
        "- a",
        "a: b",
        "a #b",
        "*a",
        "&a",
        "!a",
        ">",
        "|",
        "%a",
        "@a",
        "'",
        "\"",
        "\\",
        " a ",
        "a\nb\n",
        "\t",
        "\r",
        "\0",
        "\u{1b}[2J",
        "\u{85}",
        "\u{9b}",
        "\u{2028}",
        "\u{feff}",
        "---",
        "...",
        "[",
        "{a}",
        "é😀",
    ];
    for text in texts {
        assert_round_trip(&manifest("Queue", json!({"subscriptions": [{"topic": "a", "subjects": [text]}]})));
    }
}

#[test]
fn invented_names_are_valid_and_differ() {
    let mut names = Names::default();
    names.reserve("orders");
    let texts = ["Orders", "orders", "a.b", "#EU/new_orders!", "é", &format!("{}/b", "a".repeat(54)).repeat(2)];
    let expected = ["orders-2", "orders-3", "a.b", "eu-new-orders", "unnamed", &"a".repeat(54)];
    assert_eq!(texts.map(|text| names.invent(text)), expected);
    assert_eq!(moorline_model::names::namespace_of_vhost("c.d").unwrap(), "c-d");
}
