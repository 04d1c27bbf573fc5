//! A group of queues, as connections use it from any pod.
//!
//! ```text
//! GroupPipeline ─▶ Relay ─▶ this pod's dispatcher, while it leads
//!                └─▶ to_leader ─▶ the leader's pod ─▶ its dispatcher
//! ```
//!
//! Connections work on the group directly, under a lock that they take once per batch.

mod inspection;
mod leader_client;
mod memory;
mod mixed_runs;
mod read_snapshot;
mod reading;
mod remote_pipelines;
mod replays;
mod replica;
mod role;
mod streams;
mod tails;

use std::sync::Arc;

use moorline_log::Log;
use moorline_model::metrics::Latencies;
use moorline_model::{ClusterVersion, GroupId, QueueId};
use moorline_queue::{Batch, Command, Drops, Event, PipelineId, Refused, Request, Totals, Usage};
use moorline_replication::{Member, Peers};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::{Instant, timeout_at};

pub(crate) use self::leader_client::{follow_home, follow_leader};
pub(crate) use self::mixed_runs::RunCopies;
pub use self::read_snapshot::ReadSnapshot;
pub use self::reading::{BodyReader, Found};
pub(crate) use self::remote_pipelines::serve_remote_pipelines;
pub(crate) use self::replica::{QueueChanges, run_replica};
use self::role::GroupCore;
pub(crate) use self::tails::Tail;
use crate::limits::STREAM_CALLS;

#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    id: GroupId,
    core: Mutex<GroupCore>,
    /// Says that there is more to propose, an earlier deadline, or that the lead is over.
    work: Arc<Notify>,
    leading: watch::Receiver<bool>,
    /// While this pod has a replica.
    member: RwLock<Option<Arc<Member>>>,
    commits: Mutex<Latencies>,
    stream_calls: Semaphore,
    log: Log,
    peers: Arc<Peers>,
}

impl Group {
    pub(crate) fn new(id: GroupId, log: Log, peers: Arc<Peers>) -> Self {
        let (work, (announce, leading)) = (Arc::<Notify>::default(), watch::channel(false));
        let core = Mutex::new(GroupCore::new(peers.own.incarnation, work.clone(), announce));
        Self(Arc::new(Shared {
            id,
            core,
            work,
            leading,
            member: RwLock::default(),
            commits: Mutex::default(),
            stream_calls: Semaphore::new(STREAM_CALLS),
            log,
            peers,
        }))
    }

    pub fn id(&self) -> GroupId {
        self.0.id
    }

    /// Opens a pipeline. `mailbox` gets its events; it must not block, nor call back into the group.
    pub fn connect(&self, id: PipelineId, mailbox: impl Fn(Event) + Send + 'static) -> GroupPipeline {
        self.0.core.lock().open_pipeline(id, Box::new(mailbox));
        GroupPipeline { group: self.clone(), id }
    }

    /// Whether this pod leads the group and serves it.
    pub fn leading(&self) -> watch::Receiver<bool> {
        self.0.leading.clone()
    }

    /// Counted while this pod led the group.
    pub fn totals(&self) -> Totals {
        self.0.core.lock().totals()
    }

    /// What the queues' own settings have destroyed while this pod led, since the last call.
    pub fn take_drops(&self) -> Vec<(QueueId, Drops)> {
        self.0.core.lock().take_drops()
    }

    /// An estimate of the memory that this pod's copy of the queues takes, without bodies.
    fn footprint_bytes(&self) -> u64 {
        self.0.core.lock().state.footprint_bytes()
    }

    /// What the messages of each queue take in this pod's copy.
    pub fn usage(&self) -> Vec<(QueueId, Usage)> {
        let mut core = self.0.core.lock();
        let mut usages = Vec::from_iter(core.state.usage());
        if let Some(leading) = core.leading() {
            usages.iter_mut().for_each(|(queue, usage)| usage.index_bytes += leading.dispatcher.grouping_bytes(*queue));
        }
        usages
    }

    /// Since when requests have been waiting for a leader, if they are.
    pub fn leaderless_since(&self) -> Option<Instant> {
        self.0.core.lock().waiting_since()
    }

    pub(crate) fn member(&self) -> Option<Arc<Member>> {
        self.0.member.read().clone()
    }

    /// Returns once the command, and all that was pending before it, is committed.
    pub(crate) async fn execute(&self, pipeline: PipelineId, command: Option<Command>) {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let pipeline = self.connect(pipeline, move |event| drop(sender.send(event)));
        pipeline.send(command.map(Request::Execute).into_iter().chain([Request::Sync { token: 0 }]));
        receiver.recv().await;
    }

    /// Stores one batch on a pipeline of its own, and returns what was refused. It waits for as long as there is no leader.
    pub async fn store(&self, pipeline: PipelineId, batch: Batch) -> Vec<Refused> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let pipeline = self.connect(pipeline, move |event| drop(sender.send(event)));
        pipeline.send([Request::Enqueue(batch)]);
        match receiver.recv().await {
            Some(Event::Enqueued { refused, .. }) => refused,
            other => unreachable!("a pipeline's first batch is in sequence, and got {other:?}"),
        }
    }

    /// Lets go of the Raft member, which holds the group in turn.
    pub(crate) fn release_member(&self) -> Option<Arc<Member>> {
        self.0.core.lock().resign();
        self.0.member.write().take()
    }

    /// Passes on a change of the topology, and of the pods' runs if there was one.
    pub(crate) fn configure(&self, version: u64, queues: QueueChanges, incarnations: Option<&[u64]>) {
        self.0.core.lock().direct(|leading, state| leading.configure(state, version, queues, incarnations));
    }

    /// Passes on a rise of the cluster's version. It has to come before any change that needs that version.
    pub(crate) fn raise_version(&self, to: ClusterVersion) {
        self.0.core.lock().direct(|leading, state| leading.raise_version(state, to));
    }

    async fn await_work(&self, until: Option<Instant>) {
        match until {
            Some(at) => drop(timeout_at(at, self.0.work.notified()).await),
            None => self.0.work.notified().await,
        }
    }
}

/// One connection's pipeline to a group. It outlives any leader. Dropping it gives back whatever its consumers still hold.
pub struct GroupPipeline {
    group: Group,
    id: PipelineId,
}

impl GroupPipeline {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn send(&self, requests: impl IntoIterator<Item = Request>) {
        self.group.0.core.lock().send(self.id, requests);
    }
}

impl Drop for GroupPipeline {
    fn drop(&mut self) {
        self.group.0.core.lock().close_pipeline(self.id);
    }
}
