//! The bodies that a snapshot lists as live.

use std::ops::Range;
use std::{iter, mem};

use moorline_model::packed::{Table, write_table};
use moorline_model::{BodyRange, EntryIndex};

use super::codec::{Decoder, Encode};
use crate::limits::LIVE_SET_BLOCK_RANGES;

/// Sorted ranges of bodies. They stay bit-packed in memory, at a few bits each.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct LiveSet {
    packed: Vec<u8>,
    blocks: Vec<Block>,
}

/// A table of rows, from which decoding can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Block {
    start: Position,
    offset: usize,
}

/// The end of a range, from which the next one is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Position {
    entry: u64,
    ordinal: u32,
    /// In all the ranges so far.
    bodies: u64,
}

/// A range: the step to its entry, the ordinals that it skips, and its length.
type Row = [u64; 3];

impl Position {
    /// `None` if the range lies before this.
    fn row_to(&self, BodyRange { entry, ordinals }: &BodyRange) -> Option<Row> {
        let step = entry.0.checked_sub(self.entry)?;
        let skipped = ordinals.start.checked_sub(if step == 0 { self.ordinal } else { 0 })?;
        Some([step, skipped.into(), ordinals.len() as u64])
    }

    #[inline]
    fn advance(&mut self, [step, skipped, length]: Row) -> Option<BodyRange> {
        let start = u32::try_from(skipped).ok()?.checked_add(if step == 0 { self.ordinal } else { 0 })?;
        let end = start.checked_add(length.try_into().ok()?)?;
        *self = Self { entry: self.entry.checked_add(step)?, ordinal: end, bodies: self.bodies + length };
        Some(BodyRange { entry: EntryIndex(self.entry), ordinals: start..end })
    }
}

#[derive(Default)]
pub struct LiveSetBuilder {
    set: LiveSet,
    rows: Vec<Row>,
    block_start: Position,
    end: Position,
}

impl LiveSetBuilder {
    /// `None` if the range is out of order or overlaps the last. One that continues the last is joined to it.
    pub fn push(&mut self, range: &BodyRange) -> Option<()> {
        if range.ordinals.is_empty() {
            return Some(());
        }
        let row = self.end.row_to(range)?;
        match (row, self.rows.last_mut()) {
            ([0, 0, length], Some(last)) => last[2] += length,
            _ => {
                if self.rows.len() == LIVE_SET_BLOCK_RANGES {
                    self.end_block();
                }
                self.rows.push(row);
            }
        }
        self.end.advance(row).map(drop)
    }

    pub fn finish(mut self) -> LiveSet {
        if !self.rows.is_empty() {
            self.end_block();
        }
        self.set.packed.shrink_to_fit();
        self.set.blocks.shrink_to_fit();
        self.set
    }

    fn end_block(&mut self) {
        let start = mem::replace(&mut self.block_start, self.end);
        self.set.blocks.push(Block { start, offset: self.set.packed.len() });
        write_table(&self.rows, &mut self.set.packed);
        self.rows.clear();
    }
}

impl LiveSet {
    /// `None` if the ranges are out of order or overlap.
    pub fn new(ranges: impl IntoIterator<Item = BodyRange>) -> Option<Self> {
        let mut builder = LiveSetBuilder::default();
        ranges.into_iter().try_for_each(|range| builder.push(&range))?;
        Some(builder.finish())
    }

    /// Reads what [`Self::packed`] gives.
    pub fn from_packed(packed: &[u8]) -> Option<Self> {
        let (mut rest, mut blocks, mut end) = (packed, Vec::new(), Position::default());
        while !rest.is_empty() {
            blocks.push(Block { start: end, offset: packed.len() - rest.len() });
            let mut rows = Table::read(&mut rest)?.rows();
            (rows.len() <= LIVE_SET_BLOCK_RANGES).then_some(())?;
            rows.try_for_each(|row| end.advance(row).map(drop))?;
        }
        Some(Self { packed: packed.to_vec(), blocks })
    }

    pub fn packed(&self) -> &[u8] {
        &self.packed
    }

    pub fn iter(&self) -> impl Iterator<Item = BodyRange> {
        self.near(0).map(|(range, _)| range)
    }

    pub fn within(&self, entries: Range<u64>) -> impl Iterator<Item = BodyRange> {
        let ranges = self.near(self.block_before(entries.start)).map(|(range, _)| range);
        ranges
            .skip_while(move |range| range.entry.0 < entries.start)
            .take_while(move |range| range.entry.0 < entries.end)
    }

    /// These ranges, without the bodies of entries below `end` that `other` lacks.
    pub fn narrowed_to(&self, other: &Self, end: u64) -> Self {
        let (mut narrowed, mut others) = (LiveSetBuilder::default(), other.iter().peekable());
        for BodyRange { entry, ordinals } in self.within(0..end) {
            while let Some(other) = others.peek().filter(|it| (it.entry, it.ordinals.start) < (entry, ordinals.end)) {
                if other.entry == entry {
                    let both = other.ordinals.start.max(ordinals.start)..other.ordinals.end.min(ordinals.end);
                    narrowed.push(&BodyRange { entry, ordinals: both });
                    if other.ordinals.end > ordinals.end {
                        break;
                    }
                }
                others.next();
            }
        }
        self.within(end..u64::MAX).for_each(|range| _ = narrowed.push(&range));
        narrowed.finish()
    }

    /// Counts the bodies in ranges of entries, which must be asked for in rising order.
    pub(crate) fn counter(&self) -> impl FnMut(Range<u64>) -> u64 {
        let (mut ranges, mut block, mut bodies) = (self.near(0).peekable(), 0, 0);
        let mut bodies_before = move |entry| {
            if self.blocks.get(block + 1).is_some_and(|next| next.start.entry < entry) {
                block = self.block_before(entry);
                (ranges, bodies) = (self.near(block).peekable(), self.blocks[block].start.bodies);
            }
            while let Some((_, so_far)) = ranges.next_if(|(range, _)| range.entry.0 < entry) {
                bodies = so_far;
            }
            bodies
        };
        move |entries| {
            let before = bodies_before(entries.start);
            bodies_before(entries.end) - before
        }
    }

    /// The last block that starts before `entry`, or the first.
    fn block_before(&self, entry: u64) -> usize {
        self.blocks.partition_point(|block| block.start.entry < entry).saturating_sub(1)
    }

    /// The ranges from a block on, each with the number of bodies up to its end.
    fn near(&self, block: usize) -> impl Iterator<Item = (BodyRange, u64)> {
        self.blocks[block..].iter().flat_map(|&Block { start: mut position, offset }| {
            let table = Table::read(&mut &self.packed[offset..]).expect("a set is checked when it is read");
            table.rows().map_while(move |row| Some((position.advance(row)?, position.bodies)))
        })
    }
}

/// The form that carried records have, and the snapshots of version 1: three numbers for each of the sorted ranges.
pub(super) fn write_triples(ranges: impl Iterator<Item = BodyRange>) -> Vec<u8> {
    let (mut out, mut end) = (Vec::new(), Position::default());
    for range in ranges {
        let row = end.row_to(&range).expect("ranges are in order");
        row.into_iter().for_each(|number| out.number(number));
        end.advance(row);
    }
    out
}

/// Yields `None` where they are malformed.
pub(super) fn read_triples(bytes: &[u8]) -> impl Iterator<Item = Option<BodyRange>> {
    let (mut input, mut end) = (Decoder(bytes), Position::default());
    iter::from_fn(move || {
        (!input.0.is_empty()).then(|| end.advance([input.number()?, input.number()?, input.number()?]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(entry: u64, ordinals: Range<u32>) -> BodyRange {
        BodyRange { entry: EntryIndex(entry), ordinals }
    }

    #[test]
    fn lookups_agree_with_a_plain_list() {
        // Five ranges an entry, so that blocks begin in the middle of entries.
        let ranges: Vec<_> = (0..500u32).map(|n| range(u64::from(n / 5 * 3), n % 5 * 200..n % 5 * 200 + 7)).collect();
        let set = LiveSet::new(ranges.clone()).unwrap();
        for first in 0..305 {
            let entries = first..first + 4;
            let expected: Vec<_> = ranges.iter().filter(|range| entries.contains(&range.entry.0)).cloned().collect();
            assert_eq!(set.within(entries.clone()).collect::<Vec<_>>(), expected);
            assert_eq!(set.counter()(entries), expected.len() as u64 * 7);
        }
    }

    #[test]
    fn narrowing_keeps_what_both_have_and_all_that_is_later() {
        let own =
            LiveSet::new([range(1, 0..9), range(2, 0..2), range(2, 4..6), range(3, 0..1), range(7, 0..3)]).unwrap();
        let other = LiveSet::new([range(0, 0..1), range(1, 1..2), range(1, 5..12), range(2, 1..5)]).unwrap();
        let expected = [range(1, 1..2), range(1, 5..9), range(2, 1..2), range(2, 4..5), range(7, 0..3)];
        assert_eq!(Vec::from_iter(own.narrowed_to(&other, 5).iter()), expected);
    }

    #[test]
    fn a_body_in_each_entry_takes_under_two_bits() {
        let set = LiveSet::new((1..100_000).map(|entry| range(entry, 0..1))).unwrap();
        assert!(set.packed().len() < 100_000 / 4);
        assert_eq!(LiveSet::from_packed(set.packed()), Some(set));
    }

    #[test]
    fn ranges_that_overlap_or_go_backwards_are_refused() {
        assert_eq!(LiveSet::new([range(2, 0..1), range(1, 0..1)]), None);
        assert_eq!(LiveSet::new([range(1, 0..3), range(1, 2..4)]), None);
    }
}
