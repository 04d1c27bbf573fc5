//! What this pod knows of its cluster. Its groups read this, and the host keeps it current.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use moorline_log::{LiveSet, Log, Space, Status};
use moorline_metadata::{Placement, SaltSeed, Topology, TopologyCommand};
use moorline_model::admin::Refusal;
use moorline_model::{ClusterVersion, EntryIndex, GroupId, Pod, QueueId};
use moorline_queue::QueueSettings;
use moorline_replication::{ClusterError, Encoder, Machine, Payload, Peers, Term, decode, encode};
use moorline_runtime::{Tasks, random};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::admission::Admissions;
use crate::alarms::Alarms;
use crate::failure::FirstFailure;
use crate::history::History;
use crate::peer_status::PeerStatus;
use crate::room::{PodRoom, Pressure, Rooms};
use crate::settings::Settings;

pub(crate) struct PodState {
    pub settings: Settings,
    pub log: Log,
    pub peers: Arc<Peers>,
    pub peer_status: PeerStatus,
    pub alarms: Arc<Alarms>,
    pub pressure: Mutex<Arc<Pressure>>,
    pub admissions: Admissions,
    pub history: Mutex<History>,
    pub topology: Arc<TopologyMachine>,
    /// The topology that the groups led here have been told of.
    pub published: watch::Sender<Published>,
    pub tasks: Tasks,
    pub failure: FirstFailure,
}

#[derive(Clone, Default)]
pub(crate) struct Published {
    pub version: u64,
    pub cluster_version: ClusterVersion,
    pub salt_seed: Option<SaltSeed>,
    pub placement: Arc<Placement>,
    /// The version that first had this run of the pod. Before that the topology may be old, and is not acted on.
    pub admitted_at: Option<u64>,
}

/// The topology, as Raft applies it.
#[derive(Default)]
pub(crate) struct TopologyMachine(Mutex<Topology>);

impl PodState {
    pub fn new(log: Log, settings: Settings) -> Self {
        let (failure, tasks) = (FirstFailure::default(), Tasks::default());
        let on_failure = failure.clone();
        log.on_failure(move |error| on_failure.raise(error.into()));
        let own =
            Pod { node: settings.node, raft_id: log.node_id(), name: settings.name.clone(), incarnation: random() };
        let peers = Peers::new(own, &settings.peers, settings.network.clone(), Some(log.clone()), tasks.clone());
        let (peer_status, topology, published) = Default::default();
        let alarms = Arc::<Alarms>::default();
        tasks.spawn(alarms.clone().keep_sweeping());
        Self {
            settings,
            log,
            peers: Arc::new(peers),
            peer_status,
            alarms,
            pressure: Mutex::default(),
            admissions: Admissions::default(),
            history: Mutex::default(),
            topology,
            published,
            tasks,
            failure,
        }
    }

    /// A copy. A borrow that is still held at a second one would deadlock with a change in between.
    pub fn published(&self) -> Published {
        self.published.borrow().clone()
    }

    pub async fn reach_version(&self, version: u64) {
        drop(self.published.subscribe().wait_for(|published| published.version >= version).await);
    }

    /// Whether the member's pod is unfit to be transferred a leadership.
    pub fn is_stopping(&self, member: u64) -> bool {
        self.peers
            .node_of(member)
            .and_then(|node| self.peer_status.report_of(node))
            .is_none_or(|report| report.stopping)
    }

    /// How much may be written from here before some pod is short of room.
    pub fn ample_bytes(&self, own: &Status) -> u64 {
        let ample = |room_bytes: u64, reserve_bytes, is_short| {
            if is_short { 0 } else { room_bytes.saturating_sub(reserve_bytes) }
        };
        let mut spenders = 1;
        let mut least = ample(own.room_bytes, own.reserve_bytes, !self.pressure.lock().held_for_memory.is_empty());
        self.peer_status.for_each_room(own.spent_bytes, |report, room_bytes| {
            let lacks_memory = report.pressure.as_ref().is_some_and(|it| !it.held_for_memory.is_empty());
            least = least.min(ample(room_bytes, report.disk_reserve_bytes, report.disk_is_low || lacks_memory));
            spenders += 1;
        });
        least / spenders
    }

    /// `behind_in` has the groups that this pod cannot catch up with.
    pub fn rooms(&self, own: &Status, behind_in: Vec<GroupId>) -> Rooms {
        let mut pods = vec![PodRoom {
            node: self.peers.own.node,
            room_bytes: own.room_bytes,
            reserve_bytes: own.reserve_bytes,
            reserve_left_bytes: own.reserve_left_bytes,
            is_low: own.space != Space::Plenty,
            pressure: Some(self.pressure.lock().clone()),
            behind_in,
        }];
        self.peer_status.for_each_room(own.spent_bytes, |report, room_bytes| {
            pods.push(PodRoom {
                node: report.hello.pod.node,
                room_bytes,
                reserve_bytes: report.disk_reserve_bytes,
                reserve_left_bytes: report.disk_reserve_left_bytes,
                is_low: report.disk_is_low,
                pressure: report.pressure.clone(),
                behind_in: report.members.iter().filter(|it| it.lacks_room).map(|it| it.group).collect(),
            });
        });
        Rooms { pods, placement: self.published().placement }
    }

    pub fn supervise(&self, task: impl Future<Output = Result<Infallible, ClusterError>> + Send + 'static) {
        let failure = self.failure.clone();
        self.tasks.spawn(async move {
            let Err(error) = task.await;
            failure.raise(error);
        });
    }

    /// Shows a group's new leader the topology's version and the cluster's, all of its queues and every pod's run. No
    /// change is published meanwhile.
    pub fn with_queues(
        &self,
        group: GroupId,
        take: impl FnOnce(u64, ClusterVersion, BTreeMap<QueueId, QueueSettings>, &[u64]),
    ) {
        let topology = self.topology.lock();
        let records = topology.queues.values().filter(|record| record.group == group);
        take(
            topology.version,
            topology.cluster_version,
            records.map(|record| (record.id, record.settings().for_version(topology.cluster_version))).collect(),
            &topology.placement.incarnations(),
        );
    }
}

impl TopologyMachine {
    pub fn lock(&self) -> parking_lot::MutexGuard<'_, Topology> {
        self.0.lock()
    }
}

/// About what a record and a subscription take in a snapshot.
const RECORD_BYTES: u64 = 300;

const SUBSCRIPTION_BYTES: u64 = 100;

impl Machine for TopologyMachine {
    fn apply(&self, _: EntryIndex, _: Term, payload: &Payload) -> io::Result<Vec<Refusal>> {
        let commands: Vec<TopologyCommand> = decode(&payload.commands)?;
        let mut topology = self.lock();
        Ok(commands.into_iter().flat_map(|command| topology.apply(command)).collect())
    }

    fn capture(&self) -> Encoder {
        let topology = self.lock();
        let state = encode(topology.cluster_version, &*topology);
        Box::new(|| (state, LiveSet::default()))
    }

    fn restore(&self, state: &[u8]) -> io::Result<()> {
        let restored = decode(state)?;
        self.lock().replace_with(restored);
        Ok(())
    }

    fn footprint_bytes(&self) -> u64 {
        let topology = self.lock();
        let subscriptions = topology.queues.subscription_count();
        (topology.resources.len() + topology.queues.len()) as u64 * RECORD_BYTES
            + subscriptions as u64 * SUBSCRIPTION_BYTES
    }
}
