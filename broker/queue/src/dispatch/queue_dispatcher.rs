//! One queue on the leader: its consumers, and where each of its messages is.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use moorline_model::{EntryIndex, QueueId};

use super::consumer::{Consumer, ConsumerKey, Consumers};
use super::grouping::Grouping;
use super::order::Waiting;
use super::pending::PendingProposal;
use super::rotation::Rotation;
use super::selector_keys::KeyedConsumers;
use super::timeouts::Timeouts;
use crate::limits::{KEYED_CONSUMERS, REPLACED_FOR_BROWSERS};
use crate::queue::Queue;

use crate::seq_set::SeqSet;
use crate::{Delivery, Seniority, Seq};

/// A message is waiting, expired, unclaimed or held by one consumer. If it is none of these, either the replicated
/// state has it as delayed or reserved, or its settlement is in the pending proposal.
#[derive(Debug, Default)]
pub(super) struct QueueDispatcher {
    pub waiting: Waiting,
    /// Expired messages, which are skipped until a log entry removes them.
    pub expired: SeqSet,
    /// Messages that consumers held when this leader took over, and that no pod has claimed yet.
    pub unclaimed: SeqSet,
    /// The first message that arrived under this leader. The previous leader may have delivered earlier ones without
    /// recording it.
    pub fresh_from: Seq,
    /// Nothing is dispatched before the entry with this number is applied, so that a returned message keeps its
    /// position.
    pub returns_in_entry: u64,
    /// The time of this queue's entry in the dispatcher's timers.
    pub timer: Option<u64>,
    pub consumers: Consumers,
    /// The consumers that take messages, so not the browsers, most senior first.
    pub seniority: Vec<ConsumerKey>,
    /// The consumer that an exclusive queue last dispatched to.
    pub active: Option<ConsumerKey>,
    /// A consumer of higher priority takes over once the active one has settled what it holds.
    pub is_handing_over: bool,
    /// Whether the queue was exclusive, and who was active, when all consumers were last told of their activity.
    pub reported: Option<(bool, Option<ConsumerKey>)>,
    /// The first message that arrived since the last dispatch. In a queue with a TTL of 0, earlier ones found no
    /// consumer.
    pub arrivals_from: Seq,
    /// The consumers that have a view and no key, and so are told of every message.
    with_view: Vec<ConsumerKey>,
    keyed: KeyedConsumers,
    /// The last dispatch ran out of steps, and has to go on.
    pub is_searching: bool,
    pub rotation: Rotation,
    pub draining: Vec<ConsumerKey>,
    pub withholding: Vec<ConsumerKey>,
    pub timeouts: Timeouts,
    /// While the queue has group keys.
    pub grouping: Option<Box<Grouping>>,
    /// The consumers among which group keys are spread may have changed.
    pub has_new_members: bool,
    /// Last values that were replaced since the last dispatch, for the browsers that had yet to see them.
    pub replaced: VecDeque<Delivery>,
    last_place: u64,
}

impl QueueDispatcher {
    /// Builds the dispatch state on a new leader. `reserved` has the messages that moves hold, which no consumer will
    /// claim.
    pub fn inherit<'a>(queue: &Queue, reserved: impl Iterator<Item = &'a Range<Seq>>) -> Self {
        let (unclaimed, next) = (queue.delivered.clone(), queue.backlog.next());
        // A queue that has only ids left need not wait for the pods to resume.
        let fresh_from = if queue.backlog.messages() > 0 || queue.keys().has_groups() { next } else { 0 };
        let mut queue_dispatcher = Self { unclaimed, fresh_from, arrivals_from: next, ..Self::default() };
        queue_dispatcher.begin_grouping(queue);
        reserved.for_each(|messages| queue_dispatcher.unclaimed.remove(messages.clone()));
        queue_dispatcher.waiting = Waiting::new(queue.waiting());
        queue_dispatcher
    }

    /// Call it after every entry that changes the queue, before a consumer can get or claim its new messages.
    pub fn begin_grouping(&mut self, queue: &Queue) {
        if self.grouping.is_none() && queue.has_keys() && queue.keys().has_groups() {
            (self.grouping, self.has_new_members) = (Some(Box::new(Grouping::new(queue))), true);
        }
    }

    /// Takes in what has been applied, and who has come and gone. Returns whether a key waits for a later entry.
    pub fn review_grouping(&mut self, id: QueueId, queue: &Queue, pending: &mut PendingProposal) -> bool {
        let Some(grouping) = &mut self.grouping else { return false };
        let is_settling = grouping.note_applied(|entry| pending.is_applied(entry));
        self.has_new_members |= grouping.stops_being_crowded(queue);
        if mem::take(&mut self.has_new_members) {
            grouping.follow_consumers(queue, &mut self.consumers);
            pending.mark_ties(id, grouping.take_tie_changes());
        }
        self.grouping.take_if(|grouping| grouping.is_idle(queue));
        is_settling
    }

    /// The seniority of a consumer that subscribes now.
    pub fn next_seniority(&self, unix_ms: u64) -> Seniority {
        Seniority { active_since_unix_ms: 0, place: (self.last_place + 1).max(unix_ms << 10) }
    }

    pub fn subscribe(&mut self, key: ConsumerKey, mut consumer: Consumer) {
        if consumer.consumption.browse {
            // These were replaced before it came, so to it they are no updates, but stale values.
            self.replaced.iter().for_each(|stale| consumer.wanted.remove(stale.messages.clone()));
        }
        if !consumer.consumption.browse && !consumer.cancelled {
            let ahead = |other: &ConsumerKey| {
                self.consumers[other].consumer_seniority.order() <= consumer.consumer_seniority.order()
            };
            self.seniority.insert(self.seniority.partition_point(ahead), key);
        }
        match consumer.key() {
            Some(hash) => self.keyed.add(hash, key),
            None => self.with_view.extend(consumer.has_view().then_some(key)),
        }
        self.last_place = self.last_place.max(consumer.consumer_seniority.place);
        consumer.held.iter().for_each(|(_, since)| self.timeouts.note_held(since, consumer.consumption.timeout_ms));
        self.reported = self.reported.filter(|_| !consumer.consumption.wants_activity);
        self.consumers.insert(key, consumer);
        self.has_new_members = true;
    }

    pub fn cancel(&mut self, key: ConsumerKey) -> Option<Consumer> {
        self.rotation.leave(key);
        self.has_new_members = true;
        for list in [&mut self.seniority, &mut self.with_view, &mut self.draining, &mut self.withholding] {
            list.retain(|&other| other != key);
        }
        self.consumers.remove(&key).inspect(|gone| gone.key().into_iter().for_each(|hash| self.keyed.remove(hash, key)))
    }

    /// Returns whether there is such a consumer.
    pub fn set_credit(&mut self, key: ConsumerKey, limit: u64, drain: Option<u64>) -> bool {
        let Some(consumer) = self.consumers.get_mut(&key).filter(|consumer| !consumer.cancelled) else { return false };
        (consumer.limit, consumer.drain) = (limit, drain);
        self.has_new_members |= limit > 0 && !mem::replace(&mut consumer.has_had_credit, true);
        if consumer.credit() > 0 && !mem::replace(&mut consumer.in_rotation, true) {
            self.rotation.join(key, consumer.consumption.priority);
        }
        if drain.is_some() && !self.draining.contains(&key) {
            self.draining.push(key);
        }
        true
    }

    pub fn add_waiting(&mut self, messages: Range<Seq>, again: bool) {
        self.waiting.add(messages.clone());
        self.grouping.iter_mut().for_each(|grouping| grouping.note_waiting(&messages));
        for key in &self.with_view {
            // A browser sees each message only once.
            if let Some(consumer) =
                self.consumers.get_mut(key).filter(|consumer| !(again && consumer.consumption.browse))
            {
                consumer.notice(messages.clone());
            }
        }
        if self.keyed.count() > 0 {
            self.keyed.unmatched.push((messages, again));
        }
    }

    /// Tells each keyed consumer of the new messages that have its key, and of those whose keys `keys_of` does not know.
    pub fn match_keys(&mut self, queue: &Queue, mut keys_of: impl FnMut(EntryIndex, u32) -> Option<Vec<u64>>) {
        if self.keyed.count() < KEYED_CONSUMERS {
            return;
        }
        let mut unknown = SeqSet::default();
        for (arrived, _) in Vec::from_iter(self.keyed.unmatched.extract_if(.., |(_, again)| !*again)) {
            for (part, arrival) in queue.backlog.present().within(arrived).flat_map(|part| queue.backlog.locate(part)) {
                for (seq, ordinal) in part.clone().zip(arrival.ordinal..) {
                    let Some(keys) = keys_of(arrival.entry, ordinal) else {
                        unknown.insert(seq..part.end);
                        break;
                    };
                    let matched = Vec::from_iter(keys.into_iter().flat_map(|key| self.keyed.with_key(key)));
                    matched.into_iter().for_each(|key| self.offer(key, seq..seq + 1, false));
                }
            }
        }
        self.keyed.unmatched.extend(unknown.iter().map(|messages| (messages, false)));
    }

    /// Tells every keyed consumer of the messages that were not matched.
    pub fn offer_unmatched(&mut self) {
        for (messages, again) in mem::take(&mut self.keyed.unmatched) {
            Vec::from_iter(self.keyed.all()).into_iter().for_each(|key| self.offer(key, messages.clone(), again));
        }
    }

    /// A keyed consumer leaves the rotation while it has nothing to scan, and this brings it back.
    fn offer(&mut self, key: ConsumerKey, messages: Range<Seq>, again: bool) {
        let Some(consumer) = self.consumers.get_mut(&key).filter(|it| !(again && it.consumption.browse)) else {
            return;
        };
        consumer.notice(messages);
        if consumer.credit() > 0 && !mem::replace(&mut consumer.in_rotation, true) {
            self.rotation.join(key, consumer.consumption.priority);
        }
    }

    /// Makes the expired messages wait again, since the queue's TTL may have been raised.
    pub fn note_configured(&mut self) {
        self.grouping.iter_mut().for_each(|grouping| grouping.note_configured());
        self.has_new_members = true;
        mem::take(&mut self.expired).iter().for_each(|messages| self.add_waiting(messages, true));
    }

    pub fn note_replaced(&mut self, delivery: Delivery) {
        if !self.with_view.is_empty() {
            self.replaced.drain(..usize::from(self.replaced.len() == REPLACED_FOR_BROWSERS));
            self.replaced.push_back(delivery);
        }
    }

    /// Forgets the messages in `span` that no consumer holds.
    pub fn drop_unheld(&mut self, span: Range<Seq>) {
        self.grouping.iter_mut().for_each(|grouping| grouping.note_dropped(&span));
        self.waiting.remove(span.clone());
        self.expired.remove(span.clone());
        self.unclaimed.remove(span);
    }

    /// Removes those of `messages` that no consumer holds, and passes them to `taken`.
    pub fn take_unheld(&mut self, messages: &Range<Seq>, mut taken: impl FnMut(Range<Seq>)) {
        self.waiting.take(messages, &mut taken);
        self.expired.take(messages, &mut taken);
        self.unclaimed.take(messages, taken);
    }

    /// Removes and returns those of `messages` for which a consumer's claim is valid: they are still in `round`, so
    /// they have not been requeued since it got them, and no other consumer holds them.
    pub fn take_claimed(
        &mut self,
        key: ConsumerKey,
        messages: &Range<Seq>,
        round: u32,
        queue: &Queue,
    ) -> Vec<Range<Seq>> {
        let mut taken = Vec::new();
        // A message without a round has never been requeued, or is gone.
        for (part, _) in queue.rounds.split(messages.clone()).filter(|(_, now)| now.is_none_or(|now| now == round)) {
            if let Some(consumer) = self.consumers.get_mut(&key) {
                consumer.held.take(&part, |held, _| taken.push(held));
            }
            self.take_unheld(&part, |unheld| taken.push(unheld));
        }
        taken
    }

    /// Marks the waiting messages before `end` as expired.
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
            let own_timeout_ms = consumer.consumption.timeout_ms;
            let timeout_ms = own_timeout_ms.or(queue.settings.consumer_timeout_ms).unwrap_or(u64::MAX);
            let is_overdue = |since: u64| consumer.withheld.is_none() && since.saturating_add(timeout_ms) <= unix_ms;
            let overdue: Vec<_> =
                consumer.held.iter().filter(|(_, since)| is_overdue(*since)).map(|(part, _)| part).collect();
            for messages in &overdue {
                consumer.held.take(messages, |_, _| {});
                consumer.overdue.insert(messages.clone());
            }
            consumer.held.iter().for_each(|(_, since)| self.timeouts.note_held(since, own_timeout_ms));
            self.has_new_members |= !overdue.is_empty();
            timed_out.extend((!overdue.is_empty()).then_some((key, overdue)));
        }
        timed_out
    }
}
