//! The leader's side of a group: consumers, credit, timers, and what goes into the next entry.

mod consumer;
mod consumer_stats;
mod delivering;
mod failover;
mod grouping;
mod letter_offers;
mod order;
mod pending;
mod proposal;
mod queue_dispatcher;
mod reporting;
mod requests;
mod rotation;
mod selector_keys;
mod throttle;
mod timeouts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use moorline_model::{EntryIndex, QueueId};
use rustc_hash::FxHashMap;

use self::consumer::ConsumerKey;
use self::delivering::DispatchContext;
use self::failover::GracePeriod;
use self::letter_offers::LetterOffers;
use self::pending::PendingProposal;
pub use self::pending::Urgency;
pub use self::proposal::{Admission, Candidate, Proposal};
use self::queue_dispatcher::QueueDispatcher;
use self::throttle::Throttle;
use crate::effect::Refused;
use crate::queue::Queue;
use crate::{Command, Drops, Effect, Event, GroupState, PipelineId, Settlement, Totals};

/// Dispatches all the queues of a group, on its leader. After each request or change of time, and after all the effects
/// of an entry, call [`Dispatcher::poll_events`].
#[derive(Debug, Default)]
pub struct Dispatcher {
    unix_ms: u64,
    /// Only for queues that have messages or consumers.
    queue_dispatchers: FxHashMap<QueueId, QueueDispatcher>,
    queue_of: BTreeMap<ConsumerKey, QueueId>,
    pipelines: BTreeMap<PipelineId, PipelineState>,
    /// Queues to visit: in the next poll, once the next entry is applied, and at a set time.
    dirty: BTreeSet<QueueId>,
    deferred: BTreeSet<QueueId>,
    timers: BTreeSet<(u64, QueueId)>,
    grace: Option<GracePeriod>,
    /// The pods that are out of reach, by incarnation, each with the end of its grace period.
    absent: BTreeMap<u64, u64>,
    letter_offers: LetterOffers,
    throttle: Throttle,
    pending: PendingProposal,
    /// The answers for malformed batches, by pipeline and sequence number. Empty ones take their place in the log.
    malformed: BTreeMap<(PipelineId, u64), Refused>,
    events: Vec<(PipelineId, Event)>,
    totals: Totals,
    /// Only for queues that have counted something under this leader.
    queue_totals: FxHashMap<QueueId, Totals>,
    /// Since they were last taken.
    drops: FxHashMap<QueueId, Drops>,
}

/// What the leader knows of one pipeline.
#[derive(Debug, Default)]
struct PipelineState {
    /// How many counted requests the pipeline has made: those that [`Event::Committed`] acknowledges.
    counted: u64,
    /// The pipeline has sent a batch, so the replicated state has its sequence number, which a close must remove.
    publishes: bool,
    /// The pipeline has sent nothing since the connection to its pod was lost.
    unreachable: bool,
}

impl Dispatcher {
    pub fn handle_effect(&mut self, effect: Effect) {
        match effect {
            Effect::Configured { queue } => {
                self.mark_dirty(queue).into_iter().for_each(QueueDispatcher::note_configured);
            }
            Effect::Deleted { queue } => {
                self.queue_totals.remove(&queue);
                self.throttle.note_change(queue);
                self.remove_queue_dispatcher(queue);
            }
            Effect::Counted { queue, totals } => self.count(queue, totals),
            Effect::Waiting { queue, messages, again } => self.queue_dispatcher(queue).add_waiting(messages, again),
            Effect::Dropped { queue, messages } => self.queue_dispatcher(queue).drop_unheld(messages),
            Effect::Delayed { queue, messages } => {
                self.queue_dispatcher(queue)
                    .grouping
                    .iter_mut()
                    .for_each(|grouping| grouping.note_delayed(messages.clone()));
            }
            Effect::Replaced { queue, delivery } => self.queue_dispatcher(queue).note_replaced(*delivery),
            Effect::Rescheduled { queue } => _ = self.queue_dispatcher(queue),
            Effect::StreamAdvanced { .. } => {}
            Effect::DeadLettered { queue } => {
                self.letter_offers.note_letters(queue);
                self.throttle.note_change(queue);
            }
            Effect::Forwarded { queue } => {
                // Expired messages may have been waiting for room in the outbox.
                self.mark_dirty(queue);
                self.letter_offers.note_answer(queue);
                self.throttle.note_change(queue);
            }
            Effect::Enqueued { pipeline, sequence, mut refused } => {
                refused.splice(..0, self.malformed.remove(&(pipeline, sequence)));
                self.events.push((pipeline, Event::Enqueued { sequence, refused }));
            }
            Effect::OutOfSequence { pipeline, sequence, expected } => {
                self.malformed.remove(&(pipeline, sequence));
                self.events.push((pipeline, Event::OutOfSequence { sequence, expected }));
            }
            Effect::Applied(totals) => {
                self.totals = self.totals + totals;
                self.pending.note_applied(&mut self.events);
                self.dirty.append(&mut self.deferred);
            }
        }
    }

    /// Call it after an entry's effects. `keys_of` gives the keys of a body, if that is at hand. See
    /// [`Consumption::key`](crate::Consumption::key).
    pub fn match_keys(&mut self, state: &GroupState, mut keys_of: impl FnMut(EntryIndex, u32) -> Option<Vec<u64>>) {
        for id in &self.dirty {
            if let Some((queue_dispatcher, queue)) = self.queue_dispatchers.get_mut(id).zip(state.queues.get(id)) {
                queue_dispatcher.match_keys(queue, &mut keys_of);
            }
        }
    }

    /// Sets the time that later calls use. It dispatches nothing, so it may be called before an entry's effects are
    /// handled.
    pub fn handle_time(&mut self, state: &GroupState, unix_ms: u64) {
        self.unix_ms = unix_ms;
        while let Some(&(_, id)) = self.timers.first().filter(|&&(due, _)| due <= unix_ms) {
            self.timers.pop_first();
            self.mark_dirty(id).into_iter().for_each(|queue_dispatcher| queue_dispatcher.timer = None);
        }
        self.end_grace_periods(state);
    }

    /// When [`Dispatcher::handle_time`] should next be called, if nothing else happens before.
    pub fn next_deadline(&self) -> Option<u64> {
        let graces = self.absent.values().copied().chain(self.grace.as_ref().map(|grace| grace.until_unix_ms));
        graces.chain(self.timers.first().map(|&(due, _)| due)).chain(self.throttle.next_deadline()).min()
    }

    /// Dispatches what the requests, effects and time so far allow, and yields the events for the pipelines.
    pub fn poll_events(&mut self, state: &GroupState) -> impl Iterator<Item = (PipelineId, Event)> {
        for id in self.throttle.review(state, self.unix_ms) {
            let settings = state.queues.get(&id).map(|queue| &queue.settings);
            let overflows = settings.is_some_and(|it| it.overflows_into_letters() || it.refuses_into_letters());
            // In-memory queues are bounded by their own budget, and never block a publisher.
            self.pending.block_publishers(id, overflows && !state.allows_gaps && self.throttle.is_throttled(id));
            self.mark_dirty(id);
        }
        while let Some(id) = self.dirty.pop_first() {
            self.visit(state, id);
        }
        self.letter_offers.offer(state, &mut self.events);
        self.pending.send_idle_receipts(&mut self.events);
        self.events.drain(..)
    }

    pub fn urgency(&self) -> Urgency {
        self.pending.urgency()
    }

    /// The next entry to propose. Call this only once the previous entry is applied.
    pub fn take_proposal(&mut self) -> Proposal {
        let (entry, proposal) = self.pending.take();
        for command in &proposal.commands {
            let Command::Enqueue { commit: Some(commit), .. } = command else { continue };
            for (queue, messages, settlement) in &commit.settlements {
                let Some(queue_dispatcher) = self.queue_dispatchers.get_mut(queue) else { continue };
                if *settlement == Settlement::Moved {
                    // A message that is being moved must not go to a consumer too.
                    queue_dispatcher.returns_in_entry = entry;
                } else if let Some(grouping) = &mut queue_dispatcher.grouping {
                    grouping.note_settling(messages.clone(), entry);
                    self.deferred.insert(*queue);
                }
            }
        }
        proposal
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The queue's dispatcher, created if need be. The queue is marked to be visited.
    fn queue_dispatcher(&mut self, id: QueueId) -> &mut QueueDispatcher {
        self.dirty.insert(id);
        self.queue_dispatchers.entry(id).or_default()
    }

    fn mark_dirty(&mut self, id: QueueId) -> Option<&mut QueueDispatcher> {
        self.queue_dispatchers.get_mut(&id).inspect(|_| _ = self.dirty.insert(id))
    }

    fn remove_queue_dispatcher(&mut self, id: QueueId) {
        if let Some(due) = self.queue_dispatchers.remove(&id).and_then(|queue_dispatcher| queue_dispatcher.timer) {
            self.timers.remove(&(due, id));
        }
    }

    fn visit(&mut self, state: &GroupState, id: QueueId) {
        let Some(queue_dispatcher) = self.queue_dispatchers.get_mut(&id) else { return };
        queue_dispatcher.offer_unmatched();
        let queue = state.queues.get(&id);
        let is_empty = |queue: &Arc<Queue>| queue.backlog.messages() == 0 && !queue.has_keys();
        if queue_dispatcher.consumers.is_empty() && queue.is_none_or(is_empty) {
            return self.remove_queue_dispatcher(id);
        }
        // Consumers may come before their queue is configured.
        let Some(queue) = queue else { return queue_dispatcher.answer_drains(&mut self.events) };
        queue_dispatcher.begin_grouping(queue);
        // Consumers that have yet to resume may hold this queue's messages, or be more senior.
        if self.grace.is_some() && (queue_dispatcher.fresh_from > 0 || queue.settings.is_exclusive()) {
            return;
        }
        for ((pipeline, consumer), messages) in queue_dispatcher.time_out(queue, self.unix_ms) {
            self.events.push((pipeline, Event::TimedOut { consumer, messages: messages.clone() }));
            self.record_settlement(state, id, messages, Settlement::RELEASED);
        }
        self.dispatch(id, queue, state.ties);
        self.set_timer(id, queue);
    }

    fn dispatch(&mut self, id: QueueId, queue: &Queue, ties_in_group: u64) {
        let Some(queue_dispatcher) = self.queue_dispatchers.get_mut(&id) else { return };
        let is_settling = queue_dispatcher.review_grouping(id, queue, &mut self.pending);
        queue_dispatcher.grouping.iter_mut().for_each(|grouping| grouping.set_ties_in_group(ties_in_group));
        // The entry that is being synced may replace messages, or push them out as dead letters.
        let may_remove = self.pending.is_syncing() && queue.settings.arrivals_remove();
        let waits = may_remove || !self.pending.is_applied(queue_dispatcher.returns_in_entry);
        let mut context =
            DispatchContext { id, queue, unix_ms: self.unix_ms, pending: &mut self.pending, events: &mut self.events };
        queue_dispatcher.release_withheld(&mut context);
        if queue.settings.is_immediate() {
            // With a TTL of 0 no message waits, and a skipped one is never dispatched, so the entry being synced cannot
            // race this dispatch.
            queue_dispatcher.expire_before(queue_dispatcher.arrivals_from);
            queue_dispatcher.dispatch(&mut context);
            queue_dispatcher.expire_before(queue.backlog.next());
        } else if !waits && !self.throttle.is_throttled(id) {
            queue_dispatcher.dispatch(&mut context);
        }
        queue_dispatcher.arrivals_from = queue.backlog.next();
        if queue.settings.is_trimmed_by_leader() && !waits {
            for excess in queue.excess_of(queue_dispatcher.waiting.messages()) {
                queue_dispatcher.waiting.remove(excess.clone());
                self.pending.mark_pushed_out(id, excess);
            }
        }

        if waits || is_settling || !queue_dispatcher.withholding.is_empty() {
            self.deferred.insert(id);
        }
    }

    fn set_timer(&mut self, id: QueueId, queue: &Queue) {
        let Some(queue_dispatcher) = self.queue_dispatchers.get_mut(&id) else { return };
        let mut due = queue.next_deadline(self.unix_ms);
        if due.take_if(|due| *due <= self.unix_ms).is_some() {
            self.pending.mark_due(id, self.unix_ms);
        }
        // A timer that is too early does no harm, and is cheaper than moving it for every batch.
        let search = queue_dispatcher.is_searching.then_some(self.unix_ms + 1);
        let due = due.into_iter().chain(queue_dispatcher.next_timeout(queue)).chain(search).min();
        if let Some(due) = due.filter(|&due| queue_dispatcher.timer.is_none_or(|set| due < set)) {
            if let Some(set) = queue_dispatcher.timer.replace(due) {
                self.timers.remove(&(set, id));
            }
            self.timers.insert((due, id));
        }
    }
}
