use std::ops::Range;

use moorline_model::{BodyRange, EntryIndex};

use super::codec::{Decoder, Encode};
use crate::limits::LIVE_SET_STRIDE_RANGES;

/// The bodies that a snapshot lists as live, as sorted ranges. They stay encoded in memory, at about three bytes each.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct LiveSet {
    encoded: Box<[u8]>,
    /// Points from which decoding can start.
    strides: Vec<(Previous, usize)>,
}

/// The end of the range before, from which the next one is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Previous {
    entry: u64,
    ordinal: u32,
}

impl LiveSet {
    /// `None` if the ranges are out of order or overlap.
    pub fn new(ranges: impl IntoIterator<Item = BodyRange>) -> Option<Self> {
        let mut encoded = Vec::new();
        let mut previous = Previous::default();
        for BodyRange { entry, ordinals } in ranges.into_iter().filter(|range| !range.ordinals.is_empty()) {
            let step = entry.0.checked_sub(previous.entry)?;
            encoded.number(step);
            encoded.number(ordinals.start.checked_sub(if step == 0 { previous.ordinal } else { 0 })?);
            encoded.number(ordinals.end - ordinals.start);
            previous = Previous { entry: entry.0, ordinal: ordinals.end };
        }
        Self::decode(encoded.into())
    }

    pub fn decode(encoded: Box<[u8]>) -> Option<Self> {
        let mut strides = Vec::new();
        let mut ranges = Ranges { rest: Decoder(&encoded), previous: Previous::default() };
        let mut count = 0usize;
        while !ranges.rest.0.is_empty() {
            ranges.next()?;
            count += 1;
            if count.is_multiple_of(LIVE_SET_STRIDE_RANGES) {
                strides.push((ranges.previous, encoded.len() - ranges.rest.0.len()));
            }
        }
        Some(Self { encoded, strides })
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    pub fn iter(&self) -> impl Iterator<Item = BodyRange> {
        self.near(0)
    }

    pub fn within(&self, entries: Range<u64>) -> impl Iterator<Item = BodyRange> {
        let ranges = self.near(entries.start).skip_while(move |range| range.entry.0 < entries.start);
        ranges.take_while(move |range| range.entry.0 < entries.end)
    }

    /// Counts the bodies in ranges of entries, which must be asked for in rising order, from `first` on.
    pub fn counter(&self, first: u64) -> impl FnMut(Range<u64>) -> u64 {
        let mut ranges = self.near(first).peekable();
        move |entries| {
            let mut bodies = 0;
            while let Some(range) = ranges.next_if(|range| range.entry.0 < entries.end) {
                if range.entry.0 >= entries.start {
                    bodies += range.ordinals.len() as u64;
                }
            }
            bodies
        }
    }

    /// The ranges from shortly before `entry` on.
    fn near(&self, entry: u64) -> Ranges<'_> {
        let passed = self.strides.partition_point(|(previous, _)| previous.entry < entry);
        let (previous, offset) = self.strides[..passed].last().copied().unwrap_or_default();
        Ranges { rest: Decoder(&self.encoded[offset..]), previous }
    }
}

struct Ranges<'a> {
    rest: Decoder<'a>,
    previous: Previous,
}

impl Iterator for Ranges<'_> {
    type Item = BodyRange;

    #[inline]
    fn next(&mut self) -> Option<BodyRange> {
        let step = self.rest.number()?;
        let entry = self.previous.entry.checked_add(step)?;
        let start = self.rest.small()?.checked_add(if step == 0 { self.previous.ordinal } else { 0 })?;
        let end = start.checked_add(self.rest.small()?)?;
        self.previous = Previous { entry, ordinal: end };
        Some(BodyRange { entry: EntryIndex(entry), ordinals: start..end })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(entry: u64, ordinals: Range<u32>) -> BodyRange {
        BodyRange { entry: EntryIndex(entry), ordinals }
    }

    #[test]
    fn lookups_agree_with_a_plain_list() {
        // Five ranges an entry, so that strides begin in the middle of entries.
        let ranges: Vec<_> = (0..500u32).map(|n| range(u64::from(n / 5 * 3), n % 5 * 200..n % 5 * 200 + 7)).collect();
        let set = LiveSet::new(ranges.clone()).unwrap();
        for first in 0..305 {
            let entries = first..first + 4;
            let expected: Vec<_> = ranges.iter().filter(|range| entries.contains(&range.entry.0)).cloned().collect();
            assert_eq!(set.within(entries.clone()).collect::<Vec<_>>(), expected);
            assert_eq!(set.counter(first)(entries), expected.len() as u64 * 7);
        }
    }

    #[test]
    fn ranges_that_overlap_or_go_backwards_are_refused() {
        assert_eq!(LiveSet::new([range(2, 0..1), range(1, 0..1)]), None);
        assert_eq!(LiveSet::new([range(1, 0..3), range(1, 2..4)]), None);
    }
}
