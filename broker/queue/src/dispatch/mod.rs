//! The leader's side of a group: consumers, credit, and what goes into the next entry.

mod agenda;
mod consumer;
mod dealer;
mod protocol;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use moorline_model::QueueId;
use rustc_hash::FxHashMap;

use self::agenda::{Agenda, Item};
pub use self::agenda::{Proposal, Urgency};
use self::dealer::{ConsumerKey, Dealer};
pub use self::protocol::{ConsumerId, Delivery, Event, Reading, Request, Settlement};
use crate::backlog::{count, within};
use crate::{Command, Effect, GroupState, Requeue, Seq, StreamId};

/// Messages counted since this leader took over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub stored: u64,
    pub acknowledged: u64,
    pub requeued: u64,
    /// Rejected by a consumer, pushed out of a ring or purged.
    pub discarded: u64,
}

#[derive(Debug, Default)]
pub struct Dispatcher {
    /// Only queues that have had a consumer since this leader took over, or messages before that.
    dealers: FxHashMap<QueueId, Dealer>,
    queue_of: BTreeMap<ConsumerKey, QueueId>,
    /// Streams that the replicated state knows of, and has to be told to forget.
    publishers: BTreeSet<StreamId>,
    /// Queues where something may have become possible to deal.
    stirred: BTreeSet<QueueId>,
    agenda: Agenda,
    events: Vec<(StreamId, Event)>,
    totals: Totals,
}

impl Dispatcher {
    /// Takes over a group whose every entry is applied, and whose only running pod has this `boot` id. Whatever was
    /// out with consumers before has therefore failed.
    pub fn new(state: &GroupState, boot: u64) -> Self {
        let mut dispatcher = Self::default();
        dispatcher.agenda.push_command(Command::ForgetBoots { except: vec![boot] });
        for (&id, queue) in state.queues.iter().filter(|(_, queue)| queue.backlog.messages() > 0) {
            dispatcher.dealers.insert(id, Dealer::new(queue, queue.backlog.next()));
            dispatcher.conclude(id, queue.delivered.iter().cloned().collect(), Settlement::Requeued(Requeue::FAILED));
        }
        dispatcher
    }

    pub fn handle_request(&mut self, state: &GroupState, stream: StreamId, request: Request) {
        match request {
            Request::Enqueue { sequence, bodies, routes } => {
                self.publishers.insert(stream);
                self.agenda.push_item(stream, Item::Enqueue { sequence, bodies, routes });
            }
            Request::Subscribe { consumer, queue: id, reading } => {
                let Some(queue) = state.queues.get(&id) else { return };
                self.dealers.entry(id).or_insert_with(|| Dealer::new(queue, 0)).subscribe(
                    (stream, consumer),
                    reading,
                    queue,
                );
                self.queue_of.insert((stream, consumer), id);
            }
            Request::Credit { consumer, limit, drain } => match self.stir((stream, consumer)) {
                Some((_, dealer)) => dealer.set_credit((stream, consumer), limit, drain),
                None => self.events.extend(drain.map(|drain| (stream, Event::Drained { consumer, drain }))),
            },
            Request::Scanned { consumer, wanted } => {
                let key = (stream, consumer);
                if let Some(consumer) = self.stir(key).and_then(|(_, dealer)| dealer.consumer(key)) {
                    consumer.finish_scan(wanted);
                }
            }
            Request::Settle { consumer, messages, settlement } => {
                self.settle((stream, consumer), &[messages], settlement)
            }
            Request::Cancel { consumer, sent, settlement } => self.cancel((stream, consumer), &sent, settlement),
            Request::Execute(command) => self.agenda.push_command(command),
            Request::Sync { token } => self.agenda.push_item(stream, Item::Sync { token }),
            Request::Close => self.close(stream),
        }
    }

    pub fn handle_effect(&mut self, effect: Effect) {
        match effect {
            Effect::Configured { queue } => drop(self.stirred.insert(queue)),
            Effect::Deleted { queue } => drop(self.dealers.remove(&queue)),
            Effect::Stored { queue, messages } => {
                self.totals.stored += count([&messages]);
                if let Some(dealer) = self.dealers.get_mut(&queue) {
                    dealer.add_waiting(messages, false);
                    self.stirred.insert(queue);
                }
            }
            Effect::Dropped { queue, messages } => {
                self.totals.discarded += count([&messages]);
                if let Some(dealer) = self.dealers.get_mut(&queue) {
                    dealer.remove_waiting(messages);
                }
            }
            Effect::Returned { queue, messages } => {
                if let Some(dealer) = self.dealers.get_mut(&queue) {
                    dealer.returning -= 1;
                    messages.into_iter().for_each(|messages| dealer.add_waiting(messages, true));
                    self.stirred.insert(queue);
                }
            }
            Effect::Enqueued { stream, sequence, refused } => {
                self.events.push((stream, Event::Enqueued { sequence, refused }));
            }
            Effect::OutOfSequence { stream, sequence, expected } => {
                self.events.push((stream, Event::OutOfSequence { sequence, expected }));
            }
        }
    }

    /// Deals what the requests and effects so far allow, and yields all that there is to tell the streams.
    pub fn poll_events(&mut self, state: &GroupState) -> impl Iterator<Item = (StreamId, Event)> {
        while let Some(id) = self.stirred.pop_first() {
            if let (Some(dealer), Some(queue)) = (self.dealers.get_mut(&id), state.queues.get(&id)) {
                dealer.deal(queue, &mut self.events, |messages| self.agenda.mark_delivered(id, messages));
            }
        }
        self.events.drain(..)
    }

    pub fn urgency(&self) -> Urgency {
        self.agenda.urgency()
    }

    /// The next entry. Take one only once the one before is applied.
    pub fn take_proposal(&mut self) -> Proposal {
        self.agenda.take()
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    fn stir(&mut self, key: ConsumerKey) -> Option<(QueueId, &mut Dealer)> {
        let queue = *self.queue_of.get(&key)?;
        self.stirred.insert(queue);
        Some((queue, self.dealers.get_mut(&queue)?))
    }

    fn settle(&mut self, key: ConsumerKey, messages: &[Range<Seq>], settlement: Settlement) {
        let Some(&queue) = self.queue_of.get(&key) else { return };
        let Some(consumer) = self.dealers.get_mut(&queue).and_then(|dealer| dealer.consumer(key)) else { return };
        let held: Vec<_> = messages.iter().flat_map(|messages| within(&consumer.held, messages)).collect();
        held.iter().for_each(|messages| consumer.held.remove(messages.clone()));
        self.conclude(queue, held, settlement);
    }

    fn cancel(&mut self, key: ConsumerKey, sent: &[Range<Seq>], settlement: Settlement) {
        self.settle(key, sent, settlement);
        if let Some((queue, dealer)) = self.stir(key) {
            let unsent = dealer.consumer(key).map(|consumer| mem::take(&mut consumer.held)).unwrap_or_default();
            dealer.cancel(key);
            self.conclude(queue, unsent.into_iter().collect(), Settlement::Requeued(Requeue::Unsent));
        }
        self.queue_of.remove(&key);
    }

    fn close(&mut self, stream: StreamId) {
        let own = (stream, ConsumerId(0))..=(stream, ConsumerId(u64::MAX));
        for key in self.queue_of.range(own).map(|(&key, _)| key).collect::<Vec<_>>() {
            self.cancel(key, std::slice::from_ref(&(0..Seq::MAX)), Settlement::Requeued(Requeue::FAILED));
        }
        if self.publishers.remove(&stream) {
            self.agenda.push_item(stream, Item::Close);
        }
    }

    /// Puts on the agenda what became of messages that no consumer holds any longer.
    fn conclude(&mut self, queue: QueueId, messages: Vec<Range<Seq>>, settlement: Settlement) {
        let Some(dealer) = self.dealers.get_mut(&queue).filter(|_| !messages.is_empty()) else { return };
        if let Settlement::Requeued(how) = settlement {
            self.totals.requeued += if how == Requeue::Unsent { 0 } else { count(&messages) };
            dealer.returning += 1;
            self.agenda.push_command(Command::Return { queue, messages, how });
        } else {
            let rejected = settlement == Settlement::Rejected;
            *if rejected { &mut self.totals.discarded } else { &mut self.totals.acknowledged } += count(&messages);
            messages.into_iter().for_each(|messages| self.agenda.mark_settled(queue, messages, rejected));
        }
    }
}
