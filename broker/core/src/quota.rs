//! Holds each namespace to its quota of bytes.
//!
//! A pod asks the leaders what the namespace's queues hold, and then lets its publishers spend a share of the room that
//! is left. When that is spent or old, it asks again. A message is refused only by a measurement that is fresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use moorline_amqp::Error;
use moorline_model::QueueId;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::broker::Broker;
use crate::directory::Directory;
use crate::limits::{QUOTA_REFUSAL_AGE, QUOTA_RESERVE_PARTS, QUOTA_SHARE_AGE};
use crate::refusal::over_limit;

/// What this pod knows of one namespace's room.
#[derive(Default)]
pub(crate) struct Allowance {
    last: Mutex<Option<Measurement>>,
    measuring: tokio::sync::Mutex<()>,
    /// What this pod's transactions have sent, and have yet to commit.
    reserved_bytes: AtomicU64,
}

/// The room that one transaction takes in each namespace. Dropping it gives that back.
#[derive(Default)]
pub(crate) struct Reservations(Vec<(Arc<Allowance>, u64)>);

#[derive(Clone, Copy)]
struct Measurement {
    at: Instant,
    room_bytes: u64,
    /// This pod's part of the room, and how much of that it has used.
    share_bytes: u64,
    spent_bytes: u64,
}

pub(crate) enum Charge {
    Fits,
    /// The publisher's own namespace is full.
    Refused(Error),
    /// These subscribers get no copy, as their namespaces are full, or nearly so if they are retained. That is no concern of the publisher's.
    Without(Vec<QueueId>),
    /// Give it to [`Broker::measure`] once what the connection has published is committed, and charge again.
    Unmeasured(Unmeasured),
}

pub(crate) struct Unmeasured {
    namespace: String,
    bytes: u64,
}

impl Measurement {
    /// The share is large enough for the message that asked, if the room is.
    fn new(room_bytes: u64, pods: u64, wanted_bytes: u64, now: Instant) -> Self {
        let share_bytes = (room_bytes / pods.max(1)).max(wanted_bytes).min(room_bytes);
        Self { at: now, room_bytes, share_bytes, spent_bytes: 0 }
    }

    /// Whether the bytes fit, unless that takes another measurement.
    fn verdict(&self, bytes: u64, now: Instant) -> Option<bool> {
        let age = now.duration_since(self.at);
        let is_full = bytes > self.room_bytes && age < QUOTA_REFUSAL_AGE;
        (is_full || (self.spent_bytes + bytes <= self.share_bytes && age < QUOTA_SHARE_AGE)).then_some(!is_full)
    }
}

impl Allowance {
    /// Says no where less than `reserve_bytes` would be left.
    fn spend(&self, bytes: u64, reserve_bytes: u64, now: Instant) -> Option<bool> {
        let mut last = self.last.lock();
        let last = last.as_mut()?;
        if last.room_bytes.saturating_sub(bytes) < reserve_bytes {
            return last.verdict(bytes, now).map(|_| false);
        }
        if last.room_bytes.saturating_sub(last.spent_bytes + bytes) < reserve_bytes {
            // What was spent may have been refused or consumed since, so only a new measurement can say no.
            last.spent_bytes = last.share_bytes;
        }
        last.verdict(bytes, now).inspect(|&fits| last.spent_bytes += if fits { bytes } else { 0 })
    }
}

impl Reservations {
    /// Counts one copy against its queue's namespace.
    pub fn add(&mut self, directory: &Directory, queue: QueueId, bytes: u64) {
        let namespace = directory.node(queue).and_then(|node| directory.namespace(&node.record.key.namespace));
        let Some(allowance) = namespace.map(|namespace| &namespace.allowance) else { return };
        allowance.reserved_bytes.fetch_add(bytes, Ordering::Relaxed);
        match self.0.iter_mut().find(|(known, _)| Arc::ptr_eq(known, allowance)) {
            Some((_, reserved)) => *reserved += bytes,
            None => self.0.push((allowance.clone(), bytes)),
        }
    }
}

impl Drop for Reservations {
    fn drop(&mut self) {
        for (allowance, bytes) in &self.0 {
            allowance.reserved_bytes.fetch_sub(*bytes, Ordering::Relaxed);
        }
    }
}

impl Directory {
    /// Counts a copy for each queue against that queue's namespace. Call it only if [`Self::limits_bytes`].
    pub fn charge(&self, publisher: &str, queues: impl Iterator<Item = QueueId>, bytes: usize, now: Instant) -> Charge {
        let records = queues.filter_map(|id| Some(&self.node(id)?.record));
        let mut copies: Vec<_> = records.map(|it| ((&*it.key.namespace, it.is_retained()), it.id)).collect();
        copies.sort_unstable();
        let mut full = Vec::new();
        for copies in copies.chunk_by(|a, b| a.0 == b.0) {
            let ((name, retained), bytes) = (copies[0].0, (bytes * copies.len()) as u64);
            let (Some(most), Some(namespace)) = (self.quotas().of(name).max_bytes, self.namespace(name)) else {
                continue;
            };
            let reserve_bytes = if retained { most / QUOTA_RESERVE_PARTS } else { 0 };
            match namespace.allowance.spend(bytes, reserve_bytes, now) {
                None => return Charge::Unmeasured(Unmeasured { namespace: name.to_owned(), bytes }),
                Some(true) => {}
                Some(false) if name == publisher && !retained => {
                    let why = format!("the namespace {name} is full: the broker's quota maxBytes is {most}");
                    return Charge::Refused(over_limit(why));
                }
                Some(false) => full.extend(copies.iter().map(|&(_, id)| id)),
            }
        }
        if full.is_empty() { Charge::Fits } else { Charge::Without(full) }
    }
}

impl Broker {
    pub async fn measure(&self, Unmeasured { namespace: name, bytes }: Unmeasured) {
        let allowance = self.directory.read().namespace(&name).map(|found| Arc::clone(&found.allowance));
        let Some(allowance) = allowance else { return };
        let _one_at_a_time = allowance.measuring.lock().await;
        if allowance.last.lock().is_some_and(|last| last.verdict(bytes, Instant::now()).is_some()) {
            return;
        }
        let records: Vec<_> = self.directory.read().nodes_in(&name).map(|node| node.record.clone()).collect();
        // A transaction that commits meanwhile may be counted twice, but is never missed.
        let reserved = allowance.reserved_bytes.load(Ordering::Relaxed);
        let depths = self.depths(&records).await;
        let reserved = reserved.max(allowance.reserved_bytes.load(Ordering::Relaxed));
        let known = |id, group| depths.get(&id).copied().or_else(|| self.cluster.group(group)?.depth(id));
        let depths = records.iter().filter_map(|record| known(record.id, record.group));
        let used = reserved + depths.map(|depth| depth.bytes + depth.dead_letter_bytes).sum::<u64>();
        let room = self.directory.read().quotas().of(&name).max_bytes.unwrap_or(u64::MAX).saturating_sub(used);
        *allowance.last.lock() = Some(Measurement::new(room, self.cluster.pods().len() as u64, bytes, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(room_bytes: u64, wanted_bytes: u64, now: Instant) -> Allowance {
        Allowance { last: Mutex::new(Some(Measurement::new(room_bytes, 3, wanted_bytes, now))), ..Allowance::default() }
    }

    #[test]
    fn a_pod_spends_its_share_and_then_has_to_measure_again() {
        let now = Instant::now();
        let allowance = measured(900, 100, now);
        assert_eq!([200, 100, 1].map(|bytes| allowance.spend(bytes, 0, now)), [Some(true), Some(true), None]);
        assert_eq!(measured(900, 100, now).spend(1, 0, now + QUOTA_SHARE_AGE), None);
    }

    #[test]
    fn a_message_may_take_all_the_room_and_is_refused_only_by_a_fresh_measurement() {
        let now = Instant::now();
        assert_eq!(measured(900, 900, now).spend(900, 0, now), Some(true));
        assert_eq!(measured(900, 901, now).spend(901, 0, now), Some(false));
        assert_eq!(measured(900, 901, now).spend(901, 0, now + QUOTA_REFUSAL_AGE), None);
    }

    #[test]
    fn a_retained_queue_leaves_the_reserve_to_the_others() {
        let now = Instant::now();
        let allowance = measured(900, 100, now);
        assert_eq!([(); 2].map(|()| allowance.spend(100, 750, now)), [Some(true), None]);
        let allowance = measured(800, 100, now);
        assert_eq!([750, 0].map(|reserve| allowance.spend(100, reserve, now)), [Some(false), Some(true)]);
    }
}
