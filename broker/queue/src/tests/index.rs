//! The compact structures, each against a plain one.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;
use rangemap::{RangeMap, RangeSet};

use super::*;
use crate::backlog::{Arrival, Attributes, Backlog, PageTable, SharedPages, StoredBacklog, live_bodies};
use crate::counts::{Counts, StoredCounts};
use crate::ranges::{ALL, count, within};
use crate::schedule::Schedule;
use crate::seq_set::{SeqSet, StoredSet};

const VERSIONS: [ClusterVersion; 2] = [ClusterVersion::FIRST, ClusterVersion::SECOND];

/// Mostly short and near the edges of blocks, so that bitmaps come, fill and go.
fn ranges() -> impl Strategy<Value = Range<Seq>> {
    let start = prop_oneof![3900..4300u64, 8100..8300u64, 0..13_000u64];
    (start, prop_oneof![40 => 1..3u64, 4 => 1..200u64, 1 => 1..9000u64])
        .prop_map(|(start, length)| start..start + length)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn a_set_has_what_ranges_would(changes in prop::collection::vec((ranges(), any::<bool>()), 600), other in prop::collection::vec(ranges(), 90)) {
        let (mut set, mut plain) = (SeqSet::default(), RangeSet::new());
        for (range, adds) in changes {
            let bounds = range.start.saturating_sub(70)..range.end + 70;
            if adds { (set.insert(range.clone()), plain.insert(range)) } else { (set.remove(range.clone()), plain.remove(range)) };
            prop_assert!(set.within(bounds.clone()).eq(within(&plain, &bounds)));
            prop_assert!(set.gaps(bounds.clone()).eq(plain.gaps(&bounds)));
            prop_assert_eq!(set.count(), count(plain.iter()));
        }
        for version in VERSIONS {
            prop_assert_eq!(&copied(&StoredSet::new(&set, version)).set, &set);
        }
        set.subtract(&other.iter().cloned().collect());
        other.into_iter().for_each(|range| plain.remove(range));
        prop_assert!(set.iter().eq(plain.iter().cloned()) && set.count() == count(plain.iter()));
    }

    #[test]
    fn counts_are_what_a_map_would_have(changes in prop::collection::vec((ranges(), prop::option::of(prop_oneof![0..5u32, Just(u32::MAX)])), 300)) {
        let (mut counts, mut plain) = (Counts::default(), RangeMap::new());
        for (range, count) in changes {
            match count {
                Some(count) => (counts.insert(range.clone(), count), plain.insert(range, count)),
                None => (counts.remove(range.clone()), plain.remove(range)),
            };
        }
        prop_assert!(counts.split(ALL).filter_map(|(part, count)| Some((part, count?))).eq(plain));
        for version in VERSIONS {
            prop_assert_eq!(&copied(&StoredCounts::<true>::new(&counts, version)).counts, &counts);
            prop_assert_eq!(&copied(&StoredCounts::<false>::new(&counts, version)).counts, &counts);
        }
    }

    #[test]
    fn a_schedule_has_the_times_that_a_map_would(changes in prop::collection::vec((ranges(), prop::option::weighted(0.7, 0..50u64)), 400)) {
        let (mut schedule, mut plain) = (Schedule::default(), RangeMap::new());
        for (range, time) in changes {
            schedule.remove(&range);
            plain.remove(range.clone());
            time.into_iter().for_each(|time| _ = (schedule.insert(range.clone(), time), plain.insert(range.clone(), time)));
            let first = plain.iter().map(|(part, &time)| (time, part.start)).min();
            prop_assert_eq!(schedule.first().map(|(part, time)| (time, part.start)), first);
        }
        prop_assert_eq!(schedule.messages().count(), count(plain.iter().map(|(part, _)| part)));
        prop_assert_eq!(schedule.within(ALL).collect::<RangeMap<_, _>>(), plain);
        prop_assert_eq!(copied(&schedule), schedule);
    }

    #[test]
    fn a_backlog_knows_each_message_that_is_left(
        runs in prop::collection::vec(prop_oneof![30 => 1..3usize, 1 => 1..300usize], 1500),
        removals in prop::collection::vec((0..9000u64, prop_oneof![1..4u64, 1..400u64]), 150),
    ) {
        let (mut backlog, mut plain, mut removals) = (Backlog::default(), BTreeMap::new(), removals.into_iter());
        for (entry, length) in (0..).zip(runs) {
            // Entries out of order, as an outbox has them.
            let arrival = Arrival { entry: EntryIndex(entry ^ 5), ordinal: entry as u32 % 3, origin: 9, unix_ms: START + entry * 7 };
            let sizes = Vec::from_iter((0..length as u32).map(|at| 10 + at * (entry as u32 % 2)));
            let priorities = Vec::from_iter((0..length).map(|at| ((at * (entry as usize % 3) + 4) % 10) as u8));
            let messages = backlog.push(arrival, Attributes::new(&sizes, &priorities), &mut SharedPages::default());
            plain.extend(messages.zip(0..).map(|(seq, at)| (seq, (Arrival { ordinal: arrival.ordinal + at as u32, ..arrival }, sizes[at], priorities[at]))));
            if entry % 10 == 9 && let Some((start, length)) = removals.next() {
                let span = start % backlog.next()..start % backlog.next() + length;
                prop_assert_eq!(backlog.remove(span.clone()), plain.extract_if(span, |_, _| true).count() as u64);
            }
        }
        prop_assert_eq!(backlog.amount().bytes, plain.values().map(|&(_, size, _)| u64::from(size)).sum::<u64>());
        for (&seq, &known) in &plain {
            let found = (backlog.locate(seq..seq + 1).next().unwrap().1, backlog.sizes(seq..seq + 1).sum());
            prop_assert_eq!((found.0, found.1, backlog.narrow_by_priority(&mut (seq..seq + 1)).unwrap()), known);
        }
        let mut bodies = Vec::from_iter(plain.values().map(|(arrival, ..)| (arrival.entry, arrival.ordinal)));
        bodies.sort_unstable();
        let listed = live_bodies([&backlog, &backlog.clone()].into_iter(), Vec::new()).flat_map(|it| it.ordinals.map(move |at| (it.entry, at))).collect::<Vec<_>>();
        prop_assert_eq!(listed, bodies);

        let [first, second] = VERSIONS.map(|it| copied(&StoredBacklog::new(&backlog, it)).load(&StoredBacklog::priorities(&backlog, it)).unwrap());
        let (mut table, mut second) = (PageTable::default(), second);
        let places = table.add(&backlog);
        PageTable::attach(&copied(&table.pages), &places, &mut second).unwrap();
        prop_assert!(first == backlog && second == backlog);
    }
}
