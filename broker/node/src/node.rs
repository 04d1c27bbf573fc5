//! One pod, as the broker above sees it.

use std::mem;
use std::sync::Arc;

use moorline_log::Log;
use moorline_metadata::RoutingTable;
use moorline_model::admin::Listing;
use moorline_model::{ClusterVersion, Error, GroupId, LinkId, NodeId, QueueId, Resource, ScopeId};
use moorline_queue::{Batch, PipelineId};
use moorline_registry::{Call, CatchUp, CountConsumers, EndScope, Release};
use moorline_replication::ClusterError;
use parking_lot::{Mutex, RwLock};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::connections::Connections;
use crate::coordination::{Coordination, RegistrySettings};
use crate::group::Group;
use crate::limits::{ELECTION_TIME, LEADER_POLL};
use crate::local_table::LocalTable;
use crate::settings::Settings;

/// Dropping it ends its tasks, as a crash would.
pub struct Node {
    pub cluster: Arc<Cluster>,
    /// Current only while the pod has its lease. Never lock it twice at once.
    pub table: Arc<RwLock<RoutingTable>>,
    pub connections: Arc<Mutex<Connections>>,
    local: Arc<LocalTable>,
    coordination: Arc<Coordination>,
    /// The one that [`Self::stop_coordination`] waits for, and the one that keeps the table.
    coordination_task: Mutex<JoinSet<()>>,
    _table_task: JoinSet<()>,
    name: String,
}

impl Node {
    /// Waits for a majority of the pods and for the first lease, and is safe to drop meanwhile.
    pub async fn start(log: Log, settings: Settings, registry: RegistrySettings) -> Result<Self, ClusterError> {
        let name = settings.name.clone();
        let (cluster, table, connections) =
            (Arc::new(Cluster::start(log, settings).await?), Arc::default(), Arc::default());
        let local = Arc::new(LocalTable::new(cluster.clone(), Arc::clone(&table), Arc::clone(&connections)));
        let coordination =
            Arc::new(Coordination::new(cluster.clone(), local.clone(), Arc::clone(&connections), registry));
        let (mut table_task, mut coordination_task) = (JoinSet::new(), JoinSet::new());
        table_task.spawn(local.clone().follow_topology());
        coordination_task.spawn(coordination.clone().run());
        tokio::select! {
            biased;
            error = cluster.failed() => return Err(error),
            () = coordination.lease.await_held() => {}
        }
        Ok(Self {
            cluster,
            table,
            connections,
            local,
            coordination,
            coordination_task: coordination_task.into(),
            _table_task: table_task,
            name,
        })
    }

    pub fn id(&self) -> NodeId {
        self.cluster.node()
    }

    /// Gives a batch the keys that its queues want, unless some pod could not store them yet. See [`Batch::read_keys`].
    pub fn read_keys(&self, batch: &mut Batch, may_have_keys: bool) {
        if self.cluster.version() >= ClusterVersion::SECOND {
            let table = self.table.read();
            batch.read_keys(may_have_keys, |queue| table.entry(queue)?.key_settings.clone());
        }
    }

    pub fn group(&self, id: GroupId) -> Group {
        self.cluster.group(id).expect("a group runs before a queue in it is announced")
    }

    /// A listing that lacks its resources, and those resources. It returns once this pod routes by them, since callers take
    /// them to be in force.
    pub async fn listing(&self) -> (Listing, Vec<Arc<Resource>>) {
        let (listing, resources, version) = self
            .cluster
            .with_topology(|topology| (topology.empty_listing(), topology.resources.shared(), topology.version));
        self.local.reach(version).await;
        (listing, resources)
    }

    /// Whether the group has a leader, once an election has had its time.
    pub async fn finds_leader(&self, id: GroupId) -> bool {
        while let Some(since) = self.group(id).leaderless_since() {
            if since.elapsed() >= ELECTION_TIME {
                return false;
            }
            sleep(LEADER_POLL).await;
        }
        true
    }

    /// Whether this pod's table is known to be current. Without that, nothing may be routed.
    #[inline]
    pub fn has_lease(&self) -> bool {
        self.coordination.lease.is_held()
    }

    pub async fn await_lease(&self) {
        self.coordination.lease.await_held().await;
    }

    /// Says why clients cannot attach now. An election is over before the lease, so it does not show here.
    pub fn check_ready(&self) -> Result<(), String> {
        if self.has_lease() { Ok(()) } else { Err(why_out_of_touch(&self.name, &self.cluster)) }
    }

    /// Whether the registry runs on this pod.
    pub fn coordinates(&self) -> bool {
        self.coordination.coordinates()
    }

    /// Makes a call to the registry, at once. If the future is dropped, the call still runs to its end.
    pub fn call<C: Call>(&self, call: C) -> impl Future<Output = Result<C::Answer, Error>> + use<C> {
        let (answer, name, cluster) = (self.coordination.client.call(&call), self.name.clone(), self.cluster.clone());
        let unavailable =
            move || Error::unavailable(format!("{}; try again, or try another pod", why_out_of_touch(&name, &cluster)));
        async move { answer.await.unwrap_or_else(|| Err(unavailable())) }
    }

    /// Returns once the table has every temporary queue that any client has been told of.
    pub async fn catch_up(&self) -> Result<(), Error> {
        if self.cluster.version() >= ClusterVersion::SECOND {
            return self.call(CatchUp).await;
        }
        // The version may have risen without this pod knowing yet. Every coordinator answers this call, and in order.
        self.call(CountConsumers(Some(QueueId(0)))).await.map(drop)
    }

    /// Tells the registry that a link has gone. It fails only if closing should have deleted a subscription, and could not.
    pub async fn release(&self, client: PipelineId, link: LinkId, is_closed: bool) -> Result<(), Error> {
        let closes = is_closed && self.coordination.client.with_calls(|calls| calls.ends_on_close(client, link));
        let released = self.call(Release { client, link, closes }).await;
        if closes { released } else { Ok(()) }
    }

    /// Ends the subscriptions that the scope has kept.
    pub async fn end_scope(&self, client: PipelineId, scope: ScopeId) {
        if self.coordination.client.with_calls(|calls| calls.is_anchor(client, scope)) {
            // If it fails, the next coordinator will not be told of the anchors.
            let _ = self.call(EndScope(client, scope)).await;
        }
    }

    /// Gives the lease back.
    pub async fn stop_coordination(&self) {
        self.coordination.stop().await;
        let task = mem::take(&mut *self.coordination_task.lock());
        task.join_all().await;
    }
}

fn why_out_of_touch(name: &str, cluster: &Cluster) -> String {
    match cluster.view().groups.into_iter().next().and_then(|topology| topology.leader) {
        None => format!("{name} cannot reach a majority of the broker's pods"),
        Some(leader) => format!("{name} is not in step with {leader}, which coordinates the pods"),
    }
}
