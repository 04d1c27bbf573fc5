//! The API's promises, one at a time.

use std::sync::mpsc::{self, Receiver};

use moorline_model::EntryIndex;

use super::rig::{GROUP, OTHER, Rig, entry, must_sync};
use crate::error::Result;
use crate::{Config, GroupLog, LogError, OnSynced, SimulatedDisk, Space};

pub fn watched() -> (OnSynced, Receiver<Result<()>>) {
    let (sender, receiver) = mpsc::channel();
    (Box::new(move |outcome| sender.send(outcome).unwrap()), receiver)
}

#[test]
fn an_entry_is_readable_at_once_and_confirmed_only_after_the_sync() {
    let mut rig = Rig::new(1 << 20);
    let (done, outcome) = watched();
    rig.log.append(GROUP, vec![entry(0, &[10])], done);
    assert_eq!(rig.log.cached_entry(GROUP, EntryIndex(0)), Some(entry(0, &[10])));
    assert!(outcome.try_recv().is_err());
    rig.settle();
    outcome.try_recv().unwrap().unwrap();
    assert_eq!(rig.log.cached_entry(GROUP, EntryIndex(0)), Some(entry(0, &[10])));
}

#[test]
fn changes_of_all_groups_share_one_write_and_one_sync() {
    let mut rig = Rig::new(1 << 20);
    let before = rig.disk.operations();
    for index in 0..20 {
        rig.log.append(GROUP, vec![entry(index, &[10_000])], must_sync());
        rig.log.save_vote(OTHER, "vote".into(), must_sync());
    }
    rig.settle();
    assert_eq!((rig.disk.operations() - before, rig.log.status().syncs), (2, 1));
}

#[test]
fn ordinals_count_on_through_the_batches() {
    let mut rig = Rig::new(1 << 20);
    let mut appended = entry(3, &[]);
    appended.batches = [&["a", "b"][..], &[], &["c"]].map(|batch| batch.iter().collect()).into();
    rig.log.append(GROUP, vec![appended.clone()], must_sync());
    rig.settle();
    let rig = rig.rebooted();
    let found = [1, 2, 3].map(|ordinal| rig.log.bodies(GROUP, EntryIndex(3), ordinal).unwrap());
    assert_eq!(found, [Some((0, appended.batches[0].clone())), Some((2, appended.batches[2].clone())), None]);
}

#[test]
fn a_purge_may_pass_the_last_entry_and_never_goes_back() {
    let mut rig = Rig::new(1 << 20);
    rig.fill(GROUP, 0..3, &[10]);
    rig.log.purge(GROUP, EntryIndex(9), "nine".into(), must_sync());
    rig.log.purge(GROUP, EntryIndex(5), "five".into(), must_sync());
    rig.settle();
    let expected = GroupLog { vote: None, purged: Some((EntryIndex(9), "nine".into())), last: None };
    assert_eq!(rig.rebooted().log.group(GROUP), expected);
}

#[test]
fn a_call_that_breaks_the_rules_is_refused_whole_and_the_log_goes_on() {
    let mut rig = Rig::new(1 << 20);
    rig.fill(GROUP, 0..2, &[10]);
    let (first, repeated) = watched();
    rig.log.append(GROUP, vec![entry(2, &[10]), entry(2, &[10])], first);

    rig.fill(GROUP, 2..3, &[20]);
    assert!(matches!(repeated.try_recv(), Ok(Err(LogError::Refused(_)))));
    let rig = rig.rebooted();
    assert_eq!(rig.log.entry(GROUP, EntryIndex(2)).unwrap(), Some(entry(2, &[20])));
}

#[test]
fn a_failed_sync_is_reported_and_never_retried() {
    let mut rig = Rig::new(1 << 20);
    let (report, reported) = mpsc::channel();
    rig.log.on_failure(move |error| report.send(error).unwrap());
    rig.disk.cut_power_after(1);
    for index in 0..2 {
        let (done, outcome) = watched();
        rig.log.append(GROUP, vec![entry(index, &[10])], done);
        rig.settle();
        // A second attempt would have failed at its write.
        assert!(matches!(outcome.try_recv(), Ok(Err(LogError::Io { action: "sync", .. }))));
    }
    assert!(reported.try_recv().unwrap().to_string().starts_with("cannot sync simulated/0000000001.segment"));

    let (report, reported) = mpsc::channel();
    rig.log.on_failure(move |error| report.send(error).unwrap());
    assert!(reported.try_recv().is_ok(), "a late handler is told at once");
}

#[test]
fn a_backlog_of_one_message_entries_is_read_ahead() {
    let mut rig = Rig::new(1 << 20);
    rig.log.append(GROUP, (0..5000).map(|index| entry(index, &[100])).collect(), must_sync());
    rig.compact(GROUP, 4999, (0..5000).map(|index| (index, 0..1)));
    let rig = rig.rebooted();
    let missing = (0..5000).map(EntryIndex).filter(|&index| rig.log.cached_bodies(GROUP, index, 0).is_none());
    assert_eq!(missing.inspect(|&index| assert!(rig.log.bodies(GROUP, index, 0).unwrap().is_some())).count(), 3);
}

#[test]
fn the_cache_keeps_the_newest_entries_within_its_bound_and_a_purge_empties_it() {
    let config = Config { cache_bytes: 50_000, ..Config::default() };
    let mut rig = Rig::open(&SimulatedDisk::default(), &config).unwrap();
    rig.fill(GROUP, 0..20, &[10_000]);
    let cached = |rig: &Rig| -> Vec<_> {
        (0..20).filter(|&index| rig.log.cached_bodies(GROUP, EntryIndex(index), 0).is_some()).collect()
    };
    assert_eq!(cached(&rig), [16, 17, 18, 19]);
    rig.compact(GROUP, 18, (0..20).map(|index| (index, 0..1)));
    assert_eq!(cached(&rig), [19]);
}

#[test]
fn a_filling_volume_turns_low_then_critical_and_recovers_when_drained() {
    let disk = SimulatedDisk::default();
    disk.set_capacity(16 << 20);
    let mut rig = Rig::open(&disk, &Config::default()).unwrap();
    let mut seen = vec![rig.log.status().space];
    for index in 0..13 {
        rig.fill(GROUP, index..index + 1, &[1 << 20]);
        seen.push(rig.log.status().space);
    }
    rig.compact(GROUP, 12, []);
    seen.push(rig.log.status().space);
    seen.dedup();
    assert_eq!(seen, [Space::Plenty, Space::Low, Space::Critical, Space::Plenty]);
}
