//! For how long this pod may route by its directory.
//!
//! The coordinator answers a change only once each pod has it or has run out of lease. So a pod with a lease has
//! every change that anyone has been told of.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;
use tokio::time::Instant;

use super::until;
use crate::broker::Broker;
use crate::limits::LEASE;

pub(super) struct Lease {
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

impl Broker {
    /// Whether this pod's directory is known to be current. Without that, nothing may be routed.
    #[inline]
    pub fn has_lease(&self) -> bool {
        let lease = &self.liaison.lease;
        lease.micros(Instant::now()) < lease.until_micros.load(Ordering::Acquire)
    }

    pub async fn await_lease(&self) {
        until(&self.liaison.lease.renewed, || self.has_lease().then_some(())).await;
    }

    /// Says why clients cannot attach now. An election is over before the lease, so it does not show here.
    pub fn check_ready(&self) -> Result<(), String> {
        if self.has_lease() { Ok(()) } else { Err(self.why_out_of_touch()) }
    }

    pub(super) fn why_out_of_touch(&self) -> String {
        let (name, groups) = (&self.node_name, self.cluster.view().groups);
        match groups.into_iter().next().and_then(|topology| topology.leader) {
            None => format!("{name} cannot reach a majority of the broker's pods"),
            Some(leader) => format!("{name} is not in step with {leader}, which coordinates the pods"),
        }
    }
}
