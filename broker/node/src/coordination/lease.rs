//! For how long this pod may route by its table.
//!
//! The coordinator answers a change only once each pod has it or has run out of lease. So a pod with a lease has
//! every change that anyone has been told of.

use std::sync::atomic::{AtomicU64, Ordering};

use moorline_registry::limits::LEASE;
use moorline_runtime::{Bug, until};
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) struct Lease {
    epoch: Instant,
    /// Since the epoch. It is 0 until the first lease, and after the last.
    until_micros: AtomicU64,
    renewed: Notify,
}

impl Default for Lease {
    fn default() -> Self {
        Self { epoch: Instant::now(), until_micros: AtomicU64::new(0), renewed: Notify::new() }
    }
}

impl Lease {
    #[inline]
    pub fn is_held(&self) -> bool {
        let until_micros = self.until_micros.load(Ordering::Acquire);
        self.micros(Instant::now()) < until_micros || (until_micros > 0 && Bug::LeaseNeverEnds.is_injected())
    }

    pub async fn await_held(&self) {
        until(&self.renewed, || self.is_held().then_some(())).await;
    }

    /// It runs from when the pod asked for it, so it ends here no later than the coordinator reckons.
    pub fn renew(&self, asked_at: Instant) {
        self.until_micros.fetch_max(self.micros(asked_at + LEASE), Ordering::Release);
        self.renewed.notify_waiters();
    }

    pub fn give_up(&self) {
        self.until_micros.store(0, Ordering::Release);
    }

    pub fn was_ever_held(&self) -> bool {
        self.until_micros.load(Ordering::Relaxed) > 0
    }

    #[inline]
    fn micros(&self, at: Instant) -> u64 {
        at.duration_since(self.epoch).as_micros() as u64
    }
}
