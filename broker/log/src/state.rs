//! The state that callers, the writer and the maintenance thread share. No I/O and no callback happens under the lock.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use moorline_model::{ClusterVersion, GroupId};
use parking_lot::{Condvar, Mutex};

use crate::cache::Cache;
use crate::error::{LogError, Result};
use crate::folder::Folder;
use crate::format::{Record, SegmentId};
use crate::index::{Index, Segment};
use crate::limits::{EARLY_ROLL_BYTES, MAX_CHANGE_BYTES, MAX_SEGMENT_BYTES, SEGMENT_VOLUME_PARTS};
use crate::maintenance_write::MaintenanceWrite;
use crate::unsynced::{Ticket, Unsynced};
use crate::view::View;
use crate::{Config, OnSynced, Salvage, Status};

pub type OnFailure = Box<dyn FnOnce(LogError) + Send>;

pub struct Shared {
    pub folder: Folder,
    pub segment_bytes: u64,
    pub state: Mutex<State>,
    pub status: Mutex<Status>,
    pub wake_writer: Condvar,
    pub wake_maintenance: Condvar,
}

pub struct State {
    pub index: Index,
    pub cache: Cache,
    pub unsynced: BTreeMap<GroupId, Unsynced>,
    pub queue: VecDeque<Change>,
    pub next_ticket: Ticket,

    /// The cluster version that the manifest must have before the next batch is written.
    pub version: ClusterVersion,

    /// What the maintenance thread asks of the writer. That thread plans nothing more until
    /// `awaiting_maintenance_write` is cleared.
    pub maintenance_write: Option<MaintenanceWrite>,
    pub awaiting_maintenance_write: bool,
    /// Something may have become reclaimable.
    pub review_due: bool,
    /// Segments whose release is synced, and whose files can go.
    pub released: Vec<Segment>,
    /// Released segments whose files wait to be written over.
    pub spares: Vec<Segment>,
    /// Whether each roll skips an id, for a cold segment to take. Set once the first one is wanted.
    pub skips_ids: bool,
    /// An id below the active segment's that no segment has ever had.
    pub unused_id: Option<SegmentId>,
    /// No later batch records yet that the last one was synced, so damage to it would look like a torn write.
    pub needs_sync_marker: bool,

    pub phase: Phase,
    pub failure: Option<LogError>,
    pub on_failure: Vec<OnFailure>,
    /// Stands in for the writer's thread in a stepped log.
    pub stepper: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Open,
    Closing,
    /// The writer has ended.
    Closed,
}

/// One call that changes the log. A refused one is queued too, so that callbacks keep their order.
pub struct Change {
    pub ticket: Ticket,
    pub records: Result<Vec<Record>>,
    /// A group to remove. No record says this: the next manifest leaves the group out.
    pub removes: Option<GroupId>,
    pub weight_bytes: usize,
    pub done: OnSynced,
}

impl Shared {
    pub fn new(folder: Folder, index: Index, config: &Config) -> Result<Self> {
        let volume_part = (folder.volume()?.total_bytes / SEGMENT_VOLUME_PARTS).max(EARLY_ROLL_BYTES);
        let disk_bytes = index.segments_from(0).map(|segment| u64::from(segment.length)).sum();
        let state = State {
            needs_sync_marker: !index.groups.is_empty(),
            version: index.version,
            index,
            cache: Cache::new(config.cache_bytes),
            unsynced: BTreeMap::new(),
            queue: VecDeque::new(),
            next_ticket: 0,

            maintenance_write: None,
            awaiting_maintenance_write: false,
            review_due: true,
            released: Vec::new(),
            spares: Vec::new(),
            skips_ids: false,
            unused_id: None,
            phase: Phase::Open,
            failure: None,
            on_failure: Vec::new(),
            stepper: None,
        };
        let shared = Self {
            folder,
            segment_bytes: config.segment_bytes.min(volume_part).min(MAX_SEGMENT_BYTES),
            state: Mutex::new(state),
            status: Mutex::new(Status { disk_bytes, ..Status::default() }),
            wake_writer: Condvar::new(),
            wake_maintenance: Condvar::new(),
        };
        shared.measure_space()?;
        Ok(shared)
    }

    /// Queues the records that `prepare` makes. A refusal is returned, and also passed to `done` in its turn.
    pub fn submit(
        &self,
        group: GroupId,
        done: OnSynced,
        prepare: impl FnOnce(View) -> Result<Vec<Record>>,
    ) -> Result<()> {
        self.enqueue(group, done, false, prepare)
    }

    pub fn remove_group(&self, group: GroupId, done: OnSynced) -> Result<()> {
        self.enqueue(group, done, true, |_| Ok(Vec::new()))
    }

    fn enqueue(
        &self,
        group: GroupId,
        done: OnSynced,
        remove: bool,
        prepare: impl FnOnce(View) -> Result<Vec<Record>>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let mut records = match state.phase {
            Phase::Open => state.failure.clone().map_or_else(|| prepare(state.view(group)), Err),
            Phase::Closing => Err(LogError::Closed),
            Phase::Closed => {
                drop(state);
                done(Err(LogError::Closed));
                return Err(LogError::Closed);
            }
        };
        let weight_bytes = records.iter().flatten().map(Record::weight_bytes).sum();
        if weight_bytes > MAX_CHANGE_BYTES {
            records = Err(LogError::Refused(format!("{weight_bytes} bytes are more than {MAX_CHANGE_BYTES}")));
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        self.status.lock().unsynced_bytes += weight_bytes as u64;
        for record in records.iter().flatten() {
            state.unsynced.entry(group).or_default().add(ticket, record);
        }
        let accepted = records.as_ref().map(drop).map_err(LogError::clone);
        let removes = (remove && accepted.is_ok() && state.view(group).exists()).then_some(group);
        if removes.is_some() {
            state.unsynced.entry(group).or_default().remove_group(ticket);
        }
        state.queue.push_back(Change { ticket, records, removes, weight_bytes, done });
        let stepper = state.stepper.take();
        drop(state);
        self.wake_writer.notify_one();
        stepper.into_iter().for_each(Waker::wake);
        accepted
    }

    pub fn measure_space(&self) -> Result<()> {
        let snapshot_bytes = self.state.lock().index.snapshot_bytes();
        let written_before = self.status.lock().written_bytes;
        let volume = self.folder.volume()?;
        let mut status = self.status.lock();
        let (before, unseen_bytes) = (status.space, status.written_bytes - written_before);
        status.note_volume(volume, snapshot_bytes, unseen_bytes);
        let has_changed = status.space != before;
        drop(status);
        if has_changed {
            self.state.lock().review_due = true;
            self.wake_maintenance.notify_one();
        }
        Ok(())
    }

    /// The first failure is final: nothing is written after it.
    pub fn fail(&self, error: &LogError) {
        // Mark the folder first, since whoever learns of the failure may end the process.
        let unmarked =
            error.is_damage().then(|| self.folder.disk().and_then(|disk| disk.mark_damaged()).err()).flatten();
        let mut state = self.state.lock();
        if state.failure.is_none() && !matches!(error, LogError::Closed) {
            state.failure = Some(error.clone());
            let handlers = std::mem::take(&mut state.on_failure);
            drop(state);
            if let Some(error) = unmarked {
                tracing::warn!(%error, "cannot mark the data folder as damaged");
            }
            handlers.into_iter().for_each(|handler| handler(error.clone()));
        }
    }

    /// Ignores a failed read if its segment was released meanwhile.
    pub fn unless_released<T>(&self, segment: SegmentId, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(_) if self.state.lock().index.segment(segment).is_none() => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl State {
    pub fn view(&self, group: GroupId) -> View<'_> {
        let unsynced = self.unsynced.get(&group);
        let durable = self.index.groups.get(&group).filter(|_| !unsynced.is_some_and(Unsynced::removes_group));
        View { durable, unsynced, imports: &self.index.imports }
    }

    /// Forgets the changes up to `synced`, which the index now has.
    pub fn forget_synced(&mut self, synced: Ticket) {
        self.unsynced.values_mut().for_each(|unsynced| unsynced.forget_synced(synced));
    }
}
