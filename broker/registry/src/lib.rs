//! Creates and deletes nodes, and knows which links use them. It runs on the coordinator's pod only.

mod admission;
mod attach;
mod call;
mod ceilings;
mod census;
mod changes;
mod collecting;
mod ending;
mod holdings;
mod ledger;
mod lifetime;
mod managed;
mod node_properties;
mod nodes;
mod pods;
mod release;
mod rescue;
mod subscriptions;

use std::sync::Arc;

use moorline_amqp::Error;
use moorline_metadata::{QueueKey, QueueRecord};
use moorline_model::QueueId;
use moorline_queue::StreamId;
use tokio::sync::MutexGuard;

pub(crate) use self::attach::{AttachLink, Attached, Binding, Purpose, Wish};
pub(crate) use self::call::{Call, Kind};
pub(crate) use self::census::{CountConsumers, ListClients, ListLinks};
pub(crate) use self::changes::{Change, Delete, Resize};
pub(crate) use self::collecting::start_collecting;
use self::holdings::LinkKey;
pub(crate) use self::holdings::{Holding, Holdings};
pub(crate) use self::ledger::Ledger;
pub(crate) use self::managed::CountLink;
pub(crate) use self::nodes::{CreateOnPublish, VOLATILE_QUEUE, creation_by, key_of};
pub(crate) use self::release::Parting;
use crate::access::Profile;
use crate::broker::Broker;
use crate::clients::Identity;
use crate::coordination::{Coordinator, Order};
use crate::refusal::profile_removed;

/// The sole right to change nodes and links, for as long as it is held.
pub(crate) struct Registry<'a> {
    pub broker: &'a Broker,
    /// An earlier try of this call may have taken effect.
    pub retried: bool,
    /// The answer should wait until every pod with a lease has all that has changed so far.
    pub awaits_pods: bool,
    coordinator: &'a Coordinator,
    ledger: MutexGuard<'a, Ledger>,
}

impl<'a> Registry<'a> {
    pub fn new(broker: &'a Broker, coordinator: &'a Coordinator, ledger: MutexGuard<'a, Ledger>) -> Self {
        Self { broker, retried: false, awaits_pods: false, coordinator, ledger }
    }

    pub async fn run<C: Call>(&mut self, call: &C) -> Result<C::Answer, Error> {
        self.follow_changes();
        let answer = call.run(self).await;
        self.announce_publishers().await;
        self.awaits_pods &= C::AWAITS_PODS && answer.is_ok();
        answer
    }

    pub fn record(&self, id: QueueId) -> Option<Arc<QueueRecord>> {
        self.broker.directory.read().node(id).map(|node| node.record.clone())
    }

    pub fn named(&self, key: &QueueKey) -> Option<Arc<QueueRecord>> {
        self.broker.directory.read().named(&key.namespace, &key.name).map(|node| node.record.clone())
    }

    /// Over all pods. Browsers are not counted.
    pub fn consumers(&self, id: QueueId) -> u64 {
        self.ledger.usage.get(&id).map_or(0, |usage| usage.consumers)
    }

    /// Whether the connection is open on any pod.
    pub fn is_open(&self, connection: StreamId) -> bool {
        self.ledger.holdings.contains_key(&connection)
    }

    pub fn profile_of(&self, client: &Identity) -> Result<Arc<Profile>, Error> {
        let found = self.broker.directory.read().profile(&client.namespace, &client.profile);
        // Whether anyone gets in is for the client's own pod to say. This one may not have admitted clients yet.
        let open = || client.profile.is_empty().then(|| Arc::new(Profile::with_every_right(client.namespace.clone())));
        found.or_else(open).ok_or_else(|| profile_removed(&client.profile))
    }

    /// Takes a link away from its client, and returns its node.
    fn evict(&mut self, key: LinkKey, error: Error) -> Option<QueueId> {
        let claim = self.ledger.remove_link(key)?;
        let client = &self.ledger.holdings.get(&key.0)?.client;
        self.coordinator.order(self.broker, client, Order::Evict(key.1, error));
        claim.node
    }
}
