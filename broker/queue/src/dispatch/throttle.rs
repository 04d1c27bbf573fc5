//! Slows a queue whose messages are dead-lettered faster than they are forwarded.
//!
//! A throttled queue dispatches nothing until forwarding has caught up, and if it drops its oldest messages when full,
//! its publishers wait too. Only growth counts: dead letters that piled up while their target was unavailable throttle
//! nothing as they drain. Nor does a target that takes nothing, since consumers would then wait for as long as it is
//! down. The queue's limits bound that case.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use moorline_model::QueueId;

use crate::GroupState;
use crate::amount::Amount;
use crate::limits::FORWARDING_LAG;

#[derive(Debug, Default)]
pub(super) struct Throttle {
    /// The least that each outbox has held since its forwarding last stalled.
    baselines: BTreeMap<QueueId, Amount>,
    /// The throttled queues, each with the time at which its forwarding will count as stalled.
    throttled: BTreeMap<QueueId, u64>,
    /// Queues whose outboxes or settings have changed.
    changed: BTreeSet<QueueId>,
}

impl Throttle {
    pub fn take_over(state: &GroupState) -> Self {
        let loads = state.queues.iter().filter_map(|(&id, queue)| Some((id, queue.outbox.as_ref()?.load())));
        Self { baselines: loads.filter(|(_, load)| load.messages > 0).collect(), ..Self::default() }
    }

    pub fn is_throttled(&self, queue: QueueId) -> bool {
        self.throttled.contains_key(&queue)
    }

    pub fn next_deadline(&self) -> Option<u64> {
        self.throttled.values().copied().min()
    }

    pub fn note_change(&mut self, queue: QueueId) {
        self.changed.insert(queue);
    }

    /// Returns the queues whose throttling has just begun or ended.
    pub fn review(&mut self, state: &GroupState, unix_ms: u64) -> Vec<QueueId> {
        self.changed.extend(self.throttled.iter().filter(|&(_, &stalls)| stalls <= unix_ms).map(|(&id, _)| id));
        let mut flipped = Vec::new();
        for id in mem::take(&mut self.changed) {
            let was_throttled = self.throttled.remove(&id).is_some();
            let outbox = state.queues.get(&id).and_then(|queue| queue.outbox.as_ref());
            if let Some((load, stalls)) = outbox.and_then(|outbox| Some((outbox.load(), outbox.stalls_unix_ms()?))) {
                let baseline = self.baselines.entry(id).or_default();
                *baseline = if stalls <= unix_ms { load } else { baseline.least(load) };
                self.throttled.extend(load.minus(*baseline).exceeds(FORWARDING_LAG).then_some((id, stalls)));
            } else {
                self.baselines.remove(&id);
            }
            flipped.extend((self.is_throttled(id) != was_throttled).then_some(id));
        }
        flipped
    }
}
