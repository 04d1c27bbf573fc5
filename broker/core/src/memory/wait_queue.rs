//! The connections that wait for room to send a large message, first come, first served.
//!
//! One that waits keeps no copy of its message. So its room is set aside while it fetches that again, or whoever came
//! next would take it. Publishers would take it too, so they wait until the wait queue has had as many bytes as they did.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use moorline_amqp::limits::SMALL_MESSAGE_BYTES;
use rustc_hash::FxHashMap;

use super::account::AccountId;
use super::pool::Portion;
use super::{Level, Memory};
use crate::limits::RESERVATION_TIME;

#[derive(Default)]
pub(super) struct WaitQueue {
    /// With the size of each one's message.
    waiting: VecDeque<(AccountId, usize)>,
    reservations: FxHashMap<AccountId, Reservation>,
}

struct Reservation {
    bytes: usize,
    until: Instant,
}

impl Memory {
    /// Counts the bytes as traffic, or else puts the account in wait queue.
    pub(super) fn take_or_wait(&self, account: AccountId, traffic: &Portion, bytes: usize) -> bool {
        let mut wait_queue = self.wait_queue.lock();
        let reserved = wait_queue.reservations.remove(&account).map_or(0, |reservation| reservation.bytes);
        let is_taken = reserved >= bytes
            || (wait_queue.waiting.is_empty() && self.level() < Level::Full)
            || self.may_pass(traffic, bytes);
        if is_taken {
            self.traffic.set(traffic, traffic.held() + bytes);
        } else {
            wait_queue.waiting.push_back((account, bytes));
            self.wake_monitor.notify_one();
        }
        self.reserved_bytes.fetch_sub(reserved, Relaxed);
        is_taken
    }

    /// Whether a message may go ahead of the wait queue.
    fn may_pass(&self, traffic: &Portion, bytes: usize) -> bool {
        self.traffic.fits_reserve(traffic, bytes) && self.level() < Level::Critical
    }

    /// Takes out of the wait queue those whose messages have come to fit the reserve.
    pub(super) fn release_light<'a>(&self, traffic_of: impl Fn(AccountId) -> Option<&'a Portion>) -> Vec<AccountId> {
        let (mut wait_queue, mut released, mut promised_bytes) = (self.wait_queue.lock(), Vec::new(), 0);
        wait_queue.waiting.retain(|&(account, bytes)| {
            let may_pass = traffic_of(account).is_some_and(|traffic| self.may_pass(traffic, promised_bytes + bytes));
            if may_pass {
                promised_bytes += bytes;
                released.push(account);
            }
            !may_pass
        });
        self.change_debt(&wait_queue, |owed| owed.saturating_sub(promised_bytes));
        released
    }

    /// Takes note of messages of these sizes that have been received.
    pub fn note_published(&self, sizes: impl Iterator<Item = usize>) {
        // Up to this size a message can arrive without having waited, and so could run up the debt for ever.
        let large_bytes: usize = sizes.filter(|&bytes| bytes > 2 * SMALL_MESSAGE_BYTES).sum();
        if large_bytes > 0 {
            self.change_debt(&self.wait_queue.lock(), |owed| owed + large_bytes);
        }
    }

    #[inline]
    pub(super) fn owes_queue(&self) -> bool {
        self.owed_bytes.load(Relaxed) > 0
    }

    /// Nothing is owed to an empty wait queue.
    fn change_debt(&self, wait_queue: &WaitQueue, change: impl FnOnce(usize) -> usize) {
        self.owed_bytes
            .store(if wait_queue.waiting.is_empty() { 0 } else { change(self.owed_bytes.load(Relaxed)) }, Relaxed);
    }

    /// Sets room aside for the first in wait queue, if there is any.
    pub(super) fn reserve_for_next(&self, now: Instant) -> Option<AccountId> {
        let mut wait_queue = self.wait_queue.lock();
        let (account, bytes) = wait_queue.waiting.pop_front_if(|_| self.level() < Level::Full)?;
        let replaced = wait_queue.reservations.insert(account, Reservation { bytes, until: now + RESERVATION_TIME });
        self.reserved_bytes.fetch_add(bytes.wrapping_sub(replaced.map_or(0, |reservation| reservation.bytes)), Relaxed);
        self.change_debt(&wait_queue, |owed| owed.saturating_sub(bytes));
        Some(account)
    }

    /// A connection may have no use for its room any more, as when its link has gone.
    pub(super) fn expire_reservations(&self, now: Instant) {
        for (_, reservation) in
            self.wait_queue.lock().reservations.extract_if(|_, reservation| now >= reservation.until)
        {
            self.reserved_bytes.fetch_sub(reservation.bytes, Relaxed);
        }
    }

    pub(super) fn leave_queue(&self, account: AccountId) {
        let mut wait_queue = self.wait_queue.lock();
        wait_queue.waiting.retain(|&(waiting, _)| waiting != account);
        self.change_debt(&wait_queue, |owed| owed);
        self.reserved_bytes
            .fetch_sub(wait_queue.reservations.remove(&account).map_or(0, |reservation| reservation.bytes), Relaxed);
    }

    pub(super) fn queue_is_idle(&self) -> bool {
        let wait_queue = self.wait_queue.lock();
        wait_queue.waiting.is_empty() && wait_queue.reservations.is_empty()
    }
}
