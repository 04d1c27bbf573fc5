//! The order in which messages are dispatched.
//!
//! A *rank* is a message's sequence number with a *lane* for its priority in the high bits, so that ascending ranks are
//! the order of dispatch. Lane 0 is for a queue without priorities and for messages not yet sorted. There a rank equals
//! the sequence number, and priorities cost nothing.

use std::ops::{Range, RangeInclusive};

use rangemap::RangeSet;

use crate::queue::Queue;
use crate::ranges::{self, length, split_by};
use crate::{DeliveryOptions, Seq};

const LANE: u64 = 1 << 56;

pub(super) fn messages_of(ranks: &Range<u64>) -> Range<Seq> {
    let first = ranks.start % LANE;
    first..first + length(ranks)
}

/// Moves every message into the lane that the queue's settings give it.
pub(super) fn arrange(set: &mut RangeSet<u64>, queue: &Queue) {
    let misplaced = if queue.settings.priorities { 0..LANE } else { LANE..u64::MAX };
    let mut moved = Vec::new();
    ranges::take(set, &misplaced, |ranks| moved.push(messages_of(&ranks)));
    if !queue.settings.priorities {
        return set.extend(moved);
    }
    for (messages, priority) in moved.into_iter().flat_map(|messages| split_by(messages, &queue.priorities)) {
        let lane = 1 + DeliveryOptions::HIGHEST_PRIORITY - priority.unwrap_or(DeliveryOptions::DEFAULT_PRIORITY);
        set.insert(ranks_in(lane.into(), &messages));
    }
}

/// Removes `messages` from whichever lanes they are in, and passes the parts that were there to `taken`.
pub(super) fn take(set: &mut RangeSet<u64>, messages: &Range<Seq>, mut taken: impl FnMut(Range<Seq>)) {
    for lane in lanes(set) {
        ranges::take(set, &ranks_in(lane, messages), |ranks| taken(messages_of(&ranks)));
    }
}

fn lanes(set: &RangeSet<u64>) -> RangeInclusive<u64> {
    0..=set.last().map_or(0, |last| last.start / LANE)
}

fn ranks_in(lane: u64, messages: &Range<Seq>) -> Range<u64> {
    lane * LANE + messages.start..lane * LANE + messages.end
}

/// The messages that are ready to be dispatched.
#[derive(Debug, Default)]
pub(super) struct Waiting {
    pub ranks: RangeSet<u64>,
    pub count: u64,
}

impl Waiting {
    /// Adds messages, none of which may be waiting already.
    pub fn add(&mut self, messages: Range<Seq>) {
        self.count += length(&messages);
        self.ranks.insert(messages);
    }

    /// Removes ranks, all of which must be waiting.
    pub fn remove(&mut self, ranks: Range<u64>) {
        self.count -= length(&ranks);
        self.ranks.remove(ranks);
    }

    pub fn take(&mut self, messages: &Range<Seq>, mut taken: impl FnMut(Range<Seq>)) {
        take(&mut self.ranks, messages, |part| {
            self.count -= length(&part);
            taken(part);
        });
    }
}
