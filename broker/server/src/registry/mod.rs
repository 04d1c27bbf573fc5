//! Creates and deletes nodes, and knows which links use them.

mod attach;
mod changes;
mod lifetime;
mod node_properties;
mod nodes;
mod release;
mod subscriptions;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use moorline_amqp::{Error, LinkId, Role, SessionId};
use moorline_cluster::QueueRecord;
use moorline_model::QueueId;
use rustc_hash::FxHashMap;
use tokio::sync::MutexGuard;
use tokio::time::Instant;

pub(crate) use self::attach::{Attached, Purpose, Wish};
pub(crate) use self::lifetime::end_nodes_when_due;
pub(crate) use self::release::Parting;
use crate::access::{Need, Profile};
use crate::broker::Broker;
use crate::clients::Client;
use crate::directory::Directory;

/// The sole right to change nodes and links, for as long as it is held.
pub(crate) struct Registry<'a> {
    broker: &'a Broker,
    ledger: MutexGuard<'a, Ledger>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    usage: FxHashMap<QueueId, Usage>,
    /// The links that another connection could steal. One connection may have several of a name.
    named_links: HashMap<Arc<LinkName>, Vec<(LinkRef, Option<QueueId>)>>,
    /// When to look at whether a node has ended.
    reviews: BTreeSet<(Instant, QueueId)>,
    memory_queues_made: u64,
    client_definition_bytes: usize,
}

/// What keeps a node alive.
#[derive(Default)]
struct Usage {
    links: HashMap<LinkKey, (LinkRef, Use)>,
    consumers: u64,
    /// The link that made it, or took it over.
    creator: Option<LinkKey>,
    /// Stands in for a subscription's link after it was detached, until the client's expiry policy is met.
    anchor: Option<Anchor>,
    ends_at: Option<Instant>,
    review_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Use {
    Consume,
    Other,
}

/// A connection's number, and a link of it.
type LinkKey = (u64, LinkId);

#[derive(Clone)]
struct LinkRef {
    client: Arc<Client>,
    link: LinkId,
}

impl LinkRef {
    fn key(&self) -> LinkKey {
        (self.client.number(), self.link)
    }
}

/// A connection, or one of its sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Anchor {
    pub connection: u64,
    pub session: Option<SessionId>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct LinkName {
    namespace: String,
    profile: String,
    container_id: String,
    name: String,
    role: Role,
    address: Option<String>,
}

/// What the registry needs back when a link goes.
#[derive(Debug, Default)]
pub(crate) struct Binding {
    need: Option<Need>,
    name: Option<Arc<LinkName>>,
    node: Option<QueueId>,
    on_close: OnClose,
    /// What keeps the node after a detach that does not close.
    anchor: Option<Anchor>,
}

impl Binding {
    /// Whether the profile still allows the link. A subscription's topic may have been edited since it attached.
    pub fn check(&self, profile: &Profile, directory: &Directory) -> Result<(), Error> {
        let subscription = self.node.and_then(|id| directory.node(id)?.record.subscriptions.first());
        match (&self.need, subscription) {
            (Some(Need::Subscribe(_)), Some(subscription)) => profile.check(&Need::subscribe(&subscription.topic)?),
            (need, _) => need.iter().try_for_each(|need| profile.check(need)),
        }
    }
}

/// What a closing detach does to the link's node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum OnClose {
    #[default]
    Keep,
    EndIfUnused,
    /// The link was attached only to delete it.
    Unsubscribe,
}

impl<'a> Registry<'a> {
    pub fn new(broker: &'a Broker, ledger: MutexGuard<'a, Ledger>) -> Self {
        Self { broker, ledger }
    }

    fn record(&self, id: QueueId) -> Option<Arc<QueueRecord>> {
        self.broker.directory.read().node(id).map(|node| node.record.clone())
    }

    fn consumers(&self, id: QueueId) -> u64 {
        self.ledger.usage.get(&id).map_or(0, |usage| usage.consumers)
    }

    fn add_link(&mut self, id: QueueId, link: LinkRef, purpose: Use) {
        let usage = self.ledger.usage.entry(id).or_default();
        usage.links.insert(link.key(), (link, purpose));
        if purpose == Use::Consume {
            usage.consumers += 1;
            self.broker.directory.write().set_consumers(id, usage.consumers);
        }
    }

    /// False if the link had been evicted already.
    fn remove_link(&mut self, id: QueueId, link: LinkKey) -> bool {
        let Some(usage) = self.ledger.usage.get_mut(&id) else { return false };
        let Some((_, purpose)) = usage.links.remove(&link) else { return false };
        usage.creator.take_if(|creator| *creator == link);
        if purpose == Use::Consume {
            usage.consumers -= 1;
            self.broker.directory.write().set_consumers(id, usage.consumers);
        }
        true
    }
}
