//! All that the registry knows, and the changes to it that need no waiting.

use std::sync::Arc;

use moorline_metadata::{
    Consequences, Identity, Profile, QueueKey, QueueName, QueueRecord, RoutingTable, Update, profile_removed,
};
use moorline_model::{ClusterVersion, Error, ErrorKind, NodeId, QueueId, is_memory, memory_home};
use moorline_queue::PipelineId;
use moorline_routing::is_temporary_name;

use crate::effect::Now;
use crate::holdings::LinkKey;
use crate::ledger::Ledger;
use crate::locks::Locks;
use crate::pods::Pods;
use crate::protocol::{ClientCommand, TableUpdate, ToPod};

/// Queues in memory have ids far above those that the topology allots, and within JSON's exact integers.
const FIRST_MEMORY_QUEUE: u64 = 1 << 48;
const MEMORY_QUEUE_SPAN: u64 = 1 << 52;

pub(crate) struct State {
    pub now: Now,
    /// The coordinator's own pod.
    pub node: NodeId,
    /// What the pods' tables will be once they have all that has been sent to them.
    pub table: RoutingTable,
    pub ledger: Ledger,
    pub pods: Pods,
    pub locks: Locks,
    /// The most that the definitions of clients' queues may take.
    pub definition_bytes: usize,
    /// A profile's limits or a quota may be lower than they were.
    pub has_new_limits: bool,
    last_memory_queue: u64,
}

impl State {
    /// No one stores the ids that earlier coordinators gave out, so each starts at a random place.
    pub fn new(now: Now, node: NodeId, table: RoutingTable, definition_bytes: usize, random: u64) -> Self {
        let (ledger, pods, locks, has_new_limits) = Default::default();
        let last_memory_queue = FIRST_MEMORY_QUEUE + random % MEMORY_QUEUE_SPAN;
        Self { now, node, table, ledger, pods, locks, definition_bytes, has_new_limits, last_memory_queue }
    }

    pub fn named(&self, key: &QueueKey) -> Option<Arc<QueueRecord>> {
        self.table.named(&key.namespace, &key.name).map(|entry| entry.record.clone())
    }

    pub fn profile_of(&self, client: &Identity) -> Result<Arc<Profile>, Error> {
        // Whether anyone gets in is for the client's own pod to say. This one may not have admitted clients yet.
        let open = || client.profile.is_empty().then(|| Arc::new(Profile::with_every_right(client.namespace.clone())));
        self.table
            .profile(&client.namespace, &client.profile)
            .or_else(open)
            .ok_or_else(|| profile_removed(&client.profile))
    }

    pub fn new_memory_queue(&mut self) -> QueueId {
        loop {
            self.last_memory_queue += 1;
            if self.table.entry(QueueId(self.last_memory_queue)).is_none() {
                return QueueId(self.last_memory_queue);
            }
        }
    }

    /// Whether a change to the queue is answered only once every pod has it. A temporary queue's is not: it is reached
    /// only by name, and a pod that lacks such a name catches up before it refuses. Pods of version 1 do not.
    pub fn needs_every_pod(&self, record: &QueueRecord) -> bool {
        let is_temporary = matches!(&record.key.name, QueueName::Queue(name) if is_temporary_name(name));
        !(is_temporary
            && is_memory(record.group)
            && record.subscriptions.is_empty()
            && self.now.version >= ClusterVersion::SECOND)
    }

    /// Whether the queue is in the memory of a pod that is missing.
    pub fn is_stranded(&self, record: &QueueRecord) -> bool {
        memory_home(record.group).is_some_and(|home| self.pods.is_missing(home))
    }

    pub fn follow_topology(&mut self, version: u64, updates: Vec<Update>) {
        // Before any command that follows from it.
        self.pods.announce_topology(version);
        let consequences = self.apply(updates);
        self.has_new_limits |= consequences.has_quotas || !consequences.profiles.is_empty();
        if consequences.has_topics || !consequences.profiles.is_empty() {
            self.refresh_in_memory();
        }
    }

    /// Changes every pod's table. A pod gets this before anything that is said to it later.
    pub fn announce(&mut self, update: TableUpdate) {
        self.pods.broadcast(|| ToPod::Update(update.clone()));
        self.apply(update.queue_updates(&self.table));
        update.apply_rest(&mut self.table);
    }

    pub fn put_in_memory(&mut self, records: Vec<QueueRecord>) {
        if !records.is_empty() {
            self.announce(TableUpdate::Nodes(records.into_iter().map(Arc::new).collect()));
        }
    }

    pub fn set_owner(&mut self, id: QueueId, connection: PipelineId) {
        if self.table.entry(id).is_some_and(|entry| entry.owner != Some(connection)) {
            self.announce(TableUpdate::Owners(vec![(id, connection)]));
        }
    }

    /// The record, if its Topic's policy or its profile's template has changed since. The topology does this for
    /// durable queues.
    pub fn refreshed(&self, record: &QueueRecord) -> Option<QueueRecord> {
        let (namespace, made) = (&record.key.namespace, record.creation()?);
        let topic = made.via_topic.as_ref().and_then(|address| self.table.topic(namespace, address));
        let topic = topic.filter(|topic| topic.resource.is_some());
        let moved = topic.and_then(|topic| record.following_topic(&topic.topic, &topic.subscription_policy));
        let profile = self.table.profile(namespace, &made.profile).filter(|_| !made.profile.is_empty());
        profile.and_then(|profile| moved.as_ref().unwrap_or(record).following_templates(&profile.templates)).or(moved)
    }

    /// Only a client of the same profile can come back to a link's subscription.
    pub fn is_unresumable(&self, record: &QueueRecord) -> bool {
        let QueueName::Link(link) = &record.key.name else { return false };
        let profile = &link.profile;
        !profile.is_empty() && self.table.profile(&record.key.namespace, profile).is_none()
    }

    pub fn review_soon(&mut self, id: QueueId) {
        self.ledger.schedule(id, Some(self.now.instant));
    }

    pub fn command(&mut self, client: &Identity, command: ClientCommand) {
        self.pods.send(client.node, ToPod::Command(client.pipeline, command));
    }

    /// Takes a link away from its client, and returns its queue.
    pub fn evict(&mut self, key: LinkKey, error: Error) -> Option<QueueId> {
        let claim = self.ledger.remove_link(key)?;
        let client = self.ledger.holdings.get(&key.0)?.client.clone();
        self.command(&client, ClientCommand::Evict(key.1, error.into()));
        claim.node
    }

    /// Has a connection close.
    pub fn dismiss(&mut self, client: &Identity, error: Error) {
        self.command(client, ClientCommand::Dismiss(error.into()));
        self.ledger.remove_client(client.pipeline).into_iter().for_each(|id| self.review_soon(id));
    }

    /// Drops what was noted of a queue that has gone, and evicts its links.
    pub fn forget(&mut self, id: QueueId) {
        let Some(usage) = self.ledger.usage.remove(&id) else { return };
        usage.review_at.map(|at| self.ledger.reviews.remove(&(at, id)));
        usage.links.into_iter().for_each(|link| _ = self.evict(link, queue_removed()));
    }

    fn apply(&mut self, updates: Vec<Update>) -> Consequences {
        let consequences = self.table.apply(updates.into_iter().map(|update| (update, Vec::new())), self.now.instant);
        for record in &consequences.ended {
            record.lifetime().owner.map(|owner| self.ledger.exclusive.remove(&(owner, record.id)));
            self.forget(record.id);
            // What stays for its dead letters ends when they have left.
            if self.table.entry(record.id).is_some_and(|entry| entry.record.has_ended()) {
                self.review_soon(record.id);
            }
        }
        consequences
    }

    fn refresh_in_memory(&mut self) {
        let in_memory = || self.table.entries().map(|entry| &entry.record).filter(|record| is_memory(record.group));
        let refreshed: Vec<_> = in_memory().filter_map(|record| self.refreshed(record)).collect();
        let unresumable = in_memory().filter(|record| self.is_unresumable(record)).map(|record| record.id);
        // `autoDelete` may have changed.
        let ids: Vec<_> = refreshed.iter().map(|record| record.id).chain(unresumable).collect();
        self.put_in_memory(refreshed);
        ids.into_iter().for_each(|id| self.review_soon(id));
    }
}

pub(crate) fn queue_removed() -> Error {
    Error::new(ErrorKind::Deleted, "the link's queue or subscription has been removed")
}

pub(crate) fn stolen() -> Error {
    Error::new(ErrorKind::Stolen, "another connection has attached this link")
}

pub(crate) fn client_id_taken(kind: ErrorKind, client: &Identity) -> Error {
    Error::new(kind, format!("another connection has the client ID {:?}", client.container_id))
}
