//! Receives another member's snapshot: its bodies first, under a lineage of their own, and last the snapshot itself.

use std::sync::Arc;

use bytes::Bytes;
use moorline_model::{Bodies, BodyRange, EntryIndex, GroupId};

use crate::OnSynced;
use crate::error::{LogError, Result};
use crate::format::{Carried, Record, Run};
use crate::index::Staged;
use crate::limits::CARRIED_RECORD_BYTES;
use crate::log::snapshot_record;
use crate::state::Shared;
use crate::view::View;

/// An import under way. The group is unchanged until it is finished. Dropping it, or a crash, frees what was added.
pub struct Import {
    shared: Arc<Shared>,
    group: GroupId,
    lineage: u64,
    /// The entry after those that were added.
    next_entry: u64,
    refusal: Option<LogError>,
    finished: bool,
}

impl Import {
    pub(crate) fn begin(shared: Arc<Shared>, group: GroupId) -> Self {
        let lineage = (shared.folder.random)();
        shared.state.lock().index.imports.insert(lineage, Staged::new(group));
        Self { shared, group, lineage, next_entry: 0, refusal: None, finished: false }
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
    pub fn finish(mut self, data: Bytes, live: Vec<BodyRange>, through: EntryIndex, log_id: Bytes, done: OnSynced) {
        let Self { group, lineage, next_entry, .. } = self;
        let snapshot = self.refusal.take().map_or_else(|| snapshot_record(group, live, data), Err);
        if let Some(staged) = self.shared.state.lock().index.imports.get_mut(&lineage) {
            staged.through = through;
        }
        let prepare = |view: View| {
            let after = through.0.saturating_add(1);
            if after < view.first_unpurged().max(next_entry) {
                let reason = format!("group {group}'s imported snapshot ends at {through}, before its purge or bodies");
                return Err(LogError::Refused(reason));
            }
            // If the group's entries end before the snapshot, they may never have been committed, so their bodies must
            // not be taken for the snapshot's.
            let stale = view.last().is_some_and(|last| last < after);
            let truncate = stale.then(|| Record::Truncate { group, from: view.first_unpurged() });
            Ok(truncate.into_iter().chain([snapshot?(lineage), Record::Purge { group, through, log_id }]).collect())
        };
        self.finished = self.shared.submit(group, done, prepare).is_ok();
    }

    fn records(&mut self, parts: Vec<(EntryIndex, u32, Bodies)>) -> Result<Vec<Record>> {
        let (group, lineage) = (self.group, self.lineage);
        let unsorted = || LogError::Refused(format!("group {group}'s imported bodies are not sorted"));
        let mut records: Vec<Carried> = Vec::new();
        let (mut next, mut record_bytes) = ((self.next_entry, 0), 0);
        for (entry, first, bodies) in parts.into_iter().filter(|(.., bodies)| !bodies.is_empty()) {
            let end = first.checked_add(bodies.len()).filter(|_| (entry.0, first) >= next && entry.0 < u64::MAX);
            next = (entry.0, end.ok_or_else(unsorted)?);
            let bytes = bodies.data().len() + bodies.len() as usize;
            let run = Run { entry, first, bodies };
            match records.last_mut().filter(|last| record_bytes < CARRIED_RECORD_BYTES || entry.0 < last.entries.end) {
                Some(last) => {
                    last.entries.end = entry.0 + 1;
                    last.runs.push(run);
                    record_bytes += bytes;
                }
                None => {
                    records.push(Carried { lineage, entries: entry.0..entry.0 + 1, runs: vec![run] });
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
            state.index.imports.remove(&self.lineage);
            state.review_due = true;
            self.shared.wake_maintenance.notify_one();
        }
    }
}
