//! Reads a queue's messages out as stretches, and puts stretches in.

use std::iter;
use std::ops::Range;

use moorline_model::QueueId;

use super::Queue;
use super::outbox::Outbox;
use crate::amount::Amount;
use crate::backlog::{Arrival, Backlog};
use crate::effect::Journal;
use crate::ranges::{length, narrow, narrow_by, split};
use crate::{Effect, Holding, Reason, Refusal, Seq, Shelf, Stretch, Terms};

impl Queue {
    pub fn shelf(&self, shelf: Shelf) -> Option<&Backlog> {
        match shelf {
            Shelf::Messages => Some(&self.backlog),
            Shelf::DeadLetters => self.outbox.as_ref().map(|outbox| &outbox.letters),
        }
    }

    /// Splits messages that are all present by their history and by where their bodies are.
    pub fn list(&self, queue: QueueId, shelf: Shelf, numbers: Range<Seq>, out: &mut Vec<Holding>) {
        let Some(backlog) = self.shelf(shelf) else { return };
        for (part, history) in split(numbers, |part| self.history(shelf, part)) {
            out.extend(backlog.locate(part).map(|(numbers, Arrival { entry, ordinal, origin, unix_ms })| {
                let by_queue = self.ttl_ends(unix_ms).filter(|_| shelf == Shelf::Messages);
                let expires_unix_ms = history.expires_unix_ms.into_iter().chain(by_queue).min();
                let stretch = Stretch { numbers, origin, unix_ms, expires_unix_ms, ..history.clone() };
                Holding { queue, shelf, stretch, entry, ordinal }
            }));
        }
    }

    /// Shortens `numbers` until this queue has the very messages that the stretch was listed from, or none of them.
    pub fn still_has(&self, shelf: Shelf, stretch: &Stretch, numbers: &mut Range<Seq>) -> bool {
        let Some(backlog) = self.shelf(shelf) else { return false };
        let present = backlog.present().overlapping(numbers.clone()).next().map(|part| (part.clone(), ()));
        if narrow(numbers, present).is_none() {
            return false;
        }
        let arrival = narrow(numbers, backlog.locate(numbers.clone()).next());
        arrival.is_some_and(|arrival| (arrival.origin, arrival.unix_ms) == (stretch.origin, stretch.unix_ms))
    }

    /// How many of `sizes` can be restored, and why the next cannot. Only a ring is held to its limits, since it would
    /// otherwise push out what it has.
    pub fn room_to_restore(&self, shelf: Shelf, sizes: &[u32]) -> (usize, Option<Refusal>) {
        if shelf == Shelf::Messages && self.settings.is_ring() {
            let (limits, mut taken) = (self.settings.limits, self.backlog.amount());
            for (fitting, &size) in sizes.iter().enumerate() {
                taken = taken.plus(Amount::of_one(size));
                let refusal = (limits.max_messages.filter(|&most| taken.messages > most).map(Refusal::MaxMessages))
                    .or(limits.max_bytes.filter(|&most| taken.bytes > most).map(Refusal::MaxBytes));
                if refusal.is_some() {
                    return (fitting, refusal);
                }
            }
        }
        (sizes.len(), None)
    }

    /// Adds one message for each of `sizes`, which is not empty, with the stretch's history.
    pub fn restore(&mut self, shelf: Shelf, stretch: &Stretch, arrival: Arrival, sizes: &[u32], journal: &mut Journal) {
        if shelf == Shelf::DeadLetters {
            let outbox = self
                .outbox
                .get_or_insert_with(|| Box::new(Outbox { since_unix_ms: arrival.unix_ms, ..Outbox::default() }));
            let numbers =
                outbox.letters.push(Arrival { unix_ms: stretch.unix_ms.min(arrival.unix_ms), ..arrival }, sizes);
            stretch.annotations.iter().for_each(|map| outbox.annotations.merge(numbers.clone(), map));
            outbox.reasons.insert(numbers, stretch.reason.unwrap_or(Reason::Rejected));
            return journal.effects.push(Effect::DeadLettered { queue: journal.queue });
        }
        let terms = Terms {
            priority: stretch.priority.unwrap_or(Terms::USUAL_PRIORITY),
            ttl_ms: None,
            expires_unix_ms: stretch.expires_unix_ms,
            due_unix_ms: stretch.due_unix_ms,
        };
        let messages = self.store(arrival, sizes, iter::once((0..sizes.len() as Seq, terms)), journal);
        stretch.annotations.iter().for_each(|map| self.annotations.merge(messages.clone(), map));
        if stretch.unfiltered {
            self.mark_unfiltered(messages.clone());
        }
        if stretch.excused_count > 0 {
            self.excused.insert(messages.clone(), stretch.excused_count);
        }
        // Even a count of 0 is noted: any of them may have been delivered since the backup was taken.
        self.failures.insert(messages, stretch.delivery_count);
    }

    /// Removes messages that are all present, without a trace.
    pub fn discard(&mut self, shelf: Shelf, numbers: Range<Seq>) {
        match (shelf, &mut self.outbox) {
            _ if length(&numbers) == 0 => {}
            (Shelf::Messages, _) => self.remove(numbers),
            (Shelf::DeadLetters, Some(outbox)) => outbox.remove(numbers),
            (Shelf::DeadLetters, None) => {}
        }
    }

    /// Makes its dead letters a new series, of which no target has heard.
    pub fn begin_new_letter_series(&mut self, unix_ms: u64) {
        self.outbox.iter_mut().for_each(|outbox| outbox.since_unix_ms = unix_ms.max(outbox.since_unix_ms + 1));
    }

    /// Shortens `part` until its messages have one history, and returns that.
    fn history(&self, shelf: Shelf, part: &mut Range<Seq>) -> Stretch {
        if let (Shelf::DeadLetters, Some(outbox)) = (shelf, &self.outbox) {
            let (reason, annotations) = (narrow_by(part, &outbox.reasons), outbox.annotations.narrow(part).cloned());
            return Stretch { reason, annotations, ..Stretch::default() };
        }
        let [unfiltered, lapsed] = [&self.unfiltered, &self.lapsed].map(|set| {
            let first = set.overlapping(part.clone()).next().map(|marked| (marked.clone(), ()));
            narrow(part, first).is_some()
        });
        let [expiry, due_unix_ms] = [&self.expiries, &self.delays].map(|schedule| {
            let first = schedule.within(part.clone()).next();
            narrow(part, first)
        });
        Stretch {
            delivery_count: narrow_by(part, &self.failures).unwrap_or(0),
            excused_count: narrow_by(part, &self.excused).unwrap_or(0),
            priority: narrow_by(part, &self.priorities),
            // The time at which they lapsed is no longer known, and any that has passed will do.
            expires_unix_ms: lapsed.then_some(1).or(expiry),
            due_unix_ms,
            unfiltered,
            annotations: self.annotations.narrow(part).cloned(),
            ..Stretch::default()
        }
    }
}
