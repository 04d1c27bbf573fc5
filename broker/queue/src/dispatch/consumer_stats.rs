//! Statistics of a queue's consumers, for the admin API.

use moorline_model::QueueId;
use moorline_model::admin::ConsumerStats;

use super::Dispatcher;
use crate::ranges::{count, length};
use crate::{ConsumerId, GroupState, PipelineId};

impl Dispatcher {
    pub fn consumers(&self, state: &GroupState, queue: QueueId) -> Vec<(PipelineId, ConsumerId, ConsumerStats)> {
        let Some(queue_dispatcher) = self.queue_dispatchers.get(&queue) else { return Vec::new() };
        let exclusive = state.queues.get(&queue).is_some_and(|queue| queue.settings.is_exclusive());
        let mut found = Vec::new();
        for (&key, consumer) in queue_dispatcher.consumers.iter().filter(|(_, consumer)| !consumer.cancelled) {
            let stats = ConsumerStats {
                credit: consumer.credit(),
                unacknowledged: consumer.held.iter().map(|(messages, _)| length(&messages)).sum(),
                oldest_unacknowledged_unix_ms: consumer.held.iter().map(|(_, since)| since).min(),
                timed_out: count(consumer.overdue.iter()),
                standby: exclusive
                    && !consumer.consumption.browse
                    && queue_dispatcher.active.is_some_and(|active| active != key),
            };
            found.push((key.0, key.1, stats));
        }
        found
    }
}
