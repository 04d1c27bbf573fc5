//! A seeded mix of everything that Raft groups do to the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use fastrand::Rng;
use moorline_model::{Bodies, EntryIndex, GroupId};
use parking_lot::Mutex;

use super::model::{GROUPS, GroupModel, Model, Operation};
use super::rig::Rig;
use crate::{Config, Entry, Log};

/// Small enough that a short run rolls, evicts and reclaims many times.
pub const CONFIG: Config = Config { segment_bytes: 1200, cache_bytes: 2000 };

/// The calls made since the log was opened, and how many of them were confirmed.
pub struct History {
    start: Model,
    calls: Vec<(GroupId, Operation)>,
    outcomes: Arc<Mutex<Vec<bool>>>,
    pub latest: Model,
}

impl History {
    pub fn new(start: Model) -> Self {
        Self { latest: start.clone(), start, calls: Vec::new(), outcomes: Arc::default() }
    }

    /// The log must be as it was after some call, and not before the last confirmed one. Returns that state.
    pub fn check_recovered(&self, log: &Log) -> Result<Model, String> {
        let confirmed = self.outcomes.lock().iter().rposition(|&synced| synced).map_or(0, |last| last + 1);
        let mut model = self.start.clone();
        let mut faults = Vec::new();
        for made in 0..=self.calls.len() {
            if made >= confirmed {
                match model.check(log) {
                    Ok(()) => return Ok(model),
                    Err(fault) => faults.push(format!("after call {made}, group {fault}")),
                }
            }
            if let Some((group, operation)) = self.calls.get(made) {
                model.0.entry(*group).or_default().apply(operation.clone());
            }
        }
        Err(faults.join("\n"))
    }

    fn call(&mut self, log: &Log, group: GroupId, operation: Operation) {
        self.latest.0.entry(group).or_default().apply(operation.clone());
        let (outcomes, number) = (self.outcomes.clone(), self.calls.len());
        self.calls.push((group, operation.clone()));
        let done = move |outcome: Result<_, _>| {
            let mut outcomes = outcomes.lock();
            assert_eq!(outcomes.len(), number, "callbacks come in order");
            assert!(outcome.is_err() || outcomes.last() != Some(&false), "nothing succeeds after a failure");
            outcomes.push(outcome.is_ok());
        };
        operation.submit(log, group, Box::new(done));
    }
}

pub struct Workload {
    rng: Rng,
    pub history: History,
}

impl Workload {
    pub fn new(seed: u64, start: Model) -> Self {
        Self { rng: Rng::with_seed(seed), history: History::new(start) }
    }

    /// Mixes calls with steps of the writer and of upkeep, until the disk fails or the steps are done.
    pub fn run(&mut self, rig: &mut Rig, steps: usize) {
        let failures = Arc::new(AtomicUsize::new(0));
        let counter = failures.clone();
        rig.log.on_failure(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
        for _ in (0..steps).take_while(|_| failures.load(Ordering::Relaxed) == 0) {
            match self.rng.u8(..40) {
                0..16 => self.call(&rig.log),
                16..24 => _ = rig.writer.step(),
                24..27 => rig.overtake_chore(),
                27..39 => _ = rig.upkeep.step(),
                _ => rig.upkeep.tick(),
            }
        }
    }

    /// Makes one call, or a snapshot and its purge.
    pub fn call(&mut self, log: &Log) {
        // The slow group pins old segments, so that later ones go first.
        let group = GROUPS[[0, 0, 0, 0, 1, 1, 1, 2][self.rng.usize(..8)]];
        let empty = GroupModel::default();
        let operations = choose(&mut self.rng, self.history.latest.0.get(&group).unwrap_or(&empty));
        operations.into_iter().for_each(|operation| self.history.call(log, group, operation));
    }
}

fn choose(rng: &mut Rng, model: &GroupModel) -> Vec<Operation> {
    let (first, next) = (model.first_unpurged(), model.next_index());
    match rng.u8(..20) {
        0..10 => vec![Operation::Append((next..next + rng.u64(1..4)).map(|index| entry(rng, index)).collect())],
        10..12 => vec![Operation::Vote(bytes(rng, 10))],
        12..14 => {
            // As in Raft, what a snapshot covers is never truncated.
            let lowest = model.live.last().map_or(0, |&(index, _)| index + 1).max(first);
            vec![Operation::TruncateAfter(rng.u64(lowest..=next).checked_sub(1))]
        }
        _ => {
            let through = rng.u64(next.saturating_sub(2).max(first)..next + 2);
            let old = model.live.iter().copied().filter(|&(index, _)| index < first && rng.u8(..8) > 0);
            let mut live: std::collections::BTreeSet<_> = old.collect();
            let keep_one_in = [1, 3, 8][rng.usize(..3)];
            live.extend(model.unpurged_bodies().filter(|_| rng.u8(..keep_one_in) == 0));
            let mut operations = vec![Operation::Snapshot(bytes(rng, 60), live)];
            operations.extend((rng.u8(..6) > 0).then(|| Operation::Purge(through, bytes(rng, 6))));
            operations
        }
    }
}

fn entry(rng: &mut Rng, index: u64) -> Entry {
    let batch = |rng: &mut Rng| (0..rng.u8(..4)).map(|_| bytes(rng, 50)).collect::<Bodies>();
    Entry { index: EntryIndex(index), head: bytes(rng, 12), batches: (0..rng.u8(..4)).map(|_| batch(rng)).collect() }
}

fn bytes(rng: &mut Rng, most: usize) -> Bytes {
    let mut bytes = vec![0; rng.usize(..=most)];
    rng.fill(&mut bytes);
    bytes.into()
}
