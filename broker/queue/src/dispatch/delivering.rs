//! Deals one queue's waiting messages to its consumers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use moorline_model::QueueId;

use super::agenda::Agenda;
use super::consumer::ConsumerKey;
use super::dealer::Dealer;
use super::order::{arrange, messages_of};
use super::rotation::Reservations;
use crate::limits::{DEALING_ROUNDS, TURN_MESSAGES};
use crate::queue::Queue;
use crate::{Delivery, Event, StreamId};

/// What a deal reads, and where its results go.
pub(super) struct Table<'a> {
    pub id: QueueId,
    pub queue: &'a Queue,
    pub unix_ms: u64,
    pub agenda: &'a mut Agenda,
    pub events: &'a mut Vec<(StreamId, Event)>,
}

impl Dealer {
    /// Deals all that can be dealt.
    pub fn deal(&mut self, table: &mut Table) {
        let (queue, unix_ms) = (table.queue, table.unix_ms);
        let exclusive = queue.settings.is_exclusive();
        let active = if exclusive { self.elect(table) } else { None };
        self.report_activity(exclusive, table.events);
        if self.line.len() == 0 {
            return self.answer_drains(table.events);
        }
        self.arrange(queue);
        let turn = match self.line.len() as u64 {
            rivals if rivals > 1 && !exclusive => {
                (self.waiting.count / (rivals * DEALING_ROUNDS)).clamp(1, TURN_MESSAGES)
            }
            _ => u64::MAX,
        };
        let mut hands = BTreeMap::<ConsumerKey, Vec<Delivery>>::new();
        let (mut passed, mut reservations) = (Vec::new(), Reservations::default());
        while self.waiting.count > 0
            && let Some((key, priority)) = self.line.take_next()
        {
            let consumer = self.consumers.get_mut(&key).expect("the line holds only consumers");
            if consumer.credit() == 0 {
                consumer.in_line = false;
                continue;
            }
            let stands_by = queue.settings.paused.egress || (exclusive && active != Some(key));
            if (stands_by && !consumer.reading.browse) || !consumer.overdue.is_empty() {
                passed.push((key, priority));
                continue;
            }
            if consumer.withheld.is_some() {
                reservations.add(priority, 0);
                passed.push((key, priority));
                continue;
            }
            let Some(ranks) = consumer.choose(&self.waiting.ranks, consumer.credit().min(turn)) else {
                let mut candidates = Vec::new();
                for messages in consumer.start_scan(&self.waiting.ranks) {
                    queue.describe(messages, self.fresh_from, unix_ms, &mut candidates);
                }
                if !candidates.is_empty() {
                    table.events.push((key.0, Event::Scan { consumer: key.1, candidates }));
                }
                if consumer.scanning && !consumer.reading.browse {
                    reservations.add(priority, consumer.scans_from);
                }
                passed.push((key, priority));
                continue;
            };
            let ranks = ranks.start..ranks.end.min(reservations.first_for(priority));
            if ranks.is_empty() {
                passed.push((key, priority));
                continue;
            }
            let messages = messages_of(&ranks);
            let expired = queue.expired(&messages, unix_ms);
            if !expired.is_empty() {
                expired.iter().for_each(|part| self.waiting.take(part, |part| self.expired.insert(part)));
                self.line.put_back(key, priority);
                continue;
            }
            consumer.note_dealt(ranks.clone());
            if !consumer.reading.browse {
                consumer.held.insert(messages.clone(), unix_ms);
                self.timeouts.note_held(unix_ms, consumer.reading.timeout_ms);
                self.waiting.remove(ranks);
                table.agenda.mark_delivered(table.id, messages.clone());
            }
            queue.describe(messages, self.fresh_from, unix_ms, hands.entry(key).or_default());
            self.line.join(key, priority);
        }
        passed.into_iter().rev().for_each(|(key, priority)| self.line.put_back(key, priority));
        hands.into_iter().for_each(|(key, hand)| self.hand_out(key, hand, table));
        self.answer_drains(table.events);
    }

    /// Hands out what the log has now recorded.
    pub fn release_withheld(&mut self, table: &mut Table) {
        self.withholding.retain(|key| {
            let withheld = &mut self.consumers.get_mut(key).expect("hands are withheld only from consumers").withheld;
            if let Some((_, deliveries)) = withheld.take_if(|(entry, _)| table.agenda.is_applied(*entry)) {
                table.events.push((key.0, Event::Dealt { consumer: key.1, deliveries }));
            }
            withheld.is_some()
        });
    }

    pub fn answer_drains(&mut self, events: &mut Vec<(StreamId, Event)>) {
        self.draining.retain(|key| {
            let consumer = self.consumers.get_mut(key).expect("only consumers drain");
            if consumer.scanning || consumer.withheld.is_some() {
                return true;
            }
            if let Some(drain) = consumer.drain.take().filter(|_| consumer.credit() > 0) {
                consumer.limit = consumer.dealt;
                events.push((key.0, Event::Drained { consumer: key.1, drain }));
            }
            false
        });
    }

    /// Under a delivery limit a redelivery is recorded before it is made, so that no crash loses it from the count.
    fn hand_out(&mut self, key: ConsumerKey, deliveries: Vec<Delivery>, table: &mut Table) {
        let consumer = self.consumers.get_mut(&key).expect("only consumers are dealt to");
        let counts = table.queue.settings.delivery_limit.is_some() && !consumer.reading.browse;
        if counts && deliveries.iter().any(|delivery| delivery.round > 0 && !delivery.first_acquirer) {
            consumer.withheld = Some((table.agenda.hurry(), deliveries));
            self.withholding.push(key);
        } else {
            table.events.push((key.0, Event::Dealt { consumer: key.1, deliveries }));
        }
    }

    /// The consumer that an exclusive queue deals to: the most senior of the highest priority.
    fn elect(&mut self, table: &mut Table) -> Option<ConsumerKey> {
        let ready = self.seniority.iter().map(|key| &self.consumers[key]).enumerate().filter(|(_, it)| !it.is_stuck());
        let (senior, incumbent) = ready.clone().next()?;
        let (place, _) = ready.min_by_key(|(_, consumer)| Reverse(consumer.reading.priority))?;
        self.is_handing_over = place != senior && !incumbent.held.is_empty();
        if self.is_handing_over {
            self.active = Some(self.seniority[senior]);
            return None;
        }
        let key = self.seniority[place];
        if self.active.replace(key) != Some(key) || place > 0 {
            let latest = self.consumers[&self.seniority[0]].standing.active_since_unix_ms;
            self.seniority[..=place].rotate_right(1);
            let standing = &mut self.consumers.get_mut(&key)?.standing;
            standing.active_since_unix_ms = table.unix_ms.max(latest + 1);
            table.events.push((key.0, Event::Ranked { consumer: key.1, standing: *standing }));
        }
        Some(key)
    }

    fn report_activity(&mut self, exclusive: bool, events: &mut Vec<(StreamId, Event)>) {
        if self.reported.replace((exclusive, self.active)) == Some((exclusive, self.active)) {
            return;
        }
        for (&key, consumer) in self.consumers.iter_mut().filter(|(_, consumer)| consumer.reading.hears_activity) {
            let active = !exclusive || self.active == Some(key);
            if consumer.told_active.replace(active) != Some(active) {
                events.push((key.0, Event::Activity { consumer: key.1, active }));
            }
        }
    }

    fn arrange(&mut self, queue: &Queue) {
        arrange(&mut self.waiting.ranks, queue);
        for key in &self.with_view {
            self.consumers.get_mut(key).expect("only consumers have views").arrange_view(queue);
        }
    }
}
