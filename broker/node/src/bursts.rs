//! What each namespace has lately published while some disk was low.
//!
//! A pod's measurement takes most of a second to reach the others, and a fast publisher could fill its disk meanwhile.

use std::collections::BTreeMap;
use std::mem;
use std::time::Instant;

use parking_lot::Mutex;

use crate::limits::BURST_PERIOD;

#[derive(Default)]
pub struct Bursts(Mutex<Periods>);

#[derive(Default)]
struct Periods {
    since: Option<Instant>,
    present: BTreeMap<String, u64>,
    previous: BTreeMap<String, u64>,
}

impl Bursts {
    /// Adds `bytes`, and returns the sum over this period and the one before.
    pub fn add(&self, namespace: &str, bytes: u64, now: Instant) -> u64 {
        self.0.lock().add(namespace, bytes, now)
    }

    /// Adds `bytes` if they are the first, or the sum stays within `most_bytes`.
    pub fn try_add(&self, namespace: &str, bytes: u64, most_bytes: u64, now: Instant) -> bool {
        let mut periods = self.0.lock();
        let earlier = periods.add(namespace, 0, now);
        let fits = earlier == 0 || earlier + bytes <= most_bytes;
        periods.add(namespace, if fits { bytes } else { 0 }, now);
        fits
    }
}

impl Periods {
    fn add(&mut self, namespace: &str, bytes: u64, now: Instant) -> u64 {
        let Self { since, present, previous } = self;
        let age = now - *since.get_or_insert(now);
        if age >= BURST_PERIOD {
            (*since, *previous) = (Some(now), mem::take(present));
            previous.retain(|_, _| age < 2 * BURST_PERIOD);
        }
        let own = present.entry(namespace.to_owned()).or_default();
        *own += bytes;
        *own + previous.get(namespace).unwrap_or(&0)
    }
}
