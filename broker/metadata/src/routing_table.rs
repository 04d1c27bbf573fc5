//! The routing table: this pod's view of the topology, with the nodes that live in its memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use moorline_metadata::{QueueKey, QueueName, QueueRecord, TopicRecord};
use moorline_model::admin::Quotas;
use moorline_model::{BUILT_IN_TOPICS, QueueId, is_memory};
use moorline_queue::StreamId;
use moorline_routing::{Filter, SubscriptionIndex, Subscriptions, TEMPORARY_TOPIC_PREFIX, own_queue_name};
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::access::Profile;
use crate::clients::Identity;
use crate::quota::Allowance;

/// A queue's subscriptions, by the namespace of their topics where that is another's.
pub(crate) type Compiled = Vec<(Option<String>, Subscriptions)>;

/// A queue or a subscription. A temporary topic is one too, which gets no messages, for the sake of its owner and
/// its lifetime.
pub(crate) struct Node {
    pub record: Arc<QueueRecord>,
    /// The connection that a temporary node or a non-durable subscription belongs to.
    pub owner: Option<StreamId>,
    /// When this pod took the record in.
    pub changed_at: Instant,
    filter: Option<Arc<Filter>>,
}

impl Node {
    /// Whether this is the client whose messages a no-local filter on the subscription leaves out.
    pub fn is_local_to(&self, client: &Identity) -> bool {
        match is_memory(self.record.group) {
            true => self.owner == Some(client.stream),
            false => self.record.client_id() == client.container_id,
        }
    }
}

#[derive(Default)]
pub(crate) struct Namespace {
    queues: HashMap<QueueName, QueueId>,
    pub topics: HashMap<String, Arc<TopicRecord>>,
    /// Who subscribes to its topics, from other namespaces too.
    pub index: SubscriptionIndex,
    /// Which of its Topics subscribe to its topics, by address.
    pub topic_index: SubscriptionIndex<Arc<str>>,
    profiles: HashMap<String, Arc<Profile>>,
    publishing_pods: HashMap<String, u32>,
    pub allowance: Arc<Allowance>,
    counted_queues: u64,
    /// How many nodes the clients of each profile have created.
    endpoints: HashMap<String, u64>,
}

impl Namespace {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.topics.is_empty()
    }

    /// Those that count against its quota.
    pub fn counted_queues(&self) -> u64 {
        self.counted_queues
    }

    pub fn endpoints_of(&self, profile: &str) -> u64 {
        self.endpoints.get(profile).copied().unwrap_or(0)
    }

    fn count(&mut self, record: &QueueRecord, change: i64) {
        if record.key.name.counts_against_quota() {
            let made = record.creation().map(|made| self.endpoints.entry(made.profile.clone()).or_default());
            for count in made.into_iter().chain([&mut self.counted_queues]) {
                *count = count.saturating_add_signed(change);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Directory {
    /// Changes whenever a message might be routed differently.
    version: u64,
    client_definition_bytes: usize,
    quotas: Quotas,
    limits_bytes: bool,
    nodes: FxHashMap<QueueId, Node>,
    /// The retained queues that still collect, each after the time at which that ends.
    collectors: BTreeSet<(u64, QueueId)>,
    namespaces: HashMap<String, Namespace>,
    /// What anyone logs in as, while the broker is open.
    open_profile: Option<Arc<Profile>>,
    anonymous_profile: Option<Arc<Profile>>,
}

impl Directory {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// What the queues, subscriptions and bindings that clients have created take, as JSON.
    pub fn client_definition_bytes(&self) -> usize {
        self.client_definition_bytes
    }

    /// On how many pods a profile with a `publishRate` has sender links. It is at least 1.
    pub fn publishing_pods(&self, namespace: &str, profile: &str) -> u32 {
        self.namespace(namespace).and_then(|found| found.publishing_pods.get(profile).copied()).unwrap_or(1)
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// Whether any namespace has a quota of bytes.
    #[inline]
    pub fn limits_bytes(&self) -> bool {
        self.limits_bytes
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = (&String, &Namespace)> {
        self.namespaces.iter()
    }

    pub fn node(&self, id: QueueId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    /// Each with the time at which it stops collecting, earliest first.
    pub fn collectors(&self) -> impl Iterator<Item = (u64, &QueueRecord)> {
        self.collectors.iter().filter_map(|&(until_unix_ms, id)| Some((until_unix_ms, &*self.node(id)?.record)))
    }

    pub fn nodes_in(&self, namespace: &str) -> impl Iterator<Item = &Node> {
        self.namespace(namespace).into_iter().flat_map(|found| found.queues.values()).filter_map(|&id| self.node(id))
    }

    pub fn named(&self, namespace: &str, name: &QueueName) -> Option<&Node> {
        self.node(*self.namespace(namespace)?.queues.get(name)?)
    }

    pub fn queue(&self, namespace: &str, address: &str) -> Option<&Node> {
        self.named(namespace, &QueueName::Queue(address.to_owned()))
    }

    /// The queue that a routing key names, as in RabbitMQ's default exchange.
    pub fn queue_by_key(&self, namespace: &str, key: &str) -> Option<&Node> {
        let name = own_queue_name(key.into());
        self.queue(namespace, &name)
            .filter(|node| !node.record.is_retained() && !name.starts_with(TEMPORARY_TOPIC_PREFIX))
    }

    /// The Topic with this address, be it declared, created by a client or built in.
    pub fn topic(&self, namespace: &str, address: &str) -> Option<Arc<TopicRecord>> {
        let built_in = || Arc::new(TopicRecord { topic: address.to_owned(), ..TopicRecord::default() });
        let listed = self.namespace(namespace).and_then(|namespace| namespace.topics.get(address));
        listed.cloned().or_else(|| BUILT_IN_TOPICS.contains(&address).then(built_in))
    }

    /// The filter of a subscription, which has at most one.
    pub fn filter_of(&self, id: QueueId) -> Option<Arc<Filter>> {
        self.node(id)?.filter.clone()
    }

    pub fn profile(&self, namespace: &str, name: &str) -> Option<Arc<Profile>> {
        if !name.is_empty() {
            return self.namespace(namespace)?.profiles.get(name).cloned();
        }
        let open = self.open_profile()?;
        Some(if open.namespace == namespace { open } else { Arc::new(Profile::with_every_right(namespace.to_owned())) })
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Arc<Profile>> {
        self.namespaces.values().flat_map(|namespace| namespace.profiles.values())
    }

    pub fn has_profiles(&self) -> bool {
        self.profiles().next().is_some()
    }

    pub fn open_profile(&self) -> Option<Arc<Profile>> {
        self.open_profile.clone()
    }

    pub fn anonymous_profile(&self) -> Option<Arc<Profile>> {
        self.anonymous_profile.clone()
    }

    /// Lets anyone in, until the first profile comes.
    pub fn open(&mut self, namespace: &str) {
        self.open_profile = Some(Arc::new(Profile::with_every_right(namespace.to_owned())));
    }

    /// Puts a queue under its key, or with `None` removes what is there. Returns the record that was there before.
    pub fn set_queue(
        &mut self,
        key: &QueueKey,
        queue: Option<(Arc<QueueRecord>, Compiled)>,
        now: Instant,
    ) -> Option<Arc<QueueRecord>> {
        self.version += 1;
        // A queue that has ended keeps its id under another key.
        let earlier_key = queue.as_ref().and_then(|(record, _)| Some(self.node(record.id)?.record.key.clone()));
        let before = self.remove_node(earlier_key.as_ref().unwrap_or(key));
        if let Some((record, compiled)) = queue {
            let same = before.as_ref().filter(|node| node.record.id == record.id && !record.is_retained());
            let owner = same.and_then(|node| node.owner);
            let filter = compiled.first().and_then(|(_, subscriptions)| subscriptions.first_filter());
            for (source, subscriptions) in compiled {
                let source = source.as_ref().unwrap_or(&key.namespace);
                self.namespace_mut(source).index.insert_compiled(record.id, subscriptions);
            }
            self.collectors.extend(record.collects_until_unix_ms().map(|until_unix_ms| (until_unix_ms, record.id)));
            self.client_definition_bytes += definition_bytes(&record);
            let namespace = self.namespace_mut(&key.namespace);
            namespace.queues.insert(key.name.clone(), record.id);
            namespace.count(&record, 1);
            self.nodes.insert(record.id, Node { record, owner, changed_at: now, filter });
        }
        before.map(|node| node.record)
    }

    fn remove_node(&mut self, key: &QueueKey) -> Option<Node> {
        let namespace = self.namespaces.get_mut(&key.namespace)?;
        let node = self.nodes.remove(&namespace.queues.remove(&key.name)?)?;
        namespace.count(&node.record, -1);
        for source in node.record.subscriptions.iter().map(|rule| rule.namespace.as_ref().unwrap_or(&key.namespace)) {
            self.namespace_mut(source).index.remove(node.record.id);
        }
        if let Some(until_unix_ms) = node.record.collects_until_unix_ms() {
            self.collectors.remove(&(until_unix_ms, node.record.id));
        }
        self.client_definition_bytes -= definition_bytes(&node.record);
        Some(node)
    }

    fn namespace_mut(&mut self, name: &str) -> &mut Namespace {
        self.namespaces.entry(name.to_owned()).or_default()
    }

    pub fn set_quotas(&mut self, quotas: Quotas) {
        self.limits_bytes = quotas.namespaces.values().chain([&quotas.default]).any(|quota| quota.max_bytes.is_some());
        self.quotas = quotas;
        self.namespaces.values_mut().for_each(|namespace| namespace.allowance = Arc::default());
    }

    pub fn set_publishing_pods(&mut self, spread: Vec<(String, String, u32)>) {
        self.namespaces.values_mut().for_each(|namespace| namespace.publishing_pods.clear());
        for (namespace, profile, pods) in spread {
            self.namespace_mut(&namespace).publishing_pods.insert(profile, pods);
        }
    }

    pub fn set_owner(&mut self, id: QueueId, connection: StreamId) {
        self.version += 1;
        self.nodes.get_mut(&id).into_iter().for_each(|node| node.owner = Some(connection));
    }

    pub fn set_topic(&mut self, namespace: String, address: String, topic: Option<(Arc<TopicRecord>, Compiled)>) {
        self.version += 1;
        let Namespace { topics, topic_index, .. } = self.namespaces.entry(namespace).or_default();
        self.client_definition_bytes -= topics.remove(&address).map_or(0, |before| binding_bytes(&before));
        topic_index.remove(address.as_str().into());
        if let Some((record, compiled)) = topic {
            compiled.into_iter().for_each(|(_, rules)| topic_index.insert_compiled(address.as_str().into(), rules));
            self.client_definition_bytes += binding_bytes(&record);
            topics.insert(address, record);
        }
    }

    pub fn set_profile(&mut self, namespace: &str, name: &str, profile: Option<Arc<Profile>>) {
        self.version += 1;
        self.anonymous_profile.take_if(|before| before.namespace == namespace && before.name == name);
        let profiles = &mut self.namespaces.entry(namespace.to_owned()).or_default().profiles;
        profiles.remove(name);
        if let Some(profile) = profile {
            self.open_profile = None;
            if profile.anonymous {
                self.anonymous_profile = Some(profile.clone());
            }
            profiles.insert(name.to_owned(), profile);
        }
    }
}

fn binding_bytes(record: &TopicRecord) -> usize {
    record.bindings().filter_map(|binding| serde_json::to_vec(&binding).ok()).map(|json| json.len()).sum()
}

fn definition_bytes(record: &QueueRecord) -> usize {
    record.creation().and_then(|_| serde_json::to_vec(record).ok()).map_or(0, |json| json.len())
}
