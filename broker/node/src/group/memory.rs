//! The group that lives in memory: its entries commit at once, and its bodies are held within a budget.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use moorline_model::{Bodies, BodyRange, EntryIndex, QueueId};
use moorline_queue::limits::MESSAGE_OVERHEAD_BYTES;
use moorline_queue::{Command, GroupState, Head, Proposal};
use moorline_replication::limits::HOUSEKEEPING_PERIOD;
use moorline_runtime::unix_ms;
use tokio::time::Instant;

use super::Group;
use super::replica::instant_at;
use super::role::{Basis, GroupCore, Role};
use crate::limits::SWEEP_PARTS;

/// What holding a batch takes, besides its messages.
const BATCH_OVERHEAD_BYTES: u64 = 160;

#[derive(Default)]
pub(super) struct MemoryStore {
    /// By entry and first ordinal.
    batches: BTreeMap<(EntryIndex, u32), Bodies>,
    budget_bytes: u64,
    next_entry: u64,
    swept_at_entry: u64,
    /// What may be added before the next sweep, if that is more than its part of the budget.
    allowance_bytes: u64,
    added_bytes: u64,
}

impl Group {
    /// Makes this pod the group's home.
    pub(crate) fn keep_in_memory(&self, budget_bytes: u64) {
        self.lead_empty(Basis::Memory(MemoryStore { budget_bytes, ..MemoryStore::default() }));
    }

    pub(crate) fn set_namespace(&self, queue: QueueId, namespace: Arc<str>) {
        self.0.core.lock().state.set_namespace(queue, namespace);
    }

    pub(super) fn stand_in(&self) {
        if !self.is_standing_in() {
            self.lead_empty(Basis::StandIn);
        }
    }

    /// The home has started again. Requests wait for it, since it may have new queues.
    pub(crate) fn expect_home(&self) {
        if self.is_standing_in() {
            self.0.core.lock().resign();
        }
    }

    pub(crate) fn set_incarnations(&self, incarnations: &[u64]) {
        self.0.core.lock().direct(|leading, state| leading.set_incarnations(state, incarnations));
    }

    /// Keeps the queues' times, and frees what consumers have taken when no new messages come to prompt that.
    pub(crate) async fn run_memory_upkeep(&self) {
        let mut sweep_at = Instant::now() + HOUSEKEEPING_PERIOD;
        loop {
            let deadline = {
                let core = &mut *self.0.core.lock();
                core.direct(|_, _| {});
                if sweep_at <= Instant::now() {
                    sweep_at = Instant::now() + HOUSEKEEPING_PERIOD;
                    core.sweep_if(|store| store.swept_at_entry != store.next_entry);
                }
                core.leading().and_then(|leading| leading.dispatcher.next_deadline())
            };
            self.await_work(deadline.map(instant_at).into_iter().chain([sweep_at]).min()).await;
        }
    }

    fn is_standing_in(&self) -> bool {
        self.0.core.lock().leading().is_some_and(|leading| matches!(leading.basis, Basis::StandIn))
    }

    fn lead_empty(&self, basis: Basis) {
        let mut core = self.0.core.lock();
        core.resign();
        core.state = GroupState::in_memory_group();
        core.lead(basis, &[self.0.peers.own.incarnation], |_, _| {});
    }
}

impl GroupCore {
    pub(super) fn commit_in_memory(&mut self, Proposal { commands, batches, syncs, .. }: Proposal) {
        if !commands.is_empty() {
            let entry = match self.leading().map(|leading| &mut leading.basis) {
                Some(Basis::Memory(store)) => store.append(&commands, &batches),
                _ => EntryIndex(0),
            };
            self.apply(entry, None, &Head { unix_ms: unix_ms(), commands }, &batches);
        }
        self.post_syncs(syncs);
        self.sweep_if(|store| store.added_bytes > (store.budget_bytes / SWEEP_PARTS).max(store.allowance_bytes));
    }

    fn sweep_if(&mut self, is_due: impl Fn(&MemoryStore) -> bool) {
        if let Role::Leading(leading) = &mut self.role
            && let Basis::Memory(store) = &mut leading.basis
            && is_due(store)
        {
            store.sweep(&mut self.state);
        }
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

    /// Drops the bodies that no queue needs, and limits the queues if too much is left.
    fn sweep(&mut self, state: &mut GroupState) {
        let live = Vec::from_iter(state.live_bodies());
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
        let state_bytes = state.footprint_bytes();
        let kept_bytes = self.batches.values().map(weight).sum::<u64>() + state_bytes;
        (self.added_bytes, self.swept_at_entry) = (0, self.next_entry);
        // Each queue's share is cut from the room that is left. Stuck subscribers, however many, stop growing before
        // that runs out, and one that keeps up needs next to none.
        let room = self.budget_bytes.saturating_sub(kept_bytes);
        let is_short = room < self.budget_bytes / 2;
        state.share_memory(is_short.then_some(room));
        // A sweep accepted every queue, so with many of them it waits longer, as far as there is room to spare.
        self.allowance_bytes = (kept_bytes / 8).max(if is_short { 0 } else { state_bytes.min(room / 4) });
    }
}

fn weight(batch: &Bodies) -> u64 {
    batch.data().len() as u64 + u64::from(batch.len()) * size_of::<u32>() as u64 + BATCH_OVERHEAD_BYTES
}
