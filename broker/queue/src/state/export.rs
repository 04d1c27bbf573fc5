//! Exports all of a group's messages, restores them from a backup, and repairs the state after damage.

use std::ops::Range;
use std::sync::Arc;

use moorline_model::{Bodies, EntryIndex, QueueId};

use super::GroupState;
use super::streams::HostedStream;
use crate::amount::Amount;
use crate::backlog::{Arrival, Attributes, SharedPages};
use crate::effect::ApplyContext;
use crate::keys::BatchKeys;
use crate::limits::EXPORT_PAGE;
use crate::queue::Queue;
use crate::ranges::{ALL, length, split};
use crate::seq_set::SeqSet;
use crate::{
    Cursor, ExportedRange, MessageRange, QueueSection, Refusal, Refused, RestoreBatch, RestoreSource, SavedStream, Seq,
};

impl GroupState {
    /// One page of the messages of all queues and streams, in order, and where the next begins. A stream has its pages
    /// to itself.
    pub fn export_page(&self, from: Cursor) -> (Vec<ExportedRange>, Option<Cursor>) {
        let start_of = |queue| Cursor { queue, ..Cursor::default() };
        let next_stream = self.streams.first_from(from.queue);
        if let Some((id, hosted)) = next_stream.filter(|&(id, _)| id == from.queue) {
            let (page, next) = hosted.export_page(id, from.number);
            return (page, Some(next.map_or(start_of(QueueId(id.0 + 1)), |number| Cursor { number, ..from })));
        }
        let next_stream = next_stream.map(|(id, _)| id);
        let (mut page, mut room) = (Vec::new(), EXPORT_PAGE);
        for (&id, queue) in
            self.queues.range(from.queue..).take_while(|(id, _)| next_stream.is_none_or(|next| **id < next))
        {
            for section in [QueueSection::Messages, QueueSection::DeadLetters] {
                let start = from.max(Cursor { queue: id, section, number: 0 });
                let Some(backlog) = queue.section(section).filter(|_| start.section == section) else { continue };
                for part in backlog.present().within(start.number..ALL.end) {
                    if room.messages == 0 || room.bytes == 0 {
                        return (page, Some(Cursor { number: part.start, ..start }));
                    }
                    let (fitting, listed) = (backlog.fitting(part.clone(), room), page.len());
                    queue.list(id, section, fitting.clone(), &mut page);
                    if fitting.end < part.end {
                        return (page, Some(Cursor { number: fitting.end, ..start }));
                    }
                    let added = page[listed..].iter().flat_map(|holding| &holding.message_range.annotations);
                    let sizes = backlog.sizes(fitting.clone()).map(u64::from).chain(added.map(|map| map.len() as u64));
                    room = room.minus(Amount { messages: length(&fitting), bytes: sizes.sum() });
                }
            }
        }
        (page, next_stream.map(start_of))
    }

    /// What follows the page from `from` to `next`, if that is the last of a stream.
    pub fn saved_stream(&self, from: Cursor, next: Option<Cursor>) -> Option<(QueueId, SavedStream)> {
        let hosted = self.streams.get(from.queue).filter(|_| next.is_none_or(|next| next.queue != from.queue))?;
        Some((from.queue, hosted.saved()))
    }

    /// Stores each restored message once, however often it is sent. `bodies` has one for each, in order.
    pub(super) fn restore(
        &mut self,
        restore_batches: &[RestoreBatch],
        arrival: Arrival,
        bodies: &Bodies,
        keys: &BatchKeys,
        context: &mut ApplyContext,
    ) -> Vec<Refused> {
        let (sizes, mut position, mut refused) = (bodies.sizes().collect::<Vec<_>>(), 0, Vec::new());
        for RestoreBatch { queue: id, series, message_ranges, saved_stream } in restore_batches {
            context.select_queue(*id);
            for message_range in message_ranges {
                let mut rest = message_range.numbers.clone();
                while !rest.is_empty() {
                    let mut part = rest.clone();
                    let refusal = match self.queues.get_mut(id).map(Arc::make_mut) {
                        None => {
                            // A team can write a backup by hand, and must not date a message so that it never ages.
                            let (ordinal, unix_ms) =
                                (arrival.ordinal + position, message_range.unix_ms.min(arrival.unix_ms));
                            let (arrival, sizes) =
                                (Arrival { ordinal, unix_ms, ..arrival }, &sizes[position as usize..]);
                            self.restore_to_stream((*id, *series), message_range, &mut part, (arrival, sizes), context)
                                .err()
                        }
                        Some(queue) => {
                            let restored = self.restored.entry(*id).or_default().entry(*series).or_default();
                            let is_repeat = is_repeat(queue, Some(restored), series.section, message_range, &mut part);
                            let sizes = &sizes[position as usize..][..length(&part) as usize];
                            match queue.room_to_restore(series.section, sizes) {
                                _ if is_repeat => Some(Refusal::Repeat),
                                (0, full) => full,
                                (fitting, _) => {
                                    part.end = part.start + fitting as Seq;
                                    let arrival = Arrival { ordinal: arrival.ordinal + position, ..arrival };
                                    let first = queue.backlog.next();
                                    queue.restore(series.section, message_range, arrival, &sizes[..fitting], context);
                                    if series.section == QueueSection::Messages {
                                        restore_keys(queue, keys, position..position + fitting as u32, first, context);
                                    }
                                    restored.insert(part.clone());
                                    None
                                }
                            }
                        }
                    };
                    let positions = position..position + length(&part) as u32;
                    (position, rest.start) = (positions.end, part.end);
                    refused.extend(refusal.map(|reason| Refused { queue: *id, positions, reason }));
                }
            }
            if let Some(saved) = saved_stream {
                self.streams.change_hosted(*id, context, |hosted| {
                    hosted.finish_restore(saved, arrival.entry.0, arrival.unix_ms)
                });
            }
        }
        refused
    }

    /// Shortens `part` to what is restored, or refused for one reason. `sizes` begins with its first message's.
    fn restore_to_stream(
        &mut self,
        (id, series): (QueueId, RestoreSource),
        message_range: &MessageRange,
        part: &mut Range<Seq>,
        (arrival, sizes): (Arrival, &[u32]),
        context: &mut ApplyContext,
    ) -> Result<(), Refusal> {
        let hosted = self.streams.get(id).ok_or(Refusal::NoSuchQueue)?;
        let restored = self.restored.entry(id).or_default().entry(series).or_default();
        if hosted.is_repeat(Some(restored), message_range, part) {
            return Err(Refusal::Repeat);
        }
        let restore = |hosted: &mut HostedStream| hosted.restore(part.start, arrival, &sizes[..length(part) as usize]);
        let count = self.streams.change_hosted(id, context, restore).ok_or(Refusal::NoSuchQueue)??;
        part.end = part.start + count as Seq;
        restored.insert(part.clone());
        context.totals.stored += count as u64;
        Ok(())
    }

    /// For each queue's part of a restore, how many messages would be skipped as repeats.
    pub fn count_repeats(&self, restore_batches: &[RestoreBatch]) -> Vec<u64> {
        let of_restore_batch = |RestoreBatch { queue: id, series, message_ranges, .. }: &RestoreBatch| {
            let (queue, stream) = (self.queues.get(id), self.streams.get(*id));
            let restored = self.restored.get(id).and_then(|restored| restored.get(series));
            let parts = message_ranges.iter().flat_map(|message_range| {
                split(message_range.numbers.clone(), move |part| {
                    queue.is_some_and(|queue| is_repeat(queue, restored, series.section, message_range, part))
                        || stream.is_some_and(|hosted| hosted.is_repeat(restored, message_range, part))
                })
            });
            parts.filter(|(_, repeats)| *repeats).map(|(part, _)| length(&part)).sum()
        };
        restore_batches.iter().map(of_restore_batch).collect()
    }

    /// The sequence number of the next message in that section of the queue.
    pub fn next_number(&self, queue: QueueId, section: QueueSection) -> Seq {
        let backlog = self.queues.get(&queue).and_then(|queue| queue.section(section));
        backlog.map(|backlog| backlog.next()).or_else(|| Some(self.stream(queue)?.mark().end)).unwrap_or(0)
    }

    /// For a repair: accepts batches whose predecessors are lost.
    pub fn allow_gaps(&mut self) {
        self.allows_gaps = true;
    }

    /// For a repair: removes messages, which are all present, whose bodies are lost.
    pub fn discard(&mut self, queue: QueueId, section: QueueSection, numbers: Range<Seq>) {
        self.queue_mut(queue).into_iter().for_each(|queue| queue.discard(section, numbers.clone()));
        self.streams.get_mut(queue).into_iter().for_each(|hosted| hosted.stream.discard(&numbers));
    }

    /// A repair that has lost the entry which made a stream keeps the stream's messages in a queue of its id. This hands
    /// them over once the stream is made again.
    pub(super) fn adopt_into_stream(&mut self, id: QueueId, context: &mut ApplyContext) {
        let Some(queue) = self.queues.remove(&id) else { return };
        self.ties -= queue.keys().ties.count();
        context.deleted(id);
        let backlog = &queue.backlog;
        for (part, arrival) in backlog.present().iter().flat_map(|part| backlog.locate(part)) {
            let (sizes, Arrival { entry, ordinal, unix_ms, .. }) = (Vec::from_iter(backlog.sizes(part)), arrival);
            self.streams.change(id, context, |stream, _| stream.append(entry, ordinal, &sizes, unix_ms));
        }
    }

    /// For a repair: adds bodies whose own queue is unknown to `queue`, which is created if need be.
    pub fn adopt(&mut self, queue: QueueId, entry: EntryIndex, ordinal: u32, bodies: &Bodies, unix_ms: u64) {
        let arrival = Arrival { entry, ordinal, origin: 0, unix_ms };
        let attributes = Attributes::new(&Vec::from_iter(bodies.sizes()), &[]);
        Arc::make_mut(self.queues.entry(queue).or_default()).backlog.push(
            arrival,
            attributes,
            &mut SharedPages::default(),
        );
    }

    /// For a repair: new dead letters may reuse lost ones' numbers, so this keeps their targets from taking them for
    /// repeats.
    pub fn begin_new_letter_series(&mut self, unix_ms: u64) {
        self.queues.values_mut().for_each(|queue| Arc::make_mut(queue).begin_new_letter_series(unix_ms));
    }
}

/// A restored message replaces none, since the one that the queue has may be newer.
fn restore_keys(queue: &mut Queue, keys: &BatchKeys, positions: Range<u32>, first: Seq, context: &mut ApplyContext) {
    let seq_of = |position| first + Seq::from(position - positions.start);
    queue.add_group_keys(keys.groups(context.queue, &positions), seq_of, context);
    for row in keys.last_values(context.queue, &positions, queue.settings.keys()) {
        queue.add_last_value_key(seq_of(row.position), row.key);
    }
}

/// Shortens `part` until either all or none of it is a repeat: restored before, or still in the queue. Returns which.
fn is_repeat(
    queue: &Queue,
    restored: Option<&SeqSet>,
    section: QueueSection,
    message_range: &MessageRange,
    part: &mut Range<Seq>,
) -> bool {
    restored.is_some_and(|restored| restored.narrow(part)) || queue.still_has(section, message_range, part)
}
