//! Consecutive messages whose bodies lie side by side in one entry, and how a snapshot stores them.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use moorline_model::EntryIndex;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserializer, Serializer};

use super::Arrival;
use crate::Seq;
use crate::packed::{MALFORMED, Reader, Writer};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Run {
    pub first: Seq,
    /// The number of messages, or 0 once all of them are gone.
    pub count: u32,
    /// The size of each message, unless `sizes` is set.
    size: u32,
    sizes: Option<Box<Sizes>>,
    pub arrival: Arrival,
}

/// The sizes of a run's messages, where they differ. Boxed twice, so that a run without them pays one word.
#[derive(Clone, Debug, PartialEq)]
struct Sizes(Box<[u32]>);

impl Run {
    /// `sizes` is not empty.
    pub fn new(first: Seq, arrival: Arrival, sizes: &[u32]) -> Self {
        let uniform = sizes.iter().all(|&size| size == sizes[0]);
        let (count, size) = (sizes.len() as u32, sizes[0]);
        Self { first, count, size, sizes: (!uniform).then(|| Box::new(Sizes(sizes.into()))), arrival }
    }

    pub fn spend(&mut self) {
        (self.count, self.sizes) = (0, None);
    }

    pub fn messages(&self) -> Range<Seq> {
        self.first..self.first + u64::from(self.count)
    }

    pub fn bytes(&self, messages: &Range<Seq>) -> u64 {
        let within = (messages.start - self.first) as usize..(messages.end - self.first) as usize;
        match &self.sizes {
            Some(sizes) => sizes.0[within].iter().map(|&size| u64::from(size)).sum(),
            None => within.len() as u64 * u64::from(self.size),
        }
    }
}

pub(super) fn serialize<S: Serializer>(runs: &VecDeque<Run>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut writer = Writer::new();
    for &Run { first, count, size, ref sizes, arrival: Arrival { entry, ordinal, origin, unix_ms } } in runs {
        let shape = u64::from(count) << 1 | u64::from(sizes.is_some());
        writer.row([first, shape, size.into(), entry.0, ordinal.into(), origin.into(), unix_ms]);
        sizes.iter().flat_map(|sizes| &sizes.0).for_each(|&size| writer.number(size.into()));
    }
    writer.finish(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<VecDeque<Run>, D::Error> {
    deserializer.deserialize_any(Runs)
}

fn unpack(reader: &mut Reader<7>) -> Option<Run> {
    let [first, shape, size, entry, ordinal, origin, unix_ms] = reader.row()?;
    let count = (shape >> 1) as u32;
    let mut sizes = None;
    if shape & 1 == 1 {
        sizes = Some(Box::new(Sizes((0..count).map(|_| Some(reader.number()? as u32)).collect::<Option<_>>()?)));
    }
    let arrival = Arrival { entry: EntryIndex(entry), ordinal: ordinal as u32, origin: origin as u32, unix_ms };
    Some(Run { first, count, size: size as u32, sizes, arrival })
}

struct Runs;

impl<'de> Visitor<'de> for Runs {
    type Value = VecDeque<Run>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a queue's runs")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        let (mut reader, mut runs) = (Reader::new(bytes), VecDeque::new());
        while !reader.is_done() {
            runs.push_back(unpack(&mut reader).ok_or_else(|| E::custom(MALFORMED))?);
        }
        runs.shrink_to_fit();
        Ok(runs)
    }

    /// The first release stored each run as a tuple.
    fn visit_seq<A: SeqAccess<'de>>(self, mut tuples: A) -> Result<Self::Value, A::Error> {
        let mut runs = VecDeque::new();
        while let Some((first, count, size, sizes, entry, ordinal, origin, unix_ms)) = tuples.next_element()? {
            let sizes = Option::map(sizes, |sizes| Box::new(Sizes(sizes)));
            runs.push_back(Run { first, count, size, sizes, arrival: Arrival { entry, ordinal, origin, unix_ms } });
        }
        Ok(runs)
    }
}
