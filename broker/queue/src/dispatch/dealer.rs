//! Deals one queue's waiting messages to its consumers.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use moorline_model::AccessType;
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::consumer::Consumer;
use crate::backlog::{count, within};
use crate::limits::{DEALING_ROUNDS, TURN_MESSAGES};
use crate::queue::Queue;
use crate::{ConsumerId, Delivery, Event, Reading, Seq, StreamId};

pub(super) type ConsumerKey = (StreamId, ConsumerId);

#[derive(Debug, Default)]
pub(super) struct Dealer {
    waiting: RangeSet<Seq>,
    waiting_count: u64,
    /// Earlier messages were there before this leader, and its predecessor may have delivered them unrecorded.
    fresh_from: Seq,
    /// Returns that are not applied yet. Dealing waits for them, so that a returned message keeps its place.
    pub returning: u32,
    consumers: FxHashMap<ConsumerKey, Consumer>,
    /// Those that do not browse, earliest first.
    seniority: Vec<ConsumerKey>,
    with_view: Vec<ConsumerKey>,
    /// Those with credit, next first.
    line: VecDeque<ConsumerKey>,
    draining: Vec<ConsumerKey>,
}

impl Dealer {
    /// Leaves out what the queue has marked as delivered, until that is returned.
    pub fn new(queue: &Queue, fresh_from: Seq) -> Self {
        let waiting: RangeSet<_> = queue.backlog.present().iter().flat_map(|part| queue.delivered.gaps(part)).collect();
        Self { waiting_count: count(waiting.iter()), waiting, fresh_from, ..Self::default() }
    }

    pub fn consumer(&mut self, key: ConsumerKey) -> Option<&mut Consumer> {
        self.consumers.get_mut(&key)
    }

    pub fn subscribe(&mut self, key: ConsumerKey, reading: Reading, queue: &Queue) {
        let consumer = Consumer::new(reading, queue.backlog.next());
        if !reading.browse {
            self.seniority.push(key);
        }
        if consumer.has_view() {
            self.with_view.push(key);
        }
        self.consumers.insert(key, consumer);
    }

    pub fn cancel(&mut self, key: ConsumerKey) {
        self.consumers.remove(&key);
        self.line.retain(|&other| other != key);
        for list in [&mut self.seniority, &mut self.with_view, &mut self.draining] {
            list.retain(|&other| other != key);
        }
    }

    pub fn set_credit(&mut self, key: ConsumerKey, limit: u64, drain: Option<u64>) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        (consumer.limit, consumer.drain) = (limit, drain);
        if consumer.credit() > 0 && !mem::replace(&mut consumer.in_line, true) {
            self.line.push_back(key);
        }
        if drain.is_some() && !self.draining.contains(&key) {
            self.draining.push(key);
        }
    }

    pub fn add_waiting(&mut self, messages: Range<Seq>, returned: bool) {
        self.waiting_count += messages.end - messages.start;
        self.waiting.insert(messages.clone());
        for key in &self.with_view {
            // A browser passes each message once.
            if let Some(consumer) =
                self.consumers.get_mut(key).filter(|consumer| !(returned && consumer.reading.browse))
            {
                consumer.notice(messages.clone());
            }
        }
    }

    pub fn remove_waiting(&mut self, messages: Range<Seq>) {
        self.waiting_count -= within(&self.waiting, &messages).map(|part| part.end - part.start).sum::<u64>();
        self.waiting.remove(messages);
    }

    /// Deals all that can be dealt, and tells `taken` of what consumers now hold.
    pub fn deal(&mut self, queue: &Queue, events: &mut Vec<(StreamId, Event)>, mut taken: impl FnMut(Range<Seq>)) {
        if self.returning > 0 {
            return;
        }
        let sole = self.seniority.first().copied().filter(|_| queue.settings.access_type == AccessType::Exclusive);
        let turn = match self.line.len() as u64 {
            rivals if rivals > 1 && sole.is_none() => {
                (self.waiting_count / (rivals * DEALING_ROUNDS)).clamp(1, TURN_MESSAGES)
            }
            _ => u64::MAX,
        };
        let mut hands = BTreeMap::<ConsumerKey, Vec<Delivery>>::new();
        let mut passed = Vec::new();
        while self.waiting_count > 0
            && let Some(key) = self.line.pop_front()
        {
            let consumer = self.consumers.get_mut(&key).expect("the line holds only consumers");
            if consumer.credit() == 0 {
                consumer.in_line = false;
                continue;
            }
            if !consumer.reading.browse && sole.is_some_and(|sole| sole != key) {
                passed.push(key);
                continue;
            }
            let Some(messages) = consumer.choose(&self.waiting, consumer.credit().min(turn)) else {
                let mut candidates = Vec::new();
                for messages in consumer.start_scan(&self.waiting) {
                    describe(queue, messages, self.fresh_from, &mut candidates);
                }
                if !candidates.is_empty() {
                    events.push((key.0, Event::Scan { consumer: key.1, candidates }));
                }
                passed.push(key);
                continue;
            };
            consumer.dealt += messages.end - messages.start;
            if !consumer.reading.browse {
                consumer.held.insert(messages.clone());
                self.waiting_count -= messages.end - messages.start;
                self.waiting.remove(messages.clone());
                taken(messages.clone());
            }
            describe(queue, messages, self.fresh_from, hands.entry(key).or_default());
            self.line.push_back(key);
        }
        passed.into_iter().rev().for_each(|key| self.line.push_front(key));
        events.extend(
            hands.into_iter().map(|((stream, consumer), deliveries)| (stream, Event::Dealt { consumer, deliveries })),
        );
        self.answer_drains(events);
    }

    fn answer_drains(&mut self, events: &mut Vec<(StreamId, Event)>) {
        self.draining.retain(|key| {
            let consumer = self.consumers.get_mut(key).expect("only consumers drain");
            if consumer.is_scanning() {
                return true;
            }
            if let Some(drain) = consumer.drain.take().filter(|_| consumer.credit() > 0) {
                consumer.limit = consumer.dealt;
                events.push((key.0, Event::Drained { consumer: key.1, drain }));
            }
            false
        });
    }
}

/// Splits messages by their history and by where their bodies are.
fn describe(queue: &Queue, messages: Range<Seq>, fresh_from: Seq, out: &mut Vec<Delivery>) {
    let mut start = messages.start;
    while start < messages.end {
        let rest = start..messages.end;
        let (failures, mut end) = match queue.failures.overlapping(&rest).next() {
            Some((seen, &count)) if seen.start <= start => (Some(count), seen.end.min(rest.end)),
            Some((seen, _)) => (None, seen.start),
            None => (None, rest.end),
        };
        if start < fresh_from {
            end = end.min(fresh_from);
        }
        let unfiltered = queue.unfiltered.contains(&start);
        end = within(&queue.unfiltered, &(start..end))
            .next()
            .map_or(end, |part| if unfiltered { part.end } else { part.start });
        let annotated = queue.annotations.range(start..end).next();
        end = annotated.map_or(end, |(&seq, _)| seq.max(start + 1));
        let annotations = annotated.filter(|(seq, _)| **seq == start).map(|(_, map)| map);
        out.extend(queue.backlog.locate(start..end).map(|(messages, arrival)| Delivery {
            messages,
            entry: arrival.entry,
            ordinal: arrival.ordinal,
            origin: arrival.origin,
            delivery_count: failures.unwrap_or(0),
            first_acquirer: failures.is_none() && start >= fresh_from,
            unfiltered,
            annotations: annotations.cloned(),
        }));
        start = end;
    }
}
