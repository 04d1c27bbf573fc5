//! The group that lives in memory: its entries commit at once, and its bodies are held within a budget.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use moorline_model::{Bodies, BodyRange, EntryIndex};
use moorline_queue::limits::MESSAGE_OVERHEAD_BYTES;
use moorline_queue::{Command, GroupState};
use parking_lot::Mutex;

use super::leader::Leader;
use super::{Group, MEMORY_GROUP, Shared, Store, stamped};
use crate::limits::{HOUSEKEEPING_PERIOD, MEMORY_GROUP_BYTES, SWEEP_AFTER_BYTES};

/// What holding a batch takes, besides its messages.
const BATCH_OVERHEAD_BYTES: u64 = 160;

#[derive(Default)]
pub(super) struct MemoryStore {
    /// By entry and first ordinal.
    batches: BTreeMap<(EntryIndex, u32), Bodies>,
    next_entry: u64,
    swept_at_entry: u64,
    kept_bytes: u64,
    added_bytes: u64,
}

impl Group {
    pub(crate) fn in_memory(boot: u64) -> Self {
        let mut leader = Leader::default();
        leader.take_over(boot);
        Self(Arc::new(Shared { id: MEMORY_GROUP, leader: Mutex::new(leader), store: Store::Memory(Mutex::default()) }))
    }

    /// Frees what consumers have taken, when no new messages come to prompt that.
    pub(crate) async fn sweep_periodically(self) {
        let Store::Memory(store) = &self.0.store else { return };
        loop {
            tokio::time::sleep(HOUSEKEEPING_PERIOD).await;
            let (mut leader, mut store) = (self.0.leader.lock(), store.lock());
            if store.swept_at_entry != store.next_entry {
                store.sweep(&mut leader.state);
            }
        }
    }
}

/// Applies the next proposal.
pub(super) fn commit(leader: &mut Leader, store: &Mutex<MemoryStore>) {
    let proposal = leader.dispatcher.take_proposal();
    let entry = store.lock().append(&proposal.commands, &proposal.batches);
    leader.apply(entry, &stamped(proposal.commands), &proposal.batches);
    leader.post_syncs(proposal.syncs);
    let mut store = store.lock();
    if store.added_bytes > SWEEP_AFTER_BYTES.max(store.kept_bytes / 8) {
        store.sweep(&mut leader.state);
    }
}

impl MemoryStore {
    pub fn bodies(&self, entry: EntryIndex, ordinal: u32) -> Option<(u32, Bodies)> {
        let (&(_, first), batch) = self.batches.range((entry, 0)..=(entry, ordinal)).next_back()?;
        (ordinal - first < batch.len()).then(|| (first, batch.clone()))
    }

    fn append(&mut self, commands: &[Command], batches: &[Bodies]) -> EntryIndex {
        let (entry, mut ordinal) = (EntryIndex(self.next_entry), 0);
        self.next_entry += 1;
        for batch in batches {
            self.batches.insert((entry, ordinal), batch.clone());
            self.added_bytes += weight(batch);
            ordinal += batch.len();
        }
        for command in commands {
            if let Command::Enqueue { routes, .. } = command {
                self.added_bytes += routes.len() as u64 * MESSAGE_OVERHEAD_BYTES;
            }
        }
        entry
    }

    /// Drops the bodies that no queue needs, and rations the queues if too much is left.
    fn sweep(&mut self, state: &mut GroupState) {
        let live = state.live_bodies();
        for ((entry, first), batch) in mem::take(&mut self.batches) {
            let end = first + batch.len();
            let before = |range: &BodyRange| (range.entry, range.ordinals.end) <= (entry, first);
            let needed = live[live.partition_point(before)..]
                .iter()
                .take_while(|range| range.entry == entry && range.ordinals.start < end)
                .map(|range| range.ordinals.start.max(first) - first..range.ordinals.end.min(end) - first);
            let needed_bytes: usize = needed.clone().flatten().map(|position| batch.get(position).len() + 1).sum();
            if needed_bytes > batch.data().len() / 2 {
                self.batches.insert((entry, first), batch);
            } else {
                self.batches.extend(needed.map(|part| ((entry, first + part.start), batch.copy_of(part))));
            }
        }
        self.kept_bytes = self.batches.values().map(weight).sum::<u64>() + state.footprint_bytes();
        (self.added_bytes, self.swept_at_entry) = (0, self.next_entry);
        // Each queue's share is cut from the room that is left. Stuck subscribers, however many, stop growing before
        // that runs out, and one that keeps up needs next to none.
        let room = MEMORY_GROUP_BYTES.saturating_sub(self.kept_bytes);
        state.ration((room < MEMORY_GROUP_BYTES / 2).then_some(room / 2));
    }
}

fn weight(batch: &Bodies) -> u64 {
    batch.data().len() as u64 + u64::from(batch.len()) * size_of::<u32>() as u64 + BATCH_OVERHEAD_BYTES
}
