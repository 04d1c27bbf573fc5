//! What the broker sees of its queues and its declared resources.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use moorline_amqp::Error;
use moorline_metadata::{QueueName, QueueRecord};
use moorline_model::admin::{DeadLetterQueueLive, DeadLetterTarget, Live, LiveReport, QueueKind, QueueLive, QueueView};
use moorline_model::membership::ClusterView;
use moorline_model::{DEAD_MESSAGE_QUEUE, GroupId, QueueId, Spec, is_memory, memory_home};
use moorline_queue::Depth;
use moorline_routing::TEMPORARY_TOPIC_PREFIX;
use moorline_runtime::unix_ms;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::broker::Broker;
use crate::directory::Node;
use crate::registry::{CountConsumers, ListClients};

pub(crate) type Depths = FxHashMap<QueueId, Depth>;

/// What the coordinator and the leaders say of some queues.
struct Survey {
    consumers: FxHashMap<QueueId, u64>,
    depths: Depths,
    cluster: ClusterView,
}

impl Survey {
    /// A group's leader, and its members that are in sync.
    fn holders(&self, id: GroupId) -> Option<(Option<String>, Vec<String>)> {
        if let Some(home) = memory_home(id) {
            let pod = self.cluster.pods.iter().find(|pod| pod.node == home)?;
            return Some((Some(pod.name.clone()), vec![pod.name.clone()]));
        }
        let group = self.cluster.groups.iter().find(|group| group.id == id)?;
        Some((group.leader.clone(), group.in_sync.clone()))
    }
}

impl Broker {
    /// As their leaders have them. Those whose leader is out of reach are left out.
    pub async fn depths(&self, records: &[Arc<QueueRecord>]) -> Depths {
        let mut by_group = FxHashMap::<_, Vec<_>>::default();
        records.iter().for_each(|record| by_group.entry(record.group).or_default().push(record.id));
        let ask = |(group, ids): (GroupId, Vec<QueueId>)| async move {
            let depths = self.group(group).depths(ids.clone()).await.unwrap_or_default();
            ids.into_iter().zip(depths).filter_map(|(id, depth)| Some((id, depth?)))
        };
        join_all(by_group.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    async fn survey(&self, records: &[Arc<QueueRecord>], consumers: FxHashMap<QueueId, u64>) -> Survey {
        let target_of = |record: &Arc<QueueRecord>| dead_letter_target(self, record)?.id;
        let targets: FxHashSet<_> = records.iter().filter_map(target_of).collect();
        let targets = targets.into_iter().filter_map(|id| Some(self.directory.read().node(id)?.record.clone()));
        let records: Vec<_> = records.iter().cloned().chain(targets).collect();
        Survey { consumers, depths: self.depths(&records).await, cluster: self.cluster.view() }
    }
}

pub(crate) async fn queue(broker: &Arc<Broker>, id: QueueId) -> Result<Option<QueueView>, Error> {
    // The answer also brings this pod's directory up to date.
    let consumers = broker.call(CountConsumers(Some(id))).await?;
    let Some(record) = broker.directory.read().node(id).map(|node| node.record.clone()) else { return Ok(None) };
    Ok(Some(view(broker, &record, &broker.survey(std::slice::from_ref(&record), consumers).await)))
}

/// In order of id. Temporary topics hold nothing, and are left out.
pub(crate) async fn queues(
    broker: &Arc<Broker>,
    wanted: impl Fn(&QueueRecord) -> bool,
) -> Result<Vec<QueueView>, Error> {
    let consumers = broker.call(CountConsumers(None)).await?;
    let mut records: Vec<_> = broker.directory.read().nodes().map(|node| node.record.clone()).collect();
    records.retain(|record| !is_temporary_topic(record) && wanted(record));
    records.sort_unstable_by_key(|record| record.id);
    let survey = broker.survey(&records, consumers).await;
    Ok(records.iter().map(|record| view(broker, record, &survey)).collect())
}

/// Empty but on the coordinator's pod, so that a status has one writer. A queue without a leader is left out.
pub(crate) async fn reports(broker: &Arc<Broker>) -> Result<Vec<LiveReport>, Error> {
    if broker.liaison.coordinator().is_none() {
        return Ok(Vec::new());
    }
    let (consumers, clients) = (broker.call(CountConsumers(None)).await?, broker.call(ListClients).await?);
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
    let is_declared = |node: &&Node| node.record.declaration().is_some();
    let records: Vec<_> = broker.directory.read().nodes().filter(is_declared).map(|node| node.record.clone()).collect();
    let survey = broker.survey(&records, consumers).await;
    let mut connections = HashMap::<_, u64>::new();
    for client in clients {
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
                let record = broker.directory.read().named(&key.namespace, &name)?.record.clone();
                Live::Queue(Some(view(broker, &record, &survey).live).filter(|live| !live.leader.is_empty())?)
            }
        };
        Some(LiveReport { key, uid, live })
    };
    Ok(declared.into_iter().filter_map(report).collect())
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
        let mut topics: Vec<_> = record
            .subscriptions
            .iter()
            .filter(|rule| !rule.exclude)
            .map(|rule| (rule.namespace.as_ref().unwrap_or(&record.key.namespace), &rule.topic))
            .collect();
        topics.sort_unstable();
        topics.dedup();
        topics
            .into_iter()
            .for_each(|(namespace, topic)| *counts.entry((namespace.clone(), topic.clone())).or_default() += 1);
    }
    counts
}

fn view(broker: &Broker, record: &QueueRecord, survey: &Survey) -> QueueView {
    let (settings, led_depth) = (record.settings(), survey.depths.get(&record.id).copied());
    let depth = led_depth.or_else(|| broker.group(record.group).depth(record.id)).unwrap_or_default();
    let (leader, members) = survey.holders(record.group).unwrap_or_default();
    let dead_letter = dead_letter_target(broker, record);
    let dead_letter_queue = dead_letter.as_ref().and_then(|target| {
        Some(DeadLetterQueueLive { address: target.queue.clone()?, messages: survey.depths.get(&target.id?)?.messages })
    });
    QueueView {
        id: record.id,
        group: Some(record.group).filter(|&group| !is_memory(group)),
        namespace: record.key.namespace.clone(),
        name: record.key.name.to_string(),
        kind: kind_of(record),
        client_id: client_id_of(record).map(str::to_owned),
        durable: !is_memory(record.group) && record.creation().is_none_or(|creation| !creation.transient),
        declared: record.declaration().is_some() && !record.is_retained(),
        retained: record.is_retained(),
        collects_until_unix_ms: record.collects_until_unix_ms(),
        ended: record.has_ended(),
        access_type: settings.access_type,
        limits: settings.limits,
        paused: record.policy().paused.unwrap_or_default(),
        delivery_limit: settings.delivery_limit,
        message_ttl_ms: settings.message_ttl_ms,
        consumer_timeout_ms: settings.consumer_timeout_ms,
        dead_letter,
        subscriptions: record.subscriptions.clone(),
        oldest_age_seconds: depth.oldest_unix_ms.map(|since| unix_ms().saturating_sub(since) / 1000),
        delayed: depth.delayed,
        totals: depth.totals.into(),
        live: QueueLive {
            messages: depth.messages,
            unacknowledged: depth.unacknowledged,
            bytes: depth.bytes,
            consumers: survey.consumers.get(&record.id).copied().unwrap_or(0),
            dead_letters: depth.dead_letters,
            dead_letter_queue,
            leader: leader.filter(|_| led_depth.is_some()).unwrap_or_default(),
            members,
        },
    }
}

pub(crate) fn kind_of(record: &QueueRecord) -> QueueKind {
    if record.is_queue() { QueueKind::Queue } else { QueueKind::Subscription }
}

/// With its name, this tells a subscription from the others in its namespace.
pub(crate) fn client_id_of(record: &QueueRecord) -> Option<&str> {
    match record.key.name.original() {
        QueueName::Queue(_) | QueueName::Ended { .. } => None,
        QueueName::Durable { client_id, .. } | QueueName::Shared { client_id, .. } => client_id.as_deref(),
        QueueName::Link { container_id, .. } => Some(container_id),
    }
}

/// `None` where what fails goes to no other queue.
pub(crate) fn dead_letter_target(broker: &Broker, record: &QueueRecord) -> Option<DeadLetterTarget> {
    record.settings().forwards_letters().then_some(())?;
    let setting = record.policy().dead_letter;
    let (implicit, setting) = (setting.is_none(), *setting.unwrap_or_default());
    let queue = setting.queue.or_else(|| match setting.exchange.as_deref() {
        None => Some(DEAD_MESSAGE_QUEUE.to_owned()),
        Some("") => setting.routing_key.clone(),
        Some(_) => None,
    });
    let directory = broker.directory.read();
    let node = queue.as_ref().and_then(|address| directory.queue(&record.key.namespace, address));
    let id = node.filter(|node| !node.record.is_retained()).map(|node| node.record.id);
    let (exchange, routing_key, strategy) = (setting.exchange, setting.routing_key, setting.strategy);
    Some(DeadLetterTarget { queue, id, exchange, routing_key, strategy, implicit })
}

pub(crate) fn is_temporary_topic(record: &QueueRecord) -> bool {
    matches!(&record.key.name, QueueName::Queue(name) if name.starts_with(TEMPORARY_TOPIC_PREFIX))
}
