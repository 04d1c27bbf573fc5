//! Holds each namespace to its quota of bytes.
//!
//! A pod asks the leaders what the namespace's queues hold, and then lets its publishers spend a share of the room that
//! is left. When that is spent or old, it asks again. A message is refused only by a measurement that is fresh.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use moorline_metadata::{QueueRecord, RoutingTable};
use moorline_model::admin::Alarm;
use moorline_model::{Error, QueueId};
use moorline_node::limits::QUOTA_ALARM_TIME;
use moorline_node::{Cluster, Node};
use moorline_runtime::now;
use parking_lot::{Mutex, RwLock};

use crate::limits::{QUOTA_ALARM_RENEWAL, QUOTA_REFUSAL_AGE, QUOTA_RESERVE_PARTS, QUOTA_SHARE_AGE};

pub(crate) struct ByteQuotas {
    cluster: Arc<Cluster>,
    rooms: RwLock<HashMap<String, Arc<NamespaceRoom>>>,
}

/// What this pod knows of one namespace's room.
#[derive(Default)]
pub(crate) struct NamespaceRoom {
    max_bytes: u64,
    last: Mutex<Option<Measurement>>,
    measuring: tokio::sync::Mutex<()>,
    /// What this pod's transactions have sent, and have yet to commit.
    reserved_bytes: AtomicU64,
    alarmed_at: Mutex<Option<Instant>>,
}

/// The room that one transaction takes in each namespace. Dropping it gives that back.
#[derive(Default)]
pub(crate) struct Reservations(Vec<(Arc<NamespaceRoom>, u64)>);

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
    /// Give it to [`ByteQuotas::measure`] once what the connection has published is committed, and charge again.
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

impl NamespaceRoom {
    /// What a copy has to leave free.
    fn reserve_bytes(&self, retained: bool) -> u64 {
        if retained { self.max_bytes / QUOTA_RESERVE_PARTS } else { 0 }
    }

    fn why_full(&self, namespace: &str) -> String {
        format!("the namespace {namespace} is full: the broker's quota maxBytes is {}", self.max_bytes)
    }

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

impl Drop for Reservations {
    fn drop(&mut self) {
        for (room, bytes) in &self.0 {
            room.reserved_bytes.fetch_sub(*bytes, Ordering::Relaxed);
        }
    }
}

impl Reservations {
    /// Counts one copy against its queue's namespace.
    pub fn add(&mut self, quotas: &ByteQuotas, table: &RoutingTable, queue: QueueId, bytes: u64) {
        let Some(room) = table.entry(queue).and_then(|entry| quotas.room_of(table, &entry.record.key.namespace)) else {
            return;
        };
        room.reserved_bytes.fetch_add(bytes, Ordering::Relaxed);
        match self.0.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &room)) {
            Some((_, reserved)) => *reserved += bytes,
            None => self.0.push((room, bytes)),
        }
    }
}

impl ByteQuotas {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, rooms: RwLock::default() }
    }

    /// Counts a copy for each queue against that queue's namespace. Call it only if the table limits bytes.
    pub fn charge(
        &self,
        table: &RoutingTable,
        publisher: &str,
        queues: impl Iterator<Item = QueueId>,
        bytes: usize,
        now: Instant,
    ) -> Charge {
        let records = queues.filter_map(|id| Some(&table.entry(id)?.record));
        let mut copies: Vec<_> = records.map(|it| ((&*it.key.namespace, it.is_retained()), it.id)).collect();
        copies.sort_unstable();
        let mut full = Vec::new();
        for copies in copies.chunk_by(|a, b| a.0 == b.0) {
            let ((name, retained), bytes) = (copies[0].0, (bytes * copies.len()) as u64);
            let Some(room) = self.room_of(table, name) else { continue };
            let fits = room.spend(bytes, room.reserve_bytes(retained), now);
            if fits == Some(false) && !retained {
                self.raise_alarm(name, &room, now);
            }
            match fits {
                None => return Charge::Unmeasured(Unmeasured { namespace: name.to_owned(), bytes }),
                Some(true) => {}
                Some(false) if name == publisher && !retained => {
                    return Charge::Refused(Error::over_limit(room.why_full(name)));
                }
                Some(false) => full.extend(copies.iter().map(|&(_, id)| id)),
            }
        }
        if full.is_empty() { Charge::Fits } else { Charge::Without(full) }
    }

    pub async fn measure(&self, node: &Node, Unmeasured { namespace, bytes }: Unmeasured) {
        let Some(room) = self.room_of(&node.table.read(), &namespace) else { return };
        let _one_at_a_time = room.measuring.lock().await;
        if room.last.lock().is_some_and(|last| last.verdict(bytes, now()).is_some()) {
            return;
        }
        let (room_bytes, pods) = (Self::room_bytes(node, &namespace, &room).await, node.cluster.pods().len() as u64);
        *room.last.lock() = Some(Measurement::new(room_bytes, pods, bytes, now()));
    }

    /// The queues for which [`Self::charge`] would find no room now, each with the reason. It charges nothing.
    pub async fn without_room(&self, node: &Node, queues: &[Arc<QueueRecord>], bytes: u64) -> HashMap<QueueId, String> {
        let mut copies: Vec<_> = queues.iter().map(|it| ((&*it.key.namespace, it.is_retained()), it.id)).collect();
        copies.sort_unstable();
        let mut full = HashMap::new();
        for copies in copies.chunk_by(|a, b| a.0 == b.0) {
            let (name, retained) = copies[0].0;
            let Some(room) = self.room_of(&node.table.read(), name) else { continue };
            if bytes * copies.len() as u64 + room.reserve_bytes(retained) > Self::room_bytes(node, name, &room).await {
                full.extend(copies.iter().map(|&(_, id)| (id, room.why_full(name))));
            }
        }
        full
    }

    /// How many more bytes the namespace may hold, and what to say when it is full. `None` if it has no quota.
    pub async fn room(&self, node: &Node, namespace: &str) -> Option<(u64, String)> {
        let room = self.room_of(&node.table.read(), namespace)?;
        Some((Self::room_bytes(node, namespace, &room).await, room.why_full(namespace)))
    }

    #[cold]
    fn raise_alarm(&self, namespace: &str, room: &NamespaceRoom, now: Instant) {
        let mut alarmed_at = room.alarmed_at.lock();
        if alarmed_at.is_none_or(|at| now >= at + QUOTA_ALARM_RENEWAL) {
            *alarmed_at = Some(now);
            let message = room.why_full(namespace)
                + "; consume or purge its queues, lower its streams' retention, or have the quota raised";
            self.cluster.raise_alarm(Alarm::quota_reached(namespace, Some("maxBytes"), &message), QUOTA_ALARM_TIME);
        }
    }

    async fn room_bytes(node: &Node, namespace: &str, room: &NamespaceRoom) -> u64 {
        let records: Vec<_> = node.table.read().entries_in(namespace).map(|entry| entry.record.clone()).collect();
        // A transaction that commits meanwhile may be counted twice, but is never missed.
        let reserved = room.reserved_bytes.load(Ordering::Relaxed);
        let depths = node.cluster.depths(&records).await;
        let reserved = reserved.max(room.reserved_bytes.load(Ordering::Relaxed));
        let known = |id, group| depths.get(&id).copied().or_else(|| node.cluster.group(group)?.depth(id));
        let depths = records.iter().filter_map(|record| known(record.id, record.group));
        let used = reserved + depths.map(|depth| depth.bytes + depth.dead_letter_bytes).sum::<u64>();
        room.max_bytes.saturating_sub(used)
    }

    /// `None` if the namespace has no quota. A new quota starts without a measurement.
    fn room_of(&self, table: &RoutingTable, namespace: &str) -> Option<Arc<NamespaceRoom>> {
        let max_bytes = table.quotas().of(namespace).max_bytes?;
        let known = self.rooms.read().get(namespace).filter(|room| room.max_bytes == max_bytes).cloned();
        Some(known.unwrap_or_else(|| {
            let rooms = &mut *self.rooms.write();
            rooms.retain(|name, room| table.quotas().of(name).max_bytes == Some(room.max_bytes));
            let new = || Arc::new(NamespaceRoom { max_bytes, ..NamespaceRoom::default() });
            rooms.entry(namespace.to_owned()).or_insert_with(new).clone()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(room_bytes: u64, wanted_bytes: u64, now: Instant) -> NamespaceRoom {
        NamespaceRoom {
            last: Mutex::new(Some(Measurement::new(room_bytes, 3, wanted_bytes, now))),
            ..NamespaceRoom::default()
        }
    }

    #[test]
    fn a_pod_spends_its_share_and_then_has_to_measure_again() {
        let now = moorline_runtime::now();
        let room = measured(900, 100, now);
        assert_eq!([200, 100, 1].map(|bytes| room.spend(bytes, 0, now)), [Some(true), Some(true), None]);
        assert_eq!(measured(900, 100, now).spend(1, 0, now + QUOTA_SHARE_AGE), None);
    }

    #[test]
    fn a_message_may_take_all_the_room_and_is_refused_only_by_a_fresh_measurement() {
        let now = moorline_runtime::now();
        assert_eq!(measured(900, 900, now).spend(900, 0, now), Some(true));
        assert_eq!(measured(900, 901, now).spend(901, 0, now), Some(false));
        assert_eq!(measured(900, 901, now).spend(901, 0, now + QUOTA_REFUSAL_AGE), None);
    }

    #[test]
    fn a_retained_queue_leaves_the_reserve_to_the_others() {
        let now = moorline_runtime::now();
        let room = measured(900, 100, now);
        assert_eq!([(); 2].map(|()| room.spend(100, 750, now)), [Some(true), None]);
        let room = measured(800, 100, now);
        assert_eq!([750, 0].map(|reserve| room.spend(100, reserve, now)), [Some(false), Some(true)]);
    }
}
