//! What callers, the writer and upkeep share. No I/O and no callback happens under the lock.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use moorline_model::{EntryIndex, GroupId};
use parking_lot::{Condvar, Mutex};

use crate::cache::Cache;
use crate::error::{LogError, Result};
use crate::folder::Folder;
use crate::format::{Place, Record, SegmentId};
use crate::index::{GroupIndex, Index, Segment};
use crate::limits::{EARLY_ROLL_BYTES, MAX_SEGMENT_BYTES, VOLUME_PARTS};
use crate::unsynced::{Ticket, Unsynced};
use crate::upkeep::Chore;
use crate::{Config, Entry, OnSynced, Space, Status};

pub type OnFailure = Box<dyn FnOnce(LogError) + Send>;

pub struct Shared {
    pub folder: Folder,
    pub segment_bytes: u64,
    pub state: Mutex<State>,
    pub status: Mutex<Status>,
    pub wake_writer: Condvar,
    pub wake_upkeep: Condvar,
}

pub struct State {
    pub index: Index,
    pub cache: Cache,
    pub unsynced: BTreeMap<GroupId, Unsynced>,
    pub queue: VecDeque<Change>,
    pub next_ticket: Ticket,

    /// What upkeep asks of the writer. It plans nothing more until `awaiting_chore` is over.
    pub chore: Option<Chore>,
    pub awaiting_chore: bool,
    /// Something may have become reclaimable.
    pub review_due: bool,
    /// Segments whose release is synced, and whose files can go.
    pub released: Vec<Segment>,
    /// No later batch says yet that the last records were synced, so damage to them would look like a torn write.
    pub unvouched: bool,

    pub phase: Phase,
    pub failure: Option<LogError>,
    pub on_failure: Vec<OnFailure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Open,
    Closing,
    /// The writer has ended.
    Closed,
}

/// One call. A refused one waits in line too, so that callbacks keep their order.
pub struct Change {
    pub ticket: Ticket,
    pub records: Result<Vec<Record>>,
    pub weight_bytes: usize,
    pub done: OnSynced,
}

impl Shared {
    pub fn new(folder: Folder, index: Index, config: &Config) -> Result<Self> {
        let volume_part = (folder.volume()?.total_bytes / VOLUME_PARTS).max(EARLY_ROLL_BYTES);
        let disk_bytes = index.segments_from(0).map(|segment| u64::from(segment.length)).sum();
        let state = State {
            unvouched: !index.groups.is_empty(),
            index,
            cache: Cache::new(config.cache_bytes),
            unsynced: BTreeMap::new(),
            queue: VecDeque::new(),
            next_ticket: 0,
            chore: None,
            awaiting_chore: false,
            review_due: true,
            released: Vec::new(),
            phase: Phase::Open,
            failure: None,
            on_failure: Vec::new(),
        };
        let shared = Self {
            folder,
            segment_bytes: config.segment_bytes.min(volume_part).min(MAX_SEGMENT_BYTES),
            state: Mutex::new(state),
            status: Mutex::new(Status { disk_bytes, ..Status::default() }),
            wake_writer: Condvar::new(),
            wake_upkeep: Condvar::new(),
        };
        shared.measure_space()?;
        Ok(shared)
    }

    pub fn measure_space(&self) -> Result<()> {
        let snapshot_bytes = self.state.lock().index.snapshot_bytes();
        let written_before = self.status.lock().written_bytes;
        let (space, room_bytes) = Space::of(self.folder.volume()?, snapshot_bytes);
        let before = {
            let mut status = self.status.lock();
            // The measurement may have missed what was written while it was taken.
            status.room_bytes = room_bytes.saturating_sub(status.written_bytes - written_before);
            std::mem::replace(&mut status.space, space)
        };
        if before != space {
            self.state.lock().review_due = true;
            self.wake_upkeep.notify_one();
        }
        Ok(())
    }

    /// The first failure is final: nothing is written after it.
    pub fn fail(&self, error: &LogError) {
        let mut state = self.state.lock();
        if state.failure.is_none() && !matches!(error, LogError::Closed) {
            state.failure = Some(error.clone());
            let handlers = std::mem::take(&mut state.on_failure);
            drop(state);
            handlers.into_iter().for_each(|handler| handler(error.clone()));
        }
    }

    /// A read that failed counts for nothing if its segment was released meanwhile.
    pub fn unless_released<T>(&self, segment: SegmentId, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(_) if self.state.lock().index.segment(segment).is_none() => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl State {
    pub fn view(&self, group: GroupId) -> View<'_> {
        View { durable: self.index.groups.get(&group), unsynced: self.unsynced.get(&group) }
    }
}

/// A group as its caller sees it: the index, with the unsynced changes on top.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub durable: Option<&'a GroupIndex>,
    pub unsynced: Option<&'a Unsynced>,
}

pub enum Source<'a> {
    Unsynced(&'a Entry),
    Durable(Place),
}

impl<'a> View<'a> {
    pub fn vote(self) -> Option<&'a Bytes> {
        self.unsynced.and_then(Unsynced::vote).or_else(|| self.durable?.marks.vote.as_ref())
    }

    pub fn purged(self) -> Option<&'a (EntryIndex, Bytes)> {
        self.unsynced.and_then(Unsynced::purged).or_else(|| self.durable?.marks.purged.as_ref())
    }

    pub fn lineage(self) -> Option<u64> {
        self.unsynced.and_then(Unsynced::snapshot).map(|(lineage, _)| *lineage).or_else(|| self.durable?.lineage())
    }

    pub fn first_unpurged(self) -> u64 {
        self.purged().map_or(0, |(through, _)| through.0.saturating_add(1))
    }

    pub fn last(self) -> Option<u64> {
        let last = self.unsynced.and_then(Unsynced::last).or_else(|| self.durable?.last_below(self.truncated_from()));
        last.filter(|&last| last >= self.first_unpurged())
    }

    pub fn entry(self, index: EntryIndex) -> Option<Source<'a>> {
        if index.0 < self.first_unpurged() { None } else { self.own_record(index) }
    }

    pub fn bodies(self, index: EntryIndex) -> Option<Source<'a>> {
        let carried = self.durable.and_then(|durable| durable.carried_place(index.0));
        carried.map(Source::Durable).or_else(|| self.own_record(index))
    }

    fn own_record(self, index: EntryIndex) -> Option<Source<'a>> {
        match self.unsynced.and_then(|unsynced| unsynced.entry(index)) {
            Some(entry) => Some(Source::Unsynced(entry)),
            None if index.0 >= self.truncated_from() => None,
            None => self.durable?.entry_places(index.0)?.next().map(Source::Durable),
        }
    }

    fn truncated_from(self) -> u64 {
        self.unsynced.map_or(u64::MAX, Unsynced::truncated_from)
    }
}
