//! The connections that wait for room to send a large message, first come, first served.
//!
//! One that waits keeps no copy of its message. So its room is set aside while it fetches that again, or whoever came
//! next would take it. Publishers would take it too, so they wait until the line has had as many bytes as they did.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use moorline_amqp::limits::SMALL_MESSAGE_BYTES;
use rustc_hash::FxHashMap;

use super::account::AccountId;
use super::{Level, Memory};
use crate::limits::ROOM_PROMISE;

#[derive(Default)]
pub(super) struct Line {
    /// With the size of each one's message.
    waiting: VecDeque<(AccountId, usize)>,
    promises: FxHashMap<AccountId, Promise>,
}

struct Promise {
    bytes: usize,
    until: Instant,
}

impl Memory {
    /// Counts the bytes as traffic, or else puts the account in line.
    pub(super) fn take_or_wait(&self, account: AccountId, bytes: usize) -> bool {
        let mut line = self.line.lock();
        let promised = line.promises.remove(&account).map_or(0, |promise| promise.bytes);
        let is_taken = promised >= bytes || (line.waiting.is_empty() && self.level() < Level::Full);
        if is_taken {
            self.traffic_bytes.fetch_add(bytes, Relaxed);
        } else {
            line.waiting.push_back((account, bytes));
            self.alarm.notify_one();
        }
        self.promised_bytes.fetch_sub(promised, Relaxed);
        is_taken
    }

    /// Takes note of messages of these sizes that have been received.
    pub fn note_published(&self, sizes: impl Iterator<Item = usize>) {
        // Up to this size a message can arrive without having waited, and so could run up the debt for ever.
        let large_bytes: usize = sizes.filter(|&bytes| bytes > 2 * SMALL_MESSAGE_BYTES).sum();
        if large_bytes > 0 {
            self.change_debt(&self.line.lock(), |owed| owed + large_bytes);
        }
    }

    #[inline]
    pub(super) fn owes_line(&self) -> bool {
        self.owed_bytes.load(Relaxed) > 0
    }

    /// Nothing is owed to an empty line.
    fn change_debt(&self, line: &Line, change: impl FnOnce(usize) -> usize) {
        self.owed_bytes.store(if line.waiting.is_empty() { 0 } else { change(self.owed_bytes.load(Relaxed)) }, Relaxed);
    }

    /// Sets room aside for the first in line, if there is any.
    pub(super) fn promise_next(&self, now: Instant) -> Option<AccountId> {
        let mut line = self.line.lock();
        let (account, bytes) = line.waiting.pop_front_if(|_| self.level() < Level::Full)?;
        let replaced = line.promises.insert(account, Promise { bytes, until: now + ROOM_PROMISE });
        self.promised_bytes.fetch_add(bytes.wrapping_sub(replaced.map_or(0, |promise| promise.bytes)), Relaxed);
        self.change_debt(&line, |owed| owed.saturating_sub(bytes));
        Some(account)
    }

    /// A connection may have no use for its room any more, as when its link has gone.
    pub(super) fn expire_promises(&self, now: Instant) {
        for (_, promise) in self.line.lock().promises.extract_if(|_, promise| now >= promise.until) {
            self.promised_bytes.fetch_sub(promise.bytes, Relaxed);
        }
    }

    pub(super) fn leave_line(&self, account: AccountId) {
        let mut line = self.line.lock();
        line.waiting.retain(|&(waiting, _)| waiting != account);
        self.change_debt(&line, |owed| owed);
        self.promised_bytes.fetch_sub(line.promises.remove(&account).map_or(0, |promise| promise.bytes), Relaxed);
    }

    pub(super) fn line_is_idle(&self) -> bool {
        let line = self.line.lock();
        line.waiting.is_empty() && line.promises.is_empty()
    }
}
