//! One queue on the leader: its consumers, and where each of its messages is.

use std::mem;
use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::consumer::{Consumer, ConsumerKey};
use super::order::Waiting;
use super::rotation::Rotation;
use super::timeouts::Timeouts;
use crate::queue::Queue;
use crate::ranges::{split_by, take, take_values};
use crate::{Seq, Standing};

/// A message is waiting, expired, unclaimed or held by one consumer. Otherwise the state has it as delayed or reserved, or the
/// agenda has what became of it.
#[derive(Debug, Default)]
pub(super) struct Dealer {
    pub waiting: Waiting,
    /// Passed over, until an entry removes them.
    pub expired: RangeSet<Seq>,
    /// What was out with consumers when this leader took over.
    pub unclaimed: RangeSet<Seq>,
    /// Earlier messages were there before this leader, and its predecessor may have delivered them unrecorded.
    pub fresh_from: Seq,
    /// Nothing is dealt before the entry with this number is applied, so that a returned message keeps its place.
    pub returns_in_entry: u64,
    /// When the dispatcher's timers have it.
    pub timer: Option<u64>,
    pub consumers: FxHashMap<ConsumerKey, Consumer>,
    /// Those that take messages, most senior first.
    pub seniority: Vec<ConsumerKey>,
    /// The one that an exclusive queue dealt to last.
    pub active: Option<ConsumerKey>,
    /// One of a higher priority takes over once the active consumer has settled what it holds.
    pub is_handing_over: bool,
    /// Whether the queue was exclusive, and who was active, when all consumers were last told of their activity.
    pub reported: Option<(bool, Option<ConsumerKey>)>,
    /// Earlier messages were there at the last visit, and so have had their chance in an immediate queue.
    pub arrivals_from: Seq,
    pub with_view: Vec<ConsumerKey>,
    pub line: Rotation,
    pub draining: Vec<ConsumerKey>,
    pub withholding: Vec<ConsumerKey>,
    pub timeouts: Timeouts,
    last_place: u64,
}

impl Dealer {
    /// `reserved` is what moves hold, which no consumer will claim.
    pub fn inherit<'a>(queue: &Queue, reserved: impl Iterator<Item = &'a Range<Seq>>) -> Self {
        let (unclaimed, next) = (queue.delivered.clone(), queue.backlog.next());
        let mut dealer = Self { unclaimed, fresh_from: next, arrivals_from: next, ..Self::default() };
        reserved.for_each(|messages| dealer.unclaimed.remove(messages.clone()));
        queue.waiting().for_each(|messages| dealer.waiting.add(messages));
        dealer
    }

    /// The standing of a consumer that arrives now.
    pub fn newcomer(&self, unix_ms: u64) -> Standing {
        Standing { active_since_unix_ms: 0, place: (self.last_place + 1).max(unix_ms << 10) }
    }

    pub fn subscribe(&mut self, key: ConsumerKey, consumer: Consumer) {
        if !consumer.reading.browse && !consumer.retired {
            let ahead = |other: &ConsumerKey| self.consumers[other].standing.order() <= consumer.standing.order();
            self.seniority.insert(self.seniority.partition_point(ahead), key);
        }
        if consumer.has_view() {
            self.with_view.push(key);
        }
        self.last_place = self.last_place.max(consumer.standing.place);
        consumer.held.iter().for_each(|(_, &since)| self.timeouts.note_held(since, consumer.reading.timeout_ms));
        self.reported = self.reported.filter(|_| !consumer.reading.hears_activity);
        self.consumers.insert(key, consumer);
    }

    pub fn cancel(&mut self, key: ConsumerKey) -> Option<Consumer> {
        self.line.leave(key);
        for list in [&mut self.seniority, &mut self.with_view, &mut self.draining, &mut self.withholding] {
            list.retain(|&other| other != key);
        }
        self.consumers.remove(&key)
    }

    /// Returns whether there is such a consumer.
    pub fn set_credit(&mut self, key: ConsumerKey, limit: u64, drain: Option<u64>) -> bool {
        let Some(consumer) = self.consumers.get_mut(&key).filter(|consumer| !consumer.retired) else { return false };
        (consumer.limit, consumer.drain) = (limit, drain);
        if consumer.credit() > 0 && !mem::replace(&mut consumer.in_line, true) {
            self.line.join(key, consumer.reading.priority);
        }
        if drain.is_some() && !self.draining.contains(&key) {
            self.draining.push(key);
        }
        true
    }

    pub fn add_waiting(&mut self, messages: Range<Seq>, again: bool) {
        self.waiting.add(messages.clone());
        for key in &self.with_view {
            // A browser passes each message once.
            if let Some(consumer) = self.consumers.get_mut(key).filter(|consumer| !(again && consumer.reading.browse)) {
                consumer.notice(messages.clone());
            }
        }
    }

    /// The queue's TTL may have been raised.
    pub fn reconsider_expired(&mut self) {
        mem::take(&mut self.expired).into_iter().for_each(|messages| self.add_waiting(messages, true));
    }

    /// Takes out those of `messages` that no consumer holds.
    pub fn take_unheld(&mut self, messages: &Range<Seq>, mut taken: impl FnMut(Range<Seq>)) {
        self.waiting.take(messages, &mut taken);
        take(&mut self.expired, messages, &mut taken);
        take(&mut self.unclaimed, messages, taken);
    }

    /// Takes out those of `messages` that a consumer can rightly say it was dealt in `round`: they have not come back
    /// since, and no other has them.
    pub fn seize(&mut self, key: ConsumerKey, messages: &Range<Seq>, round: u32, queue: &Queue) -> Vec<Range<Seq>> {
        let mut seized = Vec::new();
        // One that has no round has never come back, or is gone.
        for (part, _) in split_by(messages.clone(), &queue.rounds).filter(|(_, now)| now.is_none_or(|now| now == round))
        {
            if let Some(consumer) = self.consumers.get_mut(&key) {
                take_values(&mut consumer.held, &part, |held, _| seized.push(held));
            }
            self.take_unheld(&part, |unheld| seized.push(unheld));
        }
        seized
    }

    /// Passes over the waiting messages that came before `end`, for good.
    pub fn expire_before(&mut self, end: Seq) {
        self.waiting.take(&(0..end), |part| self.expired.insert(part));
    }

    pub fn next_timeout(&self, queue: &Queue) -> Option<u64> {
        self.timeouts.next(queue.settings.consumer_timeout_ms)
    }

    /// Takes from consumers what they have held for too long.
    pub fn time_out(&mut self, queue: &Queue, unix_ms: u64) -> Vec<(ConsumerKey, Vec<Range<Seq>>)> {
        let mut timed_out = Vec::new();
        if self.next_timeout(queue).is_none_or(|due| due > unix_ms) {
            return timed_out;
        }
        let checks = self.consumers.values().map(|consumer| consumer.held.len() as u64 + 1).sum();
        self.timeouts = Timeouts::after_checks(checks, unix_ms);
        for (&key, consumer) in &mut self.consumers {
            let own_timeout_ms = consumer.reading.timeout_ms;
            let timeout_ms = own_timeout_ms.or(queue.settings.consumer_timeout_ms).unwrap_or(u64::MAX);
            let is_overdue = |since: u64| consumer.withheld.is_none() && since.saturating_add(timeout_ms) <= unix_ms;
            let overdue: Vec<_> =
                consumer.held.iter().filter(|(_, since)| is_overdue(**since)).map(|(part, _)| part.clone()).collect();
            for messages in &overdue {
                consumer.held.remove(messages.clone());
                consumer.overdue.insert(messages.clone());
            }
            consumer.held.iter().for_each(|(_, &since)| self.timeouts.note_held(since, own_timeout_ms));
            timed_out.extend((!overdue.is_empty()).then_some((key, overdue)));
        }
        timed_out
    }
}
