//! The leader's side of a group: consumers, credit, timers, and what goes into the next entry.

mod agenda;
mod census;
mod consumer;
mod dealer;
mod dealing;
mod failover;
mod order;
mod post;
mod reporting;
mod requests;
mod rotation;
mod throttle;
mod timeouts;

use std::collections::{BTreeMap, BTreeSet};

use moorline_model::QueueId;
use rustc_hash::FxHashMap;

use self::agenda::Agenda;
pub use self::agenda::{Proposal, Urgency};
use self::consumer::ConsumerKey;
use self::dealer::Dealer;
use self::dealing::Table;
use self::failover::Grace;
use self::post::Post;
use self::throttle::Throttle;
use crate::queue::Queue;
use crate::{Command, Effect, Event, GroupState, Settlement, StreamId, Totals};

/// After telling it anything, and after all the effects of an entry, call [`Dispatcher::poll_events`].
#[derive(Debug, Default)]
pub struct Dispatcher {
    unix_ms: u64,
    /// Only for queues that have messages or consumers.
    dealers: FxHashMap<QueueId, Dealer>,
    queue_of: BTreeMap<ConsumerKey, QueueId>,
    lines: BTreeMap<StreamId, Line>,
    /// Queues to be looked at: now, once the next entry is applied, and at a time.
    stirred: BTreeSet<QueueId>,
    deferred: BTreeSet<QueueId>,
    timers: BTreeSet<(u64, QueueId)>,
    grace: Option<Grace>,
    /// The pods whose links are broken, by boot, each with the end of its grace.
    absent: BTreeMap<u64, u64>,
    post: Post,
    throttle: Throttle,
    agenda: Agenda,
    events: Vec<(StreamId, Event)>,
    totals: Totals,
    /// Only for queues that have counted something under this leader.
    queue_totals: FxHashMap<QueueId, Totals>,
}

/// What the leader knows of one stream.
#[derive(Debug, Default)]
struct Line {
    /// How many counted requests it has made.
    counted: u64,
    /// The replicated state knows of it, or soon will, and has to be told to forget it.
    publishes: bool,
    /// It has not been heard since its pod's link broke.
    silent: bool,
}

impl Dispatcher {
    pub fn handle_effect(&mut self, effect: Effect) {
        match effect {
            Effect::Configured { queue } => {
                self.stir_queue(queue).into_iter().for_each(Dealer::reconsider_expired);
            }
            Effect::Deleted { queue } => {
                self.queue_totals.remove(&queue);
                self.throttle.note_change(queue);
                self.remove_dealer(queue);
            }
            Effect::Counted { queue, totals } => self.count(queue, totals),
            Effect::Waiting { queue, messages, again } => self.dealer(queue).add_waiting(messages, again),
            Effect::Dropped { queue, messages } => self.dealer(queue).take_unheld(&messages, drop),
            Effect::Rescheduled { queue } => _ = self.dealer(queue),
            Effect::DeadLettered { queue } => {
                self.post.note_letters(queue);
                self.throttle.note_change(queue);
            }
            Effect::Forwarded { queue } => {
                // Expired messages may have been waiting for room in the outbox.
                self.stir_queue(queue);
                self.post.note_answer(queue);
                self.throttle.note_change(queue);
            }
            Effect::Enqueued { stream, sequence, refused } => {
                self.events.push((stream, Event::Enqueued { sequence, refused }));
            }
            Effect::OutOfSequence { stream, sequence, expected } => {
                self.events.push((stream, Event::OutOfSequence { sequence, expected }));
            }
            Effect::Applied(totals) => {
                self.totals = self.totals + totals;
                self.agenda.note_applied(&mut self.events);
                self.stirred.append(&mut self.deferred);
            }
        }
    }

    /// Tells it the time, which all that follows goes by. It deals nothing, so an entry's effects may still be untold.
    pub fn handle_time(&mut self, state: &GroupState, unix_ms: u64) {
        self.unix_ms = unix_ms;
        while let Some(&(_, id)) = self.timers.first().filter(|&&(due, _)| due <= unix_ms) {
            self.timers.pop_first();
            self.stir_queue(id).into_iter().for_each(|dealer| dealer.timer = None);
        }
        self.end_graces(state);
    }

    /// When [`Dispatcher::handle_time`] should next be called, if nothing else happens before.
    pub fn next_deadline(&self) -> Option<u64> {
        let graces = self.absent.values().copied().chain(self.grace.as_ref().map(|grace| grace.until_unix_ms));
        graces.chain(self.timers.first().map(|&(due, _)| due)).chain(self.throttle.next_deadline()).min()
    }

    /// Deals what the requests, effects and time so far allow, and yields all that there is to tell the streams.
    pub fn poll_events(&mut self, state: &GroupState) -> impl Iterator<Item = (StreamId, Event)> {
        for id in self.throttle.review(state, self.unix_ms) {
            let settings = state.queues.get(&id).map(|queue| queue.settings);
            let overflows = settings.is_some_and(|it| it.overflows_into_letters() || it.refuses_into_letters());
            // A pod's memory has a budget of its own, and its subscribers never hold a publisher up.
            self.agenda.hold_publishers(id, overflows && !state.forgiving && self.throttle.holds(id));
            self.stir_queue(id);
        }
        while let Some(id) = self.stirred.pop_first() {
            self.visit(state, id);
        }
        self.post.offer(state, &mut self.events);
        self.agenda.send_idle_receipts(&mut self.events);
        self.events.drain(..)
    }

    pub fn urgency(&self) -> Urgency {
        self.agenda.urgency()
    }

    /// The next entry. Take one only once the one before is applied.
    pub fn take_proposal(&mut self) -> Proposal {
        let (entry, proposal) = self.agenda.take();
        // A message that is being moved must not go to a consumer too.
        for command in &proposal.commands {
            if let Command::Enqueue { commit: Some(commit), .. } = command
                && let Some((source, _, Settlement::Moved)) = commit.settlements.first()
                && let Some(dealer) = self.dealers.get_mut(source)
            {
                dealer.returns_in_entry = entry;
            }
        }
        proposal
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The queue's dealer, which is looked at next.
    fn dealer(&mut self, id: QueueId) -> &mut Dealer {
        self.stirred.insert(id);
        self.dealers.entry(id).or_default()
    }

    fn stir_queue(&mut self, id: QueueId) -> Option<&mut Dealer> {
        self.dealers.get_mut(&id).inspect(|_| _ = self.stirred.insert(id))
    }

    fn remove_dealer(&mut self, id: QueueId) {
        if let Some(due) = self.dealers.remove(&id).and_then(|dealer| dealer.timer) {
            self.timers.remove(&(due, id));
        }
    }

    fn visit(&mut self, state: &GroupState, id: QueueId) {
        let Some(dealer) = self.dealers.get_mut(&id) else { return };
        let queue = state.queues.get(&id);
        if dealer.consumers.is_empty() && queue.is_none_or(|queue| queue.backlog.messages() == 0) {
            return self.remove_dealer(id);
        }
        // Consumers may come before their queue is configured.
        let Some(queue) = queue else { return dealer.answer_drains(&mut self.events) };
        // Consumers that are yet to resume may hold its messages, or be senior.
        if self.grace.is_some() && (dealer.fresh_from > 0 || queue.settings.is_exclusive()) {
            return;
        }
        for ((stream, consumer), messages) in dealer.time_out(queue, self.unix_ms) {
            self.events.push((stream, Event::TimedOut { consumer, messages: messages.clone() }));
            self.conclude(state, id, messages, Settlement::RELEASED);
        }
        self.deal(id, queue);
        self.set_timer(id, queue);
    }

    fn deal(&mut self, id: QueueId, queue: &Queue) {
        let Some(dealer) = self.dealers.get_mut(&id) else { return };
        // What the entry on its way makes a dead letter of must not go to a consumer too.
        let may_overflow = self.agenda.is_syncing() && queue.settings.overflows_into_letters();
        let waits = may_overflow || !self.agenda.is_applied(dealer.returns_in_entry);
        let mut table = Table { id, queue, unix_ms: self.unix_ms, agenda: &mut self.agenda, events: &mut self.events };
        dealer.release_withheld(&mut table);
        if queue.settings.is_immediate() {
            // Nothing can wait here, and what is passed over is never dealt, so no entry on its way can race the deal.
            dealer.expire_before(dealer.arrivals_from);
            dealer.deal(&mut table);
            dealer.expire_before(queue.backlog.next());
        } else if !waits && !self.throttle.holds(id) {
            dealer.deal(&mut table);
        }
        dealer.arrivals_from = queue.backlog.next();
        if waits || !dealer.withholding.is_empty() {
            self.deferred.insert(id);
        }
    }

    fn set_timer(&mut self, id: QueueId, queue: &Queue) {
        let Some(dealer) = self.dealers.get_mut(&id) else { return };
        let mut due = queue.next_deadline(self.unix_ms);
        if due.take_if(|due| *due <= self.unix_ms).is_some() {
            self.agenda.mark_due(id, self.unix_ms);
        }
        // A timer that is too early does no harm, and is cheaper than moving it for every batch.
        let due = due.into_iter().chain(dealer.next_timeout(queue)).min();
        if let Some(due) = due.filter(|&due| dealer.timer.is_none_or(|set| due < set)) {
            if let Some(set) = dealer.timer.replace(due) {
                self.timers.remove(&(set, id));
            }
            self.timers.insert((due, id));
        }
    }
}
