//! This pod as a part of its cluster: what its groups, its peers and the topology share.

mod coordinator;
mod intent;
mod joining;
mod rebuild;
mod seats;
mod serving;
mod survey;
mod version;
mod view;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use moorline_log::Log;
use moorline_model::{ClusterVersion, GroupId, NodeId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, watch};

pub use self::coordinator::Reign;
use self::intent::Outgoing;
pub(crate) use self::joining::can_rebuild;
pub use self::rebuild::open_log;
use self::survey::Survey;
use crate::error::Alarm;
use crate::peer::{Channel, Peers};
use crate::raft::Member;
use crate::runtime::Tasks;
use crate::topology::{Placement, Topology};
use crate::{ClusterError, Group, Settings, memory_home};

pub(crate) const TOPOLOGY_GROUP: GroupId = GroupId(0);

/// A channel that a pod has opened to this one's server, with that pod's node and boot.
pub(crate) type Visit = (NodeId, u64, Channel);

pub(crate) struct Host {
    pub settings: Settings,
    pub log: Log,
    pub peers: Arc<Peers>,
    pub survey: Survey,
    pub topology: Arc<Mutex<Topology>>,
    /// Set once this pod knows that it is not to found a cluster, or has.
    pub topology_member: OnceLock<Arc<Member>>,
    /// The topology that the groups led here have been told of.
    pub published: watch::Sender<Published>,
    /// The version that the server can take.
    pub versions: watch::Sender<u64>,
    pub reign: watch::Sender<Option<Reign>>,
    pub outgoing: Mutex<Outgoing>,
    pub groups: RwLock<BTreeMap<GroupId, Group>>,
    pub visits: mpsc::Sender<Visit>,
    /// It lets clients in.
    pub ready: AtomicBool,
    pub stopping: AtomicBool,
    pub tasks: Tasks,
    pub alarm: Alarm,
}

#[derive(Clone, Default)]
pub(crate) struct Published {
    pub version: u64,
    pub cluster_version: ClusterVersion,
    pub placement: Arc<Placement>,
    /// The version that first had this run of the pod. Before that the topology may be old, and is not acted on.
    pub admitted_at: Option<u64>,
}

impl Host {
    /// A copy. A borrow that is still held at a second one would deadlock with a change in between.
    pub fn published(&self) -> Published {
        self.published.borrow().clone()
    }

    pub fn group(&self, id: GroupId) -> Option<Group> {
        self.groups.read().get(&id).cloned()
    }

    /// The topology's, and those of the data groups in which this pod has a seat.
    pub fn members(&self) -> Vec<Arc<Member>> {
        let seated: Vec<_> = self.groups.read().values().filter_map(Group::member).collect();
        self.topology_member.get().cloned().into_iter().chain(seated).collect()
    }

    pub fn member(&self, group: GroupId, id: u64) -> Option<Arc<Member>> {
        let member =
            if group == TOPOLOGY_GROUP { self.topology_member.get().cloned() } else { self.group(group)?.member() };
        member.filter(|member| member.id == id)
    }

    pub async fn reach_version(&self, version: u64) {
        drop(self.published.subscribe().wait_for(|published| published.version >= version).await);
    }

    /// Whether the member's pod is unfit to be handed a leadership.
    pub fn is_stopping(&self, member: u64) -> bool {
        self.peers.node_of(member).and_then(|node| self.survey.report_of(node)).is_none_or(|report| report.stopping)
    }

    pub fn has_begun_to_stop(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Starts the group's tasks, unless it has them.
    pub fn open_group(self: &Arc<Self>, id: GroupId) -> Group {
        let mut groups = self.groups.write();
        let open = || {
            let group = Group::new(id, self.log.clone(), self.peers.clone());
            let (host, own) = (self.clone(), group.clone());
            match memory_home(id) {
                Some(home) if home == self.peers.own.node => {
                    group.keep_in_memory(self.settings.memory_group_bytes);
                    self.tasks.spawn(async move { own.keep_house_in_memory().await });
                }
                Some(_) => self.tasks.spawn(async move { own.follow_home(&host).await }),
                None => {
                    let (follower, its_host) = (group.clone(), self.clone());
                    self.supervise(async move { own.hold_seat(&host).await });
                    if self.settings.network.is_some() {
                        self.tasks.spawn(async move { follower.follow_leader(&its_host).await });
                    }
                }
            }
            group
        };
        groups.entry(id).or_insert_with(open).clone()
    }

    pub fn supervise(&self, task: impl Future<Output = Result<Infallible, ClusterError>> + Send + 'static) {
        let alarm = self.alarm.clone();
        self.tasks.spawn(async move {
            let Err(error) = task.await;
            alarm.raise(error);
        });
    }
}
