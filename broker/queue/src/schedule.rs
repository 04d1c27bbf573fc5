//! A time for some of a queue's messages, to be found by message and by time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Seq;
use crate::packed::{read_rows, write_rows};
use crate::ranges::{length, overlap};

/// Neighbours with the same time share one range.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Schedule {
    /// Each range's end and time, by its start.
    by_start: BTreeMap<Seq, (Seq, u64)>,
    by_time: BTreeSet<(u64, Seq)>,
    messages: u64,
}

impl Schedule {
    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn ranges(&self) -> u64 {
        self.by_start.len() as u64
    }

    /// The range whose time comes first.
    pub fn first(&self) -> Option<(Range<Seq>, u64)> {
        self.by_time.first().map(|&(unix_ms, start)| (start..self.by_start[&start].0, unix_ms))
    }

    pub fn first_time(&self) -> Option<u64> {
        self.by_time.first().map(|&(unix_ms, _)| unix_ms)
    }

    /// The parts of `messages` that have a time.
    pub fn within(&self, messages: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, u64)> {
        self.touching(messages.clone()).map(move |(range, unix_ms)| (overlap(&range, &messages), unix_ms))
    }

    /// Gives a time to messages that have none.
    pub fn insert(&mut self, messages: Range<Seq>, unix_ms: u64) {
        self.messages += length(&messages);
        match self.by_start.range_mut(..messages.start).next_back() {
            Some((_, before)) if *before == (messages.start, unix_ms) => before.0 = messages.end,
            _ => self.add(messages, unix_ms),
        }
    }

    pub fn remove(&mut self, messages: &Range<Seq>) {
        for (range, unix_ms) in self.touching(messages.clone()).collect::<Vec<_>>() {
            self.messages -= length(&overlap(&range, messages));
            self.by_start.remove(&range.start);
            self.by_time.remove(&(unix_ms, range.start));
            for left in [range.start..messages.start, messages.end..range.end] {
                if !left.is_empty() {
                    self.add(left, unix_ms);
                }
            }
        }
    }

    fn touching(&self, messages: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, u64)> {
        let before = self.by_start.range(..messages.start).next_back().filter(|(_, (end, _))| *end > messages.start);
        before.into_iter().chain(self.by_start.range(messages)).map(|(&start, &(end, unix_ms))| (start..end, unix_ms))
    }

    fn add(&mut self, messages: Range<Seq>, unix_ms: u64) {
        self.by_start.insert(messages.start, (messages.end, unix_ms));
        self.by_time.insert((unix_ms, messages.start));
    }
}

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write_rows(self.by_start.iter().map(|(&start, &(end, unix_ms))| [start, end, unix_ms]), serializer)
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let by_start: BTreeMap<_, _> =
            read_rows(deserializer, |[start, end, unix_ms]| (start < end).then_some((start, (end, unix_ms))))?;
        Ok(Self {
            by_time: by_start.iter().map(|(&start, &(_, unix_ms))| (unix_ms, start)).collect(),
            messages: by_start.iter().map(|(start, (end, _))| end - start).sum(),
            by_start,
        })
    }
}
