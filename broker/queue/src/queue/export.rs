//! Exports a queue's messages as ranges with their history, and restores such ranges.

use std::iter;
use std::ops::Range;

use moorline_model::QueueId;

use super::Queue;
use super::outbox::Outbox;
use crate::amount::Amount;
use crate::backlog::{Arrival, Backlog};
use crate::effect::ApplyContext;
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

    /// Shortens `numbers` until this queue has either all or none of the very messages that the range was exported
    /// from. Returns which.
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
    /// otherwise drop messages that it has.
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

    /// Adds one message for each of `sizes`, which is not empty, with the range's history.
    pub fn restore(
        &mut self,
        shelf: Shelf,
        stretch: &Stretch,
        arrival: Arrival,
        sizes: &[u32],
        context: &mut ApplyContext,
    ) {
        if shelf == Shelf::DeadLetters {
            let outbox = self
                .outbox
                .get_or_insert_with(|| Box::new(Outbox { since_unix_ms: arrival.unix_ms, ..Outbox::default() }));
            let numbers =
                outbox.letters.push(Arrival { unix_ms: stretch.unix_ms.min(arrival.unix_ms), ..arrival }, sizes);
            stretch.annotations.iter().for_each(|map| outbox.annotations.merge(numbers.clone(), map));
            outbox.reasons.insert(numbers, stretch.reason.unwrap_or(Reason::Rejected));
            return context.effects.push(Effect::DeadLettered { queue: context.queue });
        }
        let terms = Terms {
            priority: stretch.priority.unwrap_or(Terms::DEFAULT_PRIORITY),
            ttl_ms: None,
            expires_unix_ms: stretch.expires_unix_ms,
            due_unix_ms: stretch.due_unix_ms,
        };
        let messages = self.store(arrival, sizes, iter::once((0..sizes.len() as Seq, terms)), context);
        stretch.annotations.iter().for_each(|map| self.annotations.merge(messages.clone(), map));
        if stretch.unfiltered {
            self.mark_unfiltered(messages.clone());
        }
        if stretch.excused_count > 0 {
            self.excused.insert(messages.clone(), stretch.excused_count);
        }
        // Even a count of 0 is recorded, which clears first-acquirer: any of the messages may have been delivered since
        // the backup.
        self.failures.insert(messages, stretch.delivery_count);
    }

    /// Removes messages that are all present, with no effect emitted and nothing counted.
    pub fn discard(&mut self, shelf: Shelf, numbers: Range<Seq>) {
        match (shelf, &mut self.outbox) {
            _ if length(&numbers) == 0 => {}
            (Shelf::Messages, _) => self.remove(numbers),
            (Shelf::DeadLetters, Some(outbox)) => outbox.remove(numbers),
            (Shelf::DeadLetters, None) => {}
        }
    }

    /// Gives the queue's dead letters a new [`LetterSource`](crate::LetterSource), so that no target takes them for
    /// repeats.
    pub fn begin_new_letter_series(&mut self, unix_ms: u64) {
        self.outbox.iter_mut().for_each(|outbox| outbox.since_unix_ms = unix_ms.max(outbox.since_unix_ms + 1));
    }

    /// Shortens `part` until its messages have one history, and returns that.
    fn history(&self, shelf: Shelf, part: &mut Range<Seq>) -> Stretch {
        if let (Shelf::DeadLetters, Some(outbox)) = (shelf, &self.outbox) {
            let (reason, annotations) = (narrow_by(part, &outbox.reasons), outbox.annotations.narrow(part).cloned());
            return Stretch { reason, annotations, ..Stretch::default() };
        }
        let [unfiltered, expired_while_held] = [&self.unfiltered, &self.expired_while_held].map(|set| {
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
            // For a message that expired while held, the expiry time is no longer known. Any past time will do.
            expires_unix_ms: expired_while_held.then_some(1).or(expiry),
            due_unix_ms,
            unfiltered,
            annotations: self.annotations.narrow(part).cloned(),
            ..Stretch::default()
        }
    }
}
