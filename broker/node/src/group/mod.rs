//! A group of queues, as connections use it from any pod.
//!
//! ```text
//! Stream ─▶ Relay ─▶ this pod's dispatcher, while it leads
//!                └─▶ uplink ─▶ the leader's pod ─▶ its dispatcher
//! ```
//!
//! Connections work on the group directly, under a lock that they take once per batch.

mod core;
mod cut;
mod durable;
mod guests;
mod inspection;
mod memory;
mod reading;
mod reporting;
mod uplink;

use std::sync::Arc;

use moorline_log::Log;
use moorline_model::metrics::Latencies;
use moorline_model::{GroupId, NodeId};
use moorline_queue::{Batch, Command, Event, Refused, Request, StreamId, Totals};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;

use self::core::Core;
pub use self::cut::{Cut, Page};
pub(crate) use self::cut::{CutAnswer, CutCall};
pub(crate) use self::durable::Intent;
use crate::limits::MAX_NODES;
use crate::peer::Peers;
use crate::raft::Member;

/// Node 0's group for temporary queues and non-durable subscriptions. Such a group is on one pod, and is not stored.
pub const MEMORY_GROUP: GroupId = GroupId(u32::MAX);

pub fn memory_group(node: NodeId) -> GroupId {
    GroupId(MEMORY_GROUP.0 - node.0)
}

pub fn memory_home(group: GroupId) -> Option<NodeId> {
    Some(NodeId(MEMORY_GROUP.0 - group.0)).filter(|node| node.0 < MAX_NODES)
}

#[inline]
pub fn is_memory(group: GroupId) -> bool {
    memory_home(group).is_some()
}

#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    id: GroupId,
    core: Mutex<Core>,
    /// Says that there is more to propose, an earlier deadline, or that the reign is over.
    work: Arc<Notify>,
    leading: watch::Receiver<bool>,
    /// While this pod has a seat.
    member: RwLock<Option<Arc<Member>>>,
    commits: Mutex<Latencies>,
    log: Log,
    peers: Arc<Peers>,
}

impl Group {
    pub(crate) fn new(id: GroupId, log: Log, peers: Arc<Peers>) -> Self {
        let (work, (announce, leading)) = (Arc::<Notify>::default(), watch::channel(false));
        let core = Mutex::new(Core::new(peers.own.boot, work.clone(), announce));
        Self(Arc::new(Shared {
            id,
            core,
            work,
            leading,
            member: RwLock::default(),
            commits: Mutex::default(),
            log,
            peers,
        }))
    }

    pub fn id(&self) -> GroupId {
        self.0.id
    }

    /// Opens a stream. `mailbox` gets its events; it must not block, nor call back into the group.
    pub fn connect(&self, id: StreamId, mailbox: impl Fn(Event) + Send + 'static) -> Stream {
        self.0.core.lock().open_line(id, Box::new(mailbox));
        Stream { group: self.clone(), id }
    }

    /// Whether this pod leads the group and serves it.
    pub fn leading(&self) -> watch::Receiver<bool> {
        self.0.leading.clone()
    }

    /// Counted while this pod led the group.
    pub fn totals(&self) -> Totals {
        self.0.core.lock().totals()
    }

    /// An estimate of the memory that this pod's copy of the queues takes, without bodies.
    pub fn footprint_bytes(&self) -> u64 {
        self.0.core.lock().state.footprint_bytes()
    }

    /// Since when requests have been waiting for a leader, if they are.
    pub fn leaderless_since(&self) -> Option<Instant> {
        self.0.core.lock().waiting_since()
    }

    pub(crate) fn member(&self) -> Option<Arc<Member>> {
        self.0.member.read().clone()
    }

    /// Returns once the command, and all that was on the agenda before it, is committed.
    pub(crate) async fn execute(&self, stream: StreamId, command: Option<Command>) {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let stream = self.connect(stream, move |event| drop(sender.send(event)));
        stream.send(command.map(Request::Execute).into_iter().chain([Request::Sync { token: 0 }]));
        receiver.recv().await;
    }

    /// Stores one batch on a stream of its own, and returns what was refused. It waits for as long as there is no leader.
    pub async fn store(&self, stream: StreamId, batch: Batch) -> Vec<Refused> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let stream = self.connect(stream, move |event| drop(sender.send(event)));
        stream.send([Request::Enqueue(batch)]);
        match receiver.recv().await {
            Some(Event::Enqueued { refused, .. }) => refused,
            other => unreachable!("a stream's first batch is in sequence, and got {other:?}"),
        }
    }

    /// Lets go of the Raft member, which holds the group in turn.
    pub(crate) fn unseat(&self) -> Option<Arc<Member>> {
        self.0.core.lock().resign();
        self.0.member.write().take()
    }
}

/// One connection's line to a group. It outlives any leader. Dropping it gives back whatever its consumers still hold.
pub struct Stream {
    group: Group,
    id: StreamId,
}

impl Stream {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn send(&self, requests: impl IntoIterator<Item = Request>) {
        self.group.0.core.lock().send(self.id, requests);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.group.0.core.lock().close_line(self.id);
    }
}
