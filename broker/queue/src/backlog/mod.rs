//! Which messages a queue has, and where their bodies are.

mod run;

use std::collections::VecDeque;
use std::ops::Range;

use moorline_model::{BodyRange, EntryIndex};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use self::run::Run;
use crate::Seq;
use crate::amount::Amount;
use crate::limits::MESSAGE_OVERHEAD_BYTES;
use crate::ranges::overlap;

/// Where a batch's bodies are, and what they have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Arrival {
    pub entry: EntryIndex,
    /// The ordinal of the first body in the entry.
    pub ordinal: u32,
    pub origin: u32,
    pub unix_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backlog {
    /// In order of sequence number. A run stays whole for as long as any of its messages is in `present`.
    #[serde(with = "run")]
    runs: VecDeque<Run>,
    spent_runs: usize,
    present: RangeSet<Seq>,
    next: Seq,
    messages: u64,
    bytes: u64,
}

impl Backlog {
    pub fn present(&self) -> &RangeSet<Seq> {
        &self.present
    }

    pub fn next(&self) -> Seq {
        self.next
    }

    /// Whether the backlog has never had a message.
    pub fn is_unused(&self) -> bool {
        self.next == 0
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn amount(&self) -> Amount {
        Amount { messages: self.messages, bytes: self.bytes }
    }

    pub fn footprint_bytes(&self) -> u64 {
        self.runs.len() as u64 * MESSAGE_OVERHEAD_BYTES + self.messages
    }

    pub fn oldest_unix_ms(&self) -> Option<u64> {
        self.runs.front().map(|run| run.arrival.unix_ms)
    }

    /// Adds one message for each of `sizes`, which is not empty.
    pub fn push(&mut self, arrival: Arrival, sizes: &[u32]) -> Range<Seq> {
        let run = Run::new(self.next, arrival, sizes);
        let messages = run.messages();
        self.next = messages.end;
        self.messages += u64::from(run.count);
        self.bytes += run.bytes(&messages);
        self.present.insert(messages.clone());
        // Doubling would leave a long backlog holding twice what it needs.
        if self.runs.len() == self.runs.capacity() {
            self.runs.reserve_exact(self.runs.len() / 4 + 1);
        }
        self.runs.push_back(run);
        messages
    }

    /// Removes messages that are all present.
    pub fn remove(&mut self, messages: Range<Seq>) {
        self.present.remove(messages.clone());
        self.messages -= messages.end - messages.start;
        let first_run = self.run_holding(messages.start);
        for run in self.runs.range_mut(first_run..).take_while(|run| run.first < messages.end) {
            self.bytes -= run.bytes(&overlap(&run.messages(), &messages));
            if !self.present.overlaps(&run.messages()) {
                run.spend();
                self.spent_runs += 1;
            }
        }
        self.sweep();
    }

    /// Splits messages that are all present by where their bodies are.
    pub fn locate(&self, messages: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, Arrival)> {
        let end = messages.end;
        self.runs.range(self.run_holding(messages.start)..).take_while(move |run| run.first < end).map(move |run| {
            let part = overlap(&run.messages(), &messages);
            let ordinal = run.arrival.ordinal + (part.start - run.first) as u32;
            (part, Arrival { ordinal, ..run.arrival })
        })
    }

    /// The sizes of messages that are all present.
    pub fn sizes(&self, messages: Range<Seq>) -> impl Iterator<Item = u32> {
        let end = messages.end;
        let runs = self.runs.range(self.run_holding(messages.start)..).take_while(move |run| run.first < end);
        runs.flat_map(move |run| overlap(&run.messages(), &messages).map(|seq| run.bytes(&(seq..seq + 1)) as u32))
    }

    /// As many of `messages`, which are all present, as stay within `room`, and at least one.
    pub fn fitting(&self, messages: Range<Seq>, room: Amount) -> Range<Seq> {
        let mut sum = Amount::default();
        let fitting = self.sizes(messages.clone()).take_while(|&size| {
            sum = sum.plus(Amount::of_one(size));
            !sum.exceeds(room)
        });
        messages.start..messages.start + fitting.count().max(1) as u64
    }

    /// The fewest leading `messages`, which are all present, that must be removed to bring the backlog within `most`.
    pub fn excess(&self, messages: Range<Seq>, most: Amount) -> Range<Seq> {
        let mut left = self.amount();
        let excess = self.sizes(messages.clone()).take_while(|&size| {
            let over = left.exceeds(most);
            left = left.minus(Amount::of_one(size));
            over
        });
        messages.start..messages.start + excess.count() as u64
    }

    pub fn bodies(&self) -> impl Iterator<Item = BodyRange> {
        self.present.iter().flat_map(|messages| self.locate(messages.clone())).map(|(part, arrival)| BodyRange {
            entry: arrival.entry,
            ordinals: arrival.ordinal..arrival.ordinal + (part.end - part.start) as u32,
        })
    }

    fn run_holding(&self, seq: Seq) -> usize {
        self.runs.partition_point(|run| run.first <= seq) - 1
    }

    fn sweep(&mut self) {
        while self.runs.front().is_some_and(|run| run.count == 0) {
            self.runs.pop_front();
            self.spent_runs -= 1;
        }
        while self.runs.pop_back_if(|run| run.count == 0).is_some() {
            self.spent_runs -= 1;
        }
        if self.spent_runs > self.runs.len() / 2 {
            self.runs.retain(|run| run.count > 0);
            self.spent_runs = 0;
        }
        if self.runs.capacity() > 4 * self.runs.len() + 16 {
            self.runs.shrink_to(2 * self.runs.len());
        }
    }
}
