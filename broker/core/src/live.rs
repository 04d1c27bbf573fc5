//! What the broker sees of its queues and its declared resources.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::vec;

use moorline_metadata::{QueueName, QueueRecord, Resources, queue_key};
use moorline_model::admin::{
    DeadLetterQueueLive, KeyFigures, Live, LiveReport, QueueKind, QueueLive, QueueView, StreamLive,
};
use moorline_model::membership::ClusterView;
use moorline_model::{Error, GroupId, Kind, QueueId, Resource, Spec, is_memory, memory_home};
use moorline_registry::{CountConsumers, Depths, ListClients};
use moorline_routing::TEMPORARY_TOPIC_PREFIX;
use moorline_runtime::unix_ms;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::broker::Broker;
use crate::dead_letter_targets::{DeadLetterTargets, named_target};
use crate::limits::QUEUES_PER_PAGE;
use crate::stream_live::stream_live;
use crate::stream_view::{reader_views, stream_view};

/// What the coordinator and the leaders say of some queues.
struct Observed {
    consumers: FxHashMap<QueueId, u64>,
    depths: Depths,
    /// The groups that gave no answer.
    silent: BTreeSet<GroupId>,
    cluster: ClusterView,
    /// Set if dead-letter exchanges are to be followed, which only an administrator's views are worth.
    targets: Option<DeadLetterTargets>,
}

impl Observed {
    fn new(broker: &Broker, consumers: FxHashMap<QueueId, u64>) -> Self {
        let (depths, silent, targets) = Default::default();
        Self { consumers, depths, silent, targets, cluster: broker.node.cluster.view() }
    }

    /// Asks for the depths of these queues and of their dead-letter queues, and forgets the earlier ones.
    async fn measure(&mut self, broker: &Broker, records: &[Arc<QueueRecord>]) {
        let target_of = |record: &Arc<QueueRecord>| named_target(broker, record)?.id;
        let targets: FxHashSet<_> = records.iter().filter_map(target_of).collect();
        let targets = targets.into_iter().filter_map(|id| Some(broker.node.table.read().entry(id)?.record.clone()));
        let records: Vec<_> = records.iter().cloned().chain(targets).collect();
        self.depths = broker.node.cluster.depths_unless_silent(&records, &mut self.silent).await;
    }

    /// Of those that are streams, and whose leader has just been measured.
    async fn streams(&mut self, broker: &Broker, records: &[Arc<QueueRecord>]) -> FxHashMap<QueueId, StreamLive> {
        let mut found = FxHashMap::default();
        for record in records.iter().filter(|record| record.is_stream()) {
            let extent = self.depths.get(&record.id).and_then(|depth| depth.stream).unwrap_or_default();
            let counts = view(broker, record, self).live;
            if !counts.leader.is_empty() && !self.silent.contains(&record.group) {
                match stream_live(broker, record, counts, extent).await {
                    Some(live) => drop(found.insert(record.id, live)),
                    None => drop(self.silent.insert(record.group)),
                }
            }
        }
        found
    }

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

/// The views of many queues, made a page at a time. In order of id. Temporary topics hold nothing, and are left out.
pub struct QueuePages {
    records: vec::IntoIter<Arc<QueueRecord>>,
    observed: Observed,
}

impl QueuePages {
    pub async fn new(broker: &Broker, wanted: impl Fn(&QueueRecord) -> bool) -> Result<Self, Error> {
        let consumers = broker.node.call(CountConsumers(None)).await?;
        let mut records: Vec<_> = broker.node.table.read().entries().map(|entry| entry.record.clone()).collect();
        records.retain(|record| !is_temporary_topic(record) && wanted(record));
        records.sort_unstable_by_key(|record| record.id);
        Ok(Self::of(broker, records, consumers))
    }

    /// For a caller that has chosen the queues and counted their consumers. The views come in the same order.
    pub fn of(broker: &Broker, records: Vec<Arc<QueueRecord>>, consumers: FxHashMap<QueueId, u64>) -> Self {
        let observed = Observed { targets: Some(DeadLetterTargets::default()), ..Observed::new(broker, consumers) };
        Self { records: records.into_iter(), observed }
    }

    pub async fn next_page(&mut self, broker: &Broker) -> Option<Vec<QueueView>> {
        let page: Vec<_> = self.records.by_ref().take(QUEUES_PER_PAGE).collect();
        page.first()?;
        self.observed.measure(broker, &page).await;
        Some(page.iter().map(|record| view(broker, record, &mut self.observed)).collect())
    }
}

/// With a stream's named readers.
pub async fn queue_view(broker: &Broker, id: QueueId) -> Result<Option<QueueView>, Error> {
    let mut view = one_view(broker, id, Some(DeadLetterTargets::default())).await?;
    let record = broker.node.table.read().record(id);
    if let Some((stream, record)) = view.as_mut().and_then(|view| view.stream.as_mut()).zip(record) {
        stream.readers = reader_views(broker, &record).await?;
    }
    Ok(view)
}

/// Without `targets`, it does not say where a dead-letter exchange leads.
pub(crate) async fn one_view(
    broker: &Broker,
    id: QueueId,
    targets: Option<DeadLetterTargets>,
) -> Result<Option<QueueView>, Error> {
    // The answer also brings this pod's table up to date.
    let consumers = broker.node.call(CountConsumers(Some(id))).await?;
    let Some(record) = broker.node.table.read().record(id) else { return Ok(None) };
    let mut observed = Observed { targets, ..Observed::new(broker, consumers) };
    observed.measure(broker, std::slice::from_ref(&record)).await;
    Ok(Some(view(broker, &record, &mut observed)))
}

/// All of [`QueuePages`] at once.
pub async fn queue_views(broker: &Broker, wanted: impl Fn(&QueueRecord) -> bool) -> Result<Vec<QueueView>, Error> {
    let (mut pages, mut views) = (QueuePages::new(broker, wanted).await?, Vec::new());
    while let Some(page) = pages.next_page(broker).await {
        views.extend(page);
    }
    Ok(views)
}

/// Of the resources that came from Kubernetes. Empty but on the coordinator's pod, so that a status has one writer. A
/// queue without a leader is left out.
pub async fn live_reports(broker: &Broker) -> Result<Vec<LiveReport>, Error> {
    if !broker.node.coordinates() {
        return Ok(Vec::new());
    }
    let (consumers, clients) = (broker.node.call(CountConsumers(None)).await?, broker.node.call(ListClients).await?);
    let mut declared = broker.node.cluster.with_resources(Resources::shared);
    declared.retain(|resource| resource.uid.is_some());
    let mut connections = HashMap::<_, u64>::new();
    for client in clients {
        *connections.entry((client.namespace.clone(), client.profile.clone())).or_default() += 1;
    }
    let subscribers = if declared.iter().any(|resource| resource.spec.kind() == Kind::Topic) {
        subscribers(broker)
    } else {
        HashMap::new()
    };

    let record_of = |resource: &Resource| {
        let key = queue_key(resource)?;
        Some(broker.node.table.read().named(&key.namespace, &key.name)?.record.clone())
    };
    let (mut observed, mut reports) = (Observed::new(broker, consumers), Vec::with_capacity(declared.len()));
    for page in declared.chunks(QUEUES_PER_PAGE) {
        let records: Vec<_> = page.iter().filter_map(|resource| record_of(resource)).collect();
        observed.measure(broker, &records).await;
        let mut streams = observed.streams(broker, &records).await;
        reports.extend(page.iter().filter_map(|resource| {
            let count = |counts: &HashMap<_, u64>, name: &String| {
                counts.get(&(resource.namespace.clone(), name.clone())).copied().unwrap_or(0)
            };
            let live = match &resource.spec {
                Spec::ClientProfile(_) => Live::Profile { connections: count(&connections, &resource.name) },
                Spec::Topic(spec) => Live::Topic { subscribers: count(&subscribers, &spec.topic) },
                Spec::Stream(_) => Live::Stream(streams.remove(&record_of(resource)?.id)?),
                Spec::Queue(_) | Spec::TopicEndpoint(_) => {
                    let record = record_of(resource)?;
                    Live::Queue(Some(view(broker, &record, &mut observed).live).filter(|live| !live.leader.is_empty())?)
                }
            };
            Some(LiveReport { key: resource.key(), uid: resource.uid.clone(), live })
        }));
    }
    Ok(reports)
}

/// How many subscriptions name each topic, in each namespace.
fn subscribers(broker: &Broker) -> HashMap<(String, String), u64> {
    let records: Vec<_> = broker.node.table.read().entries().map(|entry| entry.record.clone()).collect();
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

fn view(broker: &Broker, record: &QueueRecord, observed: &mut Observed) -> QueueView {
    let (settings, led_depth) = (record.settings(), observed.depths.get(&record.id).copied());
    let depth = led_depth.or_else(|| broker.node.group(record.group).depth(record.id)).unwrap_or_default();
    let (leader, members) = observed.holders(record.group).unwrap_or_default();
    let dead_letter = match &mut observed.targets {
        Some(targets) => targets.of(broker, record),
        None => named_target(broker, record),
    };
    let dead_letter_queue = dead_letter.as_ref().and_then(|target| {
        Some(DeadLetterQueueLive {
            address: target.queue.clone()?,
            messages: observed.depths.get(&target.id?)?.messages,
        })
    });
    let policy = record.policy();
    QueueView {
        id: record.id,
        group: Some(record.group).filter(|&group| !is_memory(group)),
        namespace: record.key.namespace.clone(),
        name: record.key.name.to_string(),
        kind: kind_of(record),
        client_id: client_id_of(record).map(str::to_owned),
        durable: record.lifetime().is_durable(),
        declared: record.declaration().is_some() && !record.is_retained(),
        retained: record.is_retained(),
        collects_until_unix_ms: record.collects_until_unix_ms(),
        ended: record.has_ended(),
        access_type: (!record.is_stream()).then_some(settings.access_type),
        limits: settings.limits,
        paused: policy.paused.unwrap_or_default(),
        delivery_limit: settings.delivery_limit,
        message_ttl_ms: settings.message_ttl_ms,
        consumer_timeout_ms: settings.consumer_timeout_ms,
        key_settings: policy.into(),
        dead_letter,
        subscriptions: record.subscriptions.clone(),
        oldest_age_seconds: depth.oldest_unix_ms.map(|since| unix_ms().saturating_sub(since) / 1000),
        oldest_unix_ms: depth.oldest_unix_ms,
        delayed: depth.delayed,
        totals: depth.totals.into(),
        key_figures: KeyFigures {
            group_keys: depth.group_keys,
            remembered_ids: depth.remembered_ids,
            duplicates: depth.totals.duplicates,
            replaced: depth.totals.replaced,
        },
        alarms: observed.cluster.alarms_of(&record.key.namespace, record.id, record.group),
        live: QueueLive {
            messages: depth.messages,
            unacknowledged: depth.unacknowledged,
            bytes: depth.bytes,
            consumers: observed.consumers.get(&record.id).copied().unwrap_or(0),
            dead_letters: depth.dead_letters,
            dead_letter_queue,
            leader: leader.filter(|_| led_depth.is_some()).unwrap_or_default(),
            members,
        },
        stream: record.retention().map(|retention| Box::new(stream_view(retention, &depth))),
    }
}

pub fn kind_of(record: &QueueRecord) -> QueueKind {
    match (record.is_stream(), record.is_queue()) {
        (true, _) => QueueKind::Stream,
        (_, true) => QueueKind::Queue,
        _ => QueueKind::Subscription,
    }
}

/// With its name, this tells a subscription from the others in its namespace.
pub fn client_id_of(record: &QueueRecord) -> Option<&str> {
    match record.key.name.original() {
        QueueName::Queue(_) | QueueName::Ended { .. } => None,
        QueueName::Durable { client_id, .. } | QueueName::Shared { client_id, .. } => client_id.as_deref(),
        QueueName::Link(link) => Some(&link.container_id),
    }
}

pub fn is_temporary_topic(record: &QueueRecord) -> bool {
    matches!(&record.key.name, QueueName::Queue(name) if name.starts_with(TEMPORARY_TOPIC_PREFIX))
}
