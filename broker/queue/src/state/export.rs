//! Exports all of a group's messages, restores them from a backup, and repairs the state after damage.

use std::ops::Range;
use std::sync::Arc;

use moorline_model::{Bodies, EntryIndex, QueueId};

use super::GroupState;
use crate::amount::Amount;
use crate::backlog::{Arrival, Attributes, SharedPages};
use crate::effect::ApplyContext;
use crate::keys::BatchKeys;
use crate::limits::EXPORT_PAGE;
use crate::queue::Queue;
use crate::ranges::{ALL, length, split};
use crate::seq_set::SeqSet;
use crate::{Cursor, ExportedRange, MessageRange, QueueSection, Refusal, Refused, RestoreBatch, Seq};

impl GroupState {
    /// One page of the messages of all queues, in order, and where the next begins.
    pub fn export_page(&self, from: Cursor) -> (Vec<ExportedRange>, Option<Cursor>) {
        let (mut page, mut room) = (Vec::new(), EXPORT_PAGE);
        for (&id, queue) in self.queues.range(from.queue..) {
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
        (page, None)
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
        for RestoreBatch { queue: id, series, message_ranges } in restore_batches {
            context.select_queue(*id);
            for message_range in message_ranges {
                let mut rest = message_range.numbers.clone();
                while !rest.is_empty() {
                    let mut part = rest.clone();
                    let refusal = match self.queues.get_mut(id).map(Arc::make_mut) {
                        None => Some(Refusal::NoSuchQueue),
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
        }
        refused
    }

    /// For each queue's part of a restore, how many messages would be skipped as repeats.
    pub fn count_repeats(&self, restore_batches: &[RestoreBatch]) -> Vec<u64> {
        let of_restore_batch = |RestoreBatch { queue: id, series, message_ranges }: &RestoreBatch| {
            let Some(queue) = self.queues.get(id) else { return 0 };
            let restored = self.restored.get(id).and_then(|restored| restored.get(series));
            let parts = message_ranges.iter().flat_map(|message_range| {
                split(message_range.numbers.clone(), move |part| {
                    is_repeat(queue, restored, series.section, message_range, part)
                })
            });
            parts.filter(|(_, repeats)| *repeats).map(|(part, _)| length(&part)).sum()
        };
        restore_batches.iter().map(of_restore_batch).collect()
    }

    /// The sequence number of the next message in that section of the queue.
    pub fn next_number(&self, queue: QueueId, section: QueueSection) -> Seq {
        self.queues.get(&queue).and_then(|queue| queue.section(section)).map_or(0, |backlog| backlog.next())
    }

    /// For a repair: accepts batches whose predecessors are lost.
    pub fn allow_gaps(&mut self) {
        self.allows_gaps = true;
    }

    /// For a repair: removes messages, which are all present, whose bodies are lost.
    pub fn discard(&mut self, queue: QueueId, section: QueueSection, numbers: Range<Seq>) {
        self.queue_mut(queue).into_iter().for_each(|queue| queue.discard(section, numbers.clone()));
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
