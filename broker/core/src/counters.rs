//! What the metrics count.

use std::sync::atomic::AtomicU64;

/// Since the broker started.
#[derive(Default)]
pub struct Counters {
    pub received: AtomicU64,
    pub unroutable: AtomicU64,
    pub sent_to_alternates: AtomicU64,
    pub refused: AtomicU64,
    pub overflowed: AtomicU64,
    pub delivered: AtomicU64,
    pub letters_forwarded: AtomicU64,
    pub letters_dropped: AtomicU64,
    pub failed_logins: AtomicU64,
    pub filter_limits: AtomicU64,
    pub filters_deferred: AtomicU64,
}
