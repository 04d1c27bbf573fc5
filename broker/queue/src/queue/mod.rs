//! One queue's replicated state.

mod annotations;
mod export;
mod listing;
mod outbox;
mod outcomes;
mod room;
mod stored;
mod timing;

use std::iter;
use std::ops::Range;
use std::sync::LazyLock;

use serde::Deserialize;

use self::annotations::Annotations;
pub use self::listing::{Listed, Listing};
use self::outbox::Outbox;
pub(crate) use self::outbox::ReceivedLetters;
pub(crate) use self::room::{MemoryShare, Room};
pub(crate) use self::stored::StoredQueue;
use crate::amount::Amount;
use crate::backlog::{Arrival, Attributes, Backlog, Meter, Usage};
use crate::counts::Counts;
use crate::effect::ApplyContext;
use crate::keys::{Mark, QueueKeys, Row};
use crate::ranges::{length, narrow, split};
use crate::schedule::Schedule;
use crate::seq_set::SeqSet;
use crate::{Delivery, DeliveryOptions, Depth, Effect, QueueSettings, Seq, TieChange};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "StoredQueue")]
pub(crate) struct Queue {
    pub settings: QueueSettings,
    /// It keeps priorities while they are off, so that the setting can be turned on later.
    pub backlog: Backlog,
    /// The messages that consumers hold, as far as the log has recorded, and those that moves have reserved.
    pub delivered: SeqSet,
    /// The delivery count of every message that a consumer may have seen before.
    failures: Counts,
    /// How much of each delivery count is excused, and so does not count against the delivery limit.
    excused: Counts,
    /// Each message's *round*: how often it has been requeued, for any reason. A claim from an earlier round is stale.
    pub rounds: Counts,
    /// In how many of those rounds the message was never sent to its consumer.
    unsent_rounds: Counts,
    /// The messages that the subscription's filter has yet to be applied to.
    unfiltered: SeqSet,
    annotations: Annotations,
    /// The messages' own expiry times. The end of the queue's TTL is computed from their arrival when it is needed.
    expiries: Schedule,
    /// Messages that expired while a consumer held them. They are removed if they are requeued.
    expired_while_held: SeqSet,
    delays: Schedule,
    pub outbox: Option<Box<Outbox>>,
    pub received_letters: ReceivedLetters,
    /// It is a ring with more to drop than one entry may, and goes on at the next [`Queue::advance`].
    is_trimming: bool,
    /// `None` while it would be empty.
    keys: Option<Box<QueueKeys>>,
}

impl Queue {
    pub fn depth(&self) -> Depth {
        let (own, letters) = (self.backlog.amount(), self.dead_letters());
        Depth {
            messages: own.messages,
            unacknowledged: self.delivered.count(),
            delayed: self.delays.messages().count(),
            bytes: own.bytes,
            oldest_unix_ms: self.backlog.oldest_unix_ms(),
            dead_letters: letters.messages,
            dead_letter_bytes: letters.bytes,
            group_keys: self.keys().groups.count(),
            remembered_ids: self.keys().ids.count(),
            ..Depth::default()
        }
    }

    /// What its messages take. An empty queue takes nothing.
    pub fn usage(&self, meter: &mut Meter) -> Usage {
        let mut usage = Usage::default();
        self.backlogs().for_each(|backlog| usage += meter.measure(backlog));
        let sets = [&self.delivered, &self.unfiltered, &self.expired_while_held].map(SeqSet::footprint_bytes);
        let counts = [&self.failures, &self.excused, &self.rounds, &self.unsent_rounds].map(Counts::footprint_bytes);
        let times = [&self.expiries, &self.delays].map(Schedule::footprint_bytes);
        let letters = self.outbox.as_deref().map(Outbox::notes_bytes);
        usage.index_bytes += sets.into_iter().chain(counts).chain(times).chain(letters).sum::<u64>();
        usage.index_bytes += self.annotations.bytes() as u64;
        usage.index_bytes += self.keys.as_ref().map_or(0, |keys| keys.footprint_bytes());
        usage
    }

    #[inline]
    pub fn keys(&self) -> &QueueKeys {
        static NONE: LazyLock<QueueKeys> = LazyLock::new(QueueKeys::default);
        self.keys.as_deref().unwrap_or_else(|| &NONE)
    }

    /// Whether it has keys, ties or ids. Those may outlast its messages.
    pub fn has_keys(&self) -> bool {
        self.keys.is_some()
    }

    pub fn delayed(&self) -> &SeqSet {
        self.delays.messages()
    }

    pub fn configure(&mut self, settings: QueueSettings) {
        let before = std::mem::replace(&mut self.settings, settings);
        self.keys.iter_mut().for_each(|keys| keys.follow(before.keys(), self.settings.keys()));
        self.drop_empty_keys();
    }

    /// Its messages, and its dead letters.
    pub fn backlogs(&self) -> impl Iterator<Item = &Backlog> {
        iter::once(&self.backlog).chain(self.outbox.as_ref().map(|outbox| &outbox.letters))
    }

    /// The messages that are neither held nor delayed.
    pub fn waiting(&self) -> SeqSet {
        let mut waiting = self.backlog.present().clone();
        waiting.subtract(&self.delivered);
        waiting.subtract(self.delays.messages());
        waiting
    }

    /// Adds messages. `delivery_options` has their times, by ranges that count from the first of them.
    pub fn store(
        &mut self,
        arrival: Arrival,
        attributes: Attributes,
        delivery_options: impl Iterator<Item = (Range<Seq>, DeliveryOptions)>,
        context: &mut ApplyContext,
    ) -> Range<Seq> {
        let messages = self.backlog.push(arrival, attributes, &mut context.pages);
        context.totals.stored += length(&messages);
        let mut waiting = messages.clone();
        for (offsets, delivery_options) in delivery_options {
            let part = messages.start + offsets.start..messages.start + offsets.end;

            let by_ttl = delivery_options.ttl_ms.map(|ttl_ms| arrival.unix_ms.saturating_add(ttl_ms.into()));
            if let Some(unix_ms) = by_ttl.into_iter().chain(delivery_options.expires_unix_ms).min() {
                self.expiries.insert(part.clone(), unix_ms);
            }
            if let Some(unix_ms) = delivery_options.due_unix_ms.filter(|&due| due > arrival.unix_ms) {
                self.delays.insert(part.clone(), unix_ms);
                if waiting.start < part.start {
                    context.waiting(waiting.start..part.start, false);
                }
                waiting.start = part.end;
            }
        }
        if waiting.is_empty() {
            context.rescheduled();
        } else {
            context.waiting(waiting, false);
        }
        messages
    }

    /// Gives group keys to messages that were just stored. `seq_of` turns a position in their batch into a number.
    pub fn add_group_keys(&mut self, rows: &[Row], seq_of: impl Fn(u32) -> Seq, context: &mut ApplyContext) {
        let Some((first, last)) = rows.first().zip(rows.last()).filter(|_| !self.settings.keys().ignores_groups) else {
            return;
        };
        let groups = &mut self.keys.get_or_insert_default().groups;
        rows.iter().for_each(|row| _ = groups.push(seq_of(row.position), row.key, row.mark == Mark::EndsGroup));
        self.report_delays(seq_of(first.position)..seq_of(last.position) + 1, context);
    }

    /// Gives a last-value key to a message that was just stored. Returns the message that had it last, if that is still here.
    pub fn add_last_value_key(&mut self, seq: Seq, key: &[u8]) -> Option<Seq> {
        let older = self.keys.get_or_insert_default().last_values.push(seq, key, false);
        older.filter(|&older| self.backlog.present().contains(older))
    }

    /// Removes a message for which a newer value has come, unless a consumer holds it.
    pub fn replace(&mut self, seq: Seq, context: &mut ApplyContext) {
        let message = seq..seq + 1;
        if self.delivered.contains(seq) {
            return self.keys.get_or_insert_default().replaced_while_held.insert(message);
        }
        let mut deliveries = Vec::new();
        self.describe(message.clone(), 0, context.unix_ms, &mut deliveries);
        let unseen = deliveries.pop().filter(|_| !self.delayed().contains(seq));
        context.effects.extend(unseen.map(|it| Effect::Replaced { queue: context.queue, delivery: Box::new(it) }));
        self.remove_replaced(message, context);
    }

    /// The size of the message that a new one with this last-value key would remove.
    pub fn size_of_waiting_value(&self, key: &[u8]) -> Option<u32> {
        let seq = self.keys().last_values.find(key)?.newest;
        let waits = self.backlog.present().contains(seq) && !self.delivered.contains(seq);
        waits.then(|| self.backlog.sizes(seq..seq + 1).next())?
    }

    /// Adds ids to the deduplication window, up to the first that is there already. Returns how many it added.
    pub fn remember_ids<'a>(&mut self, ids: impl Iterator<Item = &'a [u8]>, unix_ms: u64) -> usize {
        let added = self.keys.get_or_insert_default().ids.add_new(ids, unix_ms, self.settings.keys().window_ms());
        self.drop_empty_keys();
        added
    }

    pub fn forget_ids(&mut self, rows: &[Row]) {
        self.keys.iter_mut().for_each(|keys| rows.iter().for_each(|row| keys.ids.remove(row.key)));
        self.drop_empty_keys();
    }

    pub fn change_ties(&mut self, changes: &[TieChange]) {
        let ties = &mut self.keys.get_or_insert_default().ties;
        changes.iter().for_each(|change| ties.apply(change));
        self.drop_empty_keys();
    }

    pub fn mark_unfiltered(&mut self, messages: Range<Seq>) {
        self.unfiltered.insert(messages);
    }

    pub fn mark_seen(&mut self, messages: Range<Seq>) {
        self.failures.insert(messages, 0);
    }

    pub fn mark_delivered(&mut self, messages: &Range<Seq>) {
        self.delivered.extend(self.backlog.present().within(messages.clone()));
    }

    pub fn purge(&mut self, context: &mut ApplyContext) {
        self.discard_all_but(&self.delivered.clone(), context);
        if let Some(outbox) = &mut self.outbox {
            context.totals.discarded += outbox.remove_before(u64::MAX);
        }
    }

    pub fn purge_messages(&mut self, context: &mut ApplyContext) {
        let spared = if self.settings.counts_only_ready { self.not_ready() } else { self.delivered.clone() };
        self.discard_all_but(&spared, context);
    }

    /// Removes every message, held or not, and leaves the dead letters.
    pub fn discard_messages(&mut self, context: &mut ApplyContext) {
        self.discard_span(0..self.backlog.next(), context);
    }

    /// Describes messages as deliveries, split by their history and by where their bodies are. Those before
    /// `fresh_from` may have been delivered without a record.
    pub fn describe(&self, messages: Range<Seq>, fresh_from: Seq, unix_ms: u64, out: &mut Vec<Delivery>) {
        let history = |part: &mut Range<Seq>| {
            let inherited = narrow(part, (part.start < fresh_from).then_some((0..fresh_from, ()))).is_some();
            let unfiltered = self.unfiltered.narrow(part);
            let expiry = self.expiries.within(part.clone()).next();
            let expiry = narrow(part, expiry);
            let (failures, round) = (self.failures.narrow(part), self.rounds.narrow(part));
            let unsent = self.unsent_rounds.narrow(part);
            (inherited, unfiltered, expiry, failures, round, unsent, self.annotations.narrow(part))
        };
        let ttl_ends = |arrived| self.ttl_ends(arrived).filter(|_| !self.settings.is_immediate());
        for (part, (inherited, unfiltered, expiry, failures, round, unsent, annotations)) in split(messages, history) {
            out.extend(self.backlog.locate(part).map(|(messages, arrival)| Delivery {
                from_stream: false,
                messages,
                entry: arrival.entry,
                ordinal: arrival.ordinal,
                origin: arrival.origin,
                delivery_count: failures.unwrap_or(0),
                first_acquirer: failures.is_none() && !inherited,
                unfiltered,
                annotations: annotations.cloned(),
                // A message with a TTL of 0 that is dispatched has made it in time.
                expires_unix_ms:
                    expiry.filter(|&at| at != arrival.unix_ms).into_iter().chain(ttl_ends(arrival.unix_ms)).min(),
                round: round.unwrap_or(0),
                dispatched_unix_ms: unix_ms,
                unsent_rounds: unsent.unwrap_or(0),
            }));
        }
    }

    fn drop_empty_keys(&mut self) {
        self.keys.take_if(|keys| keys.is_empty());
    }

    /// Tells the leader which of `messages` are delayed, since those hold up their groups.
    fn report_delays(&self, messages: Range<Seq>, context: &mut ApplyContext) {
        if !self.keys().groups.is_empty() {
            self.delayed().within(messages).for_each(|part| context.delayed(part));
        }
    }

    fn remove_replaced(&mut self, messages: Range<Seq>, context: &mut ApplyContext) {
        context.totals.replaced += self.remove(messages.clone());
        context.dropped(messages);
    }

    fn dead_letters(&self) -> Amount {
        self.outbox.as_ref().map(|outbox| outbox.letters.amount()).unwrap_or_default()
    }

    /// The parts of `messages` that the queue still has.
    fn present(&self, messages: &Range<Seq>) -> Vec<Range<Seq>> {
        self.backlog.present().within(messages.clone()).collect()
    }

    /// The messages that are held or delayed.
    fn not_ready(&self) -> SeqSet {
        let mut not_ready = self.delivered.clone();
        not_ready.add(self.delays.messages());
        not_ready
    }

    fn discard_all_but(&mut self, spared: &SeqSet, context: &mut ApplyContext) {
        spared.gaps(0..self.backlog.next()).for_each(|span| self.discard_span(span, context));
    }

    fn discard_span(&mut self, span: Range<Seq>, context: &mut ApplyContext) {
        if let Some(first) = self.backlog.present().first_within(&span) {
            context.totals.discarded += self.remove(first.start..span.end);
            context.dropped(first.start..span.end);
        }
    }

    /// Removes those of `messages` that are present, and returns how many they were.
    fn remove(&mut self, messages: Range<Seq>) -> u64 {
        if let Some(keys) = &mut self.keys {
            keys.remove(&messages, self.backlog.present());
            self.drop_empty_keys();
        }
        self.annotations.remove(messages.clone());
        for set in [&mut self.delivered, &mut self.unfiltered, &mut self.expired_while_held] {
            set.remove(messages.clone());
        }
        self.failures.remove(messages.clone());
        self.excused.remove(messages.clone());
        self.rounds.remove(messages.clone());
        self.unsent_rounds.remove(messages.clone());

        self.expiries.remove(&messages);
        self.delays.remove(&messages);
        self.backlog.remove(messages)
    }

    /// The first range of messages in `among` that no consumer holds.
    fn first_unheld(&self, among: Range<Seq>) -> Option<Range<Seq>> {
        self.backlog.present().within(among).find_map(|part| self.delivered.gaps(part).next())
    }
}
