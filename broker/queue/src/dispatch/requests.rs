//! What the leader does with each request.

use std::ops::Range;
use std::slice;

use moorline_model::{ClusterVersion, QueueId};
use rangemap::{RangeMap, RangeSet};

use super::Dispatcher;
use super::agenda::Item;
use super::consumer::{Consumer, ConsumerKey};
use super::dealer::Dealer;
use crate::ranges::{count, longest_held, take, take_values};
use crate::resume::Claim;
use crate::{
    Batch, Command, Commit, ConsumerId, Event, GroupState, MoveStep, Purpose, Request, Requeue, Seq, Settlement,
    Standing, StreamId, Transaction,
};

impl Dispatcher {
    /// Takes a request that has passed through its stream's [`Relay`](crate::Relay).
    pub fn handle_request(&mut self, state: &GroupState, stream: StreamId, request: Request) {
        let line = self.lines.entry(stream).or_default();
        line.silent = false;
        line.publishes |= matches!(request, Request::Enqueue(_));
        if request.is_counted() {
            line.counted += 1;
            self.agenda.promise_receipt(stream, line.counted);
        }
        match request {
            Request::Enqueue(batch) => self.enqueue(state, stream, batch),
            Request::Subscribe { consumer, queue, reading } => {
                let subscriber = Consumer::new(reading, next_message(state, queue), &RangeSet::new());
                self.subscribe((stream, consumer), queue, subscriber, None);
            }
            Request::Credit { consumer, limit, drain } => self.set_credit((stream, consumer), limit, drain),
            Request::Scanned { consumer, wanted } => {
                let key = (stream, consumer);
                if let Some(consumer) = self.stir(key).and_then(|dealer| dealer.consumers.get_mut(&key)) {
                    consumer.finish_scan(wanted);
                }
            }
            Request::Settle { consumer, messages, settlement } => {
                self.settle(state, (stream, consumer), &[messages], settlement);
            }
            Request::Cancel { consumer, sent, settlement, keep } => {
                self.cancel(state, (stream, consumer), &sent, settlement, &keep);
            }
            Request::Execute(command) => _ = self.agenda.push_command(command),
            Request::Sync { token } => self.agenda.push_item(stream, Item::Sync { token }),
            Request::WatchLetters => self.post.watch(stream),
            Request::Forwarded { queue, before } => {
                let waiting = state.queues.get(&queue).and_then(|queue| queue.outbox.as_ref()?.numbers());
                if waiting.is_some_and(|numbers| numbers.start < before) {
                    self.agenda.push_command(Command::Forwarded { queue, before });
                } else {
                    self.post.note_answer(queue);
                }
            }
            Request::Resume(resume) => self.resume(state, stream, *resume),
            Request::Close => self.close(state, stream),
        }
    }

    /// Without a standing it is the most junior.
    pub(super) fn subscribe(
        &mut self,
        key: ConsumerKey,
        id: QueueId,
        mut consumer: Consumer,
        standing: Option<Standing>,
    ) {
        let unix_ms = self.unix_ms;
        let dealer = self.dealer(id);
        let standing = standing.unwrap_or_else(|| dealer.newcomer(unix_ms));
        consumer.standing = standing;
        dealer.subscribe(key, consumer);
        self.queue_of.insert(key, id);
        self.events.push((key.0, Event::Ranked { consumer: key.1, standing }));
    }

    pub(super) fn set_credit(&mut self, key: ConsumerKey, limit: u64, drain: Option<u64>) {
        if !self.stir(key).is_some_and(|dealer| dealer.set_credit(key, limit, drain)) {
            self.events.extend(drain.map(|drain| (key.0, Event::Drained { consumer: key.1, drain })));
        }
    }

    pub(super) fn consumers_of(&self, stream: StreamId) -> Vec<ConsumerKey> {
        self.queue_of.range((stream, ConsumerId(0))..=(stream, ConsumerId(u64::MAX))).map(|(&key, _)| key).collect()
    }

    /// Ends a consumer, and gives all that it holds the settlement.
    pub(super) fn dismiss(&mut self, state: &GroupState, key: ConsumerKey, settlement: Settlement) -> Option<Standing> {
        let consumer = self.stir(key).and_then(|dealer| dealer.cancel(key));
        let (queue, mut consumer) = (self.queue_of.remove(&key)?, consumer?);
        let mut unsent = Vec::new();
        for delivery in consumer.withheld.iter().flat_map(|(_, hand)| hand) {
            take_values(&mut consumer.held, &delivery.messages, |part, _| unsent.push(part));
        }
        self.conclude(state, queue, unsent, Settlement::UNSENT);
        self.conclude(state, queue, consumer.held.into_iter().map(|(messages, _)| messages).collect(), settlement);
        Some(consumer.standing)
    }

    /// Ends a consumer that went without a word. Any of its messages may have been processed, but those behind the
    /// oldest were most likely only prefetched.
    pub(super) fn dismiss_lost(&mut self, state: &GroupState, key: ConsumerKey) {
        let oldest = self.stir(key).and_then(|dealer| dealer.consumers.get(&key)).and_then(|consumer| {
            let is_withheld = |part: &Range<Seq>| {
                consumer.withheld.iter().flat_map(|(_, hand)| hand).any(|it| it.messages.contains(&part.start))
            };
            longest_held(
                consumer.held.iter().map(|(part, &since)| (part, since)).filter(|(part, _)| !is_withheld(part)),
            )
        });
        self.settle(state, key, oldest.as_slice(), Settlement::FAILED);
        self.dismiss(state, key, Settlement::EXCUSED);
    }

    pub(super) fn close(&mut self, state: &GroupState, stream: StreamId) {
        self.consumers_of(stream).into_iter().for_each(|key| self.dismiss_lost(state, key));
        self.post.unwatch(stream);
        if self.lines.remove(&stream).is_some_and(|line| line.publishes) || state.streams.contains_key(&stream) {
            self.agenda.push_item(stream, Item::Close);
        }
    }

    /// Takes out what the consumer can rightly say that it was dealt in `round`, and marks it as delivered.
    pub(super) fn seize(
        &mut self,
        state: &GroupState,
        (key, id): (ConsumerKey, QueueId),
        messages: &Range<Seq>,
        round: u32,
    ) -> Vec<Range<Seq>> {
        let Some((dealer, queue)) = self.dealers.get_mut(&id).zip(state.queues.get(&id)) else { return Vec::new() };
        let seized = dealer.seize(key, messages, round, queue);
        for unmarked in seized.iter().flat_map(|part| queue.delivered.gaps(part)) {
            self.agenda.mark_delivered(id, unmarked);
        }
        seized
    }

    /// Puts on the agenda what became of messages that no consumer holds any longer.
    pub(super) fn conclude(&mut self, state: &GroupState, queue: QueueId, messages: Vec<Range<Seq>>, how: Settlement) {
        if messages.is_empty() {
            return;
        }
        match how {
            Settlement::Accepted | Settlement::Moved | Settlement::Rejected => {
                let rejected = how == Settlement::Rejected;
                messages.into_iter().for_each(|messages| self.agenda.mark_settled(queue, messages, rejected));
            }
            Settlement::Undeliverable(annotations) => self.agenda.push_rejection(queue, messages, annotations),
            Settlement::Requeued(mut how) => {
                if let Requeue::Seen { excused, .. } = &mut how {
                    *excused &= state.version() >= ClusterVersion::SECOND;
                }
                // Those behind a message that will be delayed need not wait for it.
                let is_delayed =
                    |failed| state.queues.get(&queue).is_some_and(|it| it.settings.retry_delay_ms(failed, 1) > 0);
                let keeps_place = !matches!(how, Requeue::Seen { failed, .. } if is_delayed(failed));
                let entry = self.agenda.push_command(Command::Return { queue, messages, how });
                if let Some(dealer) = self.dealers.get_mut(&queue).filter(|_| keeps_place) {
                    dealer.returns_in_entry = entry;
                }
            }
        }
    }

    fn stir(&mut self, key: ConsumerKey) -> Option<&mut Dealer> {
        self.stir_queue(*self.queue_of.get(&key)?)
    }

    fn enqueue(&mut self, state: &GroupState, stream: StreamId, batch: Batch) {
        let Batch { sequence, bodies, routes, terms, purpose, bystanders, heard, claims } = batch;
        let bytes = bodies.data().len() + size_of_val(&routes[..]) + size_of_val(&terms[..]) + size_of_val(&claims[..]);
        let bystanders = matches!(purpose, Purpose::Publish | Purpose::Transaction(_)).then_some(bystanders);
        let moved = |queue, messages: Vec<_>, step| {
            let settlements = messages.into_iter().map(|part| (queue, part, Settlement::Moved)).collect();
            Some(Box::new(Commit { settlements, step, ..Commit::default() }))
        };
        let (letters, commit) = match purpose {
            Purpose::Publish => (None, None),
            Purpose::Letters(provenance) => (Some(Box::new(provenance)), None),
            Purpose::Move(queue, messages) => (None, moved(queue, messages, None)),
            Purpose::MoveStep(
                step @ (MoveStep::Reserve { id, .. } | MoveStep::Copy(id) | MoveStep::Abort(id)),
                messages,
            ) => {
                // Its sender has seen the cluster's version rise, perhaps before this leader has.
                if state.version() < ClusterVersion::SECOND {
                    self.agenda.push_command(Command::RaiseVersion { to: ClusterVersion::SECOND });
                }
                (None, moved(id.source, messages, Some(step)))
            }
            Purpose::Restore(mut lots) => {
                if state.version() < ClusterVersion::SECOND {
                    lots.iter_mut().flat_map(|lot| &mut lot.stretches).for_each(|stretch| stretch.excused_count = 0);
                }
                let command = Command::Restore { stream, sequence, lots };
                return self.agenda.push_item(stream, Item::Enqueue { command, bodies, bytes, bystanders });
            }
            Purpose::Transaction(transaction) => {
                (None, Some(Box::new(self.prepare(state, stream, transaction, claims))))
            }
        };
        let command = Command::Enqueue { stream, sequence, routes, heard, terms, letters, commit };
        self.agenda.push_item(stream, Item::Enqueue { command, bodies, bytes, bystanders });
    }

    /// Takes a transaction's messages from their consumers.
    fn prepare(
        &mut self,
        state: &GroupState,
        stream: StreamId,
        transaction: Transaction,
        claims: Vec<Claim>,
    ) -> Commit {
        let mut settlements = Vec::new();
        for Claim { consumer, queue, messages, round, settlement } in claims {
            let seized = self.seize(state, ((stream, consumer), queue), &messages, round);
            settlements.extend(seized.into_iter().map(|messages| (queue, messages, settlement.clone())));
        }
        for asked in &transaction.settlements {
            // All that can be left of them is what has timed out.
            self.release(state, (stream, asked.consumer), slice::from_ref(&asked.messages), |_, _| {});
        }
        let asked = count(transaction.settlements.iter().map(|asked| &asked.messages));
        let spoiled = count(settlements.iter().map(|(_, messages, _)| messages)) != asked;
        let mut optional = transaction.optional;
        optional.sort_unstable();
        Commit { settlements, optional, spoiled, step: None }
    }

    fn settle(&mut self, state: &GroupState, key: ConsumerKey, messages: &[Range<Seq>], settlement: Settlement) {
        let mut settled = Vec::new();
        let queue =
            self.release(state, key, messages, |held, part| take_values(held, part, |part, _| settled.push(part)));
        if let Some(queue) = queue {
            self.conclude(state, queue, settled, settlement);
        }
    }

    /// Ends what a consumer owes for `messages`, with `take_held` for those that it holds. Returns its queue.
    fn release(
        &mut self,
        state: &GroupState,
        key: ConsumerKey,
        messages: &[Range<Seq>],
        mut take_held: impl FnMut(&mut RangeMap<Seq, u64>, &Range<Seq>),
    ) -> Option<QueueId> {
        let queue = *self.queue_of.get(&key)?;
        let dealer = self.dealers.get_mut(&queue)?;
        let consumer = dealer.consumers.get_mut(&key)?;
        if !consumer.overdue.is_empty() || dealer.is_handing_over {
            messages.iter().for_each(|part| take(&mut consumer.overdue, part, drop));
            self.stirred.insert(queue);
        }
        messages.iter().for_each(|part| take_held(&mut consumer.held, part));
        if consumer.retired && consumer.held.is_empty() {
            self.dismiss(state, key, Settlement::UNSENT);
        }
        Some(queue)
    }

    fn cancel(
        &mut self,
        state: &GroupState,
        key: ConsumerKey,
        sent: &[Range<Seq>],
        how: Settlement,
        keep: &[Range<Seq>],
    ) {
        let mut kept = Consumer::default();
        let queue = self.release(state, key, keep, |held, part| {
            take_values(held, part, |part, since| kept.held.insert(part, since));
        });
        self.settle(state, key, sent, how);
        self.dismiss(state, key, Settlement::UNSENT);
        if let Some(queue) = queue.filter(|_| !kept.held.is_empty()) {
            kept.retired = true;
            self.subscribe(key, queue, kept, None);
        }
    }
}

pub(super) fn next_message(state: &GroupState, queue: QueueId) -> Seq {
    state.queues.get(&queue).map_or(0, |queue| queue.backlog.next())
}
