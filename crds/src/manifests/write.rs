//! From the model back to manifests. Every struct is taken apart by name, so that a new field cannot be forgotten.

use std::collections::{HashMap, HashSet};

use moorline_model::names::{is_label, stem};
use moorline_model::{
    CreateRights, DeadLetter, DelayedRetry, ExchangeSpec, FilterSpec, HashInput, HeadersBinding, Limits, Paused,
    Policy, ProfileLimits, ProfileSpec, QueueSpec, Scalar, Spec, Subscription, Templates, TopicEndpointSpec, TopicSpec,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::PASSWORD_OMITTED;
use crate::API_VERSION;
use crate::bounds::MAX_NAMESPACE_BYTES;
use crate::duration::Duration;
use crate::size::Size;

/// Why no manifest can say it.
type Unwritable = &'static str;

/// A manifest that reads back as `spec`, less its password, and says nothing that goes without saying.
pub fn to_manifest(namespace: &str, name: &str, spec: &Spec) -> Result<Value, Unwritable> {
    if !name.split('.').all(is_label) || !is_label(namespace) || namespace.len() > MAX_NAMESPACE_BYTES {
        return Err("its name or its namespace is not one that Kubernetes takes");
    }
    let fields = match spec {
        Spec::Queue(spec) => queue(name, spec)?,
        Spec::Topic(spec) => topic(name, spec)?,
        Spec::TopicEndpoint(spec) => topic_endpoint(name, spec),
        Spec::ClientProfile(spec) => profile(spec),
    };
    let metadata = json!({"name": name, "namespace": namespace});
    Ok(pruned(json!({"apiVersion": API_VERSION, "kind": spec.kind(), "metadata": metadata, "spec": fields})))
}

/// Marks a profile as having a password that is not among the manifests.
pub fn omit_password(manifest: &mut Value) {
    manifest["metadata"]["annotations"][PASSWORD_OMITTED.0] = PASSWORD_OMITTED.1.into();
}

pub fn to_yaml(manifest: &Value) -> String {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(manifest, options).expect("a manifest is plain data")
}

/// Makes names that Kubernetes takes out of any text.
#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    /// The number that each stem had last.
    numbers: HashMap<String, u64>,
}

impl Names {
    pub fn reserve(&mut self, name: &str) {
        self.taken.insert(name.to_owned());
    }

    /// A name like `text` that no other has.
    pub fn invent(&mut self, text: &str) -> String {
        let fits = text.len() <= MAX_NAMESPACE_BYTES;
        if fits && text.split('.').all(is_label) && self.taken.insert(text.into()) {
            return text.to_owned();
        }
        let stem = stem(text);
        let number = self.numbers.entry(stem.clone()).or_default();
        loop {
            *number += 1;
            let name = if *number == 1 { stem.clone() } else { format!("{stem}-{number}") };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

fn queue(name: &str, spec: &QueueSpec) -> Result<Value, Unwritable> {
    let QueueSpec { address, subscriptions, deletion_policy, collect_after_removal_ms, policy: settings } = spec;
    let mut fields = policy(settings);
    fields["address"] = json!((address != name).then_some(address));
    fields["subscriptions"] = subscriptions.iter().map(subscription).collect::<Result<_, _>>()?;
    fields["deletionPolicy"] = unless_default(deletion_policy);
    fields["collectAfterRemoval"] = json!(collect_after_removal_ms.map(Duration::write));
    Ok(fields)
}

fn subscription(
    Subscription { topic, namespace, exclude, filter, weight }: &Subscription,
) -> Result<Value, Unwritable> {
    // Only a link's subscription can be no-local.
    let FilterSpec { subjects, subject_patterns, headers, no_local: _, selectors, xpaths } = filter;
    if !exclude && topic.starts_with('!') {
        return Err("it subscribes to a topic that starts with !, which in a manifest is an exclusion");
    }
    let enclosed = |text: &String| format!("({text}{})", if text.contains("--") { "\n" } else { "" });
    let selector = match selectors.len() {
        0 | 1 => selectors.first().cloned(),
        _ => Some(selectors.iter().map(enclosed).collect::<Vec<_>>().join(" AND ")),
    };
    Ok(json!({
        "topic": format!("{}{topic}", if *exclude { "!" } else { "" }),
        "namespace": namespace,
        "selector": selector,
        "subjects": subjects,
        "subjectPatterns": subject_patterns,
        "headers": headers.iter().map(headers_binding).collect::<Result<Value, _>>()?,
        "xpaths": xpaths,
        "weight": weight,
    }))
}

fn headers_binding(HeadersBinding { any, properties }: &HeadersBinding) -> Result<Value, Unwritable> {
    let property = |(name, value): (&String, &Scalar)| match *value {
        Scalar::Present => Ok(json!({"name": name})),
        Scalar::Bool(value) => Ok(json!({"name": name, "boolean": value})),
        Scalar::Integer(value) => Ok(json!({"name": name, "integer": value})),
        Scalar::Float(bits) if f64::from_bits(bits).is_finite() => {
            Ok(json!({"name": name, "number": f64::from_bits(bits)}))
        }
        Scalar::Text(ref value) => Ok(json!({"name": name, "string": value})),
        _ => Err("a headers binding has a value that is not a string, a boolean, a 64-bit integer or a finite number"),
    };
    let properties = properties.iter().map(property).collect::<Result<Value, _>>()?;
    Ok(json!({"match": any.then_some("Any"), "properties": properties}))
}

fn topic(name: &str, spec: &TopicSpec) -> Result<Value, Unwritable> {
    let TopicSpec { address, topic, subscription_policy, allowed_namespaces, exchange, subscriptions } = spec;
    let exchange = exchange.as_ref().map(|ExchangeSpec { r#type: kind, internal, alternate, hash }| {
        let mut fields = json!({"type": kind, "internal": unless_default(internal), "alternate": alternate});
        match hash {
            Some(HashInput::Header(name)) => fields["hashHeader"] = json!(name),
            Some(HashInput::Property(property)) => fields["hashProperty"] = json!(property),
            None => {}
        }
        fields
    });
    Ok(json!({
        "address": (address != name).then_some(address),
        "topic": (topic != address).then_some(topic),
        "subscriptionPolicy": policy(subscription_policy),
        "allowedNamespaces": allowed_namespaces,
        "exchange": exchange,
        "subscriptions": subscriptions.iter().map(subscription).collect::<Result<Value, _>>()?,
    }))
}

fn topic_endpoint(name: &str, spec: &TopicEndpointSpec) -> Value {
    let TopicEndpointSpec {
        link_name,
        topic,
        namespace,
        selector,
        deletion_policy,
        collect_after_removal_ms,
        policy: settings,
    } = spec;
    let mut fields = policy(settings);
    fields["linkName"] = json!((link_name != name).then_some(link_name));
    (fields["topic"], fields["namespace"], fields["selector"]) = (json!(topic), json!(namespace), json!(selector));
    fields["deletionPolicy"] = unless_default(deletion_policy);
    fields["collectAfterRemoval"] = json!(collect_after_removal_ms.map(Duration::write));
    fields
}

fn profile(spec: &ProfileSpec) -> Value {
    let ProfileSpec { password: _, common_name, anonymous, publish, consume, create, templates, limits } = spec;
    let CreateRights { queues, topic_endpoints, topics, temporary, on_publish } = create;
    let Templates { queue, topic_endpoint } = templates;
    let ProfileLimits { max_connections, max_links, max_endpoints, max_message_bytes, publish_rate } = *limits;
    json!({
        "authentication": {"anonymous": unless_default(anonymous), "certificate": {"commonName": common_name}},
        "publish": publish,
        "consume": consume,
        "create": {
            "queues": unless_default(queues),
            "topicEndpoints": unless_default(topic_endpoints),
            "topics": unless_default(topics),
            "temporary": unless_default(temporary),
            "onPublish": unless_default(on_publish),
        },
        "templates": {"queue": policy(queue), "topicEndpoint": policy(topic_endpoint)},
        "limits": {
            "maxConnections": count(max_connections),
            "maxLinks": count(max_links),
            "maxEndpoints": count(max_endpoints),
            "maxMessageBytes": max_message_bytes.map(Size::of),
            "publishRate": count(publish_rate),
        },
    })
}

/// What is set stays, even to its default: in a template or a Topic's policy, that overrides the next source.
fn policy(policy: &Policy) -> Value {
    let Policy {
        access_type,
        limits: Limits { max_messages, max_bytes, max_message_bytes, max_consumers, overflow },
        auto_delete,
        message_ttl_ms,
        priorities,
        delivery_limit,
        consumer_timeout_ms,
        delayed_retry,
        dead_letter,
        initial_member_count,
        shard,
        paused,
    } = policy.clone();
    let delayed_retry = delayed_retry.map(|DelayedRetry { r#type: kind, min_ms, max_ms }| {
        json!({"type": kind, "min": min_ms.map(Duration::write), "max": max_ms.map(Duration::write)})
    });
    let dead_letter = dead_letter.map(|target| {
        let DeadLetter { queue, exchange, routing_key, strategy } = *target;
        json!({"queue": queue, "exchange": exchange, "routingKey": routing_key, "strategy": unless_default(&strategy)})
    });
    let paused = paused.map(|Paused { ingress, egress }| {
        json!({"ingress": (ingress || !egress).then_some(ingress), "egress": unless_default(&egress)})
    });
    json!({
        "accessType": access_type,
        "limits": {
            "maxMessages": count(max_messages),
            "maxBytes": max_bytes.map(Size::of),
            "maxMessageBytes": max_message_bytes.map(Size::of),
            "maxConsumers": count(max_consumers),
            "overflow": overflow,
        },
        "autoDelete": auto_delete,
        "messageTTL": message_ttl_ms.map(Duration::write),
        "priorities": priorities,
        "deliveryLimit": delivery_limit,
        "consumerTimeout": consumer_timeout_ms.map(Duration::write),
        "delayedRetry": delayed_retry,
        "deadLetter": dead_letter,
        "initialMemberCount": initial_member_count,
        "shard": shard,
        "paused": paused,
    })
}

/// Kubernetes has no larger integer, and no count comes near it.
fn count(limit: Option<u64>) -> Option<u64> {
    limit.map(|limit| limit.min(i64::MAX as u64))
}

fn unless_default<T: Default + PartialEq + Serialize>(value: &T) -> Value {
    if *value == T::default() { Value::Null } else { json!(value) }
}

/// Without the fields that are null or empty. A headers binding needs its `properties` even then.
fn pruned(value: Value) -> Value {
    let says_something = |(name, value): &(String, Value)| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty() || name == "properties",
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    };
    match value {
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, pruned(value))).filter(says_something).collect()
        }
        scalar => scalar,
    }
}
