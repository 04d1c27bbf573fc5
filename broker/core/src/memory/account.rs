//! One open connection's part of the broker's memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Context;

use futures_util::task::AtomicWaker;
use moorline_amqp::limits::SMALL_MESSAGE_BYTES;
use moorline_amqp::{Allowance, Error, Holdings};
use moorline_runtime::log_ratelimited;

use super::{Level, Memory};
use crate::limits::{CONNECTION_BYTES, TLS_CONNECTION_BYTES, TRAFFIC_UNIT_BYTES};
use crate::refusal::over_limit;

/// Dropping it gives everything back.
pub(crate) struct Account(Arc<Books>);

/// The address of its books.
pub(super) type AccountId = usize;

/// What a connection and the warden tell each other.
pub(super) struct Books {
    memory: Arc<Memory>,
    own_bytes: usize,
    link_bytes: AtomicUsize,
    pub traffic_bytes: AtomicUsize,
    /// The most that it has held in its turn, or 0 if it is not its turn.
    pub turn_peak_bytes: AtomicUsize,
    /// What it held when the warden told it to close, or 0 if it has no such news.
    pub condemned_for_bytes: AtomicUsize,
    pub is_closing: AtomicBool,
    /// It has come to the head of the line, and has yet to hear of it.
    pub is_called: AtomicBool,
    /// It waits to read until the level falls below `Full`, or below `Critical`.
    pub awaits_room: AtomicBool,
    pub awaits_relief: AtomicBool,
    pub waker: AtomicWaker,
}

/// What a connection may do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Leave {
    pub to_read: bool,
    /// To try again the delivery that it was refused.
    pub to_resume: bool,
}

impl Memory {
    pub fn open_account(self: &Arc<Self>, has_tls: bool) -> Result<Account, Error> {
        let own_bytes = CONNECTION_BYTES + if has_tls { TLS_CONNECTION_BYTES } else { 0 };
        let mut accounts = self.accounts.lock();
        if accounts.len() >= self.budgets.connections {
            return Err(over_limit("the broker has as many connections as its limit on open files allows"));
        }
        if !self.take_standing(own_bytes) {
            return Err(over_limit("the broker has as many connections and links as its memory limit allows"));
        }
        let books = Arc::new(Books {
            memory: self.clone(),
            own_bytes,
            link_bytes: AtomicUsize::new(0),
            traffic_bytes: AtomicUsize::new(0),
            turn_peak_bytes: AtomicUsize::new(0),
            condemned_for_bytes: AtomicUsize::new(0),
            is_closing: AtomicBool::new(false),
            is_called: AtomicBool::new(false),
            awaits_room: AtomicBool::new(false),
            awaits_relief: AtomicBool::new(false),
            waker: AtomicWaker::new(),
        });
        accounts.insert(books.id(), books.clone());
        Ok(Account(books))
    }

    fn take_standing(&self, bytes: usize) -> bool {
        let add = |used: usize| Some(used + bytes).filter(|&used| used <= self.budgets.standing_bytes);
        self.standing_bytes.fetch_update(Relaxed, Relaxed, add).is_ok()
    }
}

impl Account {
    pub fn allowance(&self) -> Arc<dyn Allowance> {
        self.0.clone()
    }

    #[inline]
    pub fn is_tight(&self) -> bool {
        self.0.memory.level() >= Level::Tight
    }

    /// Books what the connection holds now. `cx` is woken when the answer changes. An error is given once, and means
    /// that the connection has to close.
    #[inline]
    pub fn review(&self, cx: &Context, holdings: Holdings, starved: bool) -> Result<Leave, Error> {
        let (books, memory) = (&*self.0, &*self.0.memory);
        let held = holdings.traffic_bytes / TRAFFIC_UNIT_BYTES * TRAFFIC_UNIT_BYTES;
        rebook(&books.traffic_bytes, &memory.traffic_bytes, held);
        rebook(&books.link_bytes, &memory.standing_bytes, holdings.link_bytes);
        books.waker.register(cx.waker());
        if books.has_to_close(held) {
            log_ratelimited!(
                20,
                warn,
                held_bytes = held,
                "closed the connection that held the most, for lack of memory"
            );
            return Err(over_limit(format!(
                "the broker is short of memory, and this connection held the most: {held} bytes of messages that it \
                 had not finished, read or settled"
            )));
        }
        let go_on = |peak| (peak > 0).then(|| if held <= peak / 2 { 0 } else { held.max(peak) });
        let has_turn = books.turn_peak_bytes.fetch_update(SeqCst, SeqCst, go_on).is_ok_and(|peak| held > peak / 2);
        let to_resume = starved && books.is_called.swap(false, SeqCst);
        let level = memory.level();
        if level < Level::Full && !memory.owes_line() {
            return Ok(Leave { to_read: true, to_resume });
        }
        let may_grow = has_turn || holdings.inbound_bytes <= SMALL_MESSAGE_BYTES;
        books.awaits_room.store(!may_grow, SeqCst);
        books.awaits_relief.store(level == Level::Critical, SeqCst);
        memory.alarm.notify_one();
        Ok(Leave { to_read: may_grow && level < Level::Critical, to_resume })
    }
}

impl Books {
    fn id(&self) -> AccountId {
        std::ptr::from_ref(self).addr()
    }

    /// The warden goes by the last review, so a connection that has halved its holdings since then is let off.
    #[inline]
    fn has_to_close(&self, held: usize) -> bool {
        let condemned_for = self.condemned_for_bytes.load(SeqCst);
        if condemned_for == 0 {
            return false;
        }
        let has_to_close = held > condemned_for / 2;
        self.is_closing.fetch_or(has_to_close, SeqCst);
        self.condemned_for_bytes.store(0, SeqCst);
        has_to_close
    }

    pub fn is_leaving(&self) -> bool {
        self.condemned_for_bytes.load(SeqCst) > 0 || self.is_closing.load(SeqCst)
    }
}

/// Only a connection's own task changes its figure.
#[inline]
fn rebook(own: &AtomicUsize, sum: &AtomicUsize, bytes: usize) {
    let before = own.load(Relaxed);
    if before != bytes {
        own.store(bytes, Relaxed);
        sum.fetch_add(bytes.wrapping_sub(before), Relaxed);
    }
}

impl Allowance for Books {
    fn take_for_delivery(&self, bytes: usize) -> bool {
        let taken = self.memory.take_or_wait(self.id(), bytes);
        self.traffic_bytes.fetch_add(if taken { bytes } else { 0 }, Relaxed);
        taken
    }

    fn take_for_link(&self, bytes: usize) -> bool {
        let taken = self.memory.take_standing(bytes);
        self.link_bytes.fetch_add(if taken { bytes } else { 0 }, Relaxed);
        taken
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let (books, memory) = (&self.0, &self.0.memory);
        rebook(&books.traffic_bytes, &memory.traffic_bytes, 0);
        books.turn_peak_bytes.store(0, SeqCst);
        memory.standing_bytes.fetch_sub(books.own_bytes + books.link_bytes.load(Relaxed), Relaxed);
        memory.leave_line(books.id());
        memory.accounts.lock().remove(&books.id());
    }
}
