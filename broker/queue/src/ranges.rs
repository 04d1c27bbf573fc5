//! Arithmetic on ranges of messages.

use std::iter;
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use crate::Seq;

/// Every message that a queue can have.
pub(crate) const ALL: Range<Seq> = 0..Seq::MAX;

pub(crate) fn overlap(a: &Range<Seq>, b: &Range<Seq>) -> Range<Seq> {
    a.start.max(b.start)..a.end.min(b.end)
}

pub(crate) fn length(messages: &Range<Seq>) -> u64 {
    messages.end - messages.start
}

pub(crate) fn count<'a>(ranges: impl IntoIterator<Item = &'a Range<Seq>>) -> u64 {
    ranges.into_iter().map(length).sum()
}

pub(crate) fn at_most(messages: &Range<Seq>, most: u64) -> Range<Seq> {
    messages.start..messages.end.min(messages.start.saturating_add(most))
}

/// The parts of `messages` that are in `set`.
pub(crate) fn within(set: &RangeSet<Seq>, messages: &Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
    set.overlapping(messages).map(|part| overlap(part, messages)).filter(|part| !part.is_empty())
}

/// Removes `messages` from `set`, and passes the parts that were there to `taken`.
pub(crate) fn take(set: &mut RangeSet<Seq>, messages: &Range<Seq>, taken: impl FnMut(Range<Seq>)) {
    if !messages.is_empty() {
        within(set, messages).for_each(taken);
        set.remove(messages.clone());
    }
}

/// The message that a consumer has held longest, given when each range was dispatched.
pub(crate) fn longest_held(held: impl Iterator<Item = (Range<Seq>, u64)>) -> Option<Range<Seq>> {
    held.map(|(messages, since)| (since, messages.start)).min().map(|(_, first)| first..first + 1)
}

/// Shortens `messages` until they are all in `first`, or all before it, and returns its value if they are in it.
pub(crate) fn narrow<V>(messages: &mut Range<Seq>, first: Option<(Range<Seq>, V)>) -> Option<V> {
    let (part, value) = first?;
    let inside = part.start <= messages.start;
    messages.end = messages.end.min(if inside { part.end } else { part.start });
    inside.then_some(value)
}

/// Shortens `messages` until they all have the same value in `map`, or all have none, and returns that value.
pub(crate) fn narrow_by<V: Copy + Eq>(messages: &mut Range<Seq>, map: &RangeMap<Seq, V>) -> Option<V> {
    let first = map.overlapping(messages.clone()).next().map(|(part, &value)| (part.clone(), value));
    narrow(messages, first)
}

/// Splits `messages` into the leading parts that `narrow` leaves, each with its answer.
pub(crate) fn split<V>(
    mut messages: Range<Seq>,
    mut narrow: impl FnMut(&mut Range<Seq>) -> V,
) -> impl Iterator<Item = (Range<Seq>, V)> {
    iter::from_fn(move || {
        let mut part = Some(messages.clone()).filter(|rest| !rest.is_empty())?;
        let value = narrow(&mut part);
        messages.start = part.end;
        Some((part, value))
    })
}
