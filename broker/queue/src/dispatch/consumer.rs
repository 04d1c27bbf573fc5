//! What the leader knows of one consumer.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::order;
use crate::limits::SCAN_MESSAGES;
use crate::queue::Queue;
use crate::ranges::{at_most, length, within};
use crate::{ConsumerId, Delivery, Reading, Seq, Standing, StreamId};

pub(super) type ConsumerKey = (StreamId, ConsumerId);

#[derive(Debug, Default)]
pub(super) struct Consumer {
    pub reading: Reading,
    pub standing: Standing,
    pub limit: u64,
    pub dealt: u64,
    pub drain: Option<u64>,
    /// With the time that each was dealt.
    pub held: RangeMap<Seq, u64>,
    /// What has timed out, and it has yet to settle.
    pub overdue: RangeSet<Seq>,
    /// A hand that it gets once the entry with this number has recorded it.
    pub withheld: Option<(u64, Vec<Delivery>)>,
    /// Whether it is in its queue's line of consumers with credit.
    pub in_line: bool,
    /// It is cancelled, and only keeps messages for a transaction.
    pub retired: bool,
    pub scanning: bool,
    /// The first rank of its latest scan.
    pub scans_from: u64,
    /// What it was last told in [`Event::Activity`](crate::Event::Activity).
    pub told_active: Option<bool>,
    /// For a filter or a browser: the ranks that it would take, if they are still waiting.
    wanted: RangeSet<u64>,
    /// For a filter: the ranks that it has yet to look at. Each leaves once, so no arrival rescans the backlog.
    unscanned: RangeSet<u64>,
}

impl Consumer {
    /// A consumer of a queue whose next message will be `next`. A browser does not get again what it has `browsed`.
    pub fn new(reading: Reading, next: Seq, browsed: &RangeSet<Seq>) -> Self {
        let mut consumer = Self { reading, ..Self::default() };
        browsed.gaps(&(0..next)).for_each(|messages| consumer.notice(messages));
        consumer
    }

    pub fn credit(&self) -> u64 {
        self.limit.saturating_sub(self.dealt)
    }

    /// Whether it keeps its own view of the queue, and has to be told of every message that starts waiting.
    pub fn has_view(&self) -> bool {
        self.reading.filtered || self.reading.browse
    }

    /// Whether all that it was dealt has timed out, so that an exclusive queue need not wait for it.
    pub fn is_stuck(&self) -> bool {
        !self.overdue.is_empty() && self.held.is_empty()
    }

    pub fn notice(&mut self, messages: Range<Seq>) {
        if self.reading.filtered {
            self.unscanned.insert(messages);
        } else if self.reading.browse {
            self.wanted.insert(messages);
        }
    }

    pub fn arrange_view(&mut self, queue: &Queue) {
        order::arrange(&mut self.wanted, queue);
        order::arrange(&mut self.unscanned, queue);
    }

    /// The next ranks of `waiting` that it should be dealt, at most `most` of them.
    pub fn choose(&mut self, waiting: &RangeSet<u64>, most: u64) -> Option<Range<u64>> {
        if !self.has_view() {
            return waiting.first().map(|first| at_most(first, most));
        }
        if self.scanning {
            return None;
        }
        // A returned message is looked at again before anything behind it is dealt.
        let before = first_waiting(&mut self.unscanned, waiting).map_or(u64::MAX, |unscanned| unscanned.start);
        let wanted = first_waiting(&mut self.wanted, waiting).filter(|wanted| wanted.start < before)?;
        Some(at_most(&(wanted.start..wanted.end.min(before)), most))
    }

    /// Notes that it was dealt the ranks that it chose.
    pub fn note_dealt(&mut self, ranks: Range<u64>) {
        self.dealt += length(&ranks);
        if self.has_view() {
            self.wanted.remove(ranks);
        }
    }

    /// The messages that it should look at next, if any.
    pub fn start_scan(&mut self, waiting: &RangeSet<u64>) -> Vec<Range<Seq>> {
        let (mut candidates, mut room) = (Vec::new(), if self.scanning { 0 } else { SCAN_MESSAGES });
        while room > 0
            && let Some(unscanned) = first_waiting(&mut self.unscanned, waiting)
        {
            let part = at_most(&unscanned, room);
            if candidates.is_empty() {
                self.scans_from = part.start;
            }
            room -= length(&part);
            self.unscanned.remove(part.clone());
            self.wanted.remove(part.clone());
            candidates.push(order::messages_of(&part));
        }
        self.scanning |= !candidates.is_empty();
        candidates
    }

    pub fn finish_scan(&mut self, wanted: Vec<Range<Seq>>) {
        self.wanted.extend(wanted.into_iter().filter(|messages| !messages.is_empty()));
        self.scanning = false;
    }
}

/// The first stretch of `view` that is waiting. What comes before it is gone, and is forgotten.
fn first_waiting(view: &mut RangeSet<u64>, waiting: &RangeSet<u64>) -> Option<Range<u64>> {
    let found = view.iter().find_map(|ranks| within(waiting, ranks).next());
    match &found {
        Some(ranks) if ranks.start > 0 => view.remove(0..ranks.start),
        Some(_) => {}
        None => view.clear(),
    }
    found
}
