//! One open connection's part of the broker's memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Context;

use futures_util::task::AtomicWaker;
use moorline_amqp::limits::SMALL_MESSAGE_BYTES;
use moorline_model::Error;
use moorline_runtime::log_ratelimited;

use super::pool::Portion;
use super::{Level, Memory};
use crate::limits::{CONNECTION_BYTES, TLS_CONNECTION_BYTES, TRAFFIC_UNIT_BYTES};

/// Dropping it gives everything back.
pub struct Account(Arc<AccountState>);

/// What a front end asks before it takes anything large.
pub struct Allowance(Arc<AccountState>);

/// What a connection holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryUse {
    /// Messages on their way in and out, and the buffers for them.
    pub traffic_bytes: usize,
    /// The part of that which is messages that have not come in whole.
    pub inbound_bytes: usize,
    pub link_bytes: usize,
}

/// Numbers the accounts in the order of their opening.
pub(super) type AccountId = usize;

/// What a connection and the monitor tell each other.
pub(super) struct AccountState {
    id: AccountId,
    memory: Arc<Memory>,
    /// What the connection takes without its links.
    own_bytes: usize,
    idle: Portion,
    socket: Portion,
    pub traffic: Portion,
    /// The most that it has held in its turn, or 0 if it is not its turn.
    pub turn_peak_bytes: AtomicUsize,
    /// What it held when the monitor told it to close, or 0 if it has not been told to.
    pub evicted_for_bytes: AtomicUsize,
    pub is_closing: AtomicBool,
    /// It has come to the head of the wait queue, and has yet to hear of it.
    pub has_reservation: AtomicBool,
    /// It waits to read until the level falls below `Full`, or below `Critical`.
    pub awaits_room: AtomicBool,
    pub awaits_end_of_critical: AtomicBool,
    pub waker: AtomicWaker,
}

/// What a connection may do.
#[derive(Debug, PartialEq, Eq)]
pub struct Permission {
    pub to_read: bool,
    /// To try again the delivery that it was refused.
    pub to_resume: bool,
}

impl Memory {
    pub fn open_account(self: &Arc<Self>, namespace: &str, has_tls: bool) -> Result<Account, Error> {
        let own_bytes = CONNECTION_BYTES + if has_tls { TLS_CONNECTION_BYTES } else { 0 };
        let (socket, idle) = (self.sockets.portion(namespace), self.idle.portion(namespace));
        if !socket.take(1, 0) {
            return Err(Error::over_limit(
                "this namespace has as many connections as the broker's limit on open files allows",
            ));
        }
        if !idle.take(own_bytes, 0) {
            return Err(Error::over_limit(
                "this namespace has as many connections and links as the broker's memory limit allows",
            ));
        }
        let state = Arc::new(AccountState {
            id: self.last_account.fetch_add(1, Relaxed),
            memory: self.clone(),
            own_bytes,
            idle,
            socket,
            traffic: self.traffic.pool.portion(namespace),
            turn_peak_bytes: AtomicUsize::new(0),
            evicted_for_bytes: AtomicUsize::new(0),
            is_closing: AtomicBool::new(false),
            has_reservation: AtomicBool::new(false),
            awaits_room: AtomicBool::new(false),
            awaits_end_of_critical: AtomicBool::new(false),
            waker: AtomicWaker::new(),
        });
        self.accounts.lock().insert(state.id, state.clone());
        Ok(Account(state))
    }
}

impl Account {
    pub fn allowance(&self) -> Allowance {
        Allowance(self.0.clone())
    }

    #[inline]
    pub fn is_tight(&self) -> bool {
        self.0.memory.level() >= Level::Tight
    }

    /// Records what the connection holds now. `cx` is woken when the answer changes. An error is given once, and means
    /// that the connection has to close.
    #[inline]
    pub fn review(&self, cx: &Context, in_use: MemoryUse, is_waiting: bool) -> Result<Permission, Error> {
        let (state, memory) = (&*self.0, &*self.0.memory);
        let held = in_use.traffic_bytes / TRAFFIC_UNIT_BYTES * TRAFFIC_UNIT_BYTES;
        memory.traffic.set(&state.traffic, held);
        state.idle.set(state.own_bytes + in_use.link_bytes);
        state.waker.register(cx.waker());
        if state.has_to_close(held) {
            state.traffic.note_refusal();
            log_ratelimited!(
                20,
                warn,
                held_bytes = held,
                "closed the connection that held the most, for lack of memory"
            );
            return Err(Error::over_limit(format!(
                "the broker is short of memory, and this connection held the most: {held} bytes of messages that it \
                 had not finished, read or settled"
            )));
        }
        let go_on = |peak| (peak > 0).then(|| if held <= peak / 2 { 0 } else { held.max(peak) });
        let has_turn = state.turn_peak_bytes.fetch_update(SeqCst, SeqCst, go_on).is_ok_and(|peak| held > peak / 2);
        let to_resume = is_waiting && state.has_reservation.swap(false, SeqCst);
        let level = memory.level();
        if level < Level::Full && !memory.owes_queue() {
            return Ok(Permission { to_read: true, to_resume });
        }
        let may_grow =
            has_turn || in_use.inbound_bytes <= SMALL_MESSAGE_BYTES || memory.traffic.fits_reserve(&state.traffic, 0);
        state.awaits_room.store(!may_grow, SeqCst);
        state.awaits_end_of_critical.store(level == Level::Critical, SeqCst);
        memory.wake_monitor.notify_one();
        Ok(Permission { to_read: may_grow && level < Level::Critical, to_resume })
    }
}

impl AccountState {
    /// The monitor goes by the last review, so a connection that has halved its use since then is not closed.
    #[inline]
    fn has_to_close(&self, held: usize) -> bool {
        let evicted_for = self.evicted_for_bytes.load(SeqCst);
        if evicted_for == 0 {
            return false;
        }
        let has_to_close = held > evicted_for / 2;
        self.is_closing.fetch_or(has_to_close, SeqCst);
        self.evicted_for_bytes.store(0, SeqCst);
        has_to_close
    }

    pub fn is_leaving(&self) -> bool {
        self.evicted_for_bytes.load(SeqCst) > 0 || self.is_closing.load(SeqCst)
    }
}

impl Allowance {
    pub fn take_for_delivery(&self, bytes: usize) -> bool {
        self.0.memory.take_or_wait(self.0.id, &self.0.traffic, bytes)
    }

    pub fn take_for_link(&self, bytes: usize) -> bool {
        self.0.idle.take(bytes, 0)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let (state, memory) = (&self.0, &self.0.memory);
        memory.traffic.set(&state.traffic, 0);
        state.turn_peak_bytes.store(0, SeqCst);
        state.idle.set(0);
        state.socket.set(0);
        memory.leave_queue(state.id);
        memory.accounts.lock().remove(&state.id);
    }
}
