//! Applies entries to a machine, and keeps its snapshots in the log.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use moorline_log::{Import, LiveSet, Log, LogError, OnSynced};
use moorline_model::EntryIndex;
use moorline_model::admin::Refusal;
use moorline_runtime::blocking;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};

use super::{LogStore, Payload, Progress, Term, Types, format};
use crate::limits::{APPEND_BYTES, SNAPSHOT_SPACING};

/// About what an entry takes in the log, besides its payload.
const ENTRY_OVERHEAD_BYTES: u64 = 64;

/// Encodes a captured state, and lists the bodies that it names. It may take long, while later entries are applied.
pub type Encoder = Box<dyn FnOnce() -> (Bytes, LiveSet) + Send + Sync>;

/// A state that a group replicates.
pub trait Machine: Send + Sync + 'static {
    fn apply(&self, index: EntryIndex, term: Term, payload: &Payload) -> io::Result<Vec<Refusal>>;

    /// Holds the state as it is now. No entry is applied meanwhile.
    fn capture(&self) -> Encoder;

    fn restore(&self, state: &[u8]) -> io::Result<()>;

    /// About how large a capture would be.
    fn footprint_bytes(&self) -> u64;
}

/// A snapshot from the leader, whose bodies are in the log and take effect with it.
pub(super) struct Staged {
    pub last: Option<LogIdOf<Types>>,
    pub data: Bytes,
    pub live: LiveSet,
    pub import: Import,
}

pub(crate) struct StateMachine {
    store: LogStore,
    machine: Arc<dyn Machine>,
    applied: SnapshotMetaOf<Types>,
    progress: Arc<Progress>,
}

impl Progress {
    pub(super) fn is_snapshot_due(&self) -> bool {
        let due = self.snapshot_after_bytes.max(SNAPSHOT_SPACING * self.snapshot_bytes.load(Ordering::Relaxed));
        self.log_bytes.load(Ordering::Relaxed) >= due
    }

    /// Stores a snapshot that covers this many entries, unless a later one has overtaken it.
    pub(super) async fn save_snapshot(
        &self,
        store: &LogStore,
        entries: u64,
        data: Bytes,
        live: LiveSet,
    ) -> io::Result<()> {
        let save = |log: &Log, group, done: OnSynced| {
            let mut saved = self.saved.lock();
            if entries < *saved {
                return done(Ok(()));
            }
            *saved = entries;
            log.save_snapshot(group, data, live, done);
        };
        store.synced(save).await
    }

    /// A state that packs well costs no less to capture.
    fn note_snapshot(&self, machine: &dyn Machine, state: &[u8]) {
        self.snapshot_bytes.store(machine.footprint_bytes().max(state.len() as u64), Ordering::Relaxed);
    }
}

impl StateMachine {
    #[cfg(test)]
    pub fn new(store: LogStore, machine: Arc<dyn Machine>) -> Self {
        Self::with_progress(store, machine, Arc::default())
    }

    pub(super) fn with_progress(store: LogStore, machine: Arc<dyn Machine>, progress: Arc<Progress>) -> Self {
        Self { store, machine, applied: Default::default(), progress }
    }

    /// Reads the log a little at a time. Returns the last entry's response.
    async fn apply_through(&mut self, last: u64) -> io::Result<Vec<Refusal>> {
        let mut response = Vec::new();
        while entries_in(&self.applied) <= last {
            let next = entries_in(&self.applied);
            let entries = self.store.read(next..=last, APPEND_BYTES).await?;
            if entries.first().is_none_or(|first| first.log_id.index != next) {
                return Err(self.store.hole_at(next));
            }
            for entry in entries {
                response = self.apply_one(entry)?;
            }
        }
        Ok(response)
    }

    fn apply_one(&mut self, entry: EntryOf<Types>) -> io::Result<Vec<Refusal>> {
        let (mut response, mut bytes) = (Vec::new(), ENTRY_OVERHEAD_BYTES);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.applied.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            EntryPayload::Normal(payload) => {
                // The machine may dispatch this entry's bodies, and they are read only from applied entries.
                self.progress.applied.send_replace(entry.log_id.index + 1);
                response = self.machine.apply(EntryIndex(entry.log_id.index), entry.log_id.leader_id, &payload)?;
                bytes += payload.bytes();
            }
        }
        self.applied.last_log_id = Some(entry.log_id);
        self.progress.applied.send_replace(entry.log_id.index + 1);
        self.progress.log_bytes.fetch_add(bytes, Ordering::Relaxed);
        if self.progress.is_snapshot_due() {
            self.progress.snapshot_due.notify_one();
        }
        Ok(response)
    }

    async fn capture(&self) -> Capture {
        let machine = self.machine.clone();
        let encoder = blocking(move || machine.capture()).await;
        self.progress.log_bytes.store(0, Ordering::Relaxed);
        let (store, progress, machine) = (self.store.clone(), self.progress.clone(), self.machine.clone());
        Capture { store, progress, machine, meta: self.applied.clone(), encoder }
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
            let response = match &entry.payload {
                EntryPayload::Normal(payload) if payload.is_unread() => self.apply_through(entry.log_id.index).await?,
                _ => self.apply_one(entry)?,
            };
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
        let staged = self.progress.staged.lock().take_if(|staged| staged.last == meta.last_log_id);
        let received = staged.is_some();
        if let (Some(Staged { data, live, import, .. }), Some(last)) = (staged, &meta.last_log_id) {
            let finish = |_: &Log, _, done: OnSynced| {
                let mut saved = self.progress.saved.lock();
                if *saved > last.index + 1 {
                    return done(Err(LogError::Closed));
                }
                *saved = last.index + 1;
                import.finish(data, live, EntryIndex(last.index), format::encode_log_id(last), done);
            };
            self.store.synced(finish).await?;
        }
        self.progress.log_bytes.store(0, Ordering::Relaxed);
        let (machine, progress) = (self.machine.clone(), self.progress.clone());
        blocking(move || machine.restore(&state).map(|()| progress.note_snapshot(&*machine, &state))).await?;
        self.applied = meta.clone();
        self.progress.applied.send_replace(entries_in(meta));
        // A restart installs the snapshot that the log already has.
        if !received && self.get_current_snapshot().await?.is_none_or(|stored| stored.meta != *meta) {
            self.capture().await.save().await?;
        }
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        let stored = self.store.blocking(|log, group| log.snapshot(group)).await?;
        let decoded = stored.as_ref().map(format::decode_snapshot).transpose()?;
        Ok(decoded.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}

/// The state at one entry, not yet written.
struct Capture {
    store: LogStore,
    progress: Arc<Progress>,
    meta: SnapshotMetaOf<Types>,
    machine: Arc<dyn Machine>,
    encoder: Encoder,
}

impl Capture {
    async fn save(self) -> io::Result<SnapshotOf<Types, Bytes>> {
        let Self { store, progress, meta, machine, encoder } = self;
        let (shared, own_meta) = (progress.clone(), meta.clone());
        let encode = move || {
            let (state, live) = encoder();
            shared.note_snapshot(&*machine, &state);
            // The data ends with the state, so only one copy is kept while it is written.
            let (state_bytes, data) = (state.len(), format::encode_snapshot(&own_meta, state));
            (data.slice(data.len() - state_bytes..), data, live)
        };
        let (snapshot, data, live) = blocking(encode).await;
        progress.save_snapshot(&store, entries_in(&meta), data, live).await?;
        Ok(Snapshot { meta, snapshot })
    }
}

pub(crate) struct SnapshotBuilder(Option<Capture>);

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        self.0.take().ok_or_else(|| io::Error::other("a snapshot was built twice"))?.save().await
    }
}

pub(super) fn entries_in(meta: &SnapshotMetaOf<Types>) -> u64 {
    meta.last_log_id.map_or(0, |id| id.index + 1)
}
