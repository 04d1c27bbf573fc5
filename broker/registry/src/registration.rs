//! What the registry does as pods register, go missing and are given up.
//!
//! A missing pod's claims yield to new ones, so that its clients can carry on elsewhere at once. But no node ends for
//! lack of them until the pod is back or given up.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_amqp::{Error, condition};
use moorline_metadata::QueueRecord;
use moorline_model::{AccessType, NodeId, QueueId, memory_home};
use moorline_queue::StreamId;
use rustc_hash::FxHashSet;

use super::Registry;
use super::admission::client_id_taken;
use super::attach::stolen;
use super::changes::node_removed;
use super::holdings::{Claim, Holding, LinkKey};
use crate::coordination::{Hello, News, Order};
use crate::refusal::locked;

impl Registry<'_> {
    /// Notes the queues that are to end if it turns out that every pod has restarted.
    pub fn begin(&mut self) {
        let directory = self.broker.directory.read();
        let transient = directory.nodes().filter(|node| node.record.creation().is_some_and(|made| made.transient));
        self.ledger.leftovers = transient.map(|node| node.record.id).collect();
    }

    /// What brings a pod's directory up to date, but for the topology and for its own nodes.
    pub fn welcome(&self, pod: NodeId) -> Vec<News> {
        let others: Vec<_> = self.coordinator.roster.lock().nodes().chain([self.broker.node]).collect();
        let mut homes: BTreeMap<_, Vec<_>> = others.into_iter().map(|node| (node, Vec::new())).collect();
        let mut owners = Vec::new();
        for node in self.broker.directory.read().nodes() {
            owners.extend(node.owner.map(|owner| (node.record.id, owner)));
            if let Some(home) = memory_home(node.record.group) {
                homes.entry(home).or_default().push(node.record.clone());
            }
        }
        homes.remove(&pod);
        let roster = self.coordinator.roster.lock();
        // The pod may know more than we do of a home that has not registered, so nothing of that is taken from it.
        let tell = |(node, nodes)| match roster.is_missing(node) {
            true => News::Nodes(nodes),
            false => News::Home { node, nodes, absence: roster.absence(node) },
        };
        homes.into_iter().map(tell).chain([News::Owners(owners), self.publishers()]).collect()
    }

    /// Takes in a pod's nodes and clients, but for what has gone to others meanwhile.
    pub async fn restore(&mut self, node: NodeId, hello: Hello, was_given_up: bool) {
        self.forget_clients_of(node);
        if hello.veteran {
            self.ledger.leftovers.clear();
        }
        // Nothing was routed to those of a pod that was given up, and their consumers have to learn of the gap.
        let kept = hello.nodes.into_iter().filter(|record| !was_given_up && self.has_room_for(record));
        let nodes: Vec<_> = kept.map(|record| self.refreshed(&record).map_or(record, Arc::new)).collect();
        let ids: FxHashSet<_> = nodes.iter().map(|record| record.id).collect();
        self.rescue_from(node, |id| ids.contains(&id)).await;
        self.announce(News::Home { node, nodes, absence: None }).await;
        self.restore_owners(hello.owners, &hello.holdings).await;
        hello.holdings.into_iter().for_each(|holding| self.restore_client(holding, was_given_up));
        self.enforce_limits();
        self.review_all_soon();
    }

    pub fn forget_clients_of(&mut self, node: NodeId) {
        let clients = self.ledger.holdings.values().filter(|holding| holding.client.node == node);
        for client in clients.map(|holding| holding.client.stream).collect::<Vec<_>>() {
            for id in self.ledger.remove_client(client) {
                if let Some(usage) = self.ledger.usage.get_mut(&id).filter(|usage| usage.creator.is_none()) {
                    usage.creator_seen = false;
                }
            }
        }
    }

    /// Ends what was in the memory of a pod that has gone.
    pub async fn clear_home(&mut self, node: NodeId) {
        self.rescue_from(node, |_| false).await;
        let absence = self.coordinator.roster.lock().absence(node);
        self.announce(News::Home { node, nodes: Vec::new(), absence }).await;
        self.review_all_soon();
    }

    /// Whether a pod is missing, whose clients may hold anything.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.coordinator.roster.lock().missing().next().is_some()
    }

    /// Whether the node is in the memory of a pod that is missing.
    pub(super) fn is_stranded(&self, record: &QueueRecord) -> bool {
        memory_home(record.group).is_some_and(|home| self.coordinator.roster.lock().is_missing(home))
    }

    /// Tells the pods over how many of them each profile's `publishRate` is shared, if that has changed.
    pub(super) async fn announce_publishers(&mut self) {
        if std::mem::take(&mut self.ledger.publishers_moved) {
            self.coordinator.announce(self.broker, self.publishers()).await;
        }
    }

    fn publishers(&self) -> News {
        let mut spread = Vec::new();
        for (namespace, tenant) in &self.ledger.tenants {
            let on_several = tenant.profiles.iter().filter(|(_, tally)| tally.publishers.len() > 1);
            spread.extend(
                on_several.map(|(name, tally)| (namespace.clone(), name.clone(), tally.publishers.len() as u32)),
            );
        }
        News::Publishers(spread)
    }

    fn has_room_for(&self, record: &QueueRecord) -> bool {
        self.named(&record.key).is_none_or(|other| other.id == record.id || self.is_stranded(&other))
    }

    async fn restore_owners(&mut self, mut owners: Vec<(QueueId, StreamId)>, holdings: &[Holding]) {
        let arriving: FxHashSet<_> = holdings.iter().map(|holding| holding.client.stream).collect();
        owners.retain(|&(id, owner)| match self.broker.directory.read().node(id).map(|node| node.owner) {
            Some(Some(current)) => current != owner && arriving.contains(&owner) && !self.is_open(current),
            Some(None) => true,
            None => false,
        });
        self.announce(News::Owners(owners)).await;
    }

    fn restore_client(&mut self, Holding { client, links, anchors }: Holding, was_given_up: bool) {
        let tenant = self.ledger.tenants.get(&client.namespace);
        if client.jms && tenant.is_some_and(|tenant| tenant.sole.contains_key(&client.container_id)) {
            let error = Error::new(condition::CONNECTION_FORCED, client_id_taken(&client).description);
            return self.coordinator.order(self.broker, &client, Order::Dismiss(error));
        }
        self.ledger.add_client(&client);
        for (link, mut claim) in links {
            self.follow_successor((client.stream, link), &mut claim);
            match self.restore_link((client.stream, link), claim, was_given_up) {
                Ok(()) => {}
                // Clients make their links again after a lost connection, and not after a lost link.
                Err(lost) if was_given_up => {
                    let why = format!("this pod was cut off from the others, and meanwhile {}", lost.description);
                    return self.dismiss(client.stream, Error::new(condition::CONNECTION_FORCED, why));
                }
                Err(lost) => self.coordinator.order(self.broker, &client, Order::Evict(link, lost)),
            }
        }
        for (id, anchor) in anchors {
            if self.record(id).is_some() && self.consumers(id) == 0 {
                self.ledger.add_anchor(client.stream, id, anchor);
            }
        }
    }

    fn restore_link(&mut self, (client, link): LinkKey, claim: Claim, was_given_up: bool) -> Result<(), Error> {
        let serving = |id| self.record(id).filter(|record| !record.is_retained()).ok_or_else(node_removed);
        let record = claim.node.map(serving).transpose()?;
        let rivals = claim.name.as_ref().map(|name| self.rivals(name, client)).unwrap_or_default();
        let is_newer =
            |(client, link): &(_, _)| self.ledger.holdings[client].links[link].since_unix_ms > claim.since_unix_ms;
        if rivals.iter().any(is_newer) {
            return Err(stolen());
        }
        rivals.into_iter().for_each(|rival| _ = self.evict(rival, stolen()));
        if let Some(record) = record.filter(|_| claim.consumes)
            && let Some(usage) = self.ledger.usage.get(&record.id).filter(|usage| usage.consumers > 0)
            // A limit that was lowered evicts no one. Only a consumer that was let in for lack of knowledge can.
            && (usage.admitted_in_doubt || was_given_up)
        {
            self.check_still_consumes(&record, client)?;
        }
        self.ledger.add_link((client, link), claim);
        Ok(())
    }

    fn check_still_consumes(&self, record: &QueueRecord, client: StreamId) -> Result<(), Error> {
        let owner = self.broker.directory.read().node(record.id).and_then(|node| node.owner);
        let is_taken = match record.is_queue() {
            true => owner.is_some_and(|owner| owner != client),
            false => record.settings().access_type == AccessType::Exclusive,
        };
        if is_taken {
            return Err(locked(format!("another consumer has taken {:?}", record.key.name.to_string())));
        }
        self.check_room_for_consumer(record)
    }
}
