//! Applies entries to a machine, and keeps its snapshots in the log.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use moorline_model::admin::Refusal;
use moorline_model::{BodyRange, EntryIndex};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};

use super::{Backlog, LogStore, Payload, Types, format};

/// About what an entry takes in the log, besides its payload.
const ENTRY_OVERHEAD_BYTES: u64 = 64;

/// A state that a group replicates.
pub(crate) trait Machine: Send + Sync + 'static {
    fn apply(&self, index: EntryIndex, payload: &Payload) -> io::Result<Vec<Refusal>>;

    /// The state, and the bodies that it names.
    fn capture(&self) -> (Bytes, Vec<BodyRange>);

    fn restore(&self, state: &[u8]) -> io::Result<()>;

    /// About how large a capture would be.
    fn footprint_bytes(&self) -> u64;
}

pub(crate) struct StateMachine {
    store: LogStore,
    machine: Arc<dyn Machine>,
    applied: SnapshotMetaOf<Types>,
    backlog: Arc<Backlog>,
}

impl StateMachine {
    pub fn new(store: LogStore, machine: Arc<dyn Machine>) -> Self {
        Self { store, machine, applied: Default::default(), backlog: Arc::default() }
    }

    pub(super) fn backlog(&self) -> Arc<Backlog> {
        self.backlog.clone()
    }

    async fn capture(&self) -> io::Result<Capture> {
        let machine = self.machine.clone();
        let (state, live) = tokio::task::spawn_blocking(move || machine.capture()).await?;
        self.backlog.log_bytes.store(0, Ordering::Relaxed);
        self.backlog.snapshot_bytes.store(state.len() as u64, Ordering::Relaxed);
        Ok(Capture { store: self.store.clone(), meta: self.applied.clone(), state, live })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (mut response, mut bytes) = (Vec::new(), ENTRY_OVERHEAD_BYTES);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
                EntryPayload::Normal(payload) => {
                    response = self.machine.apply(EntryIndex(entry.log_id.index), &payload)?;
                    bytes += payload.bytes();
                }
            }
            self.applied.last_log_id = Some(entry.log_id);
            self.backlog.log_bytes.fetch_add(bytes, Ordering::Relaxed);
            if let Some(responder) = responder {
                responder.send(response);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder(Some(self.capture().await))
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, state: Bytes) -> io::Result<()> {
        self.machine.restore(&state)?;
        self.applied = meta.clone();
        self.backlog.snapshot_bytes.store(state.len() as u64, Ordering::Relaxed);
        drop(state);
        // A restart installs the snapshot that the log already has.
        if self.get_current_snapshot().await?.is_none_or(|stored| stored.meta != *meta) {
            self.capture().await?.save().await?;
        }
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        let stored = self.store.blocking(|log, group| log.snapshot(group)).await?;
        let decoded = stored.as_deref().map(format::decode_snapshot).transpose()?;
        Ok(decoded.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}

/// The state at one entry, not yet written.
struct Capture {
    store: LogStore,
    meta: SnapshotMetaOf<Types>,
    state: Bytes,
    live: Vec<BodyRange>,
}

impl Capture {
    async fn save(self) -> io::Result<SnapshotOf<Types, Bytes>> {
        let data = format::encode_snapshot(&self.meta, self.state.clone());
        self.store.synced(|log, group, done| log.save_snapshot(group, data, self.live, done)).await?;
        Ok(Snapshot { meta: self.meta, snapshot: self.state })
    }
}

pub(crate) struct SnapshotBuilder(Option<io::Result<Capture>>);

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        self.0.take().ok_or_else(|| io::Error::other("a snapshot was built twice"))??.save().await
    }
}
