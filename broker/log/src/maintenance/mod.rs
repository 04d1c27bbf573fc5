//! The maintenance thread: it decides what to reclaim, reads what must move, deletes files and scrubs. It writes
//! only cold segments itself. For the active one it asks the writer for one bounded write at a time.

mod cold;
mod copy;
mod plan;
mod scrub;

use std::sync::Arc;
use std::time::Instant;

use self::cold::ColdSegments;
use self::copy::Cursor;
use self::plan::{Planner, Task};
use self::scrub::Scrub;
use crate::Status;
use crate::error::Result;
use crate::index::Survey;
use crate::limits::{BUSY_PARTS, COPY_STEP_RECORDS, Config, MAX_SPARES, SPARES_NEED_FREE_SEGMENTS, TICK};
use crate::maintenance_write::MaintenanceWrite;
use crate::state::{Phase, Shared, State};

pub struct Maintenance {
    shared: Arc<Shared>,
    planner: Planner,
    cold: ColdSegments,
    scrub: Scrub,
    syncs_at_last_tick: u64,
    /// How much had been written at the tick before the last, and at the last.
    written_at_ticks: [u64; 2],
}

fn has_work(state: &State) -> bool {
    state.failure.is_none() && (!state.released.is_empty() || state.review_due && !state.awaiting_maintenance_write)
}

impl Maintenance {
    pub fn new(shared: Arc<Shared>, config: &Config) -> Self {
        let planner = Planner::new(shared.segment_bytes, config.indexed_entries);
        let (cold, scrub) = (ColdSegments::default(), Scrub::default());
        Self { planner, shared, cold, scrub, syncs_at_last_tick: 0, written_at_ticks: [0; 2] }
    }

    pub fn run(mut self) {
        let mut next_tick = Instant::now() + TICK;
        loop {
            let mut state = self.shared.state.lock();
            if state.phase != Phase::Open {
                drop(state);
                // If this fails, the next start removes the spares.
                let _ = self.trim_spares(0);
                return;
            }
            if !has_work(&state) {
                self.shared.wake_maintenance.wait_until(&mut state, next_tick);
            }
            drop(state);
            self.step();
            if Instant::now() >= next_tick {
                self.tick();
                next_tick = Instant::now() + TICK;
            }
        }
    }

    /// Does one piece of reclaiming. False if there was none.
    pub fn step(&mut self) -> bool {
        let has_work = has_work(&self.shared.state.lock());
        if has_work && let Err(error) = self.reclaim() {
            self.shared.fail(&error);
        }
        has_work
    }

    pub fn tick(&mut self) {
        let was_busy = self.is_busy();
        let Status { syncs, written_bytes, .. } = *self.shared.status.lock();
        let quiet = std::mem::replace(&mut self.syncs_at_last_tick, syncs) == syncs;
        self.written_at_ticks = [self.written_at_ticks[1], written_bytes];
        let mut state = self.shared.state.lock();
        if state.failure.is_some() {
            return;
        }
        state.review_due |= was_busy;
        let write_sync_marker = quiet && state.needs_sync_marker && !state.awaiting_maintenance_write;
        drop(state);
        if write_sync_marker {
            self.request_write(MaintenanceWrite::SyncMarker);
        }
        let tidied = self.trim_spares(self.wanted_spares()).and_then(|()| self.shared.measure_space());
        if let Err(error) = tidied.and_then(|()| self.scrub.tick(&self.shared)) {
            self.shared.fail(&error);
        }
    }

    /// Whether to keep spares, because the log would at once reuse any space that it freed.
    fn is_busy(&self) -> bool {
        let Status { written_bytes, room_bytes, .. } = *self.shared.status.lock();
        written_bytes - self.written_at_ticks[0] >= self.shared.segment_bytes / BUSY_PARTS
            && room_bytes >= SPARES_NEED_FREE_SEGMENTS * self.shared.segment_bytes
    }

    fn wanted_spares(&self) -> usize {
        if self.is_busy() { MAX_SPARES } else { 0 }
    }

    fn trim_spares(&self, most: usize) -> Result<()> {
        let mut state = self.shared.state.lock();
        let kept = most.min(state.spares.len());
        let surplus = state.spares.split_off(kept);
        drop(state);
        surplus.into_iter().try_for_each(|spare| {
            self.shared.folder.remove_spare(spare.id)?;
            self.shared.status.lock().disk_bytes -= u64::from(spare.length);
            Ok(())
        })
    }

    fn reclaim(&mut self) -> Result<()> {
        let shared = &*self.shared;
        let is_busy = self.is_busy();
        let status = *shared.status.lock();
        let mut state = shared.state.lock();
        if let Some(segment) = state.released.pop() {
            drop(state);
            shared.folder.make_spare(segment.id)?;
            shared.state.lock().spares.push(segment);
            self.trim_spares(self.wanted_spares())?;
            shared.status.lock().end_copying();
            return shared.measure_space();
        }
        // Whatever changes after the survey asks for the next review.
        state.review_due = false;
        let survey = Survey::of(&state.index);
        drop(state);
        let Some(task) = self.planner.next_task(&survey, &status, is_busy, &self.cold) else {
            shared.status.lock().end_copying();
            return Ok(());
        };
        shared.state.lock().review_due = true;
        if let Some(maintenance_write) = self.perform(task)? {
            self.request_write(maintenance_write);
        }
        Ok(())
    }

    /// Only this thread releases segments, so those that it reads cannot vanish.
    fn perform(&mut self, task: Task) -> Result<Option<MaintenanceWrite>> {
        let shared = &*self.shared;
        match task {
            Task::Release(segments) => {
                segments.iter().for_each(|&id| self.cold.close(id));
                Ok(Some(MaintenanceWrite::Release(segments)))
            }
            Task::Roll(segment) => Ok(Some(MaintenanceWrite::Roll(segment))),
            Task::Measure(segment) => {
                let live_records: Vec<_> =
                    copy::live_records(&shared.state.lock().index, segment.id, Cursor::START, usize::MAX).collect();
                self.planner.note_measured(segment.id, copy::measure(&shared.folder, segment, &live_records)?);
                Ok(None)
            }
            Task::CopyForward(segment) => {
                self.cold.close(segment.id);
                let needed =
                    copy::live_records(&shared.state.lock().index, segment.id, Cursor::START, COPY_STEP_RECORDS).next();
                let write = needed.map(|needed| copy::step(&shared.folder, segment, needed)).transpose()?;
                if let Some(MaintenanceWrite::CopyForward { records, .. }) = &write {
                    shared.status.lock().expect_copy(records.iter().map(|record| record.weight_bytes() as u64).sum());
                }
                Ok(write)
            }
            Task::BeginColdCopy(source, generation) => self.cold.begin(shared, source, generation),
            Task::ContinueColdCopy => self.cold.step(shared),
        }
    }

    fn request_write(&self, maintenance_write: MaintenanceWrite) {
        let mut state = self.shared.state.lock();
        (state.maintenance_write, state.awaiting_maintenance_write) = (Some(maintenance_write), true);
        self.shared.wake_writer.notify_one();
    }
}
