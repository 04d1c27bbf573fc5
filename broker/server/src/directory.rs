//! The routing table: this pod's view of the topology, with the nodes that live in its memory.

use std::collections::HashMap;
use std::sync::Arc;

use moorline_cluster::{MEMORY_GROUP, QueueKey, QueueName, QueueRecord, TopicRecord};
use moorline_model::{BUILT_IN_TOPICS, QueueId};
use moorline_routing::{Filter, SubscriptionIndex, Subscriptions};
use rustc_hash::FxHashMap;

use crate::access::Profile;
use crate::clients::Client;

/// A queue or a subscription. A temporary topic is one too, which gets no messages, for the sake of its owner and
/// its lifetime.
pub(crate) struct Node {
    pub record: Arc<QueueRecord>,
    /// The connection that a temporary node or a non-durable subscription belongs to.
    pub owner: Option<u64>,
    /// Browsers are not counted.
    pub consumers: u64,
    filter: Option<Arc<Filter>>,
}

impl Node {
    /// Whether this is the client whose messages a no-local filter on the subscription leaves out.
    pub fn is_local_to(&self, client: &Client) -> bool {
        match self.record.group {
            MEMORY_GROUP => self.owner == Some(client.number()),
            _ => self.record.client_id() == client.container_id,
        }
    }
}

#[derive(Default)]
pub(crate) struct Namespace {
    queues: HashMap<QueueName, QueueId>,
    pub topics: HashMap<String, TopicRecord>,
    pub index: SubscriptionIndex,
    profiles: HashMap<String, Arc<Profile>>,
}

#[derive(Default)]
pub(crate) struct Directory {
    /// Changes whenever a message might be routed differently.
    version: u64,
    nodes: FxHashMap<QueueId, Node>,
    namespaces: HashMap<String, Namespace>,
    /// What anyone logs in as, while the broker is open.
    open_profile: Option<Arc<Profile>>,
    anonymous_profile: Option<Arc<Profile>>,
}

impl Directory {
    pub fn version(&self) -> u64 {
        self.version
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

    pub fn named(&self, namespace: &str, name: &QueueName) -> Option<&Node> {
        self.node(*self.namespace(namespace)?.queues.get(name)?)
    }

    pub fn queue(&self, namespace: &str, address: &str) -> Option<&Node> {
        self.named(namespace, &QueueName::Queue(address.to_owned()))
    }

    /// The Topic with this address, be it declared, created by a client or built in.
    pub fn topic(&self, namespace: &str, address: &str) -> Option<TopicRecord> {
        let built_in =
            || TopicRecord { topic: address.to_owned(), subscription_policy: Default::default(), resource: None };
        let listed = self.namespace(namespace).and_then(|namespace| namespace.topics.get(address));
        listed.cloned().or_else(|| BUILT_IN_TOPICS.contains(&address).then(built_in))
    }

    /// The filter of a subscription, which has at most one.
    pub fn filter_of(&self, id: QueueId) -> Option<Arc<Filter>> {
        self.node(id)?.filter.clone()
    }

    pub fn profile(&self, namespace: &str, name: &str) -> Option<Arc<Profile>> {
        if name.is_empty() { self.open_profile() } else { self.namespace(namespace)?.profiles.get(name).cloned() }
    }

    pub fn has_profiles(&self) -> bool {
        self.namespaces.values().any(|namespace| !namespace.profiles.is_empty())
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
        queue: Option<(Arc<QueueRecord>, Option<Subscriptions>)>,
    ) -> Option<Arc<QueueRecord>> {
        self.version += 1;
        let namespace = self.namespaces.entry(key.namespace.clone()).or_default();
        let before = namespace.queues.remove(&key.name).and_then(|id| self.nodes.remove(&id));
        before.iter().for_each(|node| namespace.index.remove(node.record.id));
        if let Some((record, subscriptions)) = queue {
            let same = before.as_ref().filter(|node| node.record.id == record.id && !record.is_retained());
            let (owner, consumers) = same.map_or((None, 0), |node| (node.owner, node.consumers));
            namespace.queues.insert(key.name.clone(), record.id);
            let filter = subscriptions.as_ref().and_then(Subscriptions::first_filter);
            subscriptions.into_iter().for_each(|compiled| namespace.index.insert_compiled(record.id, compiled));
            self.nodes.insert(record.id, Node { record, owner, consumers, filter });
        }
        before.map(|node| node.record)
    }

    pub fn set_owner(&mut self, id: QueueId, connection: u64) {
        self.version += 1;
        self.nodes.get_mut(&id).into_iter().for_each(|node| node.owner = Some(connection));
    }

    pub fn set_consumers(&mut self, id: QueueId, consumers: u64) {
        self.nodes.get_mut(&id).into_iter().for_each(|node| node.consumers = consumers);
    }

    pub fn set_topic(&mut self, namespace: String, address: String, record: Option<TopicRecord>) {
        self.version += 1;
        let topics = &mut self.namespaces.entry(namespace).or_default().topics;
        match record {
            Some(record) => topics.insert(address, record),
            None => topics.remove(&address),
        };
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
