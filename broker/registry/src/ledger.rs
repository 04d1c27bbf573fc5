//! The coordinator's account of every client and link. Nothing of it is stored: a new coordinator asks the pods.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use moorline_model::{NodeId, QueueId};
use moorline_queue::StreamId;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::time::Instant;

use super::holdings::{Anchor, Claim, Holding, Holdings, LinkKey, LinkName};
use crate::clients::Identity;

#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) holdings: Holdings,
    pub(super) usage: FxHashMap<QueueId, Usage>,
    /// The links that another connection could steal. One connection may have several of a name.
    pub(super) named_links: HashMap<Arc<LinkName>, Vec<LinkKey>>,
    pub(super) tenants: HashMap<String, Tenant>,
    /// The queues that end with a connection.
    pub(super) exclusive: BTreeSet<(StreamId, QueueId)>,
    /// The queues that are to end, unless a pod turns out to have run on since they were made.
    pub(super) leftovers: Vec<QueueId>,
    /// Rescued subscriptions, by the ids that the links on a missing pod know them by.
    pub(super) successors: FxHashMap<QueueId, QueueId>,
    /// A profile's sender links are spread over another number of pods than was last announced.
    pub(super) publishers_moved: bool,
    /// Pods have come or gone, so any node may have ended.
    pub(super) reviews_all: bool,
    /// When to look at whether a node has ended.
    pub(super) reviews: BTreeSet<(Instant, QueueId)>,
}

/// What keeps a node alive.
#[derive(Default)]
pub(super) struct Usage {
    pub links: FxHashSet<LinkKey>,
    pub consumers: u64,
    /// It has had a consumer.
    pub consumed: bool,
    /// The link that made it, or took it over.
    pub creator: Option<LinkKey>,
    /// The ledger has had that link, so no pod that is missing can.
    pub creator_seen: bool,
    /// It took a consumer while a pod was missing.
    pub admitted_in_doubt: bool,
    /// Stands in for a subscription's link after it was detached, until the client's expiry policy is met.
    pub anchor: Option<(StreamId, Anchor)>,
    pub ends_at: Option<Instant>,
    pub review_at: Option<Instant>,
}

/// A namespace's clients.
#[derive(Default)]
pub(super) struct Tenant {
    pub connections: u64,
    /// How many connections use each container id.
    pub containers: HashMap<String, u64>,
    /// The container ids that a connection has to itself.
    pub sole: HashMap<String, u64>,
    pub profiles: HashMap<String, Tally>,
}

/// A profile's clients.
#[derive(Default)]
pub(super) struct Tally {
    pub connections: u64,
    pub links: u64,
    /// Sender links, by pod.
    pub publishers: BTreeMap<NodeId, u64>,
}

impl Ledger {
    pub(super) fn tally(&self, client: &Identity) -> Option<&Tally> {
        self.tenants.get(&client.namespace)?.profiles.get(&client.profile)
    }

    pub(super) fn add_client(&mut self, client: &Arc<Identity>) {
        let tenant = self.tenants.entry(client.namespace.clone()).or_default();
        tenant.connections += 1;
        *tenant.containers.entry(client.container_id.clone()).or_default() += 1;
        if client.jms {
            *tenant.sole.entry(client.container_id.clone()).or_default() += 1;
        }
        tenant.profiles.entry(client.profile.clone()).or_default().connections += 1;
        self.holdings.insert(client.stream, Holding::new(client.clone()));
    }

    /// Returns the nodes that it held.
    pub(super) fn remove_client(&mut self, stream: StreamId) -> Vec<QueueId> {
        let links: Vec<_> =
            self.holdings.get(&stream).into_iter().flat_map(|held| held.links.keys().copied()).collect();
        let mut nodes: Vec<_> = links.into_iter().filter_map(|link| self.remove_link((stream, link))?.node).collect();
        nodes.extend(self.lift_anchors(stream, |_| true));
        let exclusive = self.exclusive.extract_if((stream, QueueId(0))..=(stream, QueueId(u64::MAX)), |_| true);
        nodes.extend(exclusive.map(|(_, id)| id));
        let Some(Holding { client, .. }) = self.holdings.remove(&stream) else { return nodes };
        let tenant = self.tenants.get_mut(&client.namespace).expect("every client is counted");
        tenant.connections -= 1;
        count_down(&mut tenant.containers, &client.container_id);
        if client.jms {
            count_down(&mut tenant.sole, &client.container_id);
        }
        if tally_of(&mut self.tenants, &client, |tally| tally.connections -= 1).connections == 0 {
            self.tenants.get_mut(&client.namespace).map(|tenant| tenant.profiles.remove(&client.profile));
        }
        nodes
    }

    pub(super) fn add_link(&mut self, key: LinkKey, claim: Claim) {
        let Some(holding) = self.holdings.get_mut(&key.0) else { return };
        let node = holding.client.node;
        tally_of(&mut self.tenants, &holding.client, |tally| {
            tally.links += 1;
            if claim.publishes {
                self.publishers_moved |= !tally.publishers.is_empty() && !tally.publishers.contains_key(&node);
                *tally.publishers.entry(node).or_default() += 1;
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
            if claim.creator {
                (usage.creator, usage.creator_seen, usage.anchor) = (Some(key), true, None);
            }
        }
        holding.links.insert(key.1, claim);
    }

    /// `None` if the link had been evicted already.
    pub(super) fn remove_link(&mut self, key: LinkKey) -> Option<Claim> {
        let holding = self.holdings.get_mut(&key.0)?;
        let (claim, node) = (holding.links.remove(&key.1)?, holding.client.node);
        tally_of(&mut self.tenants, &holding.client, |tally| {
            tally.links -= 1;
            match claim.publishes.then(|| tally.publishers.remove(&node)).flatten() {
                Some(1) => self.publishers_moved |= !tally.publishers.is_empty(),
                Some(links) => drop(tally.publishers.insert(node, links - 1)),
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
            usage.creator.take_if(|creator| *creator == key);
        }
        Some(claim)
    }

    pub(super) fn add_anchor(&mut self, stream: StreamId, id: QueueId, anchor: Anchor) {
        if let Some(holding) = self.holdings.get_mut(&stream) {
            holding.anchors.insert(id, anchor);
            self.usage.entry(id).or_default().anchor = Some((stream, anchor));
        }
    }

    /// Returns the subscriptions that those anchors kept.
    pub(super) fn lift_anchors(&mut self, stream: StreamId, lifts: impl Fn(Anchor) -> bool) -> Vec<QueueId> {
        let Some(holding) = self.holdings.get_mut(&stream) else { return Vec::new() };
        let lift = |(id, anchor)| {
            self.usage.get_mut(&id).map(|usage| usage.anchor.take_if(|current| *current == (stream, anchor)));
            id
        };
        holding.anchors.extract_if(|_, anchor| lifts(*anchor)).map(lift).collect()
    }
}

fn tally_of<'t>(
    tenants: &'t mut HashMap<String, Tenant>,
    client: &Identity,
    change: impl FnOnce(&mut Tally),
) -> &'t Tally {
    let tally = tenants.get_mut(&client.namespace).and_then(|tenant| tenant.profiles.get_mut(&client.profile));
    let tally = tally.expect("every client is counted");
    change(tally);
    tally
}

fn count_down<K: Hash + Eq>(counts: &mut HashMap<K, u64>, key: &K) {
    if let Some((key, count)) = counts.remove_entry(key).filter(|(_, count)| *count > 1) {
        counts.insert(key, count - 1);
    }
}
