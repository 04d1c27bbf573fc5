//! One queue on the leader: its consumers, and where each of its messages is.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::consumer::Consumer;
use super::order::Waiting;
use crate::limits::TIMEOUT_CHECKS_PER_MS;
use crate::queue::Queue;
use crate::ranges::{split_by, take, take_values};
use crate::{ConsumerId, Seq, Standing, StreamId};

pub(super) type ConsumerKey = (StreamId, ConsumerId);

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
    pub with_view: Vec<ConsumerKey>,
    /// Those with credit, next first.
    pub line: VecDeque<ConsumerKey>,
    pub draining: Vec<ConsumerKey>,
    pub withholding: Vec<ConsumerKey>,
    /// Nothing that is held was dealt before this.
    pub held_since: Option<u64>,
    timeouts_rest_until: u64,
    last_place: u64,
}

impl Dealer {
    /// `reserved` is what moves hold, which no consumer will claim.
    pub fn inherit<'a>(queue: &Queue, reserved: impl Iterator<Item = &'a Range<Seq>>) -> Self {
        let mut dealer =
            Self { unclaimed: queue.delivered.clone(), fresh_from: queue.backlog.next(), ..Self::default() };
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
        self.held_since = consumer.held.iter().map(|(_, &since)| since).chain(self.held_since).min();
        self.consumers.insert(key, consumer);
    }

    pub fn cancel(&mut self, key: ConsumerKey) -> Option<Consumer> {
        self.line.retain(|&other| other != key);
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
            self.line.push_back(key);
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

    pub fn next_timeout(&self, queue: &Queue) -> Option<u64> {
        Some(self.held_since?.saturating_add(queue.settings.consumer_timeout_ms?).max(self.timeouts_rest_until))
    }

    /// Takes from consumers what they have held for too long.
    pub fn time_out(&mut self, queue: &Queue, unix_ms: u64) -> Vec<(ConsumerKey, Vec<Range<Seq>>)> {
        let is_due = self.next_timeout(queue).is_some_and(|due| due <= unix_ms);
        let Some(timeout_ms) = queue.settings.consumer_timeout_ms.filter(|_| is_due) else { return Vec::new() };
        let (mut timed_out, mut checks) = (Vec::new(), 0);
        self.held_since = None;
        for (&key, consumer) in &mut self.consumers {
            checks += consumer.held.len() as u64 + 1;
            let is_overdue = |since: u64| consumer.withheld.is_none() && since.saturating_add(timeout_ms) <= unix_ms;
            let overdue: Vec<_> =
                consumer.held.iter().filter(|(_, since)| is_overdue(**since)).map(|(part, _)| part.clone()).collect();
            for messages in &overdue {
                consumer.held.remove(messages.clone());
                consumer.overdue.insert(messages.clone());
            }
            self.held_since = consumer.held.iter().map(|(_, &since)| since).chain(self.held_since).min();
            timed_out.extend((!overdue.is_empty()).then_some((key, overdue)));
        }
        self.timeouts_rest_until = unix_ms + 1 + checks / TIMEOUT_CHECKS_PER_MS;
        timed_out
    }
}
