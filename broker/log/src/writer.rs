//! The one thread that writes. It does group commit: whatever arrived during the last sync is the next batch.

use std::sync::Arc;
use std::time::Instant;

use moorline_model::{EntryIndex, GroupId};

use crate::appender::{Appender, Ending};
use crate::error::{LogError, Result};
use crate::folder::File;
use crate::format::batch::BatchBuilder;
use crate::format::manifest::Manifest;
use crate::format::stop::Stop;
use crate::format::{Place, Record};
use crate::index::Segment;
use crate::limits::{BATCH_BYTES, EARLY_ROLL_BYTES, SPACE_CHECK_BYTES};
use crate::maintenance_write::MaintenanceWrite;
use crate::state::{Change, Phase, Shared, State};
use crate::unsynced::Ticket;

pub struct Writer {
    pub shared: Arc<Shared>,
    active: Segment,
    appender: Appender,
    unmeasured_bytes: u64,
    /// What the status still counts as unsynced for the batch that is being written.
    taken_bytes: u64,
}

impl Writer {
    pub fn new(shared: Arc<Shared>) -> Result<Self> {
        let active = shared.state.lock().index.active;
        let appender = Appender::new(shared.folder.segment(active.id)?, active.length)?;
        Ok(Self { appender, shared, active, unmeasured_bytes: 0, taken_bytes: 0 })
    }

    pub fn run(mut self) {
        while self.wait_for_work() {
            self.step();
        }
        self.record_stop();
    }

    /// Records where the log ends, so that a segment which is cut short later is not taken for one that a crash tore.
    pub fn record_stop(&self) {
        let Segment { id: segment, salt, length } = self.active;
        if self.shared.state.lock().failure.is_none()
            && let Err(error) = self.shared.folder.write_stop(Stop { segment, salt, length })
        {
            tracing::warn!(%error, "cannot record where the log ends");
        }
    }

    /// False once the log is closing and everything is written.
    fn wait_for_work(&self) -> bool {
        let mut state = self.shared.state.lock();
        while state.queue.is_empty() && state.maintenance_write.is_none() {
            if state.phase == Phase::Open {
                self.shared.wake_writer.wait(&mut state);
            } else if state.needs_sync_marker && state.failure.is_none() {
                state.maintenance_write = Some(MaintenanceWrite::SyncMarker);
            } else {
                state.phase = Phase::Closed;
                return false;
            }
        }
        true
    }

    /// Writes one batch and answers its callers. False if there was nothing to do.
    pub fn step(&mut self) -> bool {
        // A segment far over its size could not be compacted within a small volume's reserve.
        let left_bytes = self.shared.segment_bytes.max(EARLY_ROLL_BYTES).saturating_sub(self.active.length.into());
        let batch_bytes = (left_bytes as usize).clamp(1, BATCH_BYTES);
        let mut state = self.shared.state.lock();
        let (maintenance_write, changes) = (state.maintenance_write.take(), take_changes(&mut state, batch_bytes));
        let failure = state.failure.clone();
        let has_maintenance_write = maintenance_write.is_some();
        if !has_maintenance_write && changes.is_empty() {
            return false;
        }
        let write_sync_marker = matches!(maintenance_write, Some(MaintenanceWrite::SyncMarker));
        let roll = matches!(maintenance_write, Some(MaintenanceWrite::Roll(segment)) if segment == self.active.id);
        // A maintenance write goes first, since it was checked against the index as it is before this batch.
        let mut records =
            maintenance_write.map_or_else(Vec::new, |maintenance_write| maintenance_write.into_records(&state.index));
        drop(state);

        let last_ticket = changes.iter().rfind(|change| change.removes.is_none()).map(|change| change.ticket);
        let removal = changes.last().and_then(|change| Some((change.removes?, change.ticket)));
        self.taken_bytes += changes.iter().map(|change| change.weight_bytes as u64).sum::<u64>();
        let mut callers = Vec::with_capacity(changes.len());
        for change in changes {
            callers.push((change.done, change.records.map(|more| records.extend(more))));
        }
        let outcome = match failure {
            Some(failure) => Err(failure),
            None if records.is_empty() && !write_sync_marker => Ok(()),
            None => self.commit(records, last_ticket).inspect_err(|error| self.shared.fail(error)),
        };
        let outcome = match removal {
            Some(_) => outcome.and_then(|()| self.roll(removal).inspect_err(|error| self.shared.fail(error))),
            None => outcome,
        };

        for (done, accepted) in callers {
            done(outcome.clone().and(accepted));
        }

        if outcome.is_ok()
            && let Err(error) = self.prepare_for_next(roll && removal.is_none())
        {
            self.shared.fail(&error);
        }
        if has_maintenance_write {
            self.shared.state.lock().awaiting_maintenance_write = false;
            self.shared.wake_maintenance.notify_one();
        }
        true
    }

    fn commit(&mut self, records: Vec<Record>, last_ticket: Option<Ticket>) -> Result<()> {
        self.store_version()?;
        let places = self.write_batch(&records, if records.is_empty() { Ending::Nothing } else { Ending::Zeros })?;
        let mut state = self.shared.state.lock();
        state.index.active = self.active;
        state.needs_sync_marker = !records.is_empty();
        if let Some(ticket) = last_ticket {
            state.forget_synced(ticket);
        }
        for (record, place) in records.into_iter().zip(places) {
            apply(&mut state, record, place);
        }
        if state.review_due {
            self.shared.wake_maintenance.notify_one();
        }
        Ok(())
    }

    fn store_version(&self) -> Result<()> {
        let state = self.shared.state.lock();
        let (stored, version) = (state.index.version, state.version);
        drop(state);
        if version > stored {
            let folder = &self.shared.folder;
            folder.replace_manifest(&Manifest { version, ..folder.read_manifest()? })?;
            self.shared.state.lock().index.version = version;
        }
        Ok(())
    }

    fn write_batch(&mut self, records: &[Record], ending: Ending) -> Result<Vec<Place>> {
        let mut batch = BatchBuilder::new(self.active.id, self.active.salt, self.active.length);
        let places = records.iter().map(|record| batch.push(record)).collect();
        // The write is timed too, since a direct write does most of the work of a sync.
        let started = Instant::now();
        self.appender.write(&batch.finish(), ending)?;
        self.appender.sync()?;
        self.active.length += batch.length();
        self.count_written(batch.length());
        let mut status = self.shared.status.lock();
        status.sync_latencies.record(started.elapsed());
        status.syncs += 1;
        status.sync_time += started.elapsed();
        Ok(places)
    }

    fn count_written(&mut self, bytes: u32) {
        self.unmeasured_bytes += u64::from(bytes);
        let mut status = self.shared.status.lock();
        status.written_bytes += u64::from(bytes);
        status.disk_bytes += u64::from(bytes);
        status.unsynced_bytes -= std::mem::take(&mut self.taken_bytes);
        status.spend(bytes.into());
    }

    fn prepare_for_next(&mut self, roll_early: bool) -> Result<()> {
        if roll_early || u64::from(self.active.length) >= self.shared.segment_bytes {
            self.roll(None)?;
        }
        if self.unmeasured_bytes >= SPACE_CHECK_BYTES {
            self.unmeasured_bytes = 0;
            self.shared.measure_space()?;
        }
        Ok(())
    }

    fn file_for(&self, segment: Segment) -> Result<File> {
        let spare = self.shared.state.lock().spares.pop();
        let Some(spare) = spare else { return self.shared.folder.create_segment(segment) };
        self.shared.status.lock().disk_bytes -= u64::from(spare.length);
        self.shared.folder.reuse_spare(spare.id, segment)
    }

    /// Seals the active segment and begins the next. Replacing the manifest is the step that makes it so, and
    /// also the one that removes a group.
    fn roll(&mut self, removal: Option<(GroupId, Ticket)>) -> Result<()> {
        let summary = self.shared.state.lock().index.summarize_active();
        let summary = self.write_batch(&[summary], Ending::Nothing)?[0];
        let skips_id = self.shared.state.lock().skips_ids;
        let id = self.active.id.checked_add(1 + u32::from(skips_id));
        let id = id.ok_or_else(|| LogError::Refused("no segment number is left".into()))?;
        let next = Segment::empty(id, (self.shared.folder.random)());
        self.appender = Appender::new(Arc::new(self.file_for(next)?), next.length)?;
        self.active = next;
        self.count_written(next.length);
        let mut manifest = self.shared.state.lock().index.manifest_after_roll(summary, next);
        if let Some((group, _)) = removal {
            manifest.remove_group(group);
        }
        self.shared.folder.replace_manifest(&manifest)?;

        let mut state = self.shared.state.lock();
        (state.index.sealed, state.index.active) = (manifest.sealed, next);
        state.unused_id = skips_id.then_some(id - 1);
        if let Some((group, ticket)) = removal {
            state.index.groups.remove(&group);
            state.cache.purge(group, EntryIndex(u64::MAX));
            state.forget_synced(ticket);
        }
        // Writing a sync marker also trims the file.
        (state.needs_sync_marker, state.review_due) = (self.appender.has_stale_end(), true);
        self.shared.wake_maintenance.notify_one();
        Ok(())
    }
}

/// Takes the changes for the next batch. The removal of a group ends the batch.
fn take_changes(state: &mut State, batch_bytes: usize) -> Vec<Change> {
    let (mut changes, mut bytes) = (Vec::<Change>::new(), 0);
    while bytes < batch_bytes
        && changes.last().is_none_or(|last| last.removes.is_none())
        && let Some(change) = state.queue.pop_front()
    {
        bytes += change.weight_bytes;
        changes.push(change);
    }
    changes
}

fn apply(state: &mut State, record: Record, place: Place) {
    if let Record::Release { segment } = record {
        state.released.extend(state.index.segment(segment));
    }
    state.index.apply(&record, place);
    state.review_due |= !matches!(record, Record::Entry { .. });
    match record {
        Record::Entry { .. } => state.cache.insert(place, record),
        Record::Purge { group, through, .. } => state.cache.purge(group, through),
        _ => {}
    }
}
