//! The ids that a queue has lately stored, each with its time of arrival.
//!
//! It is a copy-on-write B+ tree of two levels. Sorted ids share their beginnings, so a counter takes a few bytes, and
//! no table of hashes has to stand beside them. An id that has left the window is ignored until a sweep frees it.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::id_leaf::{Leaf, LeafWriter, prefix_of};
use crate::limits::{SWEEP_DELAY_MS, SWEPT_BRANCHES};

/// Times are kept in ticks, rounded up, so that no id leaves early. Both of these are part of the format.
const TICK_MS: u64 = 128;
const BRANCH_LEAVES: usize = 256;

const LOOKAHEAD_IDS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Arc<Branch>>", into = "Vec<Arc<Branch>>")]
pub(crate) struct IdWindow {
    /// In order of id.
    branches: Vec<Arc<Branch>>,
    oldest_tick: Option<u64>,
    count: u64,
    bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Branch {
    /// There is at least one.
    leaves: Vec<Leaf>,
    /// None of its ids is older.
    oldest_tick: u64,
}

/// Of a branch, and of a leaf in that.
type Position = (usize, usize);

/// What carries over from one id of a batch to the next.
struct Adding<'a> {
    unix_ms: u64,
    window_ms: u64,
    /// The last id's leaf, and the id with where its entry ends. The next id is often just above it.
    last: Option<(Position, (&'a [u8], usize))>,
    buffer: Vec<u8>,
}

fn has_left(tick: u64, unix_ms: u64, window_ms: u64) -> bool {
    (tick * TICK_MS).saturating_add(window_ms) < unix_ms
}

impl IdWindow {
    pub fn is_empty(&self) -> bool {
        self.branches.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn footprint_bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds `ids` up to the first that is in the window already. Returns how many it added.
    pub fn add_new<'a>(&mut self, mut ids: impl Iterator<Item = &'a [u8]>, unix_ms: u64, window_ms: u64) -> usize {
        let (mut adding, mut added, mut step_ids) =
            (Adding { unix_ms, window_ms, last: None, buffer: Vec::new() }, 0, 1);
        let mut step = Vec::<(&[u8], Position)>::new();
        // Random ids each wait for memory. Finding several leaves before reading any lets those waits overlap.
        loop {
            let mut last = step.last().map_or((0, 0), |&(_, position)| position);
            step.clear();
            for id in ids.by_ref().take(step_ids) {
                last = self.locate(id, last).unwrap_or_default();
                step.push((id, last));
            }
            step.chunk_by(|a, b| a.1 == b.1).filter_map(|alike| self.leaf(alike[0].1)).for_each(Leaf::touch);
            let new = step.iter().take_while(|&&(id, position)| self.add(id, position, &mut adding)).count();
            added += new;
            if new < step_ids {
                return added;
            }
            step_ids = LOOKAHEAD_IDS.min(2 * step_ids);
        }
    }

    /// Takes back an id whose message was refused.
    pub fn remove(&mut self, id: &[u8]) {
        let Some((branch, leaf)) = self.locate(id, (0, 0)) else { return };
        let mut writer = LeafWriter::new();
        self.branches[branch].leaves[leaf].for_each(|other, tick| {
            if other != id {
                writer.push(other, tick);
            }
        });
        self.replace(branch, leaf..leaf + 1, writer.finish());
    }

    /// A sweep waits until it can free more than a few ids.
    pub fn next_sweep_unix_ms(&self, window_ms: u64) -> Option<u64> {
        self.oldest_tick.map(|tick| sweep_unix_ms(tick, window_ms))
    }

    /// Frees the ids that have left the window, from a few of the branches that are due.
    pub fn sweep(&mut self, unix_ms: u64, window_ms: u64) {
        let is_due = |tick| sweep_unix_ms(tick, window_ms) <= unix_ms;
        if !self.oldest_tick.is_some_and(is_due) {
            return;
        }
        for _ in 0..SWEPT_BRANCHES {
            let Some(index) = self.branches.iter().position(|branch| is_due(branch.oldest_tick)) else { break };
            let (mut writer, mut oldest_tick, branch) =
                (LeafWriter::new(), u64::MAX, Arc::make_mut(&mut self.branches[index]));
            for leaf in &branch.leaves {
                leaf.for_each(|id, tick| {
                    if !has_left(tick, unix_ms, window_ms) {
                        writer.push(id, tick);
                        oldest_tick = oldest_tick.min(tick);
                    }
                });
            }
            branch.oldest_tick = oldest_tick;
            let all = 0..branch.leaves.len();
            self.replace(index, all, writer.finish());
        }
        self.find_oldest();
    }

    fn add<'a>(&mut self, id: &'a [u8], guess: Position, adding: &mut Adding<'a>) -> bool {
        let Adding { unix_ms, window_ms, .. } = *adding;
        let tick = unix_ms.div_ceil(TICK_MS);
        let Some((index, place_of_leaf)) = self.locate(id, guess) else {
            let mut writer = LeafWriter::new();
            writer.push(id, tick);
            *self = vec![Arc::new(Branch { leaves: writer.finish(), oldest_tick: tick })].into();
            return true;
        };
        let known = adding.last.filter(|&(position, _)| position == (index, place_of_leaf)).map(|(_, entry)| entry);
        let place = self.branches[index].leaves[place_of_leaf].find(id, known);
        if place.time.is_some_and(|first| !has_left(first, unix_ms, window_ms)) {
            return false;
        }
        let branch = Arc::make_mut(&mut self.branches[index]);
        // A new leader's clock may be behind.
        branch.oldest_tick = branch.oldest_tick.min(tick);
        self.oldest_tick = self.oldest_tick.min(Some(tick));
        let leaf = &mut branch.leaves[place_of_leaf];
        let before = totals(slice::from_ref(leaf));
        let end = leaf.put(id, tick, &place, &mut adding.buffer);
        let after = totals(slice::from_ref(leaf));
        let halves = leaf.is_overfull().then(|| LeafWriter::halves_of(leaf));
        self.recount(before, after);
        adding.last = halves.is_none().then_some(((index, place_of_leaf), (id, end)));
        halves.into_iter().for_each(|halves| self.replace(index, place_of_leaf..place_of_leaf + 1, halves));
        true
    }

    fn leaf(&self, (branch, leaf): Position) -> Option<&Leaf> {
        self.branches.get(branch)?.leaves.get(leaf)
    }

    /// The leaf in which an id is, or belongs. It tries `guess` and the next leaf first.
    fn locate(&self, id: &[u8], guess: Position) -> Option<Position> {
        let prefix = prefix_of(id);
        let is_before = |leaf: &Leaf| leaf.starts_at_or_before(id, prefix);
        if self.leaf(guess).is_some_and(is_before) {
            let next = |(branch, leaf): Position| {
                if self.leaf((branch, leaf + 1)).is_some() { (branch, leaf + 1) } else { (branch + 1, 0) }
            };
            let is_last_before = |&position: &Position| !self.leaf(next(position)).is_some_and(is_before);
            if let Some(position) = [guess, next(guess)].into_iter().find(is_last_before) {
                return Some(position);
            }
        }
        let branch = self.branches.partition_point(|branch| is_before(&branch.leaves[0])).saturating_sub(1);
        Some((branch, self.branches.get(branch)?.leaves.partition_point(is_before).saturating_sub(1)))
    }

    /// Replaces some leaves of a branch, and then splits or removes it if need be.
    fn replace(&mut self, index: usize, old: Range<usize>, new: Vec<Leaf>) {
        self.recount(totals(&self.branches[index].leaves[old.clone()]), totals(&new));
        let branch = Arc::make_mut(&mut self.branches[index]);
        branch.leaves.splice(old, new);
        if branch.leaves.is_empty() {
            self.branches.remove(index);
            self.find_oldest();
        } else if branch.leaves.len() >= BRANCH_LEAVES {
            let second = Branch { leaves: branch.leaves.split_off(branch.leaves.len() / 2), ..*branch };
            branch.leaves.shrink_to_fit();
            self.branches.insert(index + 1, Arc::new(second));
        }
    }

    fn recount(&mut self, before: (u64, u64), after: (u64, u64)) {
        (self.count, self.bytes) = (self.count + after.0 - before.0, self.bytes + after.1 - before.1);
    }

    fn find_oldest(&mut self) {
        self.oldest_tick = self.branches.iter().map(|branch| branch.oldest_tick).min();
    }
}

fn sweep_unix_ms(tick: u64, window_ms: u64) -> u64 {
    let delay_ms = (window_ms / 16).clamp(*SWEEP_DELAY_MS.start(), *SWEEP_DELAY_MS.end());
    (tick * TICK_MS + delay_ms).saturating_add(window_ms)
}

/// Their ids, and their bytes.
fn totals(leaves: &[Leaf]) -> (u64, u64) {
    leaves.iter().fold((0, 0), |(count, bytes), leaf| (count + leaf.count(), bytes + leaf.footprint_bytes()))
}

impl From<Vec<Arc<Branch>>> for IdWindow {
    fn from(branches: Vec<Arc<Branch>>) -> Self {
        let mut window = Self::default();
        branches.iter().for_each(|branch| window.recount((0, 0), totals(&branch.leaves)));
        window.branches = branches;
        window.find_oldest();
        window
    }
}

impl From<IdWindow> for Vec<Arc<Branch>> {
    fn from(window: IdWindow) -> Self {
        window.branches
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};
    use std::iter;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const WINDOW_MS: u64 = 100 * TICK_MS;

    proptest! {
        #[test]
        fn it_answers_as_a_map_does(steps in vec((vec(0..3u8, 0..7), 0..2u64, 0..8u8), 0..1500)) {
            let (mut window, mut model, mut now) = (IdWindow::default(), BTreeMap::new(), 0);
            for (id, ticks, choice) in steps {
                now += ticks * TICK_MS * u64::from(choice < 2);
                window.sweep(now, WINDOW_MS);
                if choice == 7 {
                    window.remove(&id);
                    model.remove(&id);
                } else {
                    let is_new = model.get(&id).is_none_or(|first| first + WINDOW_MS < now);
                    prop_assert_eq!(window.add_new(iter::once(&id[..]), now, WINDOW_MS), usize::from(is_new));
                    model.extend(is_new.then_some((id, now)));
                }
            }
            prop_assert_eq!(&window, &IdWindow::from(window.branches.clone()));
        }

        #[test]
        fn a_batch_is_added_up_to_its_first_repeat(batches in vec(vec(vec(0..4u8, 0..7), 0..40), 0..60), sorts: bool) {
            let (mut window, mut model) = (IdWindow::default(), BTreeSet::new());
            for mut ids in batches {
                if sorts {
                    ids.sort();
                }
                let new = ids.iter().take_while(|&id| model.insert(id.clone())).count();
                prop_assert_eq!(window.add_new(ids.iter().map(Vec::as_slice), 0, WINDOW_MS), new);
            }
            prop_assert_eq!(window.count(), model.len() as u64);
            prop_assert!(model.iter().all(|id| window.add_new(iter::once(&id[..]), 0, WINDOW_MS) == 0));
        }
    }

    #[test]
    fn many_ids_are_small_and_are_freed_in_steps() {
        let ids = Vec::from_iter((0..150_000u64).map(|n| format!("order-{}", n * 7919 % 150_000)));
        let (mut window, bytes) = (IdWindow::default(), || ids.iter().map(String::as_bytes));
        assert_eq!(window.add_new(bytes(), 0, WINDOW_MS), ids.len());
        assert!(bytes().all(|id| window.add_new(iter::once(id), WINDOW_MS, WINDOW_MS) == 0));
        assert!(window.footprint_bytes() < 8 * window.count(), "{} bytes", window.footprint_bytes());
        let sweeps =
            iter::from_fn(|| window.next_sweep_unix_ms(WINDOW_MS).map(|due| window.sweep(due, WINDOW_MS))).count();
        assert!(sweeps > 1);
        assert_eq!(window, IdWindow::default());
    }
}
