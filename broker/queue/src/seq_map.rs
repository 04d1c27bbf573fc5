//! A value for ranges of messages that mostly come at the end and leave at the front, as those that a consumer holds do.
//!
//! Groups give each consumer scattered messages, and so a range for each. While those come and go in order they stay in
//! a deque, which needs no search. Any other change moves them to a tree.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::command::Seq;
use crate::ranges::overlap;

/// The most ranges in the deque, so that moving them all is quick.
const NEWEST_RANGES: usize = 4096;
/// An empty deque keeps its memory up to this many ranges.
const KEPT_CAPACITY: usize = 16;

/// No range is empty, and none overlaps another.
#[derive(Clone, Debug)]
pub struct SeqMap<V> {
    /// By its start, each range's end and value.
    older: BTreeMap<Seq, (Seq, V)>,
    /// Ascending, and after all of those.
    newest: VecDeque<(Range<Seq>, V)>,
}

impl<V> Default for SeqMap<V> {
    fn default() -> Self {
        Self { older: BTreeMap::new(), newest: VecDeque::new() }
    }
}

impl<V: Copy + Eq> SeqMap<V> {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many ranges it has.
    pub fn len(&self) -> usize {
        self.older.len() + self.newest.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<Seq>, V)> {
        self.older.iter().map(|(&start, &(end, value))| (start..end, value)).chain(self.newest.iter().cloned())
    }

    /// The parts of `bounds` that have a value.
    pub fn within(&self, bounds: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, V)> {
        let Range { start, end } = bounds;
        let from = self.older.range(..=start).next_back().map_or(start, |(&start, _)| start);
        let older = self.older.range(from..end.max(from)).map(|(&start, &(end, value))| (start..end, value));
        let newest = self.newest.range(self.newest.partition_point(|(range, _)| range.end <= start)..).cloned();
        older
            .chain(newest.take_while(move |(range, _)| range.start < end))
            .map(move |(range, value)| (overlap(&range, &bounds), value))
            .filter(|(part, _)| !part.is_empty())
    }

    /// Replaces any values that the messages had.
    #[inline]
    pub fn insert(&mut self, messages: Range<Seq>, value: V) {
        let last_end = || self.older.last_key_value().map_or(0, |(_, &(end, _))| end);
        if messages.is_empty() {
        } else if self.newest.back().map_or_else(last_end, |(last, _)| last.end) <= messages.start {
            self.append(messages, value);
        } else {
            self.take(&messages, |_, _| {});
            self.move_to_tree_before(messages.start);
            self.insert_in_tree(messages, value);
        }
    }

    /// Removes `messages`, and passes the parts that had a value to `taken`, in order.
    #[inline]
    pub fn take(&mut self, messages: &Range<Seq>, mut taken: impl FnMut(Range<Seq>, V)) {
        self.move_to_tree_before(messages.start);
        if !self.older.is_empty() {
            self.take_from_tree(messages, &mut taken);
        }
        while let Some((first, value)) = self.newest.front_mut().filter(|(first, _)| first.start < messages.end) {
            let end = first.end.min(messages.end);
            taken(mem::replace(&mut first.start, end)..end, *value);
            self.newest.pop_front_if(|(first, _)| first.is_empty());
        }
        if self.newest.is_empty() && self.newest.capacity() > KEPT_CAPACITY {
            self.newest = VecDeque::new();
        }
    }

    #[inline]
    fn append(&mut self, messages: Range<Seq>, value: V) {
        match self.newest.back_mut() {
            Some((last, same)) if (last.end, *same) == (messages.start, value) => last.end = messages.end,
            _ => {
                if self.newest.len() == NEWEST_RANGES {
                    self.move_to_tree_before(self.newest[1].0.start);
                }
                self.newest.push_back((messages, value));
            }
        }
    }

    #[inline]
    fn move_to_tree_before(&mut self, start: Seq) {
        while let Some((messages, value)) = self.newest.pop_front_if(|(first, _)| first.start < start) {
            self.insert_in_tree(messages, value);
        }
    }

    /// None of the messages has a value.
    fn insert_in_tree(&mut self, messages: Range<Seq>, value: V) {
        match self.older.range_mut(..messages.start).next_back() {
            Some((_, before)) if *before == (messages.start, value) => before.0 = messages.end,
            _ => _ = self.older.insert(messages.start, (messages.end, value)),
        }
    }

    fn take_from_tree(&mut self, messages: &Range<Seq>, mut taken: impl FnMut(Range<Seq>, V)) {
        let Some(first) = self.older.first_entry().filter(|_| !messages.is_empty()) else { return };
        if (*first.key(), first.get().0) == (messages.start, messages.end) {
            return taken(messages.clone(), first.remove().1);
        }
        let mut rest = None;
        if let Some((_, (end, value))) = self.older.range_mut(..messages.start).next_back()
            && *end > messages.start
        {
            rest = Some((mem::replace(end, messages.start), *value));
            rest.into_iter().for_each(|(end, value)| taken(messages.start..end.min(messages.end), value));
        }
        for (start, (end, value)) in self.older.extract_if(messages.clone(), |_, _| true) {
            taken(start..end.min(messages.end), value);
            rest = Some((end, value));
        }
        self.older.extend(rest.filter(|&(end, _)| end > messages.end).map(|rest| (messages.end, rest)));
    }
}

/// As a list of ranges with their values, which is how pods of version 1 send it.
impl<V: Copy + Eq + Serialize> Serialize for SeqMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len()))?;
        self.iter()
            .try_for_each(|(messages, value)| list.serialize_element(&((messages.start, messages.end), value)))?;
        list.end()
    }
}

impl<'de, V: Copy + Eq + Deserialize<'de>> Deserialize<'de> for SeqMap<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut map = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|((start, end), value)| map.insert(start..end, value));
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use rangemap::RangeMap;

    use super::*;

    fn each(ranges: impl IntoIterator<Item = (Range<Seq>, u8)>) -> Vec<(Seq, u8)> {
        ranges.into_iter().flat_map(|(messages, value)| messages.map(move |seq| (seq, value))).collect()
    }

    #[test]
    fn ranges_beyond_what_the_deque_takes_keep_their_values() {
        let ranges = Vec::from_iter((0..3 * NEWEST_RANGES as u64).map(|it| (2 * it..2 * it + 1, it as u8)));
        let (mut map, mut taken) = (SeqMap::default(), Vec::new());
        ranges.iter().for_each(|(messages, value)| map.insert(messages.clone(), *value));
        assert_eq!((map.newest.len(), &Vec::from_iter(map.iter())), (NEWEST_RANGES, &ranges));
        ranges.iter().for_each(|(messages, _)| map.take(messages, |part, value| taken.push((part, value))));
        assert_eq!((taken, map.len(), map.newest.capacity()), (ranges, 0, 0));
    }

    proptest! {
        #[test]
        fn it_holds_what_a_range_map_does_and_has_its_form(steps in vec((0..40u64, 0..6u64, 0..3u8), 0..60)) {
            let (mut map, mut model) = (SeqMap::default(), RangeMap::new());
            for (start, length, value) in steps {
                let messages = start..start + length;
                let expected = each(model.overlapping(&messages).map(|(part, &value)| (overlap(part, &messages), value)));
                prop_assert_eq!(&each(map.within(messages.clone())), &expected);
                if value == 0 {
                    let mut taken = Vec::new();
                    map.take(&messages, |part, value| taken.push((part, value)));
                    prop_assert_eq!(each(taken), expected);
                    (length > 0).then(|| model.remove(messages));
                } else {
                    map.insert(messages.clone(), value);
                    (length > 0).then(|| model.insert(messages, value));
                }
            }
            let sent: RangeMap<Seq, u8> = rmp_serde::from_slice(&rmp_serde::to_vec_named(&map).unwrap()).unwrap();
            let received: SeqMap<u8> = rmp_serde::from_slice(&rmp_serde::to_vec_named(&model).unwrap()).unwrap();
            prop_assert_eq!(each(received.iter()), each(map.iter()));
            prop_assert_eq!(sent, model);
        }
    }
}
