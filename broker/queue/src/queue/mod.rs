//! One queue's replicated state.

mod annotations;
mod export;
mod listing;
mod outbox;
mod outcomes;
mod room;
mod timing;

use std::ops::Range;

use moorline_model::BodyRange;
use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use self::annotations::Annotations;
pub use self::listing::{Listed, Listing};
use self::outbox::{Outbox, ReceivedLetters};
pub(crate) use self::room::{MemoryShare, Room};
use crate::amount::Amount;
use crate::backlog::{Arrival, Backlog};
use crate::effect::ApplyContext;
use crate::limits::MESSAGE_OVERHEAD_BYTES;
use crate::ranges::{count, length, narrow, narrow_by, split, within};
use crate::schedule::Schedule;
use crate::{Delivery, DeliveryOptions, Depth, QueueSettings, Seq, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Queue {
    pub settings: QueueSettings,
    #[serde(skip_serializing_if = "Backlog::is_unused")]
    pub backlog: Backlog,
    /// The messages that consumers hold, as far as the log has recorded, and those that moves have reserved.
    #[serde(skip_serializing_if = "is_default")]
    pub delivered: RangeSet<Seq>,
    /// The delivery count of every message that a consumer may have seen before.
    #[serde(skip_serializing_if = "is_default")]
    failures: RangeMap<Seq, u32>,
    /// How much of each delivery count is excused, and so does not count against the delivery limit. Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    excused: RangeMap<Seq, u32>,
    /// Each message's *round*: how often it has been requeued, for any reason. A claim from an earlier round is stale.
    #[serde(skip_serializing_if = "is_default", with = "crate::packed::range_map")]
    pub rounds: RangeMap<Seq, u32>,
    /// In how many of those rounds the message was never sent to its consumer. Since version 2.
    #[serde(skip_serializing_if = "is_default", with = "crate::packed::range_map")]
    unsent_rounds: RangeMap<Seq, u32>,
    /// The messages that the subscription's filter has yet to be applied to.
    #[serde(skip_serializing_if = "is_default")]
    unfiltered: RangeSet<Seq>,
    #[serde(skip_serializing_if = "is_default")]
    annotations: Annotations,
    /// Every priority but the default. They are kept while priorities are off, so that the setting can be turned on
    /// later.
    #[serde(skip_serializing_if = "is_default", with = "crate::packed::range_map")]
    pub priorities: RangeMap<Seq, u8>,
    /// The messages' own expiry times. The end of the queue's TTL is computed from their arrival when it is needed.
    #[serde(skip_serializing_if = "is_default")]
    expiries: Schedule,
    /// Messages that expired while a consumer held them. They are removed if they are requeued.
    #[serde(rename = "lapsed", skip_serializing_if = "is_default")]
    expired_while_held: RangeSet<Seq>,
    #[serde(skip_serializing_if = "is_default")]
    delays: Schedule,
    #[serde(skip_serializing_if = "is_default")]
    pub outbox: Option<Box<Outbox>>,
    #[serde(rename = "intake", skip_serializing_if = "is_default")]
    pub received_letters: ReceivedLetters,
}

impl Queue {
    pub fn depth(&self) -> Depth {
        let (own, letters) = (self.backlog.amount(), self.dead_letters());
        Depth {
            messages: own.messages,
            unacknowledged: count(self.delivered.iter()),
            delayed: self.delays.messages(),
            bytes: own.bytes,
            oldest_unix_ms: self.backlog.oldest_unix_ms(),
            dead_letters: letters.messages,
            dead_letter_bytes: letters.bytes,
            ..Depth::default()
        }
    }

    pub fn footprint_bytes(&self) -> u64 {
        let notes = self.failures.len() + self.excused.len() + self.rounds.len() + self.priorities.len();
        let notes = notes + self.unsent_rounds.len() + self.received_letters.sources();
        let notes = notes as u64 + self.expiries.ranges() + self.delays.ranges();
        let letters = self.outbox.as_ref().map_or(0, |outbox| outbox.letters.footprint_bytes());
        size_of::<Self>() as u64 + self.backlog.footprint_bytes() + letters + notes * MESSAGE_OVERHEAD_BYTES
    }

    pub fn bodies(&self) -> impl Iterator<Item = BodyRange> {
        self.backlog.bodies().chain(self.outbox.iter().flat_map(|outbox| outbox.letters.bodies()))
    }

    /// The messages that are neither held nor delayed.
    pub fn waiting(&self) -> impl Iterator<Item = Range<Seq>> {
        let unheld = self.backlog.present().iter().flat_map(|part| self.delivered.gaps(part));
        unheld.flat_map(|part| self.undelayed(part))
    }

    /// Adds one message for each of `sizes`. The ranges in `delivery_options` count from the first of them.
    pub fn store(
        &mut self,
        arrival: Arrival,
        sizes: &[u32],
        delivery_options: impl Iterator<Item = (Range<Seq>, DeliveryOptions)>,
        context: &mut ApplyContext,
    ) -> Range<Seq> {
        let messages = self.backlog.push(arrival, sizes);
        context.totals.stored += length(&messages);
        let mut waiting = messages.clone();
        for (offsets, delivery_options) in delivery_options {
            let part = messages.start + offsets.start..messages.start + offsets.end;
            if delivery_options.priority != DeliveryOptions::DEFAULT_PRIORITY {
                self.priorities.insert(part.clone(), delivery_options.priority.min(DeliveryOptions::HIGHEST_PRIORITY));
            }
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

    pub fn mark_unfiltered(&mut self, messages: Range<Seq>) {
        self.unfiltered.insert(messages);
    }

    pub fn mark_seen(&mut self, messages: Range<Seq>) {
        self.failures.insert(messages, 0);
    }

    pub fn mark_delivered(&mut self, messages: &Range<Seq>) {
        self.delivered.extend(within(self.backlog.present(), messages));
    }

    pub fn purge(&mut self, context: &mut ApplyContext) {
        self.purge_messages(context);
        if let Some(outbox) = &mut self.outbox {
            context.totals.discarded += outbox.remove_before(u64::MAX);
        }
    }

    pub fn purge_messages(&mut self, context: &mut ApplyContext) {
        let mut from = 0;
        while let Some(messages) = self.first_unheld(from..self.backlog.next()) {
            from = messages.end;
            self.remove(messages.clone());
            context.totals.discarded += length(&messages);
            context.dropped(messages);
        }
    }

    /// Removes every message, held or not, and leaves the dead letters.
    pub fn discard_messages(&mut self, context: &mut ApplyContext) {
        while let Some(messages) = self.backlog.present().first().cloned() {
            self.remove(messages.clone());
            context.totals.discarded += length(&messages);
            context.dropped(messages);
        }
    }

    /// Describes messages as deliveries, split by their history and by where their bodies are. Those before
    /// `fresh_from` may have been delivered without a record.
    pub fn describe(&self, messages: Range<Seq>, fresh_from: Seq, unix_ms: u64, out: &mut Vec<Delivery>) {
        let history = |part: &mut Range<Seq>| {
            let inherited = narrow(part, (part.start < fresh_from).then_some((0..fresh_from, ()))).is_some();
            let unfiltered = self.unfiltered.overlapping(part.clone()).next().map(|marked| (marked.clone(), ()));
            let unfiltered = narrow(part, unfiltered).is_some();
            let expiry = self.expiries.within(part.clone()).next();
            let expiry = narrow(part, expiry);
            let (failures, round) = (narrow_by(part, &self.failures), narrow_by(part, &self.rounds));
            let unsent = narrow_by(part, &self.unsent_rounds);
            (inherited, unfiltered, expiry, failures, round, unsent, self.annotations.narrow(part))
        };
        let ttl_ends = |arrived| self.ttl_ends(arrived).filter(|_| !self.settings.is_immediate());
        for (part, (inherited, unfiltered, expiry, failures, round, unsent, annotations)) in split(messages, history) {
            out.extend(self.backlog.locate(part).map(|(messages, arrival)| Delivery {
                messages,
                entry: arrival.entry,
                ordinal: arrival.ordinal,
                origin: arrival.origin,
                delivery_count: failures.unwrap_or(0),
                first_acquirer: failures.is_none() && !inherited,
                unfiltered,
                annotations: annotations.cloned(),
                expires_unix_ms: expiry.into_iter().chain(ttl_ends(arrival.unix_ms)).min(),
                round: round.unwrap_or(0),
                dispatched_unix_ms: unix_ms,
                unsent_rounds: unsent.unwrap_or(0),
            }));
        }
    }

    fn dead_letters(&self) -> Amount {
        self.outbox.as_ref().map(|outbox| outbox.letters.amount()).unwrap_or_default()
    }

    /// The parts of `messages` that the queue still has.
    fn present(&self, messages: &Range<Seq>) -> Vec<Range<Seq>> {
        within(self.backlog.present(), messages).collect()
    }

    /// Removes messages that are all present.
    fn remove(&mut self, messages: Range<Seq>) {
        self.annotations.remove(messages.clone());
        for set in [&mut self.delivered, &mut self.unfiltered, &mut self.expired_while_held] {
            set.remove(messages.clone());
        }
        self.failures.remove(messages.clone());
        self.excused.remove(messages.clone());
        self.rounds.remove(messages.clone());
        self.unsent_rounds.remove(messages.clone());
        self.priorities.remove(messages.clone());
        self.expiries.remove(&messages);
        self.delays.remove(&messages);
        self.backlog.remove(messages);
    }

    /// The first range of messages in `among` that no consumer holds.
    fn first_unheld(&self, among: Range<Seq>) -> Option<Range<Seq>> {
        within(self.backlog.present(), &among).find_map(|part| self.delivered.gaps(&part).next())
    }
}
