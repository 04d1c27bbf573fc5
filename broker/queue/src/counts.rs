//! A number for some of a queue's messages, as a bit-sliced index: one set of messages for each binary digit.

use std::fmt;
use std::ops::Range;

use moorline_model::ClusterVersion;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::command::Seq;
use crate::packed::{MALFORMED, read_rows, write_rows};
use crate::ranges::{ALL, split};
use crate::seq_set::{SeqSet, StoredSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    /// The digits of each count plus one, lowest first, so that a count of 0 differs from none. The last is not empty.
    digits: Vec<SeqSet>,
}

impl Counts {
    pub fn footprint_bytes(&self) -> u64 {
        self.digits.iter().map(SeqSet::footprint_bytes).sum()
    }

    pub fn overlaps(&self, messages: &Range<Seq>) -> bool {
        self.digits.iter().any(|digit| digit.overlaps(messages))
    }

    /// Shortens `messages` until they all have the same count, or all have none, and returns that.
    #[inline]
    pub fn narrow(&self, messages: &mut Range<Seq>) -> Option<u32> {
        let stored = self.digits.iter().rev().fold(0, |higher, digit| higher << 1 | u64::from(digit.narrow(messages)));
        stored.checked_sub(1).map(|count| count as u32)
    }

    pub fn split(&self, messages: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, Option<u32>)> {
        split(messages, |part| self.narrow(part))
    }

    pub fn insert(&mut self, messages: Range<Seq>, count: u32) {
        self.store(messages, u64::from(count) + 1);
    }

    /// Messages without a count start from 0.
    pub fn raise(&mut self, messages: Range<Seq>, by: u32) {
        for (part, count) in self.split(messages).collect::<Vec<_>>() {
            self.insert(part, count.unwrap_or(0).saturating_add(by));
        }
    }

    #[inline]
    pub fn remove(&mut self, messages: Range<Seq>) {
        if !self.digits.is_empty() {
            self.store(messages, 0);
        }
    }

    fn store(&mut self, messages: Range<Seq>, stored: u64) {
        let needed = (u64::BITS - stored.leading_zeros()) as usize;
        self.digits.resize_with(needed.max(self.digits.len()), SeqSet::default);
        for (place, digit) in self.digits.iter_mut().enumerate() {
            if stored >> place & 1 == 1 { digit.insert(messages.clone()) } else { digit.remove(messages.clone()) }
        }
        while self.digits.pop_if(|digit| digit.is_empty()).is_some() {}
    }

    fn iter(&self) -> impl Iterator<Item = (Range<Seq>, u32)> {
        self.split(ALL).filter_map(|(part, count)| Some((part, count?)))
    }
}

/// How a snapshot stores counts: as ranges with their counts, in a list or `PACKED`. Since version 2, counts with many
/// gaps are stored as their digits.
#[derive(Default)]
pub(crate) struct StoredCounts<const PACKED: bool> {
    pub counts: Counts,
    version: ClusterVersion,
}

#[derive(Serialize, Deserialize)]
struct Digits {
    digits: Vec<StoredSet>,
}

impl<const PACKED: bool> StoredCounts<PACKED> {
    pub fn new(counts: &Counts, version: ClusterVersion) -> Self {
        Self { counts: counts.clone(), version }
    }

    pub fn is_empty(&self) -> bool {
        self.counts.digits.is_empty()
    }
}

impl<const PACKED: bool> Serialize for StoredCounts<PACKED> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { counts, version } = self;
        if !version.is_first() && counts.digits.iter().any(SeqSet::has_bitmaps) {
            let digits = counts.digits.iter().map(|digit| StoredSet::new(digit, *version)).collect();
            return Digits { digits }.serialize(serializer);
        }
        if PACKED {
            return write_rows(counts.iter().map(|(part, count)| [part.start, part.end, count.into()]))
                .serialize(serializer);
        }
        let mut list = serializer.serialize_seq(Some(counts.iter().count()))?;
        counts.iter().try_for_each(|(part, count)| list.serialize_element(&((part.start, part.end), count)))?;
        list.end()
    }
}

impl<'de, const PACKED: bool> Deserialize<'de> for StoredCounts<PACKED> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyForm).map(|counts| Self { counts, ..Self::default() })
    }
}

struct AnyForm;

impl<'de> Visitor<'de> for AnyForm {
    type Value = Counts;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("messages with their counts")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Counts, A::Error> {
        let mut counts = Counts::default();
        while let Some(((start, end), count)) = list.next_element()? {
            counts.insert(start..end, count);
        }
        Ok(counts)
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Counts, E> {
        let mut counts = Counts::default();
        for row in read_rows(bytes) {
            let [start, end, count] = row.ok_or_else(|| E::custom(MALFORMED))?;
            counts.insert(start..end, count as u32);
        }
        Ok(counts)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Counts, A::Error> {
        let Digits { digits } = Digits::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Counts { digits: digits.into_iter().map(|digit| digit.set).collect() })
    }
}
