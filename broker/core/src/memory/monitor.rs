//! Frees memory while it is full.
//!
//! If every connection with half a message simply waited, none would finish. So the one that holds most gets a turn,
//! in which it is read regardless. Halving what it holds ends the turn; failing to closes it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::account::{AccountId, Books};
use super::{Level, Memory};
use crate::limits::{FAREWELL, MEMORY_PATROL, MEMORY_TURN};

#[derive(Default)]
pub(super) struct Warden {
    /// Whose turn it is, and until when.
    turn: Option<(Arc<Books>, Instant)>,
    /// Those that have been told to close, and when they will have.
    leaving: Vec<(Arc<Books>, Instant)>,
    /// Since when no one has been read.
    critical_since: Option<Instant>,
    /// Whether the room that came free last went to half-received messages, and not to the line.
    readers_went_first: bool,
}

impl Memory {
    pub async fn watch(self: Arc<Self>) {
        let mut warden = Warden::default();
        loop {
            self.alarm.notified().await;
            while warden.patrol(&self, Instant::now()) {
                tokio::time::sleep(MEMORY_PATROL).await;
            }
        }
    }
}

impl Warden {
    /// Returns whether there is more to do.
    pub fn patrol(&mut self, memory: &Memory, now: Instant) -> bool {
        // A line that empties during this patrol may leave publishers to be woken in the next.
        let had_line = !memory.line_is_idle();
        memory.expire_promises(now);
        let (accounts, level) = (memory.accounts.lock(), memory.level());
        self.wake(memory, &accounts, now);
        self.leaving.retain(|(books, gone_by)| now < *gone_by && books.is_leaving());
        self.critical_since = (level == Level::Critical).then(|| self.critical_since.unwrap_or(now));
        // Syncs free the unconfirmed, and a connection that waits for them is not to blame.
        let awaits_syncs = memory.unconfirmed_bytes.load(Relaxed) > memory.budgets.traffic_bytes / 2;
        let is_needed = level >= Level::Full && !awaits_syncs;
        if let Some((books, _)) = self.turn.take_if(|(books, _)| !is_needed || books.turn_peak_bytes.load(SeqCst) == 0)
        {
            books.turn_peak_bytes.store(0, SeqCst);
        }
        if let Some((books, _)) = self.turn.take_if(|(_, until)| now >= *until) {
            self.condemn(books, now);
        }

        let going: usize = self.leaving.iter().map(|(books, _)| held_by(books)).sum();
        let mut staying = memory.traffic_bytes.load(Relaxed).saturating_sub(going);
        let stays = |books: &&Arc<Books>| !self.leaving.iter().any(|(leaving, _)| Arc::ptr_eq(leaving, books));
        let holders = accounts.values().filter(|books| held_by(books) > 0).filter(stays);
        if let Some(since) = self.critical_since {
            // The unconfirmed count against those who stay only once the syncs have had their time.
            let is_overdue = now >= since + MEMORY_TURN;
            let level_with = |held| if is_overdue { memory.level_at(held) } else { memory.level_of(held) };
            let mut holders: Vec<_> = holders.map(|books| (held_by(books), books.clone())).collect();
            holders.sort_unstable_by_key(|(held, _)| Reverse(*held));
            for (held, books) in holders {
                if staying <= memory.budgets.traffic_bytes || level_with(staying) < Level::Critical {
                    break;
                }
                staying = staying.saturating_sub(held);
                self.condemn(books, now);
            }
        } else if is_needed
            && self.turn.is_none()
            && memory.level_at(staying) >= Level::Full
            && let Some(books) = holders.max_by_key(|books| held_by(books))
        {
            books.turn_peak_bytes.store(held_by(books), SeqCst);
            books.waker.wake();
            self.turn = Some((books.clone(), now + MEMORY_TURN));
        }
        level >= Level::Full || had_line || !memory.line_is_idle()
    }

    /// Wakes those who may go on. Either direction could fill all the room, so they have it by turns.
    fn wake(&mut self, memory: &Memory, accounts: &FxHashMap<AccountId, Arc<Books>>, now: Instant) {
        if memory.level() < Level::Full {
            self.readers_went_first = !self.readers_went_first
                && !memory.owes_line()
                && accounts.values().any(|books| books.awaits_room.load(SeqCst));
            while !self.readers_went_first
                && let Some(books) = memory.promise_next(now).and_then(|id| accounts.get(&id))
            {
                books.is_called.store(true, SeqCst);
                books.waker.wake();
            }
        }
        let level = memory.level();
        let has_room = level < Level::Full && !memory.owes_line();
        for books in accounts.values() {
            let may_read = has_room && books.awaits_room.swap(false, SeqCst);
            if may_read | (level < Level::Critical && books.awaits_relief.swap(false, SeqCst)) {
                books.waker.wake();
            }
        }
    }

    fn condemn(&mut self, books: Arc<Books>, now: Instant) {
        books.turn_peak_bytes.store(0, SeqCst);
        books.condemned_for_bytes.store(held_by(&books), SeqCst);
        books.waker.wake();
        self.leaving.push((books, now + FAREWELL));
    }
}

fn held_by(books: &Books) -> usize {
    books.traffic_bytes.load(Relaxed)
}
