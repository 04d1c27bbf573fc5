//! The coordinator's account of every client and link. Nothing of it is stored: a new coordinator asks the pods.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use moorline_metadata::Identity;
use moorline_model::{NodeId, QueueId};
use moorline_queue::PipelineId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::holdings::{Anchor, Claim, Holding, Holdings, LinkKey, LinkName, Sharing};

#[derive(Default)]
pub(crate) struct Ledger {
    pub holdings: Holdings,
    pub usage: FxHashMap<QueueId, Usage>,
    /// The links that another connection could steal. One connection may have several of a name.
    pub named_links: HashMap<Arc<LinkName>, Vec<LinkKey>>,
    pub tenants: BTreeMap<String, Tenant>,
    /// The queues that end with a connection.
    pub exclusive: BTreeSet<(PipelineId, QueueId)>,
    /// The queues that are to end, unless a pod turns out to have run on since they were made.
    pub transient: Vec<QueueId>,
    /// Rescued subscriptions, by the ids that the links on a missing pod know them by.
    pub successors: FxHashMap<QueueId, QueueId>,
    /// A profile's sender links are spread over another number of pods than was last announced.
    pub publishers_moved: bool,
    /// Pods have come or gone, so any node may have ended.
    pub reviews_all: bool,
    /// When to look at whether a node has ended.
    pub reviews: BTreeSet<(Instant, QueueId)>,
}

/// What keeps a node alive.
#[derive(Default)]
pub(crate) struct Usage {
    pub links: FxHashSet<LinkKey>,
    pub consumers: u64,
    /// Its one consumer keeps others out.
    pub has_exclusive_consumer: bool,
    pub getters: u64,
    /// It has had a consumer.
    pub consumed: bool,
    /// The link that made it, or took it over.
    pub creator: Option<LinkKey>,
    /// The ledger has had that link, so no pod that is missing can.
    pub creator_seen: bool,
    /// It took a consumer while a pod was missing.
    pub admitted_in_doubt: bool,
    /// Stands in for a subscription's link after it was detached, until the client's expiry policy is met.
    pub anchor: Option<(PipelineId, Anchor)>,
    pub ends_at: Option<Instant>,
    pub review_at: Option<Instant>,
}

/// A namespace's clients.
#[derive(Default)]
pub(crate) struct Tenant {
    pub connections: u64,
    /// How many connections use each container id.
    pub containers: HashMap<String, u64>,
    /// The container ids that a connection has to itself.
    pub client_ids: HashMap<String, u64>,
    pub profiles: BTreeMap<String, ProfileCounts>,
}

/// A profile's clients.
#[derive(Default)]
pub(crate) struct ProfileCounts {
    pub connections: u64,
    pub links: u64,
    /// Sender links, by pod.
    pub publishers: BTreeMap<NodeId, u64>,
}

impl Ledger {
    pub fn counts(&self, client: &Identity) -> Option<&ProfileCounts> {
        self.tenants.get(&client.namespace)?.profiles.get(&client.profile)
    }

    pub fn add_client(&mut self, client: &Arc<Identity>) {
        let tenant = self.tenants.entry(client.namespace.clone()).or_default();
        tenant.connections += 1;
        *tenant.containers.entry(client.container_id.clone()).or_default() += 1;
        if client.has_client_id {
            *tenant.client_ids.entry(client.container_id.clone()).or_default() += 1;
        }
        tenant.profiles.entry(client.profile.clone()).or_default().connections += 1;
        self.holdings.insert(client.pipeline, Holding::new(client.clone()));
    }

    /// Returns the nodes that it held.
    pub fn remove_client(&mut self, pipeline: PipelineId) -> Vec<QueueId> {
        let links: Vec<_> =
            self.holdings.get(&pipeline).into_iter().flat_map(|held| held.links.keys().copied()).collect();
        let mut nodes: Vec<_> = links.into_iter().filter_map(|link| self.remove_link((pipeline, link))?.node).collect();
        nodes.extend(self.remove_anchors(pipeline, |_| true));
        let exclusive = self.exclusive.extract_if((pipeline, QueueId(0))..=(pipeline, QueueId(u64::MAX)), |_| true);
        nodes.extend(exclusive.map(|(_, id)| id));
        let Some(Holding { client, .. }) = self.holdings.remove(&pipeline) else { return nodes };
        let tenant = self.tenants.get_mut(&client.namespace).expect("every client is counted");
        tenant.connections -= 1;
        count_down(&mut tenant.containers, &client.container_id);
        if client.has_client_id {
            count_down(&mut tenant.client_ids, &client.container_id);
        }
        if change_counts(&mut self.tenants, &client, |counts| counts.connections -= 1).connections == 0 {
            self.tenants.get_mut(&client.namespace).map(|tenant| tenant.profiles.remove(&client.profile));
            if self.tenants.get(&client.namespace).is_some_and(|tenant| tenant.connections == 0) {
                self.tenants.remove(&client.namespace);
            }
        }
        nodes
    }

    pub fn add_link(&mut self, key: LinkKey, claim: Claim) {
        let Some(holding) = self.holdings.get_mut(&key.0) else { return };
        let node = holding.client.node;
        change_counts(&mut self.tenants, &holding.client, |counts| {
            counts.links += 1;
            if claim.publishes {
                self.publishers_moved |= !counts.publishers.is_empty() && !counts.publishers.contains_key(&node);
                *counts.publishers.entry(node).or_default() += 1;
            }
        });
        if let Some(name) = &claim.name {
            self.named_links.entry(name.clone()).or_default().push(key);
        }
        if let Some(id) = claim.node {
            let usage = self.usage.entry(id).or_default();
            usage.links.insert(key);
            usage.consumers += u64::from(claim.consumes);
            usage.consumed |= claim.consumes;
            usage.has_exclusive_consumer |= claim.sharing == Sharing::ExclusiveConsumer;
            usage.getters += u64::from(claim.sharing == Sharing::Getter);
            if claim.creator {
                (usage.creator, usage.creator_seen, usage.anchor) = (Some(key), true, None);
            }
        }
        holding.links.insert(key.1, claim);
    }

    /// `None` if the link had been evicted already.
    pub fn remove_link(&mut self, key: LinkKey) -> Option<Claim> {
        let holding = self.holdings.get_mut(&key.0)?;
        let (claim, node) = (holding.links.remove(&key.1)?, holding.client.node);
        change_counts(&mut self.tenants, &holding.client, |counts| {
            counts.links -= 1;
            match claim.publishes.then(|| counts.publishers.remove(&node)).flatten() {
                Some(1) => self.publishers_moved |= !counts.publishers.is_empty(),
                Some(links) => drop(counts.publishers.insert(node, links - 1)),
                None => {}
            }
        });
        if let Some(name) = &claim.name
            && let Some(links) = self.named_links.get_mut(name)
        {
            links.retain(|other| *other != key);
            if links.is_empty() {
                self.named_links.remove(name);
            }
        }
        if let Some(usage) = claim.node.and_then(|id| self.usage.get_mut(&id)) {
            usage.links.remove(&key);
            usage.consumers -= u64::from(claim.consumes);
            usage.has_exclusive_consumer &= claim.sharing != Sharing::ExclusiveConsumer;
            usage.getters -= u64::from(claim.sharing == Sharing::Getter);
            usage.creator.take_if(|creator| *creator == key);
        }
        Some(claim)
    }

    pub fn add_anchor(&mut self, pipeline: PipelineId, id: QueueId, anchor: Anchor) {
        if let Some(holding) = self.holdings.get_mut(&pipeline) {
            holding.anchors.insert(id, anchor);
            self.usage.entry(id).or_default().anchor = Some((pipeline, anchor));
        }
    }

    /// Returns the subscriptions that those anchors kept.
    pub fn remove_anchors(&mut self, pipeline: PipelineId, is_over: impl Fn(Anchor) -> bool) -> Vec<QueueId> {
        let Some(holding) = self.holdings.get_mut(&pipeline) else { return Vec::new() };
        let remove = |(id, anchor)| {
            self.usage.get_mut(&id).map(|usage| usage.anchor.take_if(|current| *current == (pipeline, anchor)));
            id
        };
        holding.anchors.extract_if(|_, anchor| is_over(*anchor)).map(remove).collect()
    }

    /// Over all pods. Browsers are not counted.
    pub fn consumers(&self, id: QueueId) -> u64 {
        self.usage.get(&id).map_or(0, |usage| usage.consumers)
    }

    /// Whether the connection is open on any pod.
    pub fn is_open(&self, connection: PipelineId) -> bool {
        self.holdings.contains_key(&connection)
    }

    /// Other connections' links of this name.
    pub fn rivals(&self, name: &LinkName, client: PipelineId) -> Vec<LinkKey> {
        let links = self.named_links.get(name).into_iter().flatten().copied();
        links.filter(|(connection, _)| *connection != client).collect()
    }

    /// Sets when to look next at whether a queue has ended.
    pub fn schedule(&mut self, id: QueueId, at: Option<Instant>) {
        if let Some(before) = mem::replace(&mut self.usage.entry(id).or_default().review_at, at) {
            self.reviews.remove(&(before, id));
        }
        self.reviews.extend(at.map(|at| (at, id)));
    }
}

fn change_counts<'t>(
    tenants: &'t mut BTreeMap<String, Tenant>,
    client: &Identity,
    change: impl FnOnce(&mut ProfileCounts),
) -> &'t ProfileCounts {
    let counts = tenants.get_mut(&client.namespace).and_then(|tenant| tenant.profiles.get_mut(&client.profile));
    let counts = counts.expect("every client is counted");
    change(counts);
    counts
}

fn count_down<K: Hash + Eq>(counts: &mut HashMap<K, u64>, key: &K) {
    if let Some((key, count)) = counts.remove_entry(key).filter(|(_, count)| *count > 1) {
        counts.insert(key, count - 1);
    }
}
