//! Expiry and delays.

use std::mem;
use std::ops::Range;

use super::Queue;
use crate::amount::Amount;
use crate::effect::ApplyContext;
use crate::limits::{ADVANCE_STEPS, OUTBOX, REMOVED_RANGE_COST};
use crate::ranges::{ALL, at_most, length};
use crate::seq_set::SeqSet;
use crate::{DeadLettering, Reason, Seq};

impl Queue {
    /// No later than when [`Queue::advance`] next has something to do. If that is not after `unix_ms`, it does have.
    pub fn next_deadline(&self, unix_ms: u64) -> Option<u64> {
        let for_keys = self.keys.as_ref().and_then(|keys| keys.next_deadline(self.settings.keys()));
        self.next_deadline_of_messages(unix_ms).into_iter().chain(for_keys).min()
    }

    fn next_deadline_of_messages(&self, unix_ms: u64) -> Option<u64> {
        if self.is_trimming {
            return Some(0);
        }
        if self.room_for_expired().is_none() {
            return self.delays.first_time();
        }
        // Finding the first unheld message is slow, so the oldest message's deadline is used until it has passed.
        let arrived = self.settings.ttl_ms().and_then(|_| self.backlog.oldest_unix_ms());
        let by_ttl = match arrived.and_then(|arrived| self.ttl_ends(arrived)) {
            Some(oldest) if oldest <= unix_ms => self.next_by_ttl(0).map(|(_, ends)| ends),
            oldest => oldest,
        };
        [by_ttl, self.expiries.first_time(), self.delays.first_time()].into_iter().flatten().min()
    }

    /// The parts of `messages`, which are all present, that have expired. They may overlap. For a queue with a TTL of
    /// 0, only the leader's dispatcher knows which messages found no consumer. Those from `arrivals_from` on have
    /// only just arrived, and so have not yet expired by a TTL of 0 of their own.
    pub fn expired(&self, messages: &Range<Seq>, arrivals_from: Seq, unix_ms: u64) -> Vec<Range<Seq>> {
        let mut expired = Vec::new();
        if self.expiries.first_time().is_some_and(|first| first <= unix_ms) {
            for (due, at) in self.expiries.within(messages.clone()).filter(|&(_, at)| at <= unix_ms) {
                let arrived = due.start.max(arrivals_from).min(due.end)..due.end;
                expired.extend(Some(due.start..arrived.start).filter(|earlier| !earlier.is_empty()));
                let late = self.backlog.locate(arrived).filter(|(part, it)| !part.is_empty() && it.unix_ms != at);
                expired.extend(late.map(|(part, _)| part));
            }
        }
        if self.settings.message_ttl_ms.is_some() && !self.settings.is_immediate() {
            let is_over = |arrived| self.ttl_ends(arrived).is_some_and(|ends| ends <= unix_ms);
            let runs = self.backlog.locate(messages.clone());
            expired.extend(runs.filter(|(_, arrival)| is_over(arrival.unix_ms)).map(|(part, _)| part));
        }
        expired
    }

    /// How many of `waiting` have expired, and have yet to be removed. It looks no further than one [`Queue::advance`].
    pub fn count_expired(&self, waiting: &SeqSet, unix_ms: u64) -> u64 {
        let is_over = |arrived| self.ttl_ends(arrived).is_some_and(|ends| ends <= unix_ms);
        let runs = waiting.iter().flat_map(|part| self.backlog.locate(part));
        let by_ttl = runs.take_while(|(_, arrival)| is_over(arrival.unix_ms)).map(|(part, _)| part);
        let own = self.expiries.due(unix_ms).take(ADVANCE_STEPS).flat_map(|part| waiting.within(part));
        SeqSet::from_iter(by_ttl.take(ADVANCE_STEPS).chain(own)).count()
    }

    /// Expires messages and ends delays that are due by `until`, up to [`ADVANCE_STEPS`] ranges of each.
    pub fn advance(&mut self, until: u64, context: &mut ApplyContext) {
        if mem::take(&mut self.is_trimming) {
            self.trim(&self.settings.ring_limits(), context);
        }
        let (mut from, mut step) = (0, context.removal_step());
        for _ in 0..ADVANCE_STEPS {
            let Some(room) = self.room_for_expired().filter(|_| step > 0) else { break };
            let by_ttl = self.next_by_ttl(from);
            let first = by_ttl.iter().cloned().chain(self.expiries.first()).min_by_key(|&(_, at)| at);
            let Some((mut messages, _)) = first.filter(|&(_, at)| at <= until) else { break };
            from = by_ttl.map_or(self.backlog.next(), |(unheld, _)| unheld.start);
            if self.delivered.narrow(&mut messages) {
                self.expiries.remove(&messages);
                self.expired_while_held.insert(messages);
            } else {
                let reason = if self.settings.is_empty_ring() { Reason::MaxLen } else { Reason::Expired };
                let expired = self.backlog.fitting(at_most(&messages, step), room);
                step = step.saturating_sub(length(&expired) + REMOVED_RANGE_COST);
                self.remove_dead(expired, reason, context);
            }
        }
        for _ in 0..ADVANCE_STEPS {
            let Some((messages, _)) = self.delays.first().filter(|&(_, at)| at <= until) else { break };
            self.delays.remove(&messages);
            // A move may have reserved some.
            self.delivered
                .gaps(messages.clone())
                .for_each(|part| context.waiting(part, self.rounds.overlaps(&messages)));
        }
        self.keys.iter_mut().for_each(|keys| keys.advance(until, self.settings.keys()));
        self.drop_empty_keys();
        context.rescheduled();
    }

    pub(super) fn ttl_ends(&self, arrived_unix_ms: u64) -> Option<u64> {
        self.settings.ttl_ms().map(|ttl_ms| arrived_unix_ms.saturating_add(ttl_ms))
    }

    /// The first messages at or after `from` that no consumer holds, with the end of the queue's TTL for them.
    fn next_by_ttl(&self, from: Seq) -> Option<(Range<Seq>, u64)> {
        self.settings.ttl_ms()?;
        let (messages, arrival) = self.backlog.locate(self.first_unheld(from..ALL.end)?).next()?;
        Some((messages, self.ttl_ends(arrival.unix_ms)?))
    }

    /// How much may expire now. While an `AtMostOnce` outbox is half full this is `None`, and expired messages stay in
    /// the queue without being dispatched.
    fn room_for_expired(&self) -> Option<Amount> {
        if self.settings.dead_lettering != DeadLettering::AtMostOnce {
            return Some(Amount { messages: u64::MAX, bytes: u64::MAX });
        }
        let room = Amount { messages: OUTBOX.messages / 2, bytes: OUTBOX.bytes / 2 }.minus(self.dead_letters());
        (room.messages > 0 && room.bytes > 0).then_some(room)
    }
}
