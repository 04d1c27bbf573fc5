//! The thread for slow work: it decides what to reclaim, reads what must move, deletes files and scrubs.
//! It writes nothing itself, but hands the writer one bounded chore at a time.

mod copy;
mod plan;
mod scrub;

use std::sync::Arc;
use std::time::Instant;

use moorline_model::GroupId;

use self::plan::{Planner, Task};
use self::scrub::Scrub;
use crate::error::Result;
use crate::format::{Place, Record, SegmentId};
use crate::index::Index;
use crate::limits::{COPY_STEP_RECORDS, TICK};
use crate::state::{Phase, Shared, State};

pub enum Chore {
    Release(Vec<SegmentId>),
    Roll(SegmentId),
    /// Records to write anew. They were chosen by the group's snapshot at `snapshot`.
    CopyForward {
        group: GroupId,
        snapshot: Place,
        records: Vec<Record>,
    },
    /// An empty batch, whose header records that the one before it was synced.
    Vouch,
}

impl Chore {
    pub fn into_records(self, index: &Index) -> Vec<Record> {
        let current = |group| index.groups.get(&group).and_then(|group| group.marks.snapshot);
        match self {
            Self::Release(segments) => segments.into_iter().map(|segment| Record::Release { segment }).collect(),
            // A copy of an old snapshot must not follow a newer one.
            Self::CopyForward { group, snapshot, records } if current(group) == Some(snapshot) => records,
            Self::CopyForward { .. } | Self::Roll(_) | Self::Vouch => Vec::new(),
        }
    }
}

pub struct Upkeep {
    shared: Arc<Shared>,
    planner: Planner,
    scrub: Scrub,
    syncs_at_last_tick: u64,
}

fn has_work(state: &State) -> bool {
    state.failure.is_none() && (!state.released.is_empty() || state.review_due && !state.awaiting_chore)
}

impl Upkeep {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { planner: Planner::new(shared.segment_bytes), shared, scrub: Scrub::default(), syncs_at_last_tick: 0 }
    }

    pub fn run(mut self) {
        let mut next_tick = Instant::now() + TICK;
        loop {
            let mut state = self.shared.state.lock();
            if state.phase != Phase::Open {
                return;
            }
            if !has_work(&state) {
                self.shared.wake_upkeep.wait_until(&mut state, next_tick);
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
        let syncs = self.shared.status.lock().syncs;
        let quiet = std::mem::replace(&mut self.syncs_at_last_tick, syncs) == syncs;
        let state = self.shared.state.lock();
        if state.failure.is_some() {
            return;
        }
        let vouch = quiet && state.unvouched && !state.awaiting_chore;
        drop(state);
        if vouch {
            self.hand_over(Chore::Vouch);
        }
        if let Err(error) = self.shared.measure_space().and_then(|()| self.scrub.tick(&self.shared)) {
            self.shared.fail(&error);
        }
    }

    fn reclaim(&mut self) -> Result<()> {
        let shared = &*self.shared;
        let space = shared.status.lock().space;
        let mut state = shared.state.lock();
        if let Some(segment) = state.released.pop() {
            drop(state);
            shared.folder.remove_segment(segment.id)?;
            shared.status.lock().disk_bytes -= u64::from(segment.length);
            return shared.measure_space();
        }
        let Some(task) = self.planner.next_task(&state.index, space) else {
            state.review_due = false;
            return Ok(());
        };
        // Only this thread releases segments, so those that it reads cannot vanish.
        let chore = match task {
            Task::Release(segments) => {
                drop(state);
                Chore::Release(segments)
            }
            Task::Roll(segment) => {
                drop(state);
                Chore::Roll(segment)
            }
            Task::Weigh(segment) => {
                let holdings: Vec<_> = copy::holdings(&state.index, segment.id, usize::MAX).collect();
                drop(state);
                self.planner.weighed(segment.id, copy::weigh(&shared.folder, segment, &holdings)?);
                return Ok(());
            }
            Task::CopyForward(segment) => {
                let holding = copy::holdings(&state.index, segment.id, COPY_STEP_RECORDS).next();
                drop(state);
                copy::step(&shared.folder, segment, holding.expect("a segment that is needed holds something"))?
            }
        };
        self.hand_over(chore);
        Ok(())
    }

    fn hand_over(&self, chore: Chore) {
        let mut state = self.shared.state.lock();
        (state.chore, state.awaiting_chore) = (Some(chore), true);
        self.shared.wake_writer.notify_one();
    }
}
