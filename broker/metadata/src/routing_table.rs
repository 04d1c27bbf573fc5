//! A pod's view of the topology, with the queues in memory groups, indexed for routing.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use moorline_model::admin::Quotas;
use moorline_model::{BUILT_IN_TOPICS, QueueId, is_memory};
use moorline_queue::{KeySettings, PipelineId};
use moorline_routing::{Filter, SubscriptionIndex, Subscriptions, TEMPORARY_TOPIC_PREFIX, own_queue_name};
use rustc_hash::FxHashMap;

use crate::access::Profile;
use crate::identity::Identity;
use crate::topology::{QueueKey, QueueName, QueueRecord, TopicRecord, Update};

/// A queue's subscriptions, by the namespace of their topics where that is another's.
pub type Compiled = Vec<(Option<String>, Subscriptions)>;

/// A queue or a subscription. A temporary topic is one too, which gets no messages, for the sake of its owner and
/// its lifetime.
#[derive(Clone)]
pub struct QueueEntry {
    pub record: Arc<QueueRecord>,
    /// The connection that a temporary node or a non-durable subscription belongs to.
    pub owner: Option<PipelineId>,
    /// When this pod took the record in.
    pub changed_at: Instant,
    /// The table's version when it last changed.
    revision: u64,
    filter: Option<Arc<Filter>>,
    /// `None` stands for the defaults.
    pub key_settings: Option<Arc<KeySettings>>,
}

impl QueueEntry {
    /// Whether this is the client whose messages a no-local filter on the subscription leaves out.
    pub fn is_local_to(&self, client: &Identity) -> bool {
        match is_memory(self.record.group) {
            true => self.owner == Some(client.pipeline),
            false => self.record.client_id() == client.container_id,
        }
    }
}

/// A record that compares as its name does, so that a set of them needs no copy of the names.
#[derive(Clone)]
struct ByName(Arc<QueueRecord>);

impl Borrow<QueueName> for ByName {
    fn borrow(&self) -> &QueueName {
        &self.0.key.name
    }
}

impl Ord for ByName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key.name.cmp(&other.0.key.name)
    }
}

impl PartialOrd for ByName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.0.key.name == other.0.key.name
    }
}

impl Eq for ByName {}

#[derive(Default)]
pub struct Namespace {
    queues: BTreeSet<ByName>,
    pub topics: BTreeMap<String, Arc<TopicRecord>>,
    /// Who subscribes to its topics, from other namespaces too.
    pub index: SubscriptionIndex,
    /// Which of its Topics subscribe to its topics, by address.
    pub topic_index: SubscriptionIndex<Arc<str>>,
    profiles: BTreeMap<String, Arc<Profile>>,
    publishing_pods: HashMap<String, u32>,
    /// The table's version when a Topic here last changed, and when a queue that subscribes here did.
    topics_revision: u64,
    subscribers_revision: u64,
    counted_queues: u64,
    client_definition_bytes: usize,
    /// How many entries the clients of each profile have created.
    endpoints: HashMap<String, u64>,
}

impl Namespace {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.topics.is_empty()
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Arc<Profile>> {
        self.profiles.values()
    }

    /// Those that count against its quota.
    pub fn counted_queues(&self) -> u64 {
        self.counted_queues
    }

    /// Its part of [`RoutingTable::client_definition_bytes`].
    pub fn client_definition_bytes(&self) -> usize {
        self.client_definition_bytes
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

/// All that an address's meaning depends on. While it stays the same, so do the address's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    queue: u64,
    topics: u64,
    subscribers: u64,
}

/// What [`RoutingTable::apply`] has changed that concerns open connections.
#[derive(Default)]
pub struct Consequences {
    /// The queues whose links have to end.
    pub ended: Vec<Arc<QueueRecord>>,
    /// By namespace and name.
    pub profiles: BTreeSet<(String, String)>,
    /// The namespaces in which a link may have lost its right, or a queue was paused or resumed.
    pub namespaces: BTreeSet<String>,
    pub has_topics: bool,
    pub has_quotas: bool,
}

#[derive(Default)]
pub struct RoutingTable {
    /// Rises with every change.
    version: u64,
    client_definition_bytes: usize,
    quotas: Quotas,
    limits_bytes: bool,
    entries: FxHashMap<QueueId, QueueEntry>,
    /// The retained queues that still collect, each after the time at which that ends.
    collectors: BTreeSet<(u64, QueueId)>,
    namespaces: BTreeMap<String, Namespace>,
    /// What anyone logs in as, while the broker is open.
    open_profile: Option<Arc<Profile>>,
    anonymous_profile: Option<Arc<Profile>>,
}

impl RoutingTable {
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

    /// `is_topic` says whether the name stands for a topic, so that its subscribers matter.
    pub fn revision(&self, namespace: &str, name: &str, is_topic: bool) -> Revision {
        let Some(found) = self.namespace(namespace) else { return Revision::default() };
        Revision {
            queue: self.queue(namespace, name).map_or(0, |entry| entry.revision),
            topics: found.topics_revision,
            subscribers: if is_topic { found.subscribers_revision } else { 0 },
        }
    }

    /// A copy that answers every question but who subscribes to a topic.
    pub fn without_routes(&self) -> Self {
        let copy = |of: &Namespace| Namespace {
            queues: of.queues.clone(),
            topics: of.topics.clone(),
            profiles: of.profiles.clone(),
            counted_queues: of.counted_queues,
            client_definition_bytes: of.client_definition_bytes,
            endpoints: of.endpoints.clone(),
            ..Namespace::default()
        };
        Self {
            quotas: self.quotas.clone(),
            entries: self.entries.clone(),
            collectors: self.collectors.clone(),
            namespaces: self.namespaces.iter().map(|(name, namespace)| (name.clone(), copy(namespace))).collect(),
            open_profile: self.open_profile.clone(),
            anonymous_profile: self.anonymous_profile.clone(),
            ..*self
        }
    }

    /// Takes in each update, with its subscriptions compiled.
    pub fn apply(&mut self, updates: impl IntoIterator<Item = (Update, Compiled)>, now: Instant) -> Consequences {
        let mut consequences = Consequences::default();
        for (update, subscriptions) in updates {
            match update {
                Update::Topic { namespace, address, record } => {
                    self.set_topic(namespace, address, record.map(|record| (record, subscriptions)));
                    consequences.has_topics = true;
                }
                Update::Profile { namespace, name, spec } => {
                    let profile = spec.map(|spec| Arc::new(Profile::new(namespace.clone(), name.clone(), *spec)));
                    self.set_profile(&namespace, &name, profile);
                    consequences.profiles.insert((namespace, name));
                }
                Update::Quotas(quotas) => {
                    self.set_quotas(quotas);
                    consequences.has_quotas = true;
                }
                Update::Queue { key, record } => {
                    let Some(old) = self.set_queue(&key, record.clone().map(|record| (record, subscriptions)), now)
                    else {
                        continue;
                    };
                    match record.filter(|new| new.id == old.id) {
                        // One that was retained before has no links left.
                        Some(new) if old.is_retained() || !new.is_retained() => {
                            consequences.namespaces.extend(concerns_links(&old, &new).then_some(key.namespace));
                        }
                        _ => consequences.ended.push(old),
                    }
                }
            }
        }
        consequences
    }

    pub fn record(&self, id: QueueId) -> Option<Arc<QueueRecord>> {
        self.entry(id).map(|entry| entry.record.clone())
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

    pub fn entry(&self, id: QueueId) -> Option<&QueueEntry> {
        self.entries.get(&id)
    }

    pub fn entries(&self) -> impl Iterator<Item = &QueueEntry> {
        self.entries.values()
    }

    /// Each with the time at which it stops collecting, earliest first.
    pub fn collectors(&self) -> impl Iterator<Item = (u64, &QueueRecord)> {
        self.collectors.iter().filter_map(|&(until_unix_ms, id)| Some((until_unix_ms, &*self.entry(id)?.record)))
    }

    pub fn entries_in(&self, namespace: &str) -> impl Iterator<Item = &QueueEntry> {
        self.namespace(namespace).into_iter().flat_map(|found| &found.queues).filter_map(|named| self.entry(named.0.id))
    }

    pub fn named(&self, namespace: &str, name: &QueueName) -> Option<&QueueEntry> {
        self.entry(self.namespace(namespace)?.queues.get(name)?.0.id)
    }

    pub fn queue(&self, namespace: &str, address: &str) -> Option<&QueueEntry> {
        self.named(namespace, &QueueName::Queue(address.to_owned()))
    }

    /// The queue that a routing key names, as in RabbitMQ's default exchange.
    pub fn queue_by_key(&self, namespace: &str, key: &str) -> Option<&QueueEntry> {
        let name = own_queue_name(key.into());
        self.queue(namespace, &name)
            .filter(|entry| !entry.record.is_retained() && !name.starts_with(TEMPORARY_TOPIC_PREFIX))
    }

    /// The Topic with this address, be it declared, created by a client or built in.
    pub fn topic(&self, namespace: &str, address: &str) -> Option<Arc<TopicRecord>> {
        let built_in = || Arc::new(TopicRecord { topic: address.to_owned(), ..TopicRecord::default() });
        let listed = self.namespace(namespace).and_then(|namespace| namespace.topics.get(address));
        listed.cloned().or_else(|| BUILT_IN_TOPICS.contains(&address).then(built_in))
    }

    /// The filter of a subscription, which has at most one.
    pub fn filter_of(&self, id: QueueId) -> Option<Arc<Filter>> {
        self.entry(id)?.filter.clone()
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
        let earlier_key = queue.as_ref().and_then(|(record, _)| Some(self.entry(record.id)?.record.key.clone()));
        let before = self.remove_entry(earlier_key.as_ref().unwrap_or(key));
        if let Some((record, compiled)) = queue {
            let same = before.as_ref().filter(|entry| entry.record.id == record.id && !record.is_retained());
            let owner = same.and_then(|entry| entry.owner);
            let filter = compiled.first().and_then(|(_, subscriptions)| subscriptions.first_filter());
            for (source, subscriptions) in compiled {
                let source = source.as_ref().unwrap_or(&key.namespace);
                self.namespace_mut(source).index.insert_compiled(record.id, subscriptions);
            }
            self.note_subscriber(&record);
            self.collectors.extend(record.collects_until_unix_ms().map(|until_unix_ms| (until_unix_ms, record.id)));
            self.count_client_bytes(&key.namespace, definition_bytes(&record), 0);
            let namespace = self.namespace_mut(&key.namespace);
            namespace.queues.replace(ByName(record.clone()));
            namespace.count(&record, 1);
            let key_settings = KeySettings::of(&record.policy());
            self.entries.insert(
                record.id,
                QueueEntry { record, owner, changed_at: now, revision: self.version, filter, key_settings },
            );
        }
        before.map(|entry| entry.record)
    }

    fn remove_entry(&mut self, key: &QueueKey) -> Option<QueueEntry> {
        let namespace = self.namespaces.get_mut(&key.namespace)?;
        let entry = self.entries.remove(&namespace.queues.take(&key.name)?.0.id)?;
        namespace.count(&entry.record, -1);
        for source in entry.record.subscriptions.iter().map(|rule| rule.namespace.as_ref().unwrap_or(&key.namespace)) {
            self.namespace_mut(source).index.remove(entry.record.id);
        }
        self.note_subscriber(&entry.record);
        if let Some(until_unix_ms) = entry.record.collects_until_unix_ms() {
            self.collectors.remove(&(until_unix_ms, entry.record.id));
        }
        self.count_client_bytes(&key.namespace, 0, definition_bytes(&entry.record));
        Some(entry)
    }

    fn count_client_bytes(&mut self, namespace: &str, added: usize, removed: usize) {
        self.client_definition_bytes = self.client_definition_bytes + added - removed;
        let own = &mut self.namespace_mut(namespace).client_definition_bytes;
        *own = *own + added - removed;
    }

    fn namespace_mut(&mut self, name: &str) -> &mut Namespace {
        self.namespaces.entry(name.to_owned()).or_default()
    }

    pub fn set_quotas(&mut self, quotas: Quotas) {
        self.limits_bytes = quotas.namespaces.values().chain([&quotas.default]).any(|quota| quota.max_bytes.is_some());
        self.quotas = quotas;
    }

    pub fn set_publishing_pods(&mut self, spread: Vec<(String, String, u32)>) {
        self.namespaces.values_mut().for_each(|namespace| namespace.publishing_pods.clear());
        for (namespace, profile, pods) in spread {
            self.namespace_mut(&namespace).publishing_pods.insert(profile, pods);
        }
    }

    pub fn set_owner(&mut self, id: QueueId, connection: PipelineId) {
        self.version += 1;
        let Some(entry) = self.entries.get_mut(&id) else { return };
        (entry.owner, entry.revision) = (Some(connection), self.version);
        let record = entry.record.clone();
        self.note_subscriber(&record);
    }

    fn note_subscriber(&mut self, record: &QueueRecord) {
        for source in record.subscriptions.iter().map(|rule| rule.namespace.as_ref().unwrap_or(&record.key.namespace)) {
            self.namespace_mut(source).subscribers_revision = self.version;
        }
    }

    pub fn set_topic(&mut self, namespace: String, address: String, topic: Option<(Arc<TopicRecord>, Compiled)>) {
        self.version += 1;
        let Namespace { topics, topic_index, topics_revision, .. } =
            self.namespaces.entry(namespace.clone()).or_default();
        *topics_revision = self.version;
        let removed = topics.remove(&address).map_or(0, |before| binding_bytes(&before));
        let added = topic.as_ref().map_or(0, |(record, _)| binding_bytes(record));
        topic_index.remove(address.as_str().into());
        if let Some((record, compiled)) = topic {
            compiled.into_iter().for_each(|(_, rules)| topic_index.insert_compiled(address.as_str().into(), rules));
            topics.insert(address, record);
        }
        self.count_client_bytes(&namespace, added, removed);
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

/// What a queue takes of the budget for what clients create.
pub fn definition_bytes(record: &QueueRecord) -> usize {
    record.creation().and_then(|_| serde_json::to_vec(record).ok()).map_or(0, |json| json.len())
}

/// A subscription's topic decides who may consume it, and a pause who gets credit.
fn concerns_links(old: &QueueRecord, new: &QueueRecord) -> bool {
    let resubscribed = !new.is_queue() && old.subscriptions != new.subscriptions;
    resubscribed || old.policy().paused != new.policy().paused
}

#[cfg(test)]
mod tests {
    use moorline_model::{GroupId, Subscription};

    use super::*;
    use crate::topology::Holder;

    fn put(table: &mut RoutingTable, id: u64, name: &str, topic: Option<&str>) {
        let key = QueueKey { namespace: "shop".into(), name: QueueName::Queue(name.into()) };
        let subscriptions =
            Vec::from_iter(topic.map(|topic| Subscription { topic: topic.into(), ..Default::default() }));
        let holder = Holder::Client(Box::default());
        let record = QueueRecord { key: key.clone(), id: QueueId(id), group: GroupId(1), subscriptions, holder };
        table.set_queue(&key, Some((Arc::new(record), Vec::new())), Instant::now());
    }

    #[test]
    fn a_new_queue_changes_only_the_addresses_that_can_reach_it() {
        let mut table = RoutingTable::default();
        put(&mut table, 1, "orders", None);
        let mut changed_by = |id, name, topic| {
            let revisions =
                |table: &RoutingTable| [table.revision("shop", "orders", false), table.revision("shop", "news", true)];
            let before = revisions(&table);
            put(&mut table, id, name, topic);
            [0, 1].map(|at| before[at] != revisions(&table)[at])
        };
        assert_eq!(changed_by(2, "replies", None), [false, false]);
        assert_eq!(changed_by(3, "audit", Some("news")), [false, true]);
        assert_eq!(changed_by(4, "orders", None), [true, false]);
        assert_eq!(changed_by(5, "news", None), [false, true]);
    }
}
