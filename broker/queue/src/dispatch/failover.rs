//! Rebuilds the consumers' state after an election, a lost connection to a pod, or a pod's death.
//!
//! The log records which messages are out, but not who holds them. Each pipeline's relay knows that, and sends it in a
//! [`Resume`]. The leader waits a grace period for these, and then requeues the messages that no one has claimed.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use rangemap::RangeSet;

use super::Dispatcher;
use super::consumer::{Consumer, ConsumerKey};
use super::queue_dispatcher::QueueDispatcher;
use super::requests::next_message;
use super::throttle::Throttle;
use crate::limits::GRACE_MS;
use crate::ranges::at_most;
use crate::resume::{Claim, Hold, RelayedConsumer};
use crate::{Event, GroupState, PipelineId, Resume, Seq, Settlement};

/// The grace period in which a new leader waits for the pods to say what their consumers hold.
#[derive(Debug)]
pub(super) struct GracePeriod {
    pub until_unix_ms: u64,
    awaited: BTreeSet<u64>,
}

impl Dispatcher {
    /// Takes over a group whose every entry is applied. `incarnations` has the current incarnation of each pod.
    ///
    /// Queues that have messages, and exclusive ones, dispatch nothing until all those pods have resumed or the grace
    /// period is over. Delivered messages that are then unclaimed are requeued as failed. Enqueues do not wait.
    pub fn take_over(state: &GroupState, incarnations: &[u64], unix_ms: u64) -> Self {
        let occupied = state.queues.iter().filter(|(_, queue)| queue.backlog.messages() > 0 || queue.has_keys());
        let mut dispatcher = Self {
            unix_ms,
            queue_dispatchers: occupied
                .map(|(&id, queue)| (id, QueueDispatcher::inherit(queue, state.moves.reserved_in(id))))
                .collect(),
            throttle: Throttle::take_over(state),
            grace: Some(GracePeriod {
                until_unix_ms: unix_ms + GRACE_MS,
                awaited: incarnations.iter().copied().collect(),
            }),
            ..Self::default()
        };
        dispatcher.end_grace_periods(state);
        dispatcher
    }

    /// Notes that a pod has resumed all the pipelines that it still has. Its other pipelines are closed.
    pub fn note_resumed(&mut self, state: &GroupState, incarnation: u64) {
        self.absent.remove(&incarnation);
        for pipeline in self.known_pipelines(state, |of| of == incarnation) {
            if self.pipelines.get(&pipeline).is_none_or(|pipeline_state| pipeline_state.unreachable) {
                self.close(state, pipeline);
            }
        }
        self.stop_awaiting(state, |of| of == incarnation);
    }

    /// Notes that the connection to a pod is lost. Its consumers get no more messages, and after the grace period those
    /// that they hold are requeued as failed.
    pub fn note_absent(&mut self, incarnation: u64) {
        self.absent.entry(incarnation).or_insert(self.unix_ms + GRACE_MS);
        for pipeline in self.pipelines.range_mut(pipelines_of(incarnation)).map(mark_unreachable).collect::<Vec<_>>() {
            self.letter_offers.unwatch(pipeline);
            self.consumers_of(pipeline).into_iter().for_each(|key| self.set_credit(key, 0, None));
        }
    }

    /// Sets the current incarnation of each pod. The pipelines of every other incarnation are closed, and their sequence
    /// numbers forgotten.
    pub fn set_incarnations(&mut self, state: &GroupState, incarnations: &[u64]) {
        self.absent.retain(|incarnation, _| incarnations.contains(incarnation));
        self.known_pipelines(state, |of| !incarnations.contains(&of))
            .into_iter()
            .for_each(|pipeline| self.close(state, pipeline));
        self.stop_awaiting(state, |of| !incarnations.contains(&of));
    }

    pub(super) fn end_grace_periods(&mut self, state: &GroupState) {
        let unix_ms = self.unix_ms;
        while let Some((incarnation, _)) = self.absent.extract_if(.., |_, until| *until <= unix_ms).next() {
            let lost = self
                .pipelines
                .range(pipelines_of(incarnation))
                .filter(|(_, pipeline_state)| pipeline_state.unreachable);
            for key in lost.flat_map(|(&pipeline, _)| self.consumers_of(pipeline)).collect::<Vec<_>>() {
                self.remove_lost_consumer(state, key);
            }
        }
        if self.grace.take_if(|grace| grace.awaited.is_empty() || grace.until_unix_ms <= unix_ms).is_some() {
            for id in self.queue_dispatchers.keys().copied().collect::<Vec<_>>() {
                // It is no longer known which consumer held what, so only the queue's oldest unclaimed message counts
                // this failure against the delivery limit.
                let mut unclaimed = mem::take(&mut self.queue_dispatcher(id).unclaimed);
                let oldest = unclaimed.first().map(|first| at_most(&first, 1));
                oldest.iter().for_each(|oldest| unclaimed.remove(oldest.clone()));
                self.record_settlement(state, id, Vec::from_iter(oldest), Settlement::FAILED);
                self.record_settlement(state, id, unclaimed.iter().collect(), Settlement::EXCUSED);
            }
        }
    }

    /// Replaces all that the leader knows of a pipeline's consumers with what their own pod knows.
    pub(super) fn resume(&mut self, state: &GroupState, pipeline: PipelineId, resume: Resume) {
        let Resume { epoch, counted, consumers, claims, commands } = resume;
        self.events.push((pipeline, Event::Resumed { epoch }));
        self.pipelines.entry(pipeline).or_default().counted = counted;
        self.pending.promise_receipt(pipeline, counted);
        commands.into_iter().for_each(|command| self.execute(command));
        claims.into_iter().for_each(|claim| self.apply_claim(state, pipeline, claim));
        let mut gone: BTreeSet<_> = self.consumers_of(pipeline).into_iter().collect();
        for (consumer, relayed) in consumers {
            gone.remove(&(pipeline, consumer));
            self.restore(state, (pipeline, consumer), relayed);
        }
        gone.into_iter().for_each(|key| _ = self.remove_consumer(state, key, never_arrived(state)));
    }

    fn apply_claim(&mut self, state: &GroupState, pipeline: PipelineId, claim: Claim) {
        let Claim { consumer, queue, messages, round, settlement } = claim;
        let mut taken = self.take_claimed(state, ((pipeline, consumer), queue), &messages, round);
        // A late acceptance still removes a message that is waiting, so that no other consumer repeats the work.
        if let Some(queue_dispatcher) =
            self.queue_dispatchers.get_mut(&queue).filter(|_| settlement == Settlement::Accepted)
        {
            queue_dispatcher.waiting.take(&messages, |part| taken.push(part));
        }
        self.record_settlement(state, queue, taken, settlement);
    }

    fn restore(&mut self, state: &GroupState, key: ConsumerKey, relayed: RelayedConsumer) {
        let RelayedConsumer { queue, consumption, limit, dispatched, drain, .. } = relayed;
        let mut consumer = Consumer::new(consumption, next_message(state, queue), &relayed.browsed);
        (consumer.dispatched, consumer.scanning, consumer.cancelled) =
            (dispatched, relayed.scanning, relayed.cancelled);
        for (messages, Hold { round, .. }) in relayed.overdue.iter() {
            consumer.overdue.insert(messages.clone());
            self.apply_claim(
                state,
                key.0,
                Claim { consumer: key.1, queue, messages, round, settlement: Settlement::RELEASED },
            );
        }
        let timeout_ms = consumption.timeout_ms.or_else(|| state.queues.get(&queue)?.settings.consumer_timeout_ms);
        let mut timed_out = RangeSet::<Seq>::new();
        for (messages, Hold { round, since_unix_ms }) in relayed.held.iter() {
            let taken = self.take_claimed(state, (key, queue), &messages, round);
            taken.iter().for_each(|part| consumer.held.insert(part.clone(), since_unix_ms));
            // If the consumer lost messages that it had held beyond its timeout, they timed out and the event never
            // reached it.
            if timeout_ms.is_some_and(|timeout_ms| since_unix_ms.saturating_add(timeout_ms) <= self.unix_ms) {
                timed_out.insert(messages);
                taken.into_iter().for_each(|part| timed_out.remove(part));
            }
        }
        if !timed_out.is_empty() {
            consumer.overdue.extend(timed_out.iter().cloned());
            self.events.push((key.0, Event::TimedOut { consumer: key.1, messages: timed_out.into_iter().collect() }));
        }
        // A consumer that resumes after the grace period loses its seniority, since another may have taken over from
        // it.
        let consumer_seniority = self
            .remove_consumer(state, key, never_arrived(state))
            .or(relayed.consumer_seniority.filter(|_| self.grace.is_some()));
        self.subscribe(key, queue, consumer, consumer_seniority);
        self.set_credit(key, limit, drain);
    }

    fn stop_awaiting(&mut self, state: &GroupState, is_done: impl Fn(u64) -> bool) {
        self.grace.iter_mut().for_each(|grace| grace.awaited.retain(|&incarnation| !is_done(incarnation)));
        self.end_grace_periods(state);
    }

    /// The pipelines known to the leader or to the replicated state whose incarnation passes `wants`.
    fn known_pipelines(&self, state: &GroupState, wants: impl Fn(u64) -> bool) -> BTreeSet<PipelineId> {
        self.pipelines
            .keys()
            .chain(state.pipelines.keys())
            .copied()
            .filter(|pipeline| wants(pipeline.incarnation))
            .collect()
    }
}

/// The settlement for messages that were dispatched to a pipeline which has no record of them. With an in-memory group,
/// the pipeline may have received them and settled them with a substitute leader, so they count as seen.
fn never_arrived(state: &GroupState) -> Settlement {
    if state.allows_gaps { Settlement::RELEASED } else { Settlement::UNSENT }
}

fn pipelines_of(incarnation: u64) -> Range<PipelineId> {
    PipelineId { incarnation, number: 0 }..PipelineId { incarnation, number: u64::MAX }
}

fn mark_unreachable((&pipeline, pipeline_state): (&PipelineId, &mut super::PipelineState)) -> PipelineId {
    pipeline_state.unreachable = true;
    pipeline
}
