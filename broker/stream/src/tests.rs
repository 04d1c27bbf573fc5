use std::collections::BTreeMap;

use moorline_model::{Bodies, EntryIndex, Offset, ReaderName, Retention};
use proptest::prelude::*;

use crate::limits::{COMPACTION_DUE_RUNS, NAMED_READERS};
use crate::{Compaction, NamedReader, Progress, Query, ReaderCommand, Seek, Stream};

/// A stream with the log that holds its bodies, and the plain list of all that was appended.
#[derive(Default)]
struct Rig {
    stream: Stream,
    log: BTreeMap<EntryIndex, Bodies>,
    appended: Vec<(Vec<u8>, u64)>,
    unix_ms: u64,
}

impl Rig {
    fn keeping(max_age_ms: Option<u64>, max_bytes: Option<u64>) -> Self {
        let mut rig = Self::default();
        rig.stream.set_retention(Retention { max_age_ms, max_bytes }, 0);
        rig
    }

    fn write(&mut self, bodies: Bodies) -> EntryIndex {
        let entry = EntryIndex(self.log.len() as u64);
        self.log.insert(entry, bodies);
        entry
    }

    fn append(&mut self, count: usize, size: usize) {
        let messages = Vec::from_iter((self.appended.len()..).take(count).map(|n| format!("{n:size$}").into_bytes()));
        let bodies = Bodies::from_iter(&messages);
        let sizes = Vec::from_iter(bodies.sizes());
        let entry = self.write(bodies);
        self.stream.append(entry, 0, &sizes, self.unix_ms);
        self.stream.trim(self.unix_ms);
        self.appended.extend(messages.into_iter().map(|message| (message, self.unix_ms)));
    }

    fn append_singly(&mut self, count: usize) {
        for _ in 0..count {
            self.unix_ms += 1;
            self.append(1, 10);
        }
    }

    fn propose_compaction(&self) -> Option<(Compaction, Bodies)> {
        let plan = self.stream.plan_compaction(COMPACTION_DUE_RUNS)?;
        let messages = plan.sources().flat_map(|run| run.bodies().ordinals.map(|at| self.log[&run.entry].get(at)));
        let messages = Bodies::from_iter(messages);
        Some(plan.finish(&messages))
    }

    fn apply(&mut self, (compaction, bodies): (Compaction, Bodies)) {
        assert!(compaction.fits(&bodies));
        let entry = self.write(bodies);
        self.stream.compact(&compaction, entry, 0);
    }

    fn compact(&mut self) {
        while let Some(proposal) = self.propose_compaction() {
            self.apply(proposal);
        }
    }

    /// Every kept message has its offset, its body and its time, and the sums agree.
    fn check(&self) {
        let (extent, mut read) = (self.stream.extent(), Vec::new());
        for run in self.stream.runs() {
            assert_eq!(run.first, extent.first + read.len() as u64);
            let bodies = &self.log[&run.entry];
            let times = run.times(run.time_table().map(|at| bodies.get(at)));
            read.extend(run.offsets().map(|offset| bodies.get(run.ordinal_of(offset)).to_vec()).zip(times));
        }
        assert!(read == self.appended[extent.first as usize..]);
        assert_eq!((extent.end, self.stream.messages()), (self.appended.len() as u64, read.len() as u64));
        assert_eq!(self.stream.bytes(), read.iter().map(|(message, _)| message.len() as u64).sum::<u64>());
    }

    fn reader(&self, name: &str) -> Option<NamedReader> {
        self.stream.page(&Query { seek: Seek::Nothing, reader: Some(named(name)) }).reader
    }

    fn open(&mut self, name: &str, token: u64, position: Offset) -> Option<NamedReader> {
        self.stream.change_reader(&ReaderCommand::Open { name: named(name), token, position, from_oldest: false }, 0);
        self.reader(name)
    }

    fn store(&mut self, epoch: u64, position: Offset) {
        self.stream.change_reader(&ReaderCommand::Store { epoch, position }, 0);
    }
}

fn named(name: &str) -> ReaderName {
    ReaderName { name: name.to_owned(), client_id: None }
}

#[test]
fn messages_that_came_one_at_a_time_take_one_row_for_a_thousand() {
    let mut rig = Rig::default();
    for _ in 0..20 {
        rig.append_singly(COMPACTION_DUE_RUNS);
        rig.compact();
    }
    assert_eq!(rig.stream.runs().count(), 20);
    rig.check();
}

#[test]
fn large_runs_are_never_written_again() {
    let mut rig = Rig::default();
    rig.append_singly(1);
    (0..COMPACTION_DUE_RUNS).for_each(|_| rig.append(1, 65_535));
    (0..4).for_each(|_| rig.append(600, 10));
    let before = Vec::from_iter(rig.stream.runs_from(Seek::Offset(1025)).copied());
    rig.compact();
    assert_eq!(Vec::from_iter(rig.stream.runs_from(Seek::Offset(1025)).copied()), before);
    rig.check();
}

#[test]
fn a_compaction_that_is_repeated_or_overtaken_by_retention_changes_no_message() {
    let mut rig = Rig::keeping(Some(5000), None);
    rig.append_singly(3000);
    let proposal = rig.propose_compaction().unwrap();
    rig.stream.trim(5500);
    rig.apply(proposal.clone());
    assert_eq!(rig.stream.extent().first, 500);
    let once = rig.stream.clone();
    rig.apply(proposal);
    assert_eq!(rig.stream, once);
    rig.check();
}

#[test]
fn max_bytes_is_kept_to_within_a_sixteenth_even_for_one_large_batch() {
    let mut rig = Rig::keeping(None, Some(16_000));
    rig.append(10_007, 10);
    assert!((15_000..=16_000).contains(&rig.stream.bytes()), "{}", rig.stream.bytes());
    rig.append(1, 20_000);
    assert_eq!(rig.stream.messages(), 1);
    rig.check();
}

#[test]
fn a_new_max_bytes_drops_no_large_run_until_later_messages_fill_the_limit() {
    let mut rig = Rig::default();
    (0..3).for_each(|_| rig.append(1000, 10));
    rig.append(100, 10);
    rig.stream.set_retention(Retention { max_age_ms: None, max_bytes: Some(8000) }, 0);
    assert_eq!(rig.stream.bytes(), 11_000);
    rig.append(650, 10);
    assert_eq!(rig.stream.bytes(), 7500);
}

#[test]
fn a_stream_that_has_aged_out_keeps_its_next_offset() {
    let mut rig = Rig::keeping(Some(100), None);
    rig.append(5, 10);
    assert!(!rig.stream.is_trim_due(99) && rig.stream.is_trim_due(100));
    rig.stream.trim(100);
    let extent = rig.stream.extent();
    assert_eq!((extent.first, extent.end, extent.last(), extent.missed(2), extent.lag(2)), (5, 5, None, 3, 0));
}

#[test]
fn times_never_fall_when_a_leader_has_a_slower_clock() {
    let mut stream = Stream::default();
    stream.append(EntryIndex(1), 0, &[1], 500);
    stream.append(EntryIndex(2), 0, &[1], 400);
    assert_eq!(Vec::from_iter(stream.runs().map(|run| run.first_unix_ms)), [500, 500]);
}

#[test]
fn a_named_reader_resumes_and_its_earlier_link_can_no_longer_store() {
    let mut rig = Rig::default();
    rig.append(100, 10);
    let first = rig.open("r", 1, 10).unwrap();
    rig.store(first.epoch, 40);
    rig.store(first.epoch, 30);
    assert_eq!(rig.open("r", 1, 10).map(|again| again.epoch), Some(first.epoch));
    let second = rig.open("r", 2, 0).unwrap();
    rig.store(first.epoch, 90);
    assert_eq!((second.position, second.holder, rig.reader("r")), (40, 2, Some(second)));
    assert_eq!(rig.stream.extent().most_lag, 60);
}

#[test]
fn a_move_outlasts_stores_that_were_on_their_way_and_is_not_made_twice() {
    let mut rig = Rig::default();
    rig.append(100, 10);
    let opened = rig.open("r", 1, 50).unwrap();
    let rewind = ReaderCommand::Move { name: named("r"), token: 7, position: 5, from_oldest: false };
    rig.stream.change_reader(&rewind, 0);
    rig.store(opened.epoch, 60);
    let moved = rig.reader("r").unwrap();
    assert_eq!((moved.position, moved.holder), (5, 1));
    rig.store(moved.epoch, 20);
    rig.stream.change_reader(&rewind, 0);
    assert_eq!(rig.reader("r").unwrap().position, 20);
}

#[test]
fn a_reader_that_was_told_of_a_loss_follows_the_oldest_message_until_it_has_read_on() {
    let mut rig = Rig::keeping(None, Some(1000));
    let epoch = rig.open("r", 1, 0).unwrap().epoch;
    rig.append_singly(150);
    rig.stream.change_reader(&ReaderCommand::Overtaken { epoch }, 0);
    rig.append_singly(50);
    let again = rig.open("r", 2, 0).unwrap();
    assert_eq!((again.position, again.from_oldest), (50, true));
    rig.store(again.epoch, 99);
    assert!(rig.reader("r").unwrap().from_oldest);
    rig.store(again.epoch, 101);
    assert!(!rig.reader("r").unwrap().from_oldest);
}

#[test]
fn named_readers_are_bounded_and_a_deleted_one_makes_room() {
    let mut rig = Rig::default();
    (0..NAMED_READERS).for_each(|n| assert!(rig.open(&n.to_string(), 1, 0).is_some()));
    assert_eq!(rig.open("more", 1, 0), None);
    rig.stream.change_reader(&ReaderCommand::Delete { name: named("0") }, 0);
    assert!(rig.open("more", 1, 0).is_some());
}

#[test]
fn the_position_is_the_first_offset_that_is_not_acknowledged() {
    let mut progress = Progress::new(10);
    progress.await_outcome(10..20);
    progress.pass(25);
    progress.acknowledge(12..20);
    assert_eq!(progress.position(), 10);
    assert!(progress.give_back(11..15));
    progress.acknowledge(10..11);
    assert_eq!((progress.position(), progress.due()), (11, (11..12, true)));
    progress.await_outcome(11..12);
    progress.pass(12);
    assert_eq!((progress.position(), progress.due()), (11, (25..Offset::MAX, false)));
    progress.acknowledge(11..12);
    assert_eq!(progress.position(), 25);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn seeks_and_snapshots_agree_with_a_plain_list(
        max_age_ms in proptest::option::of(1..20_000u64),
        max_bytes in proptest::option::of(1..400_000u64),
        steps in proptest::collection::vec((1..700usize, 1..5000usize, any::<bool>()), 1..8),
        sought in 0..1000u64,
    ) {
        let mut rig = Rig::keeping(max_age_ms, max_bytes);
        for (singles, batch, compacts) in steps {
            rig.append_singly(singles);
            rig.append(batch, 10);
            if compacts {
                rig.compact();
            }
        }
        rig.check();
        let extent = rig.stream.extent();
        let offset = extent.first + (extent.end - extent.first) * sought / 1000;
        prop_assert!(rig.stream.runs_from(Seek::Offset(offset)).next().unwrap().offsets().contains(&offset));
        let unix_ms = rig.appended[offset as usize].1;
        let earliest = extent.first.max(rig.appended.partition_point(|(_, at)| *at < unix_ms) as u64);
        prop_assert!(rig.stream.runs_from(Seek::Time(unix_ms)).next().unwrap().offsets().contains(&earliest));
        let stored = rmp_serde::to_vec_named(&rig.stream).unwrap();
        prop_assert_eq!(rmp_serde::from_slice::<Stream>(&stored).unwrap(), rig.stream);
    }
}
