//! Dispatches one queue's waiting messages to its consumers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use moorline_model::QueueId;

use super::consumer::{Consumer, ConsumerKey};
use super::order::{Search, Unfinished, Waiting, messages_of};
use super::pending::PendingProposal;
use super::queue_dispatcher::QueueDispatcher;
use super::rotation::PriorityBarriers;
use crate::limits::{SEARCH_STEPS, TURN_MESSAGES, TURNS_PER_BACKLOG};
use crate::queue::Queue;
use crate::ranges::{at_most, length};
use crate::{Delivery, Event, PipelineId, Seq};

/// What one dispatch of a queue reads, and where its results go.
pub(super) struct DispatchContext<'a> {
    pub id: QueueId,
    pub queue: &'a Queue,
    pub unix_ms: u64,
    pub pending: &'a mut PendingProposal,
    pub events: &'a mut Vec<(PipelineId, Event)>,
}

/// Asks a filtered consumer about the next messages that it has not seen, unless it is being asked.
fn start_scan(
    key: ConsumerKey,
    consumer: &mut Consumer,
    waiting: &Waiting,
    fresh_from: Seq,
    search: &mut Search,
    context: &mut DispatchContext,
) {
    let mut candidates = Vec::new();
    for messages in consumer.start_scan(waiting, search) {
        context.queue.describe(messages, fresh_from, context.unix_ms, &mut candidates);
    }
    if !candidates.is_empty() {
        context.events.push((key.0, Event::Scan { consumer: key.1, candidates }));
    }
}

impl QueueDispatcher {
    /// Dispatches waiting messages round-robin, until messages or credit run out.
    pub fn dispatch(&mut self, context: &mut DispatchContext) {
        let (queue, unix_ms) = (context.queue, context.unix_ms);
        let exclusive = queue.settings.is_exclusive();
        let active = if exclusive { self.choose_active(context) } else { None };
        self.report_activity(exclusive, context.events);
        self.is_searching = false;
        let replaced = self.take_replaced(queue);
        if self.rotation.len() == 0 {
            // Otherwise the keys that a delay holds up would not be reported until some consumer has credit.
            let search = &mut Search { queue, steps: SEARCH_STEPS };
            self.is_searching = self.grouping.as_mut().is_some_and(|grouping| grouping.index_delays(search).is_err());
            return self.answer_drains(context.events);
        }
        // With a TTL of 0, what this dispatch leaves expires.
        let mut search = Search { queue, steps: if queue.settings.is_immediate() { u64::MAX } else { SEARCH_STEPS } };
        let turn = match self.rotation.len() as u64 {
            competitors if competitors > 1 && !exclusive => {
                (self.waiting.messages().count() / (competitors * TURNS_PER_BACKLOG)).clamp(1, TURN_MESSAGES)
            }
            _ => u64::MAX,
        };
        let mut by_consumer = BTreeMap::<ConsumerKey, Vec<Delivery>>::new();
        self.is_searching = self.dispatch_to_owners(&mut search, &mut by_consumer, context).is_err();
        let (mut passed, mut barriers) = (Vec::new(), PriorityBarriers::default());
        while !self.waiting.messages().is_empty()
            && !self.is_searching
            && let Some((key, priority)) = self.rotation.take_next()
        {
            let consumer = self.consumers.get_mut(&key).expect("the rotation holds only consumers");
            if consumer.credit() == 0 {
                consumer.in_rotation = false;
                continue;
            }
            let stands_by = queue.settings.paused.egress || (exclusive && active != Some(key));
            if (stands_by && !consumer.consumption.browse) || !consumer.overdue.is_empty() {
                passed.push((key, priority));
                continue;
            }
            if consumer.withheld.is_some() {
                barriers.add(priority, 0);
                passed.push((key, priority));
                continue;
            }
            let most = consumer.credit().min(turn);
            let mut grouping = self.grouping.as_deref_mut().filter(|_| !consumer.consumption.browse);
            let (chosen, consumer) = match &mut grouping {
                None => (consumer.choose(&mut self.waiting, most, &mut search), consumer),
                Some(grouping) => (
                    grouping.choose(key, &mut self.consumers, self.waiting.messages(), most, &mut search),
                    self.consumers.get_mut(&key).expect("it has just asked"),
                ),
            };
            let Ok(chosen) = chosen else {
                self.is_searching = true;
                // Passing over a slow key takes long, and the key's own consumer must have its turns meanwhile.
                if grouping.is_some() {
                    self.rotation.join(key, priority)
                } else {
                    passed.push((key, priority))
                }
                continue;
            };
            let Some(ranks) = chosen else {
                start_scan(key, consumer, &self.waiting, self.fresh_from, &mut search, context);
                if consumer.scanning && !consumer.consumption.browse {
                    barriers.add(priority, consumer.scans_from);
                }
                consumer.in_rotation =
                    consumer.scanning || consumer.key().is_none() || grouping.is_some_and(|it| it.has_passed_over(key));
                passed.extend(consumer.in_rotation.then_some((key, priority)));
                continue;
            };
            let ranks = ranks.start..ranks.end.min(barriers.first_for(priority));
            if ranks.is_empty() {
                passed.push((key, priority));
                continue;
            }
            let messages = messages_of(&ranks);
            let expired = queue.expired(&messages, self.arrivals_from, unix_ms);
            if !expired.is_empty() {
                expired.iter().for_each(|part| self.waiting.take(part, |part| self.expired.insert(part)));
                search.steps = search.steps.saturating_sub(expired.len() as u64);
                self.is_searching = search.steps == 0;
                self.rotation.put_back(key, priority);
                continue;
            }
            consumer.note_dispatched(ranks.clone());
            grouping.into_iter().for_each(|grouping| grouping.note_dispatched(queue, key, &ranks));
            if !consumer.consumption.browse {
                consumer.held.insert(messages.clone(), unix_ms);
                self.timeouts.note_held(unix_ms, consumer.consumption.timeout_ms);
                self.waiting.remove(messages.clone());
                context.pending.mark_delivered(context.id, messages.clone());
            }
            queue.describe(messages, self.fresh_from, unix_ms, by_consumer.entry(key).or_default());
            self.rotation.join(key, priority);
        }
        passed.into_iter().rev().for_each(|(key, priority)| self.rotation.put_back(key, priority));
        if let Some(grouping) = &mut self.grouping {
            self.is_searching |= grouping.take_news();
            context.pending.mark_ties(context.id, grouping.take_tie_changes());
            // An owner without credit has to scan too, or what it does not want would wait for it.
            let owners = if grouping.awaits_scans() { &self.seniority[..] } else { &[] };
            for &key in owners {
                let Some(consumer) = self.consumers.get_mut(&key).filter(|it| it.credit() == 0) else { continue };
                start_scan(
                    key,
                    consumer,
                    &self.waiting,
                    self.fresh_from,
                    &mut Search { queue, steps: SEARCH_STEPS },
                    context,
                );
            }
        }
        for (key, unseen) in replaced {
            self.show_replaced(key, &unseen, &mut by_consumer);
        }
        by_consumer.into_iter().for_each(|(key, deliveries)| self.deliver(key, deliveries, context));
        self.answer_drains(context.events);
    }

    /// Dispatches the head of the queue for as long as each message's owner can take it. While consumers keep up that
    /// is every message, and the queue's sets change by whole ranges although the keys take turns.
    fn dispatch_to_owners(
        &mut self,
        search: &mut Search,
        by_consumer: &mut BTreeMap<ConsumerKey, Vec<Delivery>>,
        context: &mut DispatchContext,
    ) -> Result<(), Unfinished> {
        let (queue, unix_ms) = (context.queue, context.unix_ms);
        let may_dispatch = !queue.settings.paused.egress && self.withholding.is_empty();
        let Some(grouping) = self.grouping.as_mut().filter(|_| may_dispatch) else { return Ok(()) };
        let mut described = Vec::new();
        while let Some(ranks) = grouping.head(self.waiting.messages(), search)?
            && queue.expired(&messages_of(&ranks), self.arrivals_from, unix_ms).is_empty()
        {
            let owners = grouping.give_to_owners(queue, ranks.clone(), &mut self.consumers);
            if owners.is_empty() {
                break;
            }
            let messages = at_most(&messages_of(&ranks), owners.len() as u64);
            self.waiting.remove(messages.clone());
            context.pending.mark_delivered(context.id, messages.clone());
            queue.describe(messages, self.fresh_from, unix_ms, &mut described);
            let mut owners = &owners[..];
            for mut rest in described.drain(..) {
                let own = owners.split_off(..length(&rest.messages) as usize).expect("each message has an owner");
                for run in own.chunk_by(PartialEq::eq) {
                    let consumer = self.consumers.get_mut(&run[0]).expect("owners are consumers");
                    let delivery = rest.split_off_first(run.len() as u64);
                    consumer.held.insert(delivery.messages.clone(), unix_ms);
                    self.timeouts.note_held(unix_ms, consumer.consumption.timeout_ms);
                    by_consumer.entry(run[0]).or_default().push(delivery);
                }
            }
        }
        Ok(())
    }

    /// Sends the withheld redeliveries whose entries have been applied.
    pub fn release_withheld(&mut self, context: &mut DispatchContext) {
        self.withholding.retain(|key| {
            let withheld =
                &mut self.consumers.get_mut(key).expect("deliveries are withheld only from consumers").withheld;
            if let Some((_, deliveries)) = withheld.take_if(|(entry, _)| context.pending.is_applied(*entry)) {
                context.events.push((key.0, Event::Dispatched { consumer: key.1, deliveries }));
            }
            withheld.is_some()
        });
    }

    pub fn answer_drains(&mut self, events: &mut Vec<(PipelineId, Event)>) {
        self.draining.retain(|key| {
            let consumer = self.consumers.get_mut(key).expect("only consumers drain");
            if self.is_searching || consumer.scanning || consumer.withheld.is_some() {
                return true;
            }
            if let Some(drain) = consumer.drain.take().filter(|_| consumer.credit() > 0) {
                consumer.limit = consumer.dispatched;
                events.push((key.0, Event::Drained { consumer: key.1, drain }));
            }
            false
        });
    }

    /// For each browser with credit, the last values that were replaced before it could see them. Its search forgets that.
    fn take_replaced(&mut self, queue: &Queue) -> Vec<(ConsumerKey, Vec<Delivery>)> {
        if self.replaced.is_empty() {
            return Vec::new();
        }
        let replaced = std::mem::take(&mut self.replaced);
        let browsers = self
            .consumers
            .iter()
            .filter(|(_, it)| it.consumption.browse && !it.consumption.filtered && it.credit() > 0);
        let unseen_by = |browser: &Consumer| {
            replaced.iter().filter(|it| browser.wanted.has(queue, it.messages.start)).cloned().collect()
        };
        browsers.map(|(&key, browser)| (key, unseen_by(browser))).collect()
    }

    /// The present values come first, so this has only the credit that they have left.
    fn show_replaced(
        &mut self,
        key: ConsumerKey,
        unseen: &[Delivery],
        by_consumer: &mut BTreeMap<ConsumerKey, Vec<Delivery>>,
    ) {
        let browser = self.consumers.get_mut(&key).expect("it was a browser a moment ago");
        let shown = &unseen[unseen.len().saturating_sub(browser.credit() as usize)..];
        if !shown.is_empty() {
            browser.dispatched += shown.len() as u64;
            let deliveries = by_consumer.entry(key).or_default();
            deliveries.extend_from_slice(shown);
            deliveries.sort_by_key(|delivery| delivery.messages.start);
        }
    }

    /// Sends deliveries to a consumer. Under a delivery limit a redelivery is withheld until the log has recorded it,
    /// so that a crash cannot lose it from the count.
    fn deliver(&mut self, key: ConsumerKey, mut deliveries: Vec<Delivery>, context: &mut DispatchContext) {
        let consumer = self.consumers.get_mut(&key).expect("only consumers get deliveries");
        if consumer.consumption.ignores_earlier_queues {
            // A restored message has no origin, and may have been delivered after its backup.
            let is_new =
                |it: &Delivery| it.messages.start >= self.fresh_from && it.acquisitions() == 0 && it.origin != 0;
            deliveries.iter_mut().for_each(|delivery| delivery.first_acquirer |= is_new(delivery));
        }
        let counts = context.queue.settings.delivery_limit.is_some() && !consumer.consumption.browse;
        if counts && deliveries.iter().any(|delivery| delivery.round > 0 && !delivery.first_acquirer) {
            consumer.withheld = Some((context.pending.mark_urgent(), deliveries));
            self.withholding.push(key);
        } else {
            context.events.push((key.0, Event::Dispatched { consumer: key.1, deliveries }));
        }
    }

    /// The active consumer of an exclusive queue: the most senior of those with the highest priority.
    fn choose_active(&mut self, context: &mut DispatchContext) -> Option<ConsumerKey> {
        let ready = self.seniority.iter().map(|key| &self.consumers[key]).enumerate().filter(|(_, it)| !it.is_stuck());
        let (senior, current) = ready.clone().next()?;
        let (place, _) = ready.min_by_key(|(_, consumer)| Reverse(consumer.consumption.priority))?;
        self.is_handing_over = place != senior && !current.held.is_empty();
        if self.is_handing_over {
            self.active = Some(self.seniority[senior]);
            return None;
        }
        let key = self.seniority[place];
        if self.active.replace(key) != Some(key) || place > 0 {
            let latest = self.consumers[&self.seniority[0]].consumer_seniority.active_since_unix_ms;
            self.seniority[..=place].rotate_right(1);
            let consumer_seniority = &mut self.consumers.get_mut(&key)?.consumer_seniority;
            consumer_seniority.active_since_unix_ms = context.unix_ms.max(latest + 1);
            context
                .events
                .push((key.0, Event::SeniorityChanged { consumer: key.1, consumer_seniority: *consumer_seniority }));
        }
        Some(key)
    }

    fn report_activity(&mut self, exclusive: bool, events: &mut Vec<(PipelineId, Event)>) {
        if self.reported.replace((exclusive, self.active)) == Some((exclusive, self.active)) {
            return;
        }
        for (&key, consumer) in self.consumers.iter_mut().filter(|(_, consumer)| consumer.consumption.wants_activity) {
            let active = !exclusive || self.active == Some(key);
            if consumer.told_active.replace(active) != Some(active) {
                events.push((key.0, Event::Activity { consumer: key.1, active }));
            }
        }
    }
}
