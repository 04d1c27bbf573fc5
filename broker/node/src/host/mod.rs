//! This pod as a part of its cluster: it joins, follows the topology, opens the groups and answers the other pods.

mod joining;
mod occupancy;
mod polling;
mod publishing;
mod rebuild;
mod topology_leader;

mod serving;

mod version;
mod view;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use moorline_model::{GroupId, NodeId, TOPOLOGY_GROUP, memory_home};
use moorline_replication::{Channel, Member};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, watch};

pub(crate) use self::joining::{can_rebuild, join};
use self::occupancy::OccupancyCache;
use self::publishing::Outgoing;
pub use self::rebuild::open_log;
pub use self::topology_leader::CoordinatorTerm;
pub(crate) use self::topology_leader::write_topology;
pub(crate) use self::view::{all_alarms, cluster_view, objection_to_size, replica_lags};
use crate::group::{Group, follow_home, follow_leader, run_replica};
use crate::pod_state::PodState;

/// A channel that a pod has opened to this one's server, with that pod's node and incarnation.
pub(crate) type Accepted = (NodeId, u64, Channel);

pub(crate) struct Host {
    pub pod: Arc<PodState>,
    /// Set once this pod knows that it is not to found a cluster, or has.
    pub topology_member: OnceLock<Arc<Member>>,

    /// The version that the server can take.
    pub versions: watch::Sender<u64>,
    pub coordinator: watch::Sender<Option<CoordinatorTerm>>,
    pub outgoing: Mutex<Outgoing>,
    pub groups: RwLock<BTreeMap<GroupId, Group>>,
    pub accepted: mpsc::Sender<Accepted>,
    /// It lets clients in.
    pub ready: AtomicBool,
    pub stopping: AtomicBool,
    occupancy: OccupancyCache,
}

impl Host {
    pub fn new(pod: PodState, accepted: mpsc::Sender<Accepted>) -> Arc<Self> {
        let (topology_member, versions, coordinator, outgoing, groups, ready, stopping) = Default::default();
        Arc::new(Self {
            pod: Arc::new(pod),
            topology_member,
            versions,
            coordinator,
            outgoing,
            groups,
            accepted,
            ready,
            stopping,
            occupancy: OccupancyCache::default(),
        })
    }

    pub fn group(&self, id: GroupId) -> Option<Group> {
        self.groups.read().get(&id).cloned()
    }

    /// The topology's, and those of the data groups in which this pod has a replica.
    pub fn members(&self) -> Vec<Arc<Member>> {
        let running: Vec<_> = self.groups.read().values().filter_map(Group::member).collect();
        self.topology_member.get().cloned().into_iter().chain(running).collect()
    }

    pub fn member(&self, group: GroupId, id: u64) -> Option<Arc<Member>> {
        let member =
            if group == TOPOLOGY_GROUP { self.topology_member.get().cloned() } else { self.group(group)?.member() };
        member.filter(|member| member.id == id)
    }

    pub fn has_begun_to_stop(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Starts the group's tasks, unless it has them.
    pub fn open_group(self: &Arc<Self>, id: GroupId) -> Group {
        let mut groups = self.groups.write();
        let open = || {
            let group = Group::new(id, self.pod.log.clone(), self.pod.peers.clone());
            let (pod, own) = (self.pod.clone(), group.clone());
            match memory_home(id) {
                Some(home) if home == self.pod.peers.own.node => {
                    group.keep_in_memory(self.pod.settings.memory_group_bytes);
                    self.pod.tasks.spawn(async move { own.run_memory_upkeep().await });
                }
                Some(_) => self.pod.tasks.spawn(async move { follow_home(&own, &pod).await }),
                None => {
                    let (follower, its_pod) = (group.clone(), self.pod.clone());
                    self.pod.supervise(async move { run_replica(&own, &pod).await });
                    if self.pod.settings.network.is_some() {
                        self.pod.tasks.spawn(async move { follow_leader(&follower, &its_pod).await });
                    }
                }
            }
            group
        };
        groups.entry(id).or_insert_with(open).clone()
    }
}
