//! Starts a pod's groups, and carries the topology's intent into the data groups.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use moorline_log::Log;
use moorline_model::admin::Refusal;
use moorline_model::{BodyRange, EntryIndex, GroupId, QueueId, Resource, ResourceKey};
use moorline_queue::{Command, QueueSettings, StreamId};
use parking_lot::{Mutex, RwLock};
use ring::rand::SystemRandom;
use tokio::task::JoinSet;

use crate::error::Alarm;
use crate::group::Replicated;
use crate::raft::{Machine, Member, Payload, decode, encode};
use crate::topology::Topology;
use crate::{ClusterError, Group, MEMORY_GROUP, TopologyCommand, Update};

const TOPOLOGY_GROUP: GroupId = GroupId(0);

/// About what a record and a subscription take in a snapshot.
const RECORD_BYTES: u64 = 300;
const SUBSCRIPTION_BYTES: u64 = 100;

type Intent = BTreeMap<GroupId, Vec<(QueueId, Option<QueueSettings>)>>;

/// What a change of the topology came to.
#[derive(Debug, Default)]
pub struct Changed {
    pub refused: Vec<Refusal>,
    pub updates: Vec<Update>,
}

pub struct Cluster {
    log: Log,
    pod: String,
    boot: u64,
    last_stream: AtomicU64,
    topology: Arc<Mutex<Topology>>,
    topology_member: Arc<Member>,
    groups: RwLock<BTreeMap<GroupId, Arc<Replicated>>>,
    memory: Group,
    /// Data groups pass over an older version of the topology, so changes have to reach them in order.
    changing: tokio::sync::Mutex<()>,
    tasks: Mutex<JoinSet<()>>,
    alarm: Alarm,
}

impl Cluster {
    /// Recovers every group in the log, or founds a cluster in an empty one. The updates list the whole topology.
    pub async fn open(log: Log, pod: &str) -> Result<(Self, Vec<Update>), ClusterError> {
        let alarm = Alarm::default();
        let log_alarm = alarm.clone();
        log.on_failure(move |error| log_alarm.raise(error.into()));
        // When the log fails, all that Raft says is that it has stopped.
        Self::recover(log, pod, alarm.clone()).await.map_err(|error| alarm.first().unwrap_or(error))
    }

    async fn recover(log: Log, pod: &str, alarm: Alarm) -> Result<(Self, Vec<Update>), ClusterError> {
        let (boot, topology) = (random()?, Arc::<Mutex<Topology>>::default());
        let member = Arc::new(Member::lead(&log, TOPOLOGY_GROUP, pod, topology.clone()).await?);
        let cluster = Self {
            log,
            pod: pod.to_owned(),
            boot,
            last_stream: AtomicU64::new(0),
            topology,
            topology_member: member.clone(),
            groups: RwLock::default(),
            memory: Group::in_memory(boot),
            changing: tokio::sync::Mutex::default(),
            tasks: Mutex::default(),
            alarm,
        };
        cluster.supervise(async move { member.keep_house().await });
        cluster.tasks.lock().spawn(cluster.memory.clone().sweep_periodically());
        if cluster.topology.lock().cluster_id.is_none() {
            let (cluster_id, raft_id) = (random()?, cluster.log.node_id());
            cluster.change(vec![TopologyCommand::Found { cluster_id, raft_id, pod: pod.to_owned() }]).await?;
        }
        let updates = cluster.unless_failed(cluster.catch_up()).await??;
        Ok((cluster, updates))
    }

    /// Returns once the commands are committed and the data groups have acted on them. Do not cancel it.
    pub async fn change(&self, commands: Vec<TopologyCommand>) -> Result<Changed, ClusterError> {
        let _changing = self.changing.lock().await;
        let payload = Payload { commands: encode(&commands), batches: Vec::new() };
        let refused = self.topology_member.write(payload).await.inspect_err(|error| self.alarm.raise(error.clone()))?;
        let (updates, deleted) = self.topology.lock().take_updates();
        let mut intent = intent_of(&updates);
        for (group, queue) in deleted {
            intent.entry(group).or_default().push((queue, None));
        }
        self.unless_failed(self.carry_out(intent)).await?.inspect_err(|error| self.alarm.raise(error.clone()))?;
        Ok(Changed { refused, updates })
    }

    /// Creates, changes or (with `None`) deletes queues of the memory group.
    pub async fn configure_memory(&self, queues: Vec<(QueueId, Option<QueueSettings>)>) {
        self.memory.execute(self.new_stream(), Some(Command::Configure { version: 0, queues })).await;
    }

    /// Removes the messages that no consumer holds.
    pub async fn purge(&self, group: &Group, queue: QueueId) -> Result<(), ClusterError> {
        self.unless_failed(group.execute(self.new_stream(), Some(Command::Purge { queue }))).await
    }

    /// Any group that an [`Update`] has named, or the memory group.
    pub fn group(&self, id: GroupId) -> Option<Group> {
        let durable = || self.groups.read().get(&id).map(|replicated| replicated.group.clone());
        if id == MEMORY_GROUP { Some(self.memory.clone()) } else { durable() }
    }

    pub fn groups(&self) -> Vec<Group> {
        self.groups.read().values().map(|replicated| replicated.group.clone()).chain([self.memory.clone()]).collect()
    }

    pub fn new_stream(&self) -> StreamId {
        StreamId { boot: self.boot, number: self.last_stream.fetch_add(1, Ordering::Relaxed) + 1 }
    }

    pub fn id(&self) -> u64 {
        self.topology.lock().cluster_id.expect("opening founds the cluster")
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Looks at the declared resources in force. `look` holds up changes, so it should be quick.
    pub fn with_resources<T>(&self, look: impl FnOnce(&BTreeMap<ResourceKey, Resource>) -> T) -> T {
        look(&self.topology.lock().resources)
    }

    /// Waits for storage or Raft to fail, after which nothing more is confirmed and the process should stop.
    pub async fn failed(&self) -> ClusterError {
        self.alarm.raised().await
    }

    /// Commits the settlements that are still waiting, and closes the log.
    pub async fn stop(&self) -> Result<(), ClusterError> {
        let _changing = self.changing.lock().await;
        let groups: Vec<_> = self.groups.read().values().cloned().collect();
        for replicated in &groups {
            self.unless_failed(replicated.group.execute(self.new_stream(), None)).await?;
        }
        self.tasks.lock().abort_all();
        for member in groups.iter().map(|replicated| &replicated.member).chain([&*self.topology_member]) {
            member.stop().await?;
        }
        let log = self.log.clone();
        tokio::task::spawn_blocking(move || log.close()).await.map_err(ClusterError::raft)
    }

    #[cfg(test)]
    pub(crate) async fn snapshot_all(&self) -> Result<(), ClusterError> {
        let groups: Vec<_> = self.groups.read().values().cloned().collect();
        for member in groups.iter().map(|replicated| &replicated.member).chain([&*self.topology_member]) {
            member.snapshot().await?;
        }
        Ok(())
    }

    /// A crash may have come between a change of the topology and its copy in a data group.
    async fn catch_up(&self) -> Result<Vec<Update>, ClusterError> {
        let (updates, groups) = {
            let mut topology = self.topology.lock();
            topology.touch_all();
            (topology.take_updates().0, topology.placement.groups())
        };
        let mut intent = intent_of(&updates);
        for id in groups {
            let mut actual: BTreeMap<_, _> = self.lead(id).await?.settings().into_iter().collect();
            let wanted = intent.entry(id).or_default();
            wanted.retain(|(queue, settings)| actual.remove(queue) != *settings);
            wanted.extend(actual.into_keys().map(|queue| (queue, None)));
        }
        self.carry_out(intent).await?;
        Ok(updates)
    }

    async fn carry_out(&self, intent: Intent) -> Result<(), ClusterError> {
        let version = self.topology.lock().version;
        for (id, queues) in intent {
            let command = (!queues.is_empty()).then_some(Command::Configure { version, queues });
            self.lead(id).await?.execute(self.new_stream(), command).await;
        }
        Ok(())
    }

    async fn lead(&self, id: GroupId) -> Result<Group, ClusterError> {
        if let Some(group) = self.group(id) {
            return Ok(group);
        }
        let replicated = Arc::new(Replicated::lead(&self.log, id, &self.pod, self.boot).await?);
        let (proposer, housekeeper) = (replicated.clone(), replicated.clone());
        self.supervise(async move { proposer.propose().await });
        self.supervise(async move { housekeeper.member.keep_house().await });
        self.groups.write().insert(id, replicated.clone());
        Ok(replicated.group.clone())
    }

    fn supervise(&self, task: impl Future<Output = ClusterError> + Send + 'static) {
        let alarm = self.alarm.clone();
        self.tasks.lock().spawn(async move { alarm.raise(task.await) });
    }

    async fn unless_failed<T>(&self, work: impl Future<Output = T>) -> Result<T, ClusterError> {
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            done = work => Ok(done),
        }
    }
}

fn intent_of(updates: &[Update]) -> Intent {
    let mut intent = Intent::new();
    for update in updates {
        if let Update::Queue { record: Some(record), .. } = update {
            intent.entry(record.group).or_default().push((record.id, Some(record.settings())));
        }
    }
    intent
}

fn random() -> Result<u64, ClusterError> {
    let bytes = ring::rand::generate(&SystemRandom::new()).map_err(|_| ClusterError::Random)?;
    Ok(u64::from_le_bytes(bytes.expose()))
}

impl Machine for Mutex<Topology> {
    fn apply(&self, _: EntryIndex, payload: &Payload) -> io::Result<Vec<Refusal>> {
        let commands: Vec<TopologyCommand> = decode(&payload.commands)?;
        let mut topology = self.lock();
        Ok(commands.into_iter().flat_map(|command| topology.apply(command)).collect())
    }

    fn capture(&self) -> (Bytes, Vec<BodyRange>) {
        (encode(&*self.lock()), Vec::new())
    }

    fn restore(&self, state: &[u8]) -> io::Result<()> {
        *self.lock() = decode(state)?;
        Ok(())
    }

    fn footprint_bytes(&self) -> u64 {
        let topology = self.lock();
        let subscriptions: usize = topology.queues.values().map(|record| record.subscriptions.len()).sum();
        (topology.resources.len() + topology.queues.len()) as u64 * RECORD_BYTES
            + subscriptions as u64 * SUBSCRIPTION_BYTES
    }
}
