//! Frees memory while it is full.
//!
//! If every connection with half a message simply waited, none would finish. So the one that holds most gets a turn,
//! in which it is read regardless. Halving what it holds ends the turn; failing to closes it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use moorline_runtime::now;
use rustc_hash::FxHashMap;

use super::account::{AccountId, AccountState};
use super::{Level, Memory};
use crate::limits::{CLOSE_TIMEOUT, MEMORY_CHECK_PERIOD, MEMORY_TURN};

#[derive(Default)]
pub(super) struct MemoryMonitor {
    /// Whose turn it is, and until when.
    turn: Option<(Arc<AccountState>, Instant)>,
    /// Those that have been told to close, and when they will have.
    leaving: Vec<(Arc<AccountState>, Instant)>,
    /// Since when no one has been read.
    critical_since: Option<Instant>,
    /// Whether the room that came free last went to half-received messages, and not to the wait queue.
    readers_went_first: bool,
}

impl Memory {
    pub async fn watch(self: Arc<Self>) {
        let mut monitor = MemoryMonitor::default();
        loop {
            self.wake_monitor.notified().await;
            while monitor.tick(&self, now()) {
                tokio::time::sleep(MEMORY_CHECK_PERIOD).await;
            }
        }
    }
}

impl MemoryMonitor {
    /// Returns whether there is more to do.
    pub fn tick(&mut self, memory: &Memory, now: Instant) -> bool {
        // A wait queue that empties during this tick may leave publishers to be woken in the next.
        let had_queue = !memory.queue_is_idle();
        memory.expire_reservations(now);
        let (accounts, level) = (memory.accounts.lock(), memory.level());
        self.wake(memory, &accounts, now);
        self.leaving.retain(|(state, gone_by)| now < *gone_by && state.is_leaving());
        self.critical_since = (level == Level::Critical).then(|| self.critical_since.unwrap_or(now));
        // Syncs free the unconfirmed, and a connection that waits for them is not to blame.
        let awaits_syncs = memory.unconfirmed_bytes.load(Relaxed) > memory.budgets.traffic_bytes / 2;
        let is_needed = level >= Level::Full && !awaits_syncs;
        if let Some((state, _)) = self.turn.take_if(|(state, _)| !is_needed || state.turn_peak_bytes.load(SeqCst) == 0)
        {
            state.turn_peak_bytes.store(0, SeqCst);
        }
        if let Some((state, _)) = self.turn.take_if(|(_, until)| now >= *until) {
            self.evict(state, now);
        }

        let going: usize = self.leaving.iter().map(|(state, _)| held_by(state)).sum();
        let mut staying = memory.traffic.pool.used().saturating_sub(going);
        let stays = |state: &&Arc<AccountState>| !self.leaving.iter().any(|(leaving, _)| Arc::ptr_eq(leaving, state));
        let holders = accounts.values().filter(|state| held_by(state) > 0).filter(stays);
        if let Some(since) = self.critical_since {
            // The unconfirmed count against those who stay only once the syncs have had their time.
            let is_overdue = now >= since + MEMORY_TURN;
            let level_with = |held| if is_overdue { memory.level_at(held) } else { memory.level_of(held) };
            let mut holders: Vec<_> = holders.map(|state| (held_by(state), state.clone())).collect();
            holders.sort_by_cached_key(|(held, state)| (memory.traffic.is_light(&state.traffic), Reverse(*held)));
            for (held, state) in holders {
                if staying <= memory.budgets.traffic_bytes || level_with(staying) < Level::Critical {
                    break;
                }
                staying = staying.saturating_sub(held);
                self.evict(state, now);
            }
        } else if is_needed
            && self.turn.is_none()
            && memory.level_at(staying) >= Level::Full
            && let Some(state) = holders.max_by_key(|state| held_by(state))
        {
            state.turn_peak_bytes.store(held_by(state), SeqCst);
            state.waker.wake();
            self.turn = Some((state.clone(), now + MEMORY_TURN));
        }
        level >= Level::Full || had_queue || !memory.queue_is_idle()
    }

    /// Wakes those who may go on. Either direction could fill all the room, so they have it by turns.
    fn wake(&mut self, memory: &Memory, accounts: &FxHashMap<AccountId, Arc<AccountState>>, now: Instant) {
        if memory.level() < Level::Full {
            self.readers_went_first = !self.readers_went_first
                && !memory.owes_queue()
                && accounts.values().any(|state| state.awaits_room.load(SeqCst));
            while !self.readers_went_first
                && let Some(state) = memory.reserve_for_next(now).and_then(|id| accounts.get(&id))
            {
                state.has_reservation.store(true, SeqCst);
                state.waker.wake();
            }
        }
        for id in memory.release_light(|id| accounts.get(&id).map(|state| &state.traffic)) {
            accounts[&id].has_reservation.store(true, SeqCst);
            accounts[&id].waker.wake();
        }
        let level = memory.level();
        let has_room = level < Level::Full && !memory.owes_queue();
        for state in accounts.values() {
            let may_read =
                (has_room || memory.traffic.fits_reserve(&state.traffic, 0)) && state.awaits_room.swap(false, SeqCst);
            if may_read | (level < Level::Critical && state.awaits_end_of_critical.swap(false, SeqCst)) {
                state.waker.wake();
            }
        }
    }

    fn evict(&mut self, state: Arc<AccountState>, now: Instant) {
        state.turn_peak_bytes.store(0, SeqCst);
        state.evicted_for_bytes.store(held_by(&state), SeqCst);
        state.waker.wake();
        self.leaving.push((state, now + CLOSE_TIMEOUT));
    }
}

fn held_by(state: &AccountState) -> usize {
    state.traffic.held()
}
