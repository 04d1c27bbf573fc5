//! Receives another member's snapshot: its bodies first, and last the snapshot itself.
//!
//! A *full* import brings every live body, under a lineage of its own. An *incremental* one keeps the group's lineage,
//! and with it the bodies of its purged entries. Recovery may adopt the records of one that was cut short. That does no
//! harm: they hold committed bodies, and lack only those that a committed entry has consumed.

use std::sync::Arc;

use bytes::Bytes;
use moorline_model::{Bodies, EntryIndex, GroupId};

use crate::OnSynced;
use crate::error::{LogError, Result};
use crate::format::{Carried, ImportId, LiveSet, Record, Run};
use crate::index::Staged;
use crate::limits::{CARRIED_RECORD_BYTES, CARRIED_RUN_BYTES};
use crate::state::Shared;
use crate::view::View;

/// An import under way. The group is unchanged until it is finished. Dropping it, or a crash, frees what was added.
pub struct Import {
    shared: Arc<Shared>,
    group: GroupId,
    id: ImportId,
    lineage: u64,
    first_entry: EntryIndex,
    /// The entry after those that were added.
    next_entry: u64,
    refusal: Option<LogError>,
    finished: bool,
}

impl Import {
    pub(crate) fn begin(shared: Arc<Shared>, group: GroupId, is_incremental: bool) -> Self {
        let (id, mut state) = ((shared.folder.random)(), shared.state.lock());
        let view = state.view(group);
        let kept = view.lineage().filter(|_| is_incremental).map(|lineage| (lineage, view.first_unpurged()));
        let (lineage, next_entry) = kept.unwrap_or((id, 0));
        let first_entry = EntryIndex(next_entry);
        state.index.imports.insert(id, Staged::new(group, lineage, first_entry));
        drop(state);
        Self { shared, group, id, lineage, first_entry, next_entry, refusal: None, finished: false }
    }

    /// The group has the live bodies of all entries before this one, and they must not be added.
    pub fn first_entry(&self) -> EntryIndex {
        self.first_entry
    }

    /// Each part is an entry, a first ordinal and the bodies from there on. Parts rise, from one call to the next too,
    /// and one call has all the parts of each entry that it names. After a refusal the import cannot be finished.
    pub fn add(&mut self, parts: Vec<(EntryIndex, u32, Bodies)>, done: OnSynced) {
        let records = self.records(parts);
        if let Err(refusal) = self.shared.submit(self.group, done, |_| records) {
            self.refusal.get_or_insert(refusal);
        }
    }

    /// In one step, replaces the group's snapshot and its bodies, and purges through `through`. A body that `live`
    /// lists and that was not added stays missing. Later entries are kept, so truncate first if they conflict.
    pub fn finish(mut self, data: Bytes, live: LiveSet, through: EntryIndex, log_id: Bytes, done: OnSynced) {
        let Self { group, id, lineage, next_entry, .. } = self;
        let (refusal, is_packed) = (self.refusal.take(), !self.shared.state.lock().version.is_first());
        if let Some(staged) = self.shared.state.lock().index.imports.get_mut(&id) {
            staged.through = through;
        }
        let prepare = |view: View| {
            refusal.map_or(Ok(()), Err)?;
            if lineage != id && view.lineage() != Some(lineage) {
                return Err(LogError::Refused(format!("group {group} no longer has the bodies that its import keeps")));
            }
            let snapshot = Record::Snapshot { group, lineage, live: Arc::new(live), is_packed, data, import: Some(id) };
            let after = through.0.saturating_add(1);
            if after < view.first_unpurged().max(next_entry) {
                let reason = format!("group {group}'s imported snapshot ends at {through}, before its purge or bodies");
                return Err(LogError::Refused(reason));
            }
            // If the group's entries end before the snapshot, they may never have been committed, so their bodies must
            // not be taken for the snapshot's.
            let stale = view.last().is_some_and(|last| last < after);
            let truncate = stale.then(|| Record::Truncate { group, from: view.first_unpurged() });
            Ok(truncate.into_iter().chain([snapshot, Record::Purge { group, through, log_id }]).collect())
        };
        self.finished = self.shared.submit(group, done, prepare).is_ok();
    }

    fn records(&mut self, parts: Vec<(EntryIndex, u32, Bodies)>) -> Result<Vec<Record>> {
        let (group, lineage, import) = (self.group, self.lineage, Some(self.id));
        let unsorted = || LogError::Refused(format!("group {group}'s imported bodies are not sorted"));
        let mut records: Vec<Carried> = Vec::new();
        let (mut next, mut record_bytes) = ((self.next_entry, 0), 0);
        for (entry, first, bodies) in parts.into_iter().filter(|(.., bodies)| !bodies.is_empty()) {
            let end = first.checked_add(bodies.len()).filter(|_| (entry.0, first) >= next && entry.0 < u64::MAX);
            next = (entry.0, end.ok_or_else(unsorted)?);
            let bytes = bodies.data().len() + bodies.len() as usize + CARRIED_RUN_BYTES;
            let run = Run { entry, first, bodies };
            match records.last_mut().filter(|last| record_bytes < CARRIED_RECORD_BYTES || entry.0 < last.entries.end) {
                Some(last) => {
                    last.entries.end = entry.0 + 1;
                    last.runs.push(run);
                    record_bytes += bytes;
                }
                None => {
                    records.push(Carried { lineage, entries: entry.0..entry.0 + 1, runs: vec![run], import });
                    record_bytes = bytes;
                }
            }
            self.next_entry = entry.0 + 1;
        }
        Ok(records.into_iter().map(|carried| Record::Carried { group, carried }).collect())
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        if !self.finished {
            let mut state = self.shared.state.lock();
            state.index.imports.remove(&self.id);
            state.review_due = true;
            self.shared.wake_maintenance.notify_one();
        }
    }
}
