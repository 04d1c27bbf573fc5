//! A set of a queue's messages, which takes little more than a bit for each however many gaps it has.
//!
//! As in a Roaring bitmap, it keeps ranges where those are few, and a bitmap for each block in which they are many.
//! Unlike one, it lets a range span any number of blocks, since sequence numbers grow for as long as a queue lives.

mod bitmap;
mod stored;

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use self::bitmap::{BLOCK, Bitmap};
pub(crate) use self::stored::{StoredSet, newest_form};
use crate::command::Seq;
use crate::ranges::{ALL, length, narrow, overlap, within};

/// A block becomes a bitmap at this many ranges, which take about as much memory.
const DENSE_RANGES: usize = 16;
const RANGE_BYTES: usize = 40;

/// Most sets of most queues are empty, and then take one word.
#[derive(Clone, Debug, Default)]
pub(crate) struct SeqSet(Option<Box<Members>>);

#[derive(Clone, Debug, Default)]
struct Members {
    /// None reaches into a block that has a bitmap.
    ranges: RangeSet<Seq>,
    /// By the start of their blocks. None is empty or full.
    bitmaps: BTreeMap<Seq, Arc<Bitmap>>,
    count: u64,
}

impl SeqSet {
    pub fn count(&self) -> u64 {
        self.0.as_ref().map_or(0, |members| members.count)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn has_bitmaps(&self) -> bool {
        self.0.as_ref().is_some_and(|members| !members.bitmaps.is_empty())
    }

    pub fn footprint_bytes(&self) -> u64 {
        let bytes =
            |it: &Members| it.ranges.len() * RANGE_BYTES + it.bitmaps.len() * (size_of::<Bitmap>() + RANGE_BYTES);
        self.0.as_deref().map_or(0, bytes) as u64
    }

    pub fn first(&self) -> Option<Range<Seq>> {
        self.first_within(&ALL)
    }

    /// The first range of members in `bounds`, cut to those.
    #[inline]
    pub fn first_within(&self, bounds: &Range<Seq>) -> Option<Range<Seq>> {
        let members = self.0.as_deref()?;
        let mut found = members.first_piece(bounds)?;
        while found.end.is_multiple_of(BLOCK)
            && let Some(next) = members.first_piece(&(found.end..bounds.end)).filter(|next| next.start == found.end)
        {
            found.end = next.end;
        }
        Some(found)
    }

    #[inline]
    pub fn contains(&self, seq: Seq) -> bool {
        let Some(members) = self.0.as_deref() else { return false };
        members
            .bitmaps
            .get(&block_of(seq))
            .map_or_else(|| members.ranges.contains(&seq), |bitmap| bitmap.contains(seq % BLOCK))
    }

    /// The lowest number that is no member.
    pub fn first_gap(&self) -> Seq {
        self.first().filter(|first| first.start == 0).map_or(0, |first| first.end)
    }

    pub fn overlaps(&self, messages: &Range<Seq>) -> bool {
        self.first_within(messages).is_some()
    }

    /// Shortens `messages` until all or none of them are members. Returns which.
    #[inline]
    pub fn narrow(&self, messages: &mut Range<Seq>) -> bool {
        narrow(messages, self.first_within(messages).map(|part| (part, ()))).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<Seq>> {
        self.within(ALL)
    }

    /// The parts of `bounds` that are members.
    pub fn within(&self, mut bounds: Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
        iter::from_fn(move || self.first_within(&bounds).inspect(|found| bounds.start = found.end))
    }

    /// The parts of `bounds` that are not.
    pub fn gaps(&self, mut bounds: Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
        iter::from_fn(move || {
            while !bounds.is_empty() {
                let member = self.first_within(&bounds).unwrap_or(bounds.end..bounds.end);
                let gap = bounds.start..member.start;
                bounds.start = member.end;
                if !gap.is_empty() {
                    return Some(gap);
                }
            }
            None
        })
    }

    pub fn insert(&mut self, messages: Range<Seq>) {
        if !messages.is_empty() {
            self.0.get_or_insert_default().set(messages, true);
        }
    }

    #[inline]
    pub fn remove(&mut self, messages: Range<Seq>) {
        if let Some(members) = self.0.as_mut().filter(|_| !messages.is_empty()) {
            members.set(messages, false);
            self.0.take_if(|members| members.count == 0);
        }
    }

    /// Removes `messages`, and passes the parts that were members to `taken`.
    pub fn take(&mut self, messages: &Range<Seq>, taken: impl FnMut(Range<Seq>)) {
        self.within(messages.clone()).for_each(taken);
        self.remove(messages.clone());
    }

    /// Adds the members of `other`, a bitmap at a time.
    pub fn add(&mut self, other: &Self) {
        let Some(other) = other.0.as_deref() else { return };
        let members = self.0.get_or_insert_default();
        other.ranges.iter().for_each(|range| members.set(range.clone(), true));
        for (&start, bitmap) in &other.bitmaps {
            members.change_block(start, |own| own.add(bitmap));
        }
    }

    /// Removes the members of `other`, a bitmap at a time.
    pub fn subtract(&mut self, other: &Self) {
        let Some((members, other)) = self.0.as_mut().zip(other.0.as_ref()) else { return };
        other.ranges.iter().for_each(|range| members.set(range.clone(), false));
        for (&start, bitmap) in &other.bitmaps {
            members.change_block(start, |own| own.subtract(bitmap));
        }
        self.0.take_if(|members| members.count == 0);
    }
}

impl Members {
    /// The first range, or the first part of one where it crosses the edge of a bitmap.
    fn first_piece(&self, bounds: &Range<Seq>) -> Option<Range<Seq>> {
        if bounds.is_empty() {
            return None;
        }
        // Where members are scattered, the next is usually in the same bitmap.
        let block = block_of(bounds.start);
        if let Some(bits) = self.bitmaps.get(&block).and_then(|bitmap| bitmap.first_within(bits_of(bounds, block))) {
            return Some(block + bits.start..block + bits.end);
        }
        let sparse = self.ranges.overlapping(bounds).next().map(|range| overlap(range, bounds));
        if self.bitmaps.is_empty() {
            return sparse;
        }
        let before = sparse.as_ref().map_or(bounds.end, |range| range.start);
        let in_bitmap = |(&start, bitmap): (&Seq, &Arc<Bitmap>)| {
            bitmap.first_within(bits_of(bounds, start)).map(|bits| start + bits.start..start + bits.end)
        };
        self.bitmaps.range(block_of(bounds.start)..before).find_map(in_bitmap).or(sparse)
    }

    fn set(&mut self, messages: Range<Seq>, value: bool) {
        let block = block_of(messages.start);
        if messages.end - block <= BLOCK && self.bitmaps.contains_key(&block) {
            return self.change_block(block, |bitmap| bitmap.set(bits_of(&messages, block), value));
        }
        let mut from = messages.start;
        while from < messages.end
            && let Some((&start, _)) = self.bitmaps.range(block_of(from)..messages.end).next()
        {
            self.set_ranges(from..start, value);
            self.change_block(start, |bitmap| bitmap.set(bits_of(&messages, start), value));
            from = start + BLOCK;
        }
        self.set_ranges(from..messages.end, value);
    }

    /// `messages` lie in no block that has a bitmap.
    fn set_ranges(&mut self, messages: Range<Seq>, value: bool) {
        if messages.is_empty() {
            return;
        }
        let had: u64 = within(&self.ranges, &messages).map(|part| length(&part)).sum();
        if value {
            self.count += length(&messages) - had;
            self.ranges.insert(messages.clone());
        } else if had > 0 {
            self.count -= had;
            self.ranges.remove(messages.clone());
        }
        for start in [block_of(messages.start), block_of(messages.end - 1)] {
            let block = start..start.saturating_add(BLOCK);
            if self.ranges.len() >= DENSE_RANGES && self.ranges.overlapping(block).nth(DENSE_RANGES - 1).is_some() {
                self.change_block(start, |_| {});
            }
        }
    }

    /// Makes the block a bitmap if it is none, and leaves it one unless the change empties or fills it.
    fn change_block(&mut self, start: Seq, change: impl FnOnce(&mut Bitmap)) {
        let block = start..start + BLOCK;
        let convert = || {
            let mut bitmap = Bitmap::EMPTY;
            within(&self.ranges, &block).for_each(|part| bitmap.set(bits_of(&part, start), true));
            self.ranges.remove(block.clone());
            Arc::new(bitmap)
        };
        let bitmap = Arc::make_mut(self.bitmaps.entry(start).or_insert_with(convert));
        self.count -= bitmap.ones();
        change(bitmap);
        let ones = bitmap.ones();
        self.count += ones;
        if ones == 0 || ones == BLOCK {
            self.bitmaps.remove(&start);
            self.ranges.extend((ones == BLOCK).then_some(block));
        }
    }
}

fn block_of(seq: Seq) -> Seq {
    seq - seq % BLOCK
}

/// Where `messages` lie in the block that begins at `start`.
fn bits_of(messages: &Range<Seq>, start: Seq) -> Range<u64> {
    messages.start.saturating_sub(start)..(messages.end - start).min(BLOCK)
}

impl PartialEq for SeqSet {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Extend<Range<Seq>> for SeqSet {
    fn extend<I: IntoIterator<Item = Range<Seq>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|messages| self.insert(messages));
    }
}

impl FromIterator<Range<Seq>> for SeqSet {
    fn from_iter<I: IntoIterator<Item = Range<Seq>>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}
