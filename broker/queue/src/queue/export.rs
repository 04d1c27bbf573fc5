//! Exports a queue's messages as ranges with their history, and restores such ranges.

use std::iter;
use std::ops::Range;

use moorline_model::QueueId;

use super::Queue;
use super::outbox::Outbox;
use crate::amount::Amount;
use crate::backlog::{Arrival, Attributes, Backlog};
use crate::effect::ApplyContext;
use crate::merger::Merger;
use crate::ranges::{length, narrow, narrow_by, split};
use crate::{DeliveryOptions, Effect, ExportedRange, MessageRange, QueueSection, Reason, Refusal, Seq};

impl Queue {
    pub fn section(&self, section: QueueSection) -> Option<&Backlog> {
        match section {
            QueueSection::Messages => Some(&self.backlog),
            QueueSection::DeadLetters => self.outbox.as_ref().map(|outbox| &outbox.letters),
        }
    }

    pub fn section_mut(&mut self, section: QueueSection) -> Option<&mut Backlog> {
        match section {
            QueueSection::Messages => Some(&mut self.backlog),
            QueueSection::DeadLetters => self.outbox.as_mut().map(|outbox| &mut outbox.letters),
        }
    }

    /// Splits messages that are all present by their history and by where their bodies are.
    pub fn list(&self, queue: QueueId, section: QueueSection, numbers: Range<Seq>, out: &mut Vec<ExportedRange>) {
        let Some(backlog) = self.section(section) else { return };
        for (part, history) in split(numbers, |part| self.history(section, part)) {
            out.extend(backlog.locate(part).map(|(numbers, Arrival { entry, ordinal, origin, unix_ms })| {
                let by_queue = self.ttl_ends(unix_ms).filter(|_| section == QueueSection::Messages);
                let expires_unix_ms = history.expires_unix_ms.into_iter().chain(by_queue).min();
                let message_range = MessageRange { numbers, origin, unix_ms, expires_unix_ms, ..history.clone() };
                ExportedRange { queue, section, message_range, entry, ordinal }
            }));
        }
    }

    /// Shortens `numbers` until this queue has either all or none of the very messages that the range was exported
    /// from. Returns which.
    pub fn still_has(&self, section: QueueSection, message_range: &MessageRange, numbers: &mut Range<Seq>) -> bool {
        let Some(backlog) = self.section(section) else { return false };
        if !backlog.present().narrow(numbers) {
            return false;
        }
        let arrival = narrow(numbers, backlog.locate(numbers.clone()).next());
        arrival
            .is_some_and(|arrival| (arrival.origin, arrival.unix_ms) == (message_range.origin, message_range.unix_ms))
    }

    /// How many of `sizes` can be restored, and why the next cannot. Only a ring is held to its limits, since it would
    /// otherwise drop messages that it has.
    pub fn room_to_restore(&self, section: QueueSection, sizes: &[u32]) -> (usize, Option<Refusal>) {
        if section == QueueSection::Messages && self.settings.is_ring() {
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

    /// Adds one message for each of `sizes`, which is not empty, with the range's history. They have no keys yet.
    pub fn restore(
        &mut self,
        section: QueueSection,
        message_range: &MessageRange,
        arrival: Arrival,
        sizes: &[u32],
        context: &mut ApplyContext,
    ) {
        if section == QueueSection::DeadLetters {
            let outbox = self
                .outbox
                .get_or_insert_with(|| Box::new(Outbox { since_unix_ms: arrival.unix_ms, ..Outbox::default() }));
            let arrival = Arrival { unix_ms: message_range.unix_ms.min(arrival.unix_ms), ..arrival };
            let numbers = outbox.letters.push(arrival, Attributes::new(sizes, &[]), &mut context.pages);
            message_range
                .annotations
                .iter()
                .for_each(|map| outbox.annotations.merge(numbers.clone(), map, &mut { Merger::UNBOUNDED }));
            outbox.reasons.insert(numbers, message_range.reason.unwrap_or(Reason::Rejected));
            return context.effects.push(Effect::DeadLettered { queue: context.queue });
        }
        let delivery_options = DeliveryOptions {
            priority: message_range.priority.unwrap_or(DeliveryOptions::DEFAULT_PRIORITY),
            ttl_ms: None,
            expires_unix_ms: message_range.expires_unix_ms,
            due_unix_ms: message_range.due_unix_ms,
        };
        let priority = delivery_options.priority.min(self.settings.highest_priority());
        let attributes = Attributes::new(sizes, &vec![priority; sizes.len()]);
        let messages = self.store(arrival, attributes, iter::once((0..sizes.len() as Seq, delivery_options)), context);
        message_range
            .annotations
            .iter()
            .for_each(|map| self.annotations.merge(messages.clone(), map, &mut { Merger::UNBOUNDED }));
        if message_range.unfiltered {
            self.mark_unfiltered(messages.clone());
        }
        if message_range.excused_count > 0 {
            self.excused.insert(messages.clone(), message_range.excused_count);
        }
        // Even a count of 0 is recorded, which clears first-acquirer: any of the messages may have been delivered since
        // the backup.
        self.failures.insert(messages, message_range.delivery_count);
    }

    /// Removes messages that are all present, with no effect emitted and nothing counted.
    pub fn discard(&mut self, section: QueueSection, numbers: Range<Seq>) {
        match (section, &mut self.outbox) {
            _ if length(&numbers) == 0 => {}
            (QueueSection::Messages, _) => _ = self.remove(numbers),
            (QueueSection::DeadLetters, Some(outbox)) => outbox.remove(numbers),
            (QueueSection::DeadLetters, None) => {}
        }
    }

    /// Gives the queue's dead letters a new [`LetterSource`](crate::LetterSource), so that no target takes them for
    /// repeats.
    pub fn begin_new_letter_series(&mut self, unix_ms: u64) {
        self.outbox.iter_mut().for_each(|outbox| outbox.since_unix_ms = unix_ms.max(outbox.since_unix_ms + 1));
    }

    /// Shortens `part` until its messages have one history, and returns that.
    fn history(&self, section: QueueSection, part: &mut Range<Seq>) -> MessageRange {
        if let (QueueSection::DeadLetters, Some(outbox)) = (section, &self.outbox) {
            let (reason, annotations) = (narrow_by(part, &outbox.reasons), outbox.annotations.narrow(part).cloned());
            return MessageRange { reason, annotations, ..MessageRange::default() };
        }
        let [unfiltered, expired_while_held] = [&self.unfiltered, &self.expired_while_held].map(|set| set.narrow(part));
        let [expiry, due_unix_ms] = [&self.expiries, &self.delays].map(|schedule| {
            let first = schedule.within(part.clone()).next();
            narrow(part, first)
        });
        MessageRange {
            delivery_count: self.failures.narrow(part).unwrap_or(0),
            excused_count: self.excused.narrow(part).unwrap_or(0),
            priority: self.backlog.narrow_by_priority(part).filter(|&it| it != DeliveryOptions::DEFAULT_PRIORITY),
            // For a message that expired while held, the expiry time is no longer known. Any past time will do.
            expires_unix_ms: expired_while_held.then_some(1).or(expiry),
            due_unix_ms,
            unfiltered,
            annotations: self.annotations.narrow(part).cloned(),
            ..MessageRange::default()
        }
    }
}
