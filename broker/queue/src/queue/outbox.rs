//! A queue's dead letters: those that wait to leave it, and those that it has taken.

use std::collections::BTreeMap;
use std::ops::Range;

use moorline_model::{ClusterVersion, QueueId};
use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::annotations::Annotations;
use super::{Queue, Ration};
use crate::amount::Amount;
use crate::backlog::{Arrival, Backlog};
use crate::effect::Journal;
use crate::limits::{LETTER_SOURCES, OFFER, OUTBOX, QUEUE_ANNOTATION_BYTES, STALLED_OUTBOX_MS};
use crate::ranges::{length, narrow_by, split};
use crate::{DeadLettering, Effect, Letter, LetterSource, Letters, Reason, Seq, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outbox {
    pub(super) since_unix_ms: u64,
    /// A letter's place is its number, and its arrival is its death. They leave from the front, unless a
    /// repair finds them lost.
    pub letters: Backlog,
    pub(super) reasons: RangeMap<u64, Reason>,
    pub(super) annotations: Annotations,
    /// When letters last left. Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) forwarded_unix_ms: u64,
}

impl Outbox {
    /// A queue gets one with its first dead letter.
    fn of(queues: &mut Option<Box<Self>>, unix_ms: u64) -> &mut Self {
        queues.get_or_insert_with(|| Box::new(Self { since_unix_ms: unix_ms, ..Self::default() }))
    }

    /// The oldest letters, up to the first hole that a repair has left.
    pub fn numbers(&self) -> Option<Range<u64>> {
        self.letters.present().first().cloned()
    }

    /// When forwarding will count as stalled, unless a letter leaves before. `None` if none waits.
    pub fn stalls_unix_ms(&self) -> Option<u64> {
        Some(self.letters.oldest_unix_ms()?.max(self.forwarded_unix_ms) + STALLED_OUTBOX_MS)
    }

    /// What waits. Annotations are scaled so that their bound weighs as much as [`OUTBOX`].
    pub fn load(&self) -> Amount {
        let annotations = self.annotations.bytes() as u64 * (OUTBOX.bytes / QUEUE_ANNOTATION_BYTES as u64);
        self.letters.amount().plus(Amount { messages: 0, bytes: annotations })
    }

    pub fn note_forwarded(&mut self, before: u64, journal: &Journal) {
        if self.remove_before(before) > 0 && journal.version >= ClusterVersion::SECOND {
            self.forwarded_unix_ms = journal.unix_ms;
        }
    }

    /// Returns how many that were.
    pub fn remove_before(&mut self, before: u64) -> u64 {
        let mut removed = 0;
        while let Some(oldest) = self.numbers().filter(|oldest| oldest.start < before) {
            let gone = oldest.start..oldest.end.min(before);
            removed += length(&gone);
            self.remove(gone);
        }
        removed
    }

    /// Takes letters that are all present.
    pub(super) fn remove(&mut self, numbers: Range<u64>) {
        self.reasons.remove(numbers.clone());
        self.annotations.remove(numbers.clone());
        self.letters.remove(numbers);
    }
}

impl Queue {
    /// Takes dead messages, which are all present, out of the queue.
    pub(super) fn bury(&mut self, messages: Range<Seq>, reason: Reason, journal: &mut Journal) {
        if reason == Reason::Expired {
            journal.totals.expired += length(&messages);
        }
        if self.settings.dead_letters(reason) {
            self.post(messages.clone(), reason, journal);
        } else {
            journal.totals.discarded += length(&messages);
        }
        self.remove(messages.clone());
        journal.dropped(messages);
    }

    /// Makes a dead letter of a message that found the queue full, if its settings ask for that. While the target takes
    /// none, the refusal has to do.
    pub fn post_refused(&mut self, arrival: Arrival, size: u32, ration: Option<Ration>, journal: &mut Journal) {
        if self.settings.refuses_into_letters() && !self.outbox_is_backed_up(ration, journal) {
            let outbox = Outbox::of(&mut self.outbox, journal.unix_ms);
            let numbers = outbox.letters.push(arrival, &[size]);
            outbox.reasons.insert(numbers, Reason::MaxLen);
            journal.totals.dead_lettered += 1;
            journal.effects.push(Effect::DeadLettered { queue: journal.queue });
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
            patient: self.settings.dead_lettering != DeadLettering::AtMostOnce,
            letters: letters.collect(),
        })
    }

    fn post(&mut self, messages: Range<Seq>, reason: Reason, journal: &mut Journal) {
        let unix_ms = journal.unix_ms;
        let outbox = Outbox::of(&mut self.outbox, unix_ms);
        let first = outbox.letters.next();
        for (part, arrival) in self.backlog.locate(messages.clone()) {
            outbox.letters.push(Arrival { unix_ms, ..arrival }, &self.backlog.sizes(part).collect::<Vec<_>>());
        }
        outbox.reasons.insert(first..outbox.letters.next(), reason);
        for (seq, map) in self.annotations.within(messages.clone()) {
            let number = first + (seq - messages.start);
            outbox.annotations.merge(number..number + 1, map);
        }
        // Version 1 dropped the oldest letters, and its entries replay as they ran.
        let is_bounded =
            journal.version < ClusterVersion::SECOND && self.settings.dead_lettering != DeadLettering::AtLeastOnce;
        if let Some(all) = outbox.numbers().filter(|_| is_bounded) {
            journal.totals.discarded += outbox.remove_before(outbox.letters.excess(all, OUTBOX).end);
        }
        journal.totals.dead_lettered += length(&messages);
        journal.effects.push(Effect::DeadLettered { queue: journal.queue });
    }
}

/// For each source, the number after the last dead letter that a queue took from it, and when that was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Intake(BTreeMap<LetterSource, (u64, u64)>);

impl Intake {
    pub fn sources(&self) -> usize {
        self.0.len()
    }

    pub fn next(&self, source: LetterSource) -> u64 {
        self.0.get(&source).map_or(0, |&(next, _)| next)
    }

    pub fn note(&mut self, source: LetterSource, number: u64, unix_ms: u64) {
        if self.0.len() >= LETTER_SOURCES
            && !self.0.contains_key(&source)
            && let Some((&longest_silent, _)) = self.0.iter().min_by_key(|(_, (_, heard))| heard)
        {
            self.0.remove(&longest_silent);
        }
        self.0.insert(source, (number + 1, unix_ms));
    }
}
