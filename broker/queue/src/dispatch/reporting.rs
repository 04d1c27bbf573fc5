//! What the leader tells monitoring of each queue.

use std::ops::Bound;
use std::{iter, mem};

use moorline_model::QueueId;

use super::Dispatcher;
use crate::{BlockingKey, Depth, Drops, GroupState, QueueStats, Totals};

impl Dispatcher {
    pub fn totals_of(&self, queue: QueueId) -> Totals {
        self.queue_totals.get(&queue).copied().unwrap_or_default()
    }

    pub fn held_since_unix_ms(&self, queue: QueueId) -> Option<u64> {
        let consumers = self.queue_dispatchers.get(&queue)?.consumers.values();
        consumers.flat_map(|consumer| consumer.held.iter().map(|(_, since)| since)).min()
    }

    /// How many messages a consumer could be given now. Unlike [`Depth::ready`], it does not wait for the log to record
    /// a dispatch or an expiry.
    pub fn ready_messages(&self, state: &GroupState, queue: QueueId) -> u64 {
        self.queue_dispatchers.get(&queue).zip(state.queues.get(&queue)).map_or(0, |(queue_dispatcher, queue)| {
            let waiting = queue_dispatcher.waiting.messages();
            waiting.count() - queue.count_expired(waiting, self.unix_ms)
        })
    }

    /// The few keys with the most waiting messages, most first.
    pub fn blocking_keys(&mut self, state: &GroupState, queue: QueueId) -> Vec<BlockingKey> {
        let Some((queue_dispatcher, queue)) = self.queue_dispatchers.get_mut(&queue).zip(state.queues.get(&queue))
        else {
            return Vec::new();
        };
        queue_dispatcher
            .grouping
            .iter_mut()
            .flat_map(|it| it.blocking_keys(queue, queue_dispatcher.waiting.messages(), &queue_dispatcher.consumers))
            .collect()
    }

    /// What the leader keeps in memory to dispatch the queue's groups.
    pub fn grouping_bytes(&self, queue: QueueId) -> u64 {
        self.queue_dispatchers.get(&queue).and_then(|it| it.grouping.as_ref()).map_or(0, |it| it.footprint_bytes())
    }

    /// In order of id.
    pub fn queue_stats(&self, state: &GroupState, after: Option<QueueId>) -> impl Iterator<Item = QueueStats> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let mut queues = state.queues.range((start, Bound::Unbounded)).map(|(&id, _)| id).peekable();
        let mut streams = state.streams().map(|(id, _)| id).skip_while(move |&id| Some(id) <= after).peekable();
        let next = move || streams.next_if(|id| queues.peek().is_none_or(|queue| id < queue)).or_else(|| queues.next());
        iter::from_fn(next).map(|id| QueueStats {
            queue: id,
            depth: Depth { totals: self.totals_of(id), ..state.depth(id).unwrap_or_default() },
            consumers: self
                .queue_dispatchers
                .get(&id)
                .map_or(0, |queue_dispatcher| queue_dispatcher.seniority.len() as u64),
        })
    }

    pub(super) fn count(&mut self, queue: QueueId, counted: Totals) {
        let totals = self.queue_totals.entry(queue).or_default();
        *totals = *totals + counted;
        if counted.dropped > 0 {
            let expired = counted.expired.min(counted.dropped);
            *self.drops.entry(queue).or_default() +=
                Drops { expired, discarded: counted.dropped - expired, dead_letters: 0 };
        }
    }

    pub fn take_drops(&mut self) -> impl Iterator<Item = (QueueId, Drops)> + use<> {
        mem::take(&mut self.drops).into_iter()
    }
}
