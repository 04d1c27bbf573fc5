//! This pod's groups and its copy of the topology.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{io, mem};

use futures_util::future::join_all;
use moorline_log::Log;
use moorline_metadata::{
    PlacementCommand, QueueRecord, Resources, SaltSeed, Subject, Topology, TopologyCommand, Update,
};
use moorline_model::admin::{Alarm, Refusal};
use moorline_model::membership::ClusterView;
use moorline_model::{ClusterVersion, GroupId, NodeId, Pod, QueueId, is_memory, memory_group};
use moorline_queue::{Command, PipelineId, QueueSettings};
use moorline_registry::Depths;
use moorline_replication::{Channel, ClusterError, Member};
use moorline_runtime::{blocking, now, unix_ms};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::audit::Audit;
use crate::group::Group;
use crate::history::{self, Point, Round};
use crate::host::{
    Accepted, CoordinatorTerm, Host, all_alarms, can_rebuild, cluster_view, join, objection_to_size, replica_lags,
    write_topology,
};
use crate::limits::{ELECTION_TIME, GROUP_WAIT, HAND_OVER_WAIT, HISTORY_TIMEOUT, UNACCEPTED_CHANNELS};
use crate::pod_state::PodState;
use crate::protocol::{PeerAnswer, PeerCall, Service};
use crate::room::{Pressure, Rooms};
use crate::settings::Settings;

/// Dropping it ends its tasks, as a crash would.
pub struct Cluster {
    pub audit: Audit,
    host: Arc<Host>,
    last_pipeline: AtomicU64,
    accepted: tokio::sync::Mutex<mpsc::Receiver<Accepted>>,
}

impl Cluster {
    /// Recovers the log's groups, or founds or joins a cluster with an empty one. Waits for a majority of the pods,
    /// and is safe to drop meanwhile.
    pub async fn start(log: Log, settings: Settings) -> Result<Self, ClusterError> {
        let (acceptor, accepted) = mpsc::channel(UNACCEPTED_CHANNELS);
        let host = Host::new(PodState::new(log, settings), acceptor);
        let cluster =
            Self { audit: Audit::default(), host, last_pipeline: AtomicU64::new(0), accepted: accepted.into() };
        // When the log fails, all that Raft says is that it has stopped.
        cluster
            .unless_failed(join(&cluster.host))
            .await?
            .map_err(|error| cluster.host.pod.failure.first().unwrap_or(error))?;
        cluster.await_groups(cluster.groups()).await?;
        Ok(cluster)
    }

    pub(crate) fn compaction_due_runs(&self) -> usize {
        self.host.pod.settings.compaction_due_runs
    }

    /// Says that this pod lets clients in. The cluster version rises only while every pod does.
    pub fn note_ready(&self) {
        self.host.ready.store(true, Ordering::Relaxed);
    }

    /// Whether the peers hold all that this pod's damaged folder did, and if not, why not.
    pub async fn can_rebuild(settings: &Settings) -> Result<(), String> {
        can_rebuild(settings).await
    }

    /// For the coordinator's pod. Returns the resources that were refused, once the commands are committed and the data
    /// groups that they concern have acted on them. A group without a leader will before it takes any request.
    pub async fn change(&self, commands: Vec<TopologyCommand>) -> Result<Vec<Refusal>, ClusterError> {
        // `None` if they may concern any. Other changes are under way beside this one, and their groups may be slow.
        let groups_of_commands = || {
            let topology = self.host.pod.topology.lock();
            let group_of = |command: &TopologyCommand| match command.subject() {
                Subject::Queue(key) => Some(topology.queues.get(key).map(|record| record.group)),
                Subject::Topic(..) => Some(None),
                Subject::Other => None,
            };
            commands.iter().map(group_of).collect::<Option<BTreeSet<_>>>()
        };
        let (version_before, groups_before) = (self.host.outgoing.lock().version, groups_of_commands());
        let refused = self.unless_failed(write_topology(&self.host, &commands)).await??;
        let own = groups_before.zip(groups_of_commands()).map(|(before, after)| &before | &after);
        let groups = {
            let outgoing = self.host.outgoing.lock();
            let changed = outgoing.changed_at.iter().filter(|&(_, &at)| at > version_before).map(|(&id, _)| id);
            changed
                .filter(|&id| own.as_ref().is_none_or(|own| own.contains(&Some(id))))
                .filter_map(|id| self.host.group(id))
                .collect()
        };
        self.await_groups(groups).await?;
        Ok(refused)
    }

    /// As their leaders have them. Those whose leader is out of reach are left out.
    pub async fn depths(&self, records: &[Arc<QueueRecord>]) -> Depths {
        self.depths_unless_silent(records, &mut BTreeSet::new()).await
    }

    /// For one page of many. A group that gives no answer is added to `silent` and not asked again, so that it delays
    /// only one page.
    pub async fn depths_unless_silent(&self, records: &[Arc<QueueRecord>], silent: &mut BTreeSet<GroupId>) -> Depths {
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        records.iter().for_each(|record| by_group.entry(record.group).or_default().push(record.id));
        by_group.retain(|group, _| !silent.contains(group));
        let groups: Vec<_> = by_group.keys().copied().collect();
        let ask = |(group, ids): (GroupId, Vec<QueueId>)| async move {
            let depths = self.group(group)?.depths(ids.clone()).await?;
            Some(ids.into_iter().zip(depths).filter_map(|(id, depth)| Some((id, depth?))))
        };
        let answers = join_all(by_group.into_iter().map(ask)).await;
        silent.extend(groups.into_iter().zip(&answers).filter(|(_, answer)| answer.is_none()).map(|(group, _)| group));
        answers.into_iter().flatten().flatten().collect()
    }

    pub(crate) fn record_history(&self, now_unix_ms: u64, round: &Round) {
        self.host.pod.history.lock().record(now_unix_ms, round);
    }

    /// Empty if that pod is out of reach, or may be of a release that keeps none.
    pub(crate) async fn history_on(&self, node: NodeId, subject: &history::Subject) -> Vec<Point> {
        let pod = &self.host.pod;
        if node == self.node() {
            return pod.history.lock().points(subject, unix_ms());
        }
        if self.version() < ClusterVersion::SECOND || pod.peer_status.report_of(node).is_none() {
            return Vec::new();
        }
        match pod.peers.call(node, PeerCall::History(subject.clone()), HISTORY_TIMEOUT).await {
            Ok(PeerAnswer::History(points)) => points,
            _ => Vec::new(),
        }
    }

    /// What has changed since the last call, in order, and the version that it leads to. The first call lists all.
    pub fn take_updates(&self) -> (u64, Vec<Update>) {
        let mut outgoing = self.host.outgoing.lock();
        (outgoing.version, mem::take(&mut outgoing.updates))
    }

    /// Moves when [`Self::take_updates`] has a later version.
    pub fn topology_versions(&self) -> watch::Receiver<u64> {
        self.host.versions.subscribe()
    }

    /// Who leads the topology. A pod names itself only once it has applied every earlier entry, and while it has its
    /// majority. It may name another that is gone.
    pub fn coordinator(&self) -> watch::Receiver<Option<CoordinatorTerm>> {
        self.host.coordinator.subscribe()
    }

    /// On the coordinator's pod: no other can be elected before this.
    pub fn coordinates_until(&self) -> Option<Instant> {
        let (member, coordinator) = (self.host.topology_member.get()?, (*self.host.coordinator.borrow())?);
        member.lease(
            member.leader().filter(|term| coordinator == CoordinatorTerm { node: self.node(), term: term.term })?,
        )
    }

    /// Creates, changes or (with `None`) deletes queues of this pod's memory group. Each comes with its namespace.
    pub async fn configure_memory(&self, changes: Vec<(QueueId, Arc<str>, Option<QueueSettings>)>) {
        let (group, mut queues) = (self.host.open_group(memory_group(self.node())), Vec::new());
        for (id, namespace, settings) in changes {
            if settings.is_some() {
                group.set_namespace(id, namespace);
            }
            queues.push((id, settings));
        }
        group.execute(self.new_pipeline(), Some(Command::Configure { version: 0, queues })).await;
    }

    /// Removes the messages that no consumer holds, and the dead letters that wait.
    pub async fn purge(&self, group: &Group, queue: QueueId) -> Result<(), ClusterError> {
        self.execute(group, Some(Command::Purge { queue })).await?.then_some(()).ok_or(ClusterError::NoLeader)
    }

    /// As [`Self::purge`], but the dead letters stay. Version 1 has no command for that, and removes them too.
    pub async fn purge_messages(&self, group: &Group, queue: QueueId) -> Result<(), ClusterError> {
        if self.version() < ClusterVersion::SECOND {
            return self.purge(group, queue).await;
        }
        self.execute(group, Some(Command::PurgeMessages { queue })).await?.then_some(()).ok_or(ClusterError::NoLeader)
    }

    /// Any group that an [`Update`] has named, or any pod's memory group.
    pub fn group(&self, id: GroupId) -> Option<Group> {
        self.host.group(id).or_else(|| is_memory(id).then(|| self.host.open_group(id)))
    }

    pub fn groups(&self) -> Vec<Group> {
        self.host.groups.read().values().cloned().collect()
    }

    pub fn new_pipeline(&self) -> PipelineId {
        PipelineId { incarnation: self.incarnation(), number: self.last_pipeline.fetch_add(1, Ordering::Relaxed) + 1 }
    }

    pub fn id(&self) -> u64 {
        *self.host.pod.peers.cluster.get().expect("a pod is admitted only to a cluster that is founded")
    }

    /// As this pod knows it.
    pub fn version(&self) -> ClusterVersion {
        self.host.pod.published().cluster_version
    }

    /// `None` at version 1.
    pub fn salt_seed(&self) -> Option<SaltSeed> {
        self.host.pod.published.borrow().salt_seed
    }

    /// Within one lineage, a queue's id and a message's number are never used twice. A repair may begin another.
    pub fn lineage(&self) -> u64 {
        self.id().wrapping_add(self.host.pod.topology.lock().repairs)
    }

    pub fn node(&self) -> NodeId {
        self.host.pod.peers.own.node
    }

    /// Random for each run of a pod.
    pub fn incarnation(&self) -> u64 {
        self.host.pod.peers.own.incarnation
    }

    /// As the topology has them, whether or not they are up.
    pub fn pods(&self) -> Vec<Pod> {
        self.host.pod.published().placement.pods.clone()
    }

    pub fn view(&self) -> ClusterView {
        cluster_view(&self.host)
    }

    /// By pod: the committed entries that it lacks, over the groups that this one leads.
    pub fn replica_lags(&self) -> BTreeMap<String, u64> {
        replica_lags(&self.host)
    }

    /// For the coordinator's pod. Has the nodes from `size` on move what they hold and leave, or says why they cannot.
    pub async fn resize(&self, size: u32) -> Result<(), String> {
        if self.host.pod.published().placement.size == Some(size) {
            return Ok(());
        }
        objection_to_size(&self.host, size).await.map_or(Ok(()), Err)?;
        let resize = TopologyCommand::Place(PlacementCommand::Resize { size });
        self.change(vec![resize]).await.map(drop).map_err(|error| error.to_string())
    }

    /// How much any group takes from this pod's clients before some pod is short of room. It is quick, and 0 if one is.
    pub fn ample_bytes(&self) -> u64 {
        self.host.pod.ample_bytes(&self.log().status())
    }

    pub fn rooms(&self) -> Rooms {
        self.host.pod.rooms(&self.log().status(), self.groups_lacking_room())
    }

    /// Tells every pod whom this one holds back.
    pub fn set_pressure(&self, pressure: Pressure) {
        *self.host.pod.pressure.lock() = Arc::new(pressure);
    }

    /// Those that this pod cannot catch up with, as its disk has no room.
    pub fn groups_lacking_room(&self) -> Vec<GroupId> {
        self.host.members().iter().filter(|member| member.lacks_room()).map(|member| member.group()).collect()
    }

    /// Whether the group has no leader, and is not merely electing one.
    pub fn is_unavailable(&self, group: &Group) -> bool {
        let Some(since) = group.leaderless_since().filter(|_| !is_memory(group.id())) else { return false };
        let (pod, placement) = (&self.host.pod, self.host.pod.published().placement);
        let is_up = |node| node == self.node() || pod.peer_status.report_of(node).is_some();
        let replicas = || placement.group(group.id()).into_iter().flat_map(|plan| plan.staying());
        let up = replicas().filter(|replica| placement.pod_with_id(replica.pod).is_some_and(|pod| is_up(pod.node)));
        since.elapsed() >= ELECTION_TIME || 2 * up.count() <= replicas().count()
    }

    /// The alarm ends after `lasts`, unless one with the same reason, namespace, queue and quota is raised before then.
    pub fn raise_alarm(&self, alarm: Alarm, lasts: Duration) {
        let pod = &self.host.pod;
        pod.alarms.raise(Alarm { pod: pod.peers.own.name.clone(), ..alarm }, lasts, now());
    }

    /// Those that this pod has raised.
    pub fn own_alarms(&self) -> Vec<Alarm> {
        self.host.pod.alarms.list(usize::MAX, now())
    }

    /// This pod's, and those of all pods within reach. They are in the same order on every pod.
    pub fn alarms(&self) -> Vec<Alarm> {
        all_alarms(&self.host)
    }

    /// Counts messages that subscribers in the namespace were not given.
    pub fn note_missed(&self, namespace: &str, count: u64) {
        self.host.pod.alarms.note_missed(namespace, count, now());
    }

    /// By the subscribers' namespace, since this pod started.
    pub fn missed(&self) -> Vec<(String, u64)> {
        self.host.pod.alarms.missed()
    }

    /// Opens a channel to another pod's [`Self::accept`].
    pub async fn dial(&self, node: NodeId) -> io::Result<Channel> {
        self.host.pod.peers.dial(node, Service::Server).await
    }

    /// The next channel that a pod has opened, with its node and its incarnation.
    pub async fn accept(&self) -> (NodeId, u64, Channel) {
        self.accepted.lock().await.recv().await.expect("the host holds the sender")
    }

    pub fn log(&self) -> &Log {
        &self.host.pod.log
    }

    /// `look` holds up changes, so it should be quick.
    pub fn with_topology<T>(&self, look: impl FnOnce(&Topology) -> T) -> T {
        look(&self.host.pod.topology.lock())
    }

    /// Looks at the declared resources in force. `look` holds up changes, so it should be quick.
    pub fn with_resources<T>(&self, look: impl FnOnce(&Resources) -> T) -> T {
        look(&self.host.pod.topology.lock().resources)
    }

    /// Waits for storage or Raft to fail, or for the pod to be taken out of the cluster. The process should then stop.
    pub async fn failed(&self) -> ClusterError {
        self.host.pod.failure.raised().await
    }

    /// Gives every leadership to another pod, where one can take it, and stands in no further election.
    pub async fn hand_over(&self) {
        self.host.stopping.store(true, Ordering::Relaxed);
        let hand_over = async |member: Arc<Member>| {
            member.retire();
            let own = member.leader().filter(|term| term.node_id == member.id);
            if own.is_some()
                && member
                    .transfer_leadership(|other| self.host.pod.is_stopping(other))
                    .await
                    .is_ok_and(|transferred| transferred)
            {
                member.leader_changed(own).await;
                member.leader_changed(None).await;
            }
        };
        drop(timeout(HAND_OVER_WAIT, join_all(self.host.members().into_iter().map(hand_over))).await);
    }

    /// Commits the settlements that are still waiting, and closes the log.
    pub async fn stop(&self) -> Result<(), ClusterError> {
        match self.await_groups(self.groups()).await {
            Ok(()) | Err(ClusterError::Left) => {}
            Err(error) => return Err(error),
        }
        let members = self.host.members();
        self.host.pod.tasks.stop();
        for member in members {
            member.stop().await?;
        }
        let log = self.host.pod.log.clone();
        blocking(move || log.close()).await;
        Ok(())
    }

    /// This pod's Raft members, of the topology and of the data groups.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.host.members()
    }

    #[cfg(test)]
    pub(crate) async fn snapshot_all(&self) -> Result<(), ClusterError> {
        for member in self.host.members() {
            self.unless_failed(member.snapshot()).await??;
            member.purge(false, |_| 0).await?;
        }
        Ok(())
    }

    /// Waits until all that has been asked of the data groups is committed, as far as they have leaders.
    async fn await_groups(&self, groups: Vec<Group>) -> Result<(), ClusterError> {
        let durable = groups.iter().filter(|group| !is_memory(group.id()));
        join_all(durable.map(|group| self.execute(group, None))).await.into_iter().try_for_each(|done| done.map(drop))
    }

    /// False if it gave up waiting. A lone pod has no one to wait for but its own disk.
    async fn execute(&self, group: &Group, command: Option<Command>) -> Result<bool, ClusterError> {
        let done = self.unless_failed(group.execute(self.new_pipeline(), command));
        if self.host.pod.published().placement.pods.len() == 1 {
            return done.await.map(|()| true);
        }
        let deadline = group.leaderless_since().unwrap_or_else(Instant::now) + GROUP_WAIT;
        timeout_at(deadline, done).await.map_or(Ok(false), |done| done.map(|()| true))
    }

    async fn unless_failed<T>(&self, work: impl Future<Output = T>) -> Result<T, ClusterError> {
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            done = work => Ok(done),
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.host.pod.tasks.stop();
        self.groups().iter().for_each(|group| drop(group.release_member()));
    }
}
