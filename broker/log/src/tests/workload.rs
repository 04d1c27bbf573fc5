//! A seeded mix of everything that Raft groups do to the log.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use fastrand::Rng;
use moorline_model::{Bodies, EntryIndex, GroupId};
use parking_lot::Mutex;

use super::model::{GROUPS, GroupModel, Imported, Model, Operation, bodies};
use super::rig::Rig;
use crate::{Config, Entry, Import, Log};

/// Small enough that a short run rolls, evicts and reclaims many times.
pub const CONFIG: Config = Config { segment_bytes: 1200, cache_bytes: 2000, indexed_entries: 3 };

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
                model.apply(*group, operation.clone());
            }
        }
        Err(faults.join("\n"))
    }

    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.calls.iter().map(|(_, operation)| operation)
    }

    fn call(&mut self, log: &Log, group: GroupId, import: &mut Option<Import>, operation: Operation) {
        self.latest.apply(group, operation.clone());
        let (outcomes, number) = (self.outcomes.clone(), self.calls.len());
        self.calls.push((group, operation.clone()));
        let done = move |outcome: Result<_, _>| {
            let mut outcomes = outcomes.lock();
            assert_eq!(outcomes.len(), number, "callbacks come in order");
            assert!(outcome.is_err() || outcomes.last() != Some(&false), "nothing succeeds after a failure");
            outcomes.push(outcome.is_ok());
        };
        operation.submit(log, group, import, Box::new(done));
    }
}

pub struct Workload {
    rng: Rng,
    pub history: History,
    transfer: Option<Transfer>,
}

/// An import under way, and its calls that are still to be made.
struct Transfer {
    group: GroupId,
    import: Option<Import>,
    calls: VecDeque<Operation>,
}

impl Workload {
    pub fn new(seed: u64, start: Model) -> Self {
        Self { rng: Rng::with_seed(seed), history: History::new(start), transfer: None }
    }

    /// Mixes calls with steps of the writer and of maintenance, until the disk fails or the steps are done.
    pub fn run(&mut self, rig: &mut Rig, steps: usize) {
        let failures = Arc::new(AtomicUsize::new(0));
        let counter = failures.clone();
        rig.log.on_failure(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
        for _ in (0..steps).take_while(|_| failures.load(Ordering::Relaxed) == 0) {
            match self.rng.u8(..40) {
                0..16 => self.call(&rig.log),
                16..24 => _ = rig.writer.step(),
                24..27 => rig.overtake_maintenance(),
                // Two ticks in a row end a busy spell, during which copies to cold segments wait.
                27..31 if !rig.log.version().is_first() => {
                    (0..2).for_each(|_| rig.maintenance.tick());
                    (0..2).for_each(|_| _ = rig.maintenance.step());
                }
                27..39 => _ = rig.maintenance.step(),
                _ => rig.maintenance.tick(),
            }
        }
    }

    /// Makes one call, or a snapshot and its purge.
    pub fn call(&mut self, log: &Log) {
        // The slow group pins old segments, so that later ones go first.
        let group = GROUPS[[0, 0, 0, 0, 1, 1, 1, 2][self.rng.usize(..8)]];
        let empty = GroupModel::default();
        let model = self.history.latest.0.get(&group).unwrap_or(&empty);
        match (self.rng.u8(..20), self.transfer.take()) {
            (0..6, Some(transfer)) => self.continue_transfer(log, transfer),
            (0..2, None) => self.transfer = Some(Transfer { group, import: None, calls: import(&mut self.rng, model) }),
            (_, transfer) => {
                self.transfer = transfer;
                // Cold segments come about only where bodies are kept for long.
                let drop_one_in = if log.version().is_first() { 8 } else { 24 };
                for operation in choose(&mut self.rng, model, drop_one_in) {
                    self.history.call(log, group, &mut None, operation);
                }
            }
        }
    }

    /// An import belongs to the log that began it.
    pub fn abandon_transfer(&mut self) {
        self.transfer = None;
    }

    fn continue_transfer(&mut self, log: &Log, mut transfer: Transfer) {
        let Some(operation) = transfer.calls.pop_front().filter(|_| self.rng.u8(..12) > 0) else { return };
        let first_unpurged = self.history.latest.0.get(&transfer.group).map_or(0, GroupModel::first_unpurged);
        if !matches!(&operation, Operation::FinishImport(imported) if imported.through + 1 < first_unpurged) {
            self.history.call(log, transfer.group, &mut transfer.import, operation);
            self.transfer = (!transfer.calls.is_empty()).then_some(transfer);
        }
    }
}

/// The other member's entries differ from the group's own, so a body from the wrong lineage is noticed.
fn import(rng: &mut Rng, model: &GroupModel) -> VecDeque<Operation> {
    let through = model.next_index() + rng.u64(..6);
    let entries: Vec<_> = (through.saturating_sub(7)..=through).map(|index| entry(rng, index)).collect();
    let live: BTreeSet<_> = entries.iter().flat_map(bodies).map(|(id, _)| id).filter(|_| rng.u8(..3) > 0).collect();
    let stage = |entries: &[Entry]| {
        let part = |((index, ordinal), body)| (EntryIndex(index), ordinal, [body].into_iter().collect());
        Operation::Stage(entries.iter().flat_map(bodies).filter(|(id, _)| live.contains(id)).map(part).collect())
    };
    let mut calls: VecDeque<_> = entries.chunks(rng.usize(3..=8)).map(stage).collect();
    let (data, log_id) = (bytes(rng, 60), bytes(rng, 6));
    calls.push_back(Operation::FinishImport(Imported { data, through, log_id, entries, live }));
    calls
}

/// A snapshot drops one in `drop_one_in` of the bodies that the last one kept.
fn choose(rng: &mut Rng, model: &GroupModel, drop_one_in: u8) -> Vec<Operation> {
    let (first, next) = (model.first_unpurged(), model.next_index());
    match rng.u8(..21) {
        20 if rng.bool() => vec![Operation::Remove],
        0..10 => vec![Operation::Append((next..next + rng.u64(1..4)).map(|index| entry(rng, index)).collect())],
        10..12 => vec![Operation::Vote(bytes(rng, 10))],
        12..14 => {
            // As in Raft, what a snapshot covers is never truncated.
            let lowest = model.live.last().map_or(0, |&(index, _)| index + 1).max(first);
            vec![Operation::TruncateAfter(rng.u64(lowest..=next).checked_sub(1))]
        }
        _ => {
            let through = rng.u64(next.saturating_sub(2).max(first)..next + 2);
            let old = model.live.iter().copied().filter(|&(index, _)| index < first && rng.u8(..drop_one_in) > 0);
            let mut live: BTreeSet<_> = old.collect();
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
