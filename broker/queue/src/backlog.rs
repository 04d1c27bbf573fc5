//! Which messages a queue has, and where their bodies are.

use std::collections::VecDeque;
use std::ops::Range;

use moorline_model::{BodyRange, EntryIndex};
use rangemap::RangeSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Seq;

/// Where a batch's bodies are, and what they have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Arrival {
    pub entry: EntryIndex,
    /// Of the first body.
    pub ordinal: u32,
    pub origin: u32,
    pub unix_ms: u64,
}

/// Consecutive messages whose bodies lie side by side in one entry.
#[derive(Clone, Debug, PartialEq)]
struct Run {
    first: Seq,
    /// 0 once all of them are gone.
    count: u32,
    /// Of each message, unless `sizes` says otherwise.
    size: u32,
    sizes: Option<Box<Sizes>>,
    arrival: Arrival,
}

/// Boxed twice, so that the usual run pays one word for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
struct Sizes(Box<[u32]>);

impl Run {
    fn messages(&self) -> Range<Seq> {
        self.first..self.first + u64::from(self.count)
    }

    fn bytes(&self, messages: &Range<Seq>) -> u64 {
        let within = (messages.start - self.first) as usize..(messages.end - self.first) as usize;
        match &self.sizes {
            Some(sizes) => sizes.0[within].iter().map(|&size| u64::from(size)).sum(),
            None => within.len() as u64 * u64::from(self.size),
        }
    }
}

// A snapshot may hold millions of runs, so they are stored without field names.
impl Serialize for Run {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Arrival { entry, ordinal, origin, unix_ms } = self.arrival;
        (self.first, self.count, self.size, &self.sizes, entry, ordinal, origin, unix_ms).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (first, count, size, sizes, entry, ordinal, origin, unix_ms) = Deserialize::deserialize(deserializer)?;
        Ok(Self { first, count, size, sizes, arrival: Arrival { entry, ordinal, origin, unix_ms } })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backlog {
    /// In order. A run stays whole for as long as any of its messages is in `present`.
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

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn runs(&self) -> u64 {
        self.runs.len() as u64
    }

    pub fn oldest_unix_ms(&self) -> Option<u64> {
        self.runs.front().map(|run| run.arrival.unix_ms)
    }

    /// Adds one message for each of `sizes`, which is not empty.
    pub fn push(&mut self, arrival: Arrival, sizes: &[u32]) -> Range<Seq> {
        let uniform = sizes.iter().all(|&size| size == sizes[0]);
        let run = Run {
            first: self.next,
            count: sizes.len() as u32,
            size: sizes[0],
            sizes: (!uniform).then(|| Box::new(Sizes(sizes.into()))),
            arrival,
        };
        let messages = run.messages();
        self.next = messages.end;
        self.messages += u64::from(run.count);
        self.bytes += run.bytes(&messages);
        self.present.insert(messages.clone());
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
                (run.count, run.sizes) = (0, None);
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
    pub fn sizes(&self, messages: Range<Seq>) -> impl Iterator<Item = u64> {
        let end = messages.end;
        let runs = self.runs.range(self.run_holding(messages.start)..).take_while(move |run| run.first < end);
        runs.flat_map(move |run| overlap(&run.messages(), &messages).map(|seq| run.bytes(&(seq..seq + 1))))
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
        if self.spent_runs > self.runs.len() / 2 {
            self.runs.retain(|run| run.count > 0);
            self.spent_runs = 0;
        }
        if self.runs.capacity() > 4 * self.runs.len() + 16 {
            self.runs.shrink_to(2 * self.runs.len());
        }
    }
}

pub(crate) fn overlap(a: &Range<Seq>, b: &Range<Seq>) -> Range<Seq> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The parts of `messages` that are in `set`.
pub(crate) fn within(set: &RangeSet<Seq>, messages: &Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
    set.overlapping(messages).map(|part| overlap(part, messages)).filter(|part| !part.is_empty())
}

pub(crate) fn count<'a>(ranges: impl IntoIterator<Item = &'a Range<Seq>>) -> u64 {
    ranges.into_iter().map(|range| range.end - range.start).sum()
}
