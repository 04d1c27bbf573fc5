//! Lists the bodies that backlogs need, by a k-way merge that unpacks a page only when the merge has reached it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;
use std::sync::Arc;

use moorline_model::BodyRange;
use rustc_hash::FxHashSet;

use super::Backlog;
use crate::ranges::length;

/// Those of the backlogs and the `others`, in order and merged.
pub(crate) fn live_bodies<'a>(
    backlogs: impl Iterator<Item = &'a Backlog>,
    mut others: Vec<BodyRange>,
) -> impl Iterator<Item = BodyRange> {
    let (mut unread, mut whole_pages) = (Vec::new(), FxHashSet::default());
    for backlog in backlogs {
        for place in &backlog.pages {
            if place.present.messages < place.page.messages || whole_pages.insert(Arc::as_ptr(&place.page)) {
                unread.push((place.page.earliest_body, backlog, place.messages()));
            }
        }
        let earliest = backlog.tail.iter().map(|run| (run.arrival.entry, run.arrival.ordinal)).min();
        unread.extend(earliest.map(|earliest| (earliest, backlog, backlog.tail[0].first..backlog.next)));
    }
    unread.sort_unstable_by_key(|&(earliest, ..)| Reverse(earliest));

    let mut read = BinaryHeap::new();
    let sorted = iter::from_fn(move || {
        while let Some((_, backlog, span)) =
            unread.pop_if(|(earliest, ..)| read.peek().is_none_or(|Reverse((first, _))| *earliest <= *first))
        {
            let parts = backlog.present.within(span).flat_map(|part| backlog.locate(part));
            read.extend(parts.map(|(part, at)| Reverse(((at.entry, at.ordinal), at.ordinal + length(&part) as u32))));
        }
        read.pop().map(|Reverse(((entry, start), end))| BodyRange { entry, ordinals: start..end })
    });

    let start = |range: &BodyRange| (range.entry, range.ordinals.start);
    others.sort_by_key(start);
    let (mut sorted, mut others) = (sorted.peekable(), others.into_iter().peekable());
    let both = iter::from_fn(move || {
        others.next_if(|other| sorted.peek().is_none_or(|own| start(other) < start(own))).or_else(|| sorted.next())
    });

    let mut sorted = both.peekable();
    iter::from_fn(move || {
        let mut range = sorted.next()?;
        while let Some(next) =
            sorted.next_if(|next| next.entry == range.entry && next.ordinals.start <= range.ordinals.end)
        {
            range.ordinals.end = range.ordinals.end.max(next.ordinals.end);
        }
        Some(range)
    })
}
