//! A queue's dead letters: the outbox of those that wait to leave it, and the record of those that it has received.

use std::collections::BTreeMap;
use std::ops::Range;

use moorline_model::{ClusterVersion, QueueId};
use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::annotations::Annotations;
use super::{MemoryShare, Queue};
use crate::amount::Amount;
use crate::backlog::{Arrival, Attributes, Backlog};
use crate::effect::ApplyContext;
use crate::limits::{LETTER_SOURCES, MESSAGE_OVERHEAD_BYTES, OFFER, OUTBOX, QUEUE_ANNOTATION_BYTES, STALLED_OUTBOX_MS};
use crate::merger::Merger;
use crate::ranges::{length, narrow_by, split};
use crate::{DeadLettering, Effect, Letter, LetterSource, Letters, Reason, Seq};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outbox {
    pub(super) since_unix_ms: u64,
    /// A letter's sequence number here is its dead-letter number, and its arrival is when it was dead-lettered. Letters
    /// leave from the front, unless a repair finds that one is lost.
    pub letters: Backlog,
    pub(super) reasons: RangeMap<u64, Reason>,
    pub(super) annotations: Annotations,
    /// When letters last left. Since version 2.
    pub(super) forwarded_unix_ms: u64,
}

impl Outbox {
    /// The outbox, which is created with the queue's first dead letter.
    fn of(queues: &mut Option<Box<Self>>, unix_ms: u64) -> &mut Self {
        queues.get_or_insert_with(|| Box::new(Self { since_unix_ms: unix_ms, ..Self::default() }))
    }

    /// The oldest letters, up to the first hole that a repair has left.
    pub fn numbers(&self) -> Option<Range<u64>> {
        self.letters.present().first()
    }

    /// When forwarding will count as stalled, unless a letter leaves before. `None` if none waits.
    pub fn stalls_unix_ms(&self) -> Option<u64> {
        Some(self.letters.oldest_unix_ms()?.max(self.forwarded_unix_ms) + STALLED_OUTBOX_MS)
    }

    /// The amount that waits. Annotations are scaled so that reaching their bound counts as much as reaching
    /// [`OUTBOX`].
    pub fn load(&self) -> Amount {
        let annotations = self.annotations.bytes() as u64 * (OUTBOX.bytes / QUEUE_ANNOTATION_BYTES as u64);
        self.letters.amount().plus(Amount { messages: 0, bytes: annotations })
    }

    /// What the letters' reasons and annotations take in memory.
    pub fn notes_bytes(&self) -> u64 {
        self.reasons.len() as u64 * MESSAGE_OVERHEAD_BYTES + self.annotations.bytes() as u64
    }

    pub fn note_forwarded(&mut self, before: u64, context: &ApplyContext) {
        if self.remove_before(before) > 0 && context.version >= ClusterVersion::SECOND {
            self.forwarded_unix_ms = context.unix_ms;
        }
    }

    /// Removes the letters numbered below `before`, and returns how many there were.
    pub fn remove_before(&mut self, before: u64) -> u64 {
        let messages = self.letters.messages();
        if before > 0 {
            self.remove(0..before);
        }
        messages - self.letters.messages()
    }

    /// `numbers` is not empty.
    pub(super) fn remove(&mut self, numbers: Range<u64>) {
        self.reasons.remove(numbers.clone());
        self.annotations.remove(numbers.clone());
        self.letters.remove(numbers);
    }
}

impl Queue {
    /// Removes messages, which are all present, and either dead-letters or discards them, as the settings say for
    /// `reason`.
    pub(super) fn remove_dead(&mut self, messages: Range<Seq>, reason: Reason, context: &mut ApplyContext) {
        if reason == Reason::Expired {
            context.totals.expired += length(&messages);
        }
        if self.settings.dead_letters(reason) {
            self.add_to_outbox(messages.clone(), reason, context);
        } else {
            context.totals.discarded += length(&messages);
            context.totals.dropped += length(&messages);
        }
        self.remove(messages.clone());
        context.dropped(messages);
    }

    /// Dead-letters a message that found the queue full, if the settings ask for that. While the outbox is backed up,
    /// the message is only refused.
    pub fn dead_letter_refused(
        &mut self,
        arrival: Arrival,
        size: u32,
        memory_share: Option<MemoryShare>,
        context: &mut ApplyContext,
    ) {
        if self.settings.refuses_into_letters() && !self.outbox_is_backed_up(memory_share, context) {
            let outbox = Outbox::of(&mut self.outbox, context.unix_ms);
            let numbers = outbox.letters.push(arrival, Attributes::new(&[size], &[]), &mut context.pages);
            outbox.reasons.insert(numbers, Reason::MaxLen);
            context.totals.dead_lettered += 1;
            context.effects.push(Effect::DeadLettered { queue: context.queue });
        }
    }

    /// The oldest dead letters, if there are any.
    pub fn offer(&self, id: QueueId) -> Option<Letters> {
        let outbox = self.outbox.as_ref()?;
        let alike = |part: &mut Range<u64>| (narrow_by(part, &outbox.reasons), outbox.annotations.narrow(part));
        let parts = split(outbox.letters.fitting(outbox.numbers()?, OFFER), alike);
        let letters = parts.flat_map(|(part, (reason, annotations))| {
            outbox.letters.locate(part).map(move |(numbers, Arrival { entry, ordinal, unix_ms, .. })| {
                let reason = reason.expect("every letter has a reason");
                Letter { numbers, entry, ordinal, reason, unix_ms, annotations: annotations.cloned() }
            })
        });
        Some(Letters {
            source: LetterSource { queue: id, since_unix_ms: outbox.since_unix_ms },
            waits_for_target: self.settings.dead_lettering != DeadLettering::AtMostOnce,
            letters: letters.collect(),
        })
    }

    fn add_to_outbox(&mut self, messages: Range<Seq>, reason: Reason, context: &mut ApplyContext) {
        let unix_ms = context.unix_ms;
        let outbox = Outbox::of(&mut self.outbox, unix_ms);
        let first = outbox.letters.next();
        let mut sizes = self.backlog.sizes(messages.clone());
        for (part, arrival) in self.backlog.locate(messages.clone()) {
            let sizes = Vec::from_iter(sizes.by_ref().take(length(&part) as usize));
            outbox.letters.push(Arrival { unix_ms, ..arrival }, Attributes::new(&sizes, &[]), &mut context.pages);
        }
        outbox.reasons.insert(first..outbox.letters.next(), reason);
        for (seq, map) in self.annotations.within(messages.clone()) {
            let number = first + (seq - messages.start);
            outbox.annotations.merge(number..number + 1, map, &mut { Merger::UNBOUNDED });
        }
        // Version 1 dropped the oldest letters, and its entries replay as they ran.
        let is_bounded =
            context.version < ClusterVersion::SECOND && self.settings.dead_lettering != DeadLettering::AtLeastOnce;
        if let Some(all) = outbox.numbers().filter(|_| is_bounded) {
            let dropped = outbox.remove_before(outbox.letters.excess(all, OUTBOX).end);
            context.totals.discarded += dropped;
            context.totals.dropped += dropped;
        }
        context.totals.dead_lettered += length(&messages);
        context.effects.push(Effect::DeadLettered { queue: context.queue });
    }
}

/// For each source, the number after the last dead letter that this queue received from it, and when that was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ReceivedLetters(BTreeMap<LetterSource, (u64, u64)>);

impl ReceivedLetters {
    pub fn next(&self, source: LetterSource) -> u64 {
        self.0.get(&source).map_or(0, |&(next, _)| next)
    }

    pub fn note(&mut self, source: LetterSource, number: u64, unix_ms: u64) {
        if self.0.len() >= LETTER_SOURCES
            && !self.0.contains_key(&source)
            && let Some((&least_recent, _)) = self.0.iter().min_by_key(|(_, (_, last_unix_ms))| last_unix_ms)
        {
            self.0.remove(&least_recent);
        }
        self.0.insert(source, (number + 1, unix_ms));
    }
}
