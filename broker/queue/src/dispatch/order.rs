//! The order in which messages are dispatched.
//!
//! A *rank* is a message's sequence number with a *lane* for its priority in the high bits, so that ascending ranks are
//! the order of dispatch. Lane 0 is for a queue without priorities and for messages not yet sorted. There a rank equals
//! the sequence number, and priorities cost nothing.
//!
//! Sorting is lazy. A range of messages goes whole into every lane that may have one of them, and a search passes over
//! those that belong to another. So a lane takes one range, however the priorities are mixed.

use std::ops::Range;

use crate::command::Seq;
use crate::limits::SEARCH_STEP_MESSAGES;
use crate::queue::Queue;
use crate::ranges::{ALL, at_most, length, overlap, split};
use crate::seq_set::SeqSet;

const LANE: u64 = 1 << 55;

pub(super) fn messages_of(ranks: &Range<u64>) -> Range<Seq> {
    let first = ranks.start % LANE;
    first..first + length(ranks)
}

pub(super) fn message_of(rank: u64) -> Seq {
    rank % LANE
}

/// Of a message that is present.
pub(super) fn rank_of(queue: &Queue, seq: Seq) -> u64 {
    let priority = queue.settings.priorities.then(|| queue.backlog.narrow_by_priority(&mut (seq..seq + 1))).flatten();
    priority.map_or(0, lane_of) * LANE + seq
}

/// The first rank of the next lower priority.
pub(super) fn lane_end(rank: u64) -> u64 {
    rank - rank % LANE + LANE
}

fn ranks_in(lane: u64, messages: &Range<Seq>) -> Range<u64> {
    lane * LANE + messages.start..lane * LANE + messages.end
}

fn lane_of(priority: u8) -> u64 {
    1 + u64::from(u8::MAX - priority)
}

/// `None` in lane 0.
fn priority_of(rank: u64) -> Option<u8> {
    (rank >= LANE).then(|| u8::MAX - (rank / LANE - 1) as u8)
}

/// What a search goes through.
pub(super) struct Search<'a> {
    pub queue: &'a Queue,
    /// How often it may still look in vain.
    pub steps: u64,
}

/// A search has used up its steps. What it has passed over is not looked at again.
pub(super) struct Unfinished;

impl Search<'_> {
    pub fn spend(&mut self, steps: u64) -> Result<(), Unfinished> {
        self.steps = self.steps.saturating_sub(steps);
        if self.steps == 0 { Err(Unfinished) } else { Ok(()) }
    }
}

/// Ranks at which there may be a message to dispatch.
#[derive(Debug, Default)]
pub(super) struct View(SeqSet);

impl View {
    pub fn add(&mut self, messages: Range<Seq>) {
        self.0.insert(messages);
    }

    pub fn remove(&mut self, ranks: Range<u64>) {
        self.0.remove(ranks);
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.add(&other.0);
    }

    pub fn count(&self) -> u64 {
        self.0.count()
    }

    pub fn footprint_bytes(&self) -> u64 {
        self.0.footprint_bytes()
    }

    /// Whether it has the message, sorted into its lane or not.
    pub fn has(&self, queue: &Queue, seq: Seq) -> bool {
        self.0.contains(seq) || (queue.settings.priorities && self.0.contains(rank_of(queue, seq)))
    }

    /// As [`Self::first`], for the ranks below `end`.
    pub fn first_before(
        &mut self,
        end: u64,
        waiting: &SeqSet,
        most: u64,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        if !self.0.overlaps(&(0..end)) {
            return Ok(None);
        }
        Ok(self
            .first(waiting, most, search)?
            .map(|ranks| ranks.start..ranks.end.min(end))
            .filter(|ranks| !ranks.is_empty()))
    }

    /// Moves every message into the lanes that the queue's settings call for. Without `is_exact`, turning priorities off
    /// may bring back messages that were removed from their own lane.
    pub fn arrange(&mut self, queue: &Queue, is_exact: bool) {
        let misplaced = if queue.settings.priorities { 0..LANE } else { LANE..u64::MAX };
        while let Some(ranks) = self.0.first_within(&misplaced) {
            self.0.remove(ranks.clone());
            let messages = messages_of(&ranks);
            match priority_of(ranks.start) {
                None => {
                    let lanes = queue.backlog.priorities_in(&messages).iter();
                    self.0.extend(lanes.map(|priority| ranks_in(lane_of(priority), &messages)));
                }
                Some(priority) if is_exact => {
                    let present = queue.backlog.present().within(messages);
                    let parts = present.flat_map(|all| split(all, |part| queue.backlog.narrow_by_priority(part)));
                    self.0.extend(parts.filter(|(_, own)| *own == Some(priority)).map(|(part, _)| part));
                }
                Some(_) => self.0.insert(messages),
            }
        }
    }

    /// The first ranks of messages that are waiting, at most `most` of them. Earlier ranks are removed.
    pub fn first(
        &mut self,
        waiting: &SeqSet,
        most: u64,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        let mut from = 0;
        let found = loop {
            let Some(ranks) = self.0.first_within(&(from..u64::MAX)) else { break Ok(None) };
            let (lane, span) = (ranks.start / LANE, messages_of(&ranks));
            let outcome = match (waiting.first_within(&span), priority_of(ranks.start)) {
                (None, _) => Err(span.end),
                (Some(waits), None) => Ok(waits),
                (Some(waits), Some(priority)) => {
                    let window = at_most(&(waits.start..span.end), SEARCH_STEP_MESSAGES);
                    let own = search.queue.backlog.first_with(priority, window.clone());
                    own.map_or(Err(window.end), |own| waiting.first_within(&own).ok_or(own.end))
                }
            };
            match outcome {
                Ok(messages) => {
                    let ranks = ranks_in(lane, &at_most(&overlap(&messages, &span), most));
                    from = ranks.start;
                    break Ok(Some(ranks));
                }
                Err(next) => from = lane * LANE + next,
            }
            search.steps = search.steps.saturating_sub(1);
            if search.steps == 0 {
                break Err(Unfinished);
            }
        };
        self.0.remove(0..from);
        found
    }
}

/// The messages that are ready to be dispatched.
#[derive(Debug, Default)]
pub(super) struct Waiting {
    messages: SeqSet,
    /// Their order, once a queue with priorities has been dispatched.
    order: Option<View>,
    /// Those that have been added since.
    unsorted: SeqSet,
}

impl Waiting {
    pub fn new(messages: SeqSet) -> Self {
        Self { messages, ..Self::default() }
    }

    pub fn messages(&self) -> &SeqSet {
        &self.messages
    }

    pub fn add(&mut self, messages: Range<Seq>) {
        if self.order.is_some() {
            self.unsorted.insert(messages.clone());
        }
        self.messages.insert(messages);
    }

    pub fn remove(&mut self, messages: Range<Seq>) {
        self.messages.remove(messages);
    }

    pub fn take(&mut self, messages: &Range<Seq>, taken: impl FnMut(Range<Seq>)) {
        self.messages.take(messages, taken);
    }

    /// The first ranks, at most `most` of them.
    pub fn first(&mut self, most: u64, search: &mut Search) -> Result<Option<Range<u64>>, Unfinished> {
        if !search.queue.settings.priorities {
            (self.order, self.unsorted) = Default::default();
            return Ok(self.messages.first().map(|first| at_most(&first, most)));
        }
        // Where there is much to sort, starting over does it in steps.
        self.order.take_if(|_| self.unsorted.iter().nth(search.steps as usize).is_some());
        let order = self.order.get_or_insert_with(|| {
            self.unsorted =
                SeqSet::from_iter(self.messages.first().map(|first| first.start..search.queue.backlog.next()));
            View::default()
        });
        self.unsorted.take(&ALL, |messages| order.add(messages));
        order.arrange(search.queue, false);
        order.first(&self.messages, most, search)
    }
}
