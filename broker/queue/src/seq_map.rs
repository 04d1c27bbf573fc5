//! A value for ranges of messages that mostly come at the end and leave at the front, as those that a consumer holds do.
//!
//! Groups give each consumer scattered messages, and so a range for each. `rangemap` searches its tree several times
//! for every change, which this does only for one in the middle.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::command::Seq;
use crate::ranges::overlap;

#[derive(Clone, Debug)]
pub struct SeqMap<V> {
    /// By its start, each range's end and value. No range is empty, and none overlaps another.
    ranges: BTreeMap<Seq, (Seq, V)>,
}

impl<V> Default for SeqMap<V> {
    fn default() -> Self {
        Self { ranges: BTreeMap::new() }
    }
}

impl<V: Copy + Eq> SeqMap<V> {
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// How many ranges it has.
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<Seq>, V)> {
        self.ranges.iter().map(|(&start, &(end, value))| (start..end, value))
    }

    /// The parts of `bounds` that have a value.
    pub fn within(&self, bounds: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, V)> {
        let from = self.ranges.range(..=bounds.start).next_back().map_or(bounds.start, |(&start, _)| start);
        let touching = self.ranges.range(from..bounds.end.max(from));
        touching
            .map(move |(&start, &(end, value))| (overlap(&(start..end), &bounds), value))
            .filter(|(part, _)| !part.is_empty())
    }

    /// Replaces any values that the messages had.
    #[inline]
    pub fn insert(&mut self, messages: Range<Seq>, value: V) {
        if messages.is_empty() {
            return;
        }
        let before = if self.ranges.last_key_value().is_none_or(|(_, &(end, _))| end <= messages.start) {
            self.ranges.values_mut().next_back()
        } else {
            self.take(&messages, |_, _| {});
            self.ranges.range_mut(..messages.start).next_back().map(|(_, before)| before)
        };
        match before {
            Some(before) if *before == (messages.start, value) => before.0 = messages.end,
            _ => _ = self.ranges.insert(messages.start, (messages.end, value)),
        }
    }

    /// Removes `messages`, and passes the parts that had a value to `taken`, in order.
    #[inline]
    pub fn take(&mut self, messages: &Range<Seq>, mut taken: impl FnMut(Range<Seq>, V)) {
        let Some(first) = self.ranges.first_entry() else { return };
        if (*first.key(), first.get().0) == (messages.start, messages.end) {
            return taken(messages.clone(), first.remove().1);
        }
        let mut rest = messages.clone();
        while let Some((part, value)) = { self.within(rest.clone()).next() } {
            let (&start, range) = self.ranges.range_mut(..=part.start).next_back().expect("the part is in a range");
            let end = std::mem::replace(&mut range.0, part.start);
            if start == part.start {
                self.ranges.remove(&start);
            }
            self.ranges.extend((part.end < end).then_some((part.end, (end, value))));
            rest.start = part.end;
            taken(part, value);
            if rest.is_empty() {
                break;
            }
        }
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

    proptest! {
        #[test]
        fn it_holds_what_a_range_map_does_and_has_its_form(steps in vec((0..40u64, 1..6u64, 0..3u8), 0..60)) {
            let (mut map, mut model) = (SeqMap::default(), RangeMap::new());
            for (start, length, value) in steps {
                let messages = start..start + length;
                let expected = each(model.overlapping(&messages).map(|(part, &value)| (overlap(part, &messages), value)));
                prop_assert_eq!(&each(map.within(messages.clone())), &expected);
                if value == 0 {
                    let mut taken = Vec::new();
                    map.take(&messages, |part, value| taken.push((part, value)));
                    prop_assert_eq!(each(taken), expected);
                    model.remove(messages);
                } else {
                    map.insert(messages.clone(), value);
                    model.insert(messages, value);
                }
            }
            let sent: RangeMap<Seq, u8> = rmp_serde::from_slice(&rmp_serde::to_vec_named(&map).unwrap()).unwrap();
            let received: SeqMap<u8> = rmp_serde::from_slice(&rmp_serde::to_vec_named(&model).unwrap()).unwrap();
            prop_assert_eq!(each(received.iter()), each(map.iter()));
            prop_assert_eq!(sent, model);
        }
    }
}
