//! What the broker sees of its queues and its declared resources.

use std::collections::HashMap;
use std::sync::Arc;

use moorline_cluster::{MEMORY_GROUP, QueueName, QueueRecord, unix_ms};
use moorline_model::admin::{Live, LiveReport, QueueLive};
use moorline_model::{AccessType, Limits, QueueId, Spec, Subscription};
use moorline_routing::TEMPORARY_TOPIC_PREFIX;
use serde::Serialize;

use crate::broker::Broker;
use crate::directory::Node;

/// A queue or a subscription, as the admin API shows it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueView {
    id: QueueId,
    namespace: String,
    name: String,
    kind: &'static str,
    client_id: Option<String>,
    durable: bool,
    /// A resource in force declares it.
    pub declared: bool,
    retained: bool,
    access_type: AccessType,
    limits: Limits,
    subscriptions: Vec<Subscription>,
    oldest_age_seconds: Option<u64>,
    #[serde(flatten)]
    pub live: QueueLive,
}

pub(crate) fn queue(broker: &Broker, id: QueueId) -> Option<QueueView> {
    let (record, consumers) = broker.directory.read().node(id).map(|node| (node.record.clone(), node.consumers))?;
    Some(view(broker, &record, consumers))
}

/// In order of id. Temporary topics hold nothing, and are left out.
pub(crate) fn queues(broker: &Broker) -> Vec<QueueView> {
    let is_topic = |node: &Node| matches!(&node.record.key.name, QueueName::Queue(name) if name.starts_with(TEMPORARY_TOPIC_PREFIX));
    let directory = broker.directory.read();
    let nodes = directory.nodes().filter(|node| !is_topic(node));
    let mut nodes: Vec<(Arc<QueueRecord>, u64)> = nodes.map(|node| (node.record.clone(), node.consumers)).collect();
    drop(directory);
    nodes.sort_unstable_by_key(|(record, _)| record.id);
    nodes.iter().map(|(record, consumers)| view(broker, record, *consumers)).collect()
}

pub(crate) fn reports(broker: &Broker) -> Vec<LiveReport> {
    let declared = broker.cluster.with_resources(|resources| {
        let subject = |spec: &Spec| match spec {
            Spec::Queue(queue) => Subject::Queue(QueueName::Queue(queue.address.clone())),
            Spec::TopicEndpoint(endpoint) => {
                Subject::Queue(QueueName::Durable { client_id: None, name: endpoint.link_name.clone() })
            }
            Spec::Topic(topic) => Subject::Topic(topic.topic.clone()),
            Spec::ClientProfile(_) => Subject::Profile,
        };
        resources.iter().map(|(key, held)| (key.clone(), held.uid.clone(), subject(&held.spec))).collect::<Vec<_>>()
    });
    let mut connections = HashMap::<_, u64>::new();
    for client in broker.clients.lock().iter() {
        *connections.entry((client.namespace.clone(), client.profile.clone())).or_default() += 1;
    }
    let subscribers = if declared.iter().any(|(.., subject)| matches!(subject, Subject::Topic(_))) {
        subscribers(broker)
    } else {
        HashMap::new()
    };

    let report = |(key, uid, subject): (moorline_model::ResourceKey, _, _)| {
        let count = |counts: &HashMap<_, u64>, name| counts.get(&(key.namespace.clone(), name)).copied().unwrap_or(0);
        let live = match subject {
            Subject::Profile => Live::Profile { connections: count(&connections, key.name.clone()) },
            Subject::Topic(topic) => Live::Topic { subscribers: count(&subscribers, topic) },
            Subject::Queue(name) => {
                let id = broker.directory.read().named(&key.namespace, &name)?.record.id;
                Live::Queue(queue(broker, id)?.live)
            }
        };
        Some(LiveReport { key, uid, live })
    };
    declared.into_iter().filter_map(report).collect()
}

enum Subject {
    Queue(QueueName),
    Topic(String),
    Profile,
}

/// How many subscriptions name each topic, in each namespace.
fn subscribers(broker: &Broker) -> HashMap<(String, String), u64> {
    let records: Vec<_> = broker.directory.read().nodes().map(|node| node.record.clone()).collect();
    let mut counts = HashMap::new();
    for record in records.iter().filter(|record| !record.is_retained()) {
        let mut topics: Vec<_> =
            record.subscriptions.iter().filter(|rule| !rule.exclude).map(|rule| &rule.topic).collect();
        topics.sort_unstable();
        topics.dedup();
        topics
            .into_iter()
            .for_each(|topic| *counts.entry((record.key.namespace.clone(), topic.clone())).or_default() += 1);
    }
    counts
}

fn view(broker: &Broker, record: &QueueRecord, consumers: u64) -> QueueView {
    let client_id = match &record.key.name {
        QueueName::Queue(_) => None,
        QueueName::Durable { client_id, .. } | QueueName::Shared { client_id, .. } => client_id.clone(),
        QueueName::Link { container_id, .. } => Some(container_id.clone()),
    };
    let (settings, depth) = (record.settings(), broker.group(record.group).depth(record.id).unwrap_or_default());
    QueueView {
        id: record.id,
        namespace: record.key.namespace.clone(),
        name: record.key.name.to_string(),
        kind: if record.is_queue() { "queue" } else { "subscription" },
        client_id,
        durable: record.group != MEMORY_GROUP && record.creation().is_none_or(|creation| !creation.transient),
        declared: record.declaration().is_some() && !record.is_retained(),
        retained: record.is_retained(),
        access_type: settings.access_type,
        limits: settings.limits,
        subscriptions: record.subscriptions.clone(),
        oldest_age_seconds: depth.oldest_unix_ms.map(|since| unix_ms().saturating_sub(since) / 1000),
        live: QueueLive {
            messages: depth.messages,
            unacknowledged: depth.unacknowledged,
            bytes: depth.bytes,
            consumers,
            leader: broker.node_name.clone(),
            members: vec![broker.node_name.clone()],
        },
    }
}
