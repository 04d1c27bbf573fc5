//! A group of queues, as connections use it.
//!
//! Connections work on the leader directly, under a lock that they take once per batch.

mod durable;
mod leader;
mod memory;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use moorline_log::Log;
use moorline_model::{Bodies, EntryIndex, GroupId, QueueId};
use moorline_queue::{Command, Depth, Event, Head, QueueSettings, Request, StreamId, Totals, Urgency};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

pub(crate) use self::durable::Replicated;
use self::leader::Leader;
use self::memory::MemoryStore;
use crate::ClusterError;

/// Holds temporary queues and non-durable subscriptions. It is not a Raft group, and nothing of it is stored.
pub const MEMORY_GROUP: GroupId = GroupId(u32::MAX);

#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    id: GroupId,
    leader: Mutex<Leader>,
    store: Store,
}

enum Store {
    Log { log: Log, work: Notify },
    Memory(Mutex<MemoryStore>),
}

impl Group {
    pub fn id(&self) -> GroupId {
        self.0.id
    }

    /// Opens a stream. `mailbox` gets its events; it must not block, nor call back into the group.
    pub fn connect(&self, id: StreamId, mailbox: impl Fn(Event) + Send + 'static) -> Stream {
        self.0.leader.lock().mailboxes.insert(id, Box::new(mailbox));
        Stream { group: self.clone(), id }
    }

    pub fn depth(&self, queue: QueueId) -> Option<Depth> {
        self.0.leader.lock().state.depth(queue)
    }

    pub fn totals(&self) -> Totals {
        self.0.leader.lock().dispatcher.totals()
    }

    /// The batch that holds a body, with its first ordinal, if that is at hand without reading the disk.
    pub fn cached_bodies(&self, entry: EntryIndex, ordinal: u32) -> Option<(u32, Bodies)> {
        match &self.0.store {
            Store::Log { log, .. } => log.cached_bodies(self.0.id, entry, ordinal),
            Store::Memory(store) => store.lock().bodies(entry, ordinal),
        }
    }

    /// The same, wherever it is. `None` if the message has been dropped since it was dealt.
    pub async fn bodies(&self, entry: EntryIndex, ordinal: u32) -> Result<Option<(u32, Bodies)>, ClusterError> {
        match (self.cached_bodies(entry, ordinal), &self.0.store) {
            (None, Store::Log { log, .. }) => {
                let (log, id) = (log.clone(), self.0.id);
                let read = tokio::task::spawn_blocking(move || log.bodies(id, entry, ordinal));
                Ok(read.await.map_err(ClusterError::raft)??)
            }
            (cached, _) => Ok(cached),
        }
    }

    pub(crate) fn settings(&self) -> Vec<(QueueId, QueueSettings)> {
        self.0.leader.lock().state.settings().collect()
    }

    /// Returns once the command, and all that was on the agenda before it, is committed.
    pub(crate) async fn execute(&self, stream: StreamId, command: Option<Command>) {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let stream = self.connect(stream, move |event| drop(sender.send(event)));
        stream.send(command.map(Request::Execute).into_iter().chain([Request::Sync { token: 0 }]));
        receiver.recv().await;
    }
}

/// One connection's line to a group. Dropping it fails whatever its consumers still hold.
pub struct Stream {
    group: Group,
    id: StreamId,
}

impl Stream {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn send(&self, requests: impl IntoIterator<Item = Request>) {
        let leader = &mut *self.group.0.leader.lock();
        let urgency_before = leader.dispatcher.urgency();
        for request in requests {
            leader.dispatcher.handle_request(&leader.state, self.id, request);
        }
        leader.post_events();
        match &self.group.0.store {
            Store::Log { work, .. } if leader.dispatcher.urgency() > urgency_before => work.notify_one(),
            Store::Log { .. } => {}
            Store::Memory(store) => {
                while leader.dispatcher.urgency() != Urgency::Idle {
                    memory::commit(leader, store);
                }
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.group.0.leader.lock().mailboxes.remove(&self.id);
        self.send([Request::Close]);
    }
}

/// The wall clock that entries are stamped with.
pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

fn stamped(commands: Vec<Command>) -> Head {
    Head { unix_ms: unix_ms(), commands }
}
