//! Applies entries to a machine, and keeps its snapshots in the log.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use moorline_log::{Import, Log, LogError, OnSynced};
use moorline_model::admin::Refusal;
use moorline_model::{BodyRange, EntryIndex};
use moorline_runtime::blocking;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};

use super::{LogStore, Payload, Progress, Term, Types, format};
use crate::limits::{APPEND_BYTES, SNAPSHOT_SPACING};

/// About what an entry takes in the log, besides its payload.
const ENTRY_OVERHEAD_BYTES: u64 = 64;

/// A state that a group replicates.
pub trait Machine: Send + Sync + 'static {
    fn apply(&self, index: EntryIndex, term: Term, payload: &Payload) -> io::Result<Vec<Refusal>>;

    /// The state, and the bodies that it names.
    fn capture(&self) -> (Bytes, Vec<BodyRange>);

    fn restore(&self, state: &[u8]) -> io::Result<()>;

    /// About how large a capture would be.
    fn footprint_bytes(&self) -> u64;
}

/// A snapshot from the leader, whose bodies are in the log and take effect with it.
pub(super) struct Staged {
    pub last: Option<LogIdOf<Types>>,
    pub data: Bytes,
    pub live: Vec<BodyRange>,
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

    async fn capture(&self) -> io::Result<Capture> {
        let machine = self.machine.clone();
        let (state, live) = blocking(move || machine.capture()).await;
        self.note_snapshot(&state);
        Ok(Capture {
            store: self.store.clone(),
            progress: self.progress.clone(),
            meta: self.applied.clone(),
            state,
            live,
        })
    }

    fn note_snapshot(&self, state: &[u8]) {
        self.progress.log_bytes.store(0, Ordering::Relaxed);
        // A state that packs well costs no less to capture.
        self.progress.snapshot_bytes.store(self.machine.footprint_bytes().max(state.len() as u64), Ordering::Relaxed);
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
        self.note_snapshot(&state);
        let machine = self.machine.clone();
        blocking(move || machine.restore(&state)).await?;
        self.applied = meta.clone();
        self.progress.applied.send_replace(entries_in(meta));
        // A restart installs the snapshot that the log already has.
        if !received && self.get_current_snapshot().await?.is_none_or(|stored| stored.meta != *meta) {
            self.capture().await?.save().await?;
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
    state: Bytes,
    live: Vec<BodyRange>,
}

impl Capture {
    async fn save(self) -> io::Result<SnapshotOf<Types, Bytes>> {
        let data = format::encode_snapshot(&self.meta, self.state.clone());
        let save = |log: &Log, group, done: OnSynced| {
            let mut saved = self.progress.saved.lock();
            // A snapshot from the leader may have overtaken this one.
            if entries_in(&self.meta) < *saved {
                return done(Ok(()));
            }
            *saved = entries_in(&self.meta);
            log.save_snapshot(group, data, self.live, done);
        };
        self.store.synced(save).await?;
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

fn entries_in(meta: &SnapshotMetaOf<Types>) -> u64 {
    meta.last_log_id.map_or(0, |id| id.index + 1)
}
