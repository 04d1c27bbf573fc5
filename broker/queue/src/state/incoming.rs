//! A batch that is being applied, read once for all the queues that it goes to.

use std::cell::RefCell;
use std::ops::Range;

use moorline_amqp::message::Header;
use moorline_model::{Bodies, QueueId};

use super::admission::KeyedRoom;
use crate::amount::Amount;
use crate::backlog::{Arrival, Attributes};
use crate::command::Ceiling;
use crate::effect::ApplyContext;
use crate::keys::BatchKeys;
use crate::queue::Queue;
use crate::{Commit, DeliveryOptions, LetterNumbers, Refusal, Route, Seq};

/// The positions that were stored last, their queue's `max_priority`, and the attributes that it gave them.
type LastAttributes = (Range<usize>, Option<u8>, Attributes);

pub(crate) struct Incoming<'a> {
    pub arrival: Arrival,
    pub sizes: Vec<u32>,
    bodies: &'a Bodies,
    /// For a queue without a `max_priority`. Empty if all have the default.
    priorities: Vec<u8>,
    /// The options of the messages that expire or are delayed.
    times: Vec<(Range<u32>, DeliveryOptions)>,
    /// The next subscriber usually gets the same.
    last_attributes: RefCell<Option<LastAttributes>>,
    pub routes: &'a [Route],
    pub letters: Option<&'a LetterNumbers>,
    pub commit: Option<&'a Commit>,
    /// How many messages the leader has left out for lack of room.
    pub left_out: u32,
    pub keys: BatchKeys<'a>,
}

impl<'a> Incoming<'a> {
    pub fn new(
        arrival: Arrival,
        bodies: &'a Bodies,
        routes: &'a [Route],
        delivery_options: &[(Range<u32>, DeliveryOptions)],
        letters: Option<&'a LetterNumbers>,
        commit: Option<&'a Commit>,
    ) -> Self {
        let mut priorities = Vec::new();
        for (positions, options) in
            delivery_options.iter().filter(|(_, it)| it.priority != DeliveryOptions::DEFAULT_PRIORITY)
        {
            priorities.resize(bodies.len() as usize, DeliveryOptions::DEFAULT_PRIORITY);
            priorities[positions.start as usize..positions.end as usize].fill(options.effective_priority());
        }
        let times = delivery_options.iter().filter(|(_, options)| options.has_times()).cloned().collect();
        let (sizes, last_attributes) = (bodies.sizes().collect(), RefCell::default());
        Self {
            arrival,
            sizes,
            bodies,
            priorities,
            times,
            last_attributes,
            routes,
            letters,
            commit,
            left_out: 0,
            keys: BatchKeys::default(),
        }
    }

    pub fn exceeds(&self, ceiling: Ceiling, accepted: Amount) -> bool {
        let copies = || self.routes.iter().map(|route| u64::from(route.end - route.start)).sum::<u64>();
        let bytes = || self.sizes.iter().map(|&size| u64::from(size)).sum::<u64>();
        (ceiling.copies && copies() > accepted.messages) || (ceiling.bytes && bytes() > accepted.bytes)
    }

    pub(super) fn admit(
        &self,
        id: QueueId,
        queue: &Queue,
        positions: Range<u32>,
        room: &mut KeyedRoom<'a>,
    ) -> (usize, Option<Refusal>) {
        let keys = self.keys.last_values(id, &positions, queue.settings.keys());
        room.admit(queue, &self.sizes, positions, if self.replaces() { keys } else { &[] })
    }

    /// A redriven message replaces no last value, since the one that the queue has is likely to be newer.
    fn replaces(&self) -> bool {
        !self.commit.is_some_and(Commit::is_move)
    }

    /// Gives their keys to the messages at `positions`, which the queue has just stored from `first` on.
    fn add_keys(&self, queue: &mut Queue, positions: Range<u32>, first: Seq, context: &mut ApplyContext) {
        let seq_of = |position| first + Seq::from(position - positions.start);
        queue.add_group_keys(self.keys.groups(context.queue, &positions), seq_of, context);
        for row in self.keys.last_values(context.queue, &positions, queue.settings.keys()) {
            if let Some(older) = queue.add_last_value_key(seq_of(row.position), row.key).filter(|_| self.replaces()) {
                queue.replace(older, context);
            }
        }
    }

    fn attributes(&self, positions: Range<usize>, max_priority: Option<u8>) -> Attributes {
        let mut last = self.last_attributes.borrow_mut();
        last.take_if(|(known, highest, _)| (&*known, *highest) != (&positions, max_priority));
        let sizes = &self.sizes[positions.clone()];
        let attributes = || match max_priority {
            None => Attributes::new(sizes, self.priorities.get(positions.clone()).unwrap_or_default()),
            // The options do not tell a priority of 4 from none. The header does, and every member has the same bodies.
            Some(highest) => {
                let stated = positions.clone().map(|at| Header::stated_priority(self.bodies.get(at as u32)));
                Attributes::new(sizes, &Vec::from_iter(stated.map(|priority| priority.unwrap_or(0).min(highest))))
            }
        };
        last.get_or_insert_with(|| (positions.clone(), max_priority, attributes())).2.clone()
    }

    pub fn store(&self, Route { start, end, unfiltered, .. }: Route, queue: &mut Queue, context: &mut ApplyContext) {
        let delivery_options = self.times[self.times.partition_point(|(positions, _)| positions.end <= start)..]
            .iter()
            .take_while(|(positions, _)| positions.start < end)
            .map(|(positions, delivery_options)| {
                (
                    Seq::from(positions.start.max(start) - start)..Seq::from(positions.end.min(end) - start),
                    *delivery_options,
                )
            });
        let arrival = Arrival { ordinal: self.arrival.ordinal + start, ..self.arrival };
        let attributes = self.attributes(start as usize..end as usize, queue.settings.max_priority);
        let messages = queue.store(arrival, attributes, delivery_options, context);
        if unfiltered {
            queue.mark_unfiltered(messages.clone());
        }
        if self.commit.is_some_and(Commit::is_move) {
            queue.mark_seen(messages.clone());
        } else if let Some(letters) = self.letters {
            queue.mark_seen(messages.clone());
            queue.received_letters.note(letters.source, letters.numbers[end as usize - 1], context.unix_ms);
        }
        if !self.keys.is_empty() {
            self.add_keys(queue, start..end, messages.start, context);
        }
    }
}
