//! Keeps this pod's routing table in line with the topology, and with what the coordinator says of queues in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use moorline_metadata::{Compiled, Consequences, QueueRecord, RoutingTable, Update};
use moorline_model::{Subscription, memory_group, memory_home};
use moorline_queue::QueueSettings;
use moorline_registry::{Registration, TableUpdate};
use moorline_routing::Subscriptions;
use moorline_runtime::{blocking, now};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, watch};

use crate::cluster::Cluster;
use crate::connections::{Connections, Notice};

/// Changes of the topology, with the version that they lead to.
type Changes = (u64, Vec<Update>);
pub(crate) type TopologyFeed = mpsc::UnboundedReceiver<Changes>;

pub(crate) struct LocalTable {
    cluster: Arc<Cluster>,
    table: Arc<RwLock<RoutingTable>>,
    connections: Arc<Mutex<Connections>>,
    /// The version of the topology that the table has.
    version: watch::Sender<u64>,
    /// Held while changes of the topology are taken in. It has the registry's feed, while that runs on this pod.
    feed: tokio::sync::Mutex<Option<mpsc::UnboundedSender<Changes>>>,
}

impl LocalTable {
    pub fn new(cluster: Arc<Cluster>, table: Arc<RwLock<RoutingTable>>, connections: Arc<Mutex<Connections>>) -> Self {
        Self { cluster, table, connections, version: Default::default(), feed: Default::default() }
    }

    /// Runs until it is dropped. Nothing else takes the cluster's updates.
    pub async fn follow_topology(self: Arc<Self>) {
        let mut versions = self.cluster.topology_versions();
        loop {
            let feed = self.feed.lock().await;
            let (version, updates) = self.cluster.take_updates();
            feed.iter().for_each(|feed| drop(feed.send((version, updates.clone()))));
            self.apply(updates).await;
            self.version.send_replace(version);
            drop(feed);
            if versions.changed().await.is_err() {
                return;
            }
        }
    }

    pub async fn reach(&self, version: u64) {
        drop(self.version.subscribe().wait_for(|&has| has >= version).await);
    }

    /// Waits until the table, and the feed, have all that this pod has applied of the topology.
    pub async fn catch_up(&self) {
        let version = *self.cluster.topology_versions().borrow();
        self.reach(version).await;
    }

    /// A copy for a new registry, with its version and all later changes.
    pub async fn subscribe(&self) -> (RoutingTable, u64, TopologyFeed) {
        self.catch_up().await;
        let (mut feed, (sender, receiver)) = (self.feed.lock().await, mpsc::unbounded_channel());
        *feed = Some(sender);
        (self.table.read().without_routes(), *self.version.borrow(), receiver)
    }

    /// The queues in this pod's memory, and whose they and its connections' other temporary queues are.
    pub fn registration(&self, had_lease: bool) -> Registration {
        let mut registration = Registration { had_lease, ..Registration::default() };
        for entry in self.table.read().entries() {
            let is_own = self.is_own(&entry.record);
            registration.homes.extend(memory_home(entry.record.group));
            registration.nodes.extend(is_own.then(|| entry.record.clone()));
            let owner = entry.owner.filter(|owner| is_own || owner.incarnation == self.cluster.incarnation());
            registration.owners.extend(owner.map(|owner| (entry.record.id, owner)));
        }
        registration
    }

    /// Only the task that reads the coordinator's channel calls this, and it does not cancel it.
    pub async fn take_in(&self, update: TableUpdate) {
        let updates = update.queue_updates(&self.table.read());
        let records = updates.iter().filter_map(|update| match update {
            Update::Queue { record, .. } => record.as_deref(),
            _ => None,
        });
        // A queue exists in its group before a message can be routed to it.
        self.configure_own(records, |record| Some(record.settings())).await;
        self.apply(updates).await;
        update.apply_rest(&mut self.table.write());
    }

    async fn apply(&self, updates: Vec<Update>) {
        if updates.is_empty() {
            return;
        }
        let updates = compile(updates).await;
        let Consequences { mut ended, profiles, namespaces, .. } = self.table.write().apply(updates, now());
        if !profiles.is_empty() || !namespaces.is_empty() {
            for client in self.connections.lock().iter() {
                if namespaces.contains(&client.namespace)
                    || client.profile.is_empty()
                    || profiles.contains(&(client.namespace.clone(), client.profile.clone()))
                {
                    client.tell(Notice::RightsChanged);
                }
            }
        }
        ended.retain(|record| self.table.read().entry(record.id).is_none());
        self.configure_own(ended.iter().map(|record| &**record), |_| None).await;
    }

    /// Each pod looks after the queues in its own memory.
    fn configure_own<'r>(
        &self,
        records: impl Iterator<Item = &'r QueueRecord>,
        settings: fn(&QueueRecord) -> Option<QueueSettings>,
    ) -> BoxFuture<'_, ()> {
        let queues: Vec<_> = records
            .filter(|record| self.is_own(record))
            .map(|record| (record.id, record.key.namespace.as_str().into(), settings(record)))
            .collect();
        Box::pin(async move {
            if !queues.is_empty() {
                self.cluster.configure_memory(queues).await;
            }
        })
    }

    fn is_own(&self, record: &QueueRecord) -> bool {
        record.group == memory_group(self.cluster.node())
    }
}

/// Compiles the subscriptions in force, before the table is locked.
async fn compile(updates: Vec<Update>) -> Vec<(Update, Compiled)> {
    fn subscriptions(update: &Update) -> &[Subscription] {
        match update {
            Update::Queue { record: Some(record), .. } => record.active_subscriptions(),
            Update::Topic { record: Some(record), .. } => &record.subscriptions,
            _ => &[],
        }
    }
    let is_quick = |rule: &Subscription| rule.filter.xpaths.is_empty();
    let quick = updates.iter().flat_map(subscriptions).enumerate().all(|(n, rule)| n == 0 && is_quick(rule));
    let compile_one = |update: Update| {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for rule in subscriptions(&update) {
            by_source.entry(rule.namespace.clone()).or_default().push(rule.clone());
        }
        let log = |error: &_| tracing::error!(?update, %error, "stored subscriptions are invalid, and get nothing");
        let compile =
            |(source, rules): (_, Vec<_>)| Some((source, Subscriptions::compile(&rules).inspect_err(log).ok()?));
        let compiled = by_source.into_iter().filter_map(compile).collect();
        (update, compiled)
    };
    let compile_all = move || updates.into_iter().map(compile_one).collect();
    if quick { compile_all() } else { blocking(compile_all).await }
}
