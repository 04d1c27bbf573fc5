//! Cuts the power at every operation on the disk. `MOORLINE_LOG_SEEDS` sets how many workloads are tried.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use moorline_model::{ClusterVersion, EntryIndex};

use super::model::Model;
use super::rig::{GROUP, Rig, entry, read_file, records};
use super::workload::{CONFIG, History, Workload};
use crate::format::Record;
use crate::{Disk, SimulatedDisk};

const STEPS: usize = 260;
const STEPS_WITH_COLD_SEGMENTS: usize = 600;
const STEPS_AFTER_RECOVERY: usize = 25;

fn seeds() -> Range<u64> {
    0..std::env::var("MOORLINE_LOG_SEEDS").map_or(4, |seeds| seeds.parse().expect("a number of seeds"))
}

/// Two seeds in four stay at the first version. The others use cold segments, which take longer to come about.
fn start(disk: &SimulatedDisk, seed: u64) -> Option<(Rig, usize)> {
    let rig = Rig::open(disk, &CONFIG).ok()?;
    Some(if seed % 4 < 2 { (rig, STEPS) } else { (rig.at_newest_version(), STEPS_WITH_COLD_SEGMENTS) })
}

/// Opens an empty disk and works on it until it fails.
fn run(disk: &SimulatedDisk, seed: u64) -> History {
    let mut workload = Workload::new(seed, Model::default());
    if let Some((mut rig, steps)) = start(disk, seed) {
        workload.run(&mut rig, steps);
    }
    workload.history
}

fn at_every_operation(
    seed: u64,
    new_disk: impl Fn() -> SimulatedDisk,
    check: impl Fn(&SimulatedDisk, &History, u64) -> Result<(), String>,
) -> Result<(), String> {
    let uncut = new_disk();
    run(&uncut, seed);
    (0..=uncut.operations()).try_for_each(|cut| {
        let disk = new_disk();
        disk.cut_power_after(cut);
        let history = run(&disk, seed);
        assert_eq!(disk.operations(), cut, "the run is repeatable");
        check(&disk, &history, seed << 32 | cut).map_err(|fault| format!("seed {seed}, cut {cut}: {fault}"))
    })
}

fn recover(disk: &SimulatedDisk, history: &History) -> Result<(Rig, Model), String> {
    let rig = Rig::open(disk, &CONFIG).map_err(|error| error.to_string())?;
    let model = history.check_recovered(&rig.log)?;
    Ok((rig, model))
}

/// Recovers, works on, and loses power once more.
fn goes_on(disk: &SimulatedDisk, history: &History, reboot_seed: u64) -> Result<(), String> {
    let (mut rig, model) = recover(disk, history)?;
    let mut workload = Workload::new(reboot_seed, model);
    workload.run(&mut rig, reboot_seed as usize % STEPS_AFTER_RECOVERY);
    recover(&rig.disk.reboot(reboot_seed), &workload.history).map(drop)
}

#[test]
fn a_power_cut_at_any_operation_loses_nothing_confirmed() {
    let reboot =
        |disk: &SimulatedDisk, history: &History, reboot_seed| goes_on(&disk.reboot(reboot_seed), history, reboot_seed);
    for seed in seeds() {
        at_every_operation(seed, SimulatedDisk::default, reboot).unwrap();
    }
}

#[test]
fn a_second_power_cut_at_any_operation_of_recovery_loses_nothing_confirmed() {
    let cut_recovery = |disk: &SimulatedDisk, history: &History, reboot_seed| {
        for cut in 0.. {
            let disk = if reboot_seed % 3 == 0 { disk.restart_process() } else { disk.reboot(reboot_seed) };
            disk.cut_power_after(cut);
            let finished = Rig::open(&disk, &CONFIG).is_ok();
            assert!(finished || disk.list().is_err(), "only the power cut stops recovery");
            recover(&disk.reboot(reboot_seed + cut), history)?;
            if finished {
                break;
            }
        }
        Ok(())
    };
    for seed in seeds().step_by(2) {
        at_every_operation(seed, SimulatedDisk::default, cut_recovery).unwrap();
    }
}

#[test]
fn what_recovery_finds_after_a_kill_or_a_failed_sync_survives_a_power_cut() {
    let kill_then_cut =
        |disk: &SimulatedDisk, history: &History, reboot_seed| goes_on(&disk.restart_process(), history, reboot_seed);
    for seed in seeds() {
        at_every_operation(seed, SimulatedDisk::default, kill_then_cut).unwrap();
    }
}

#[test]
fn the_checker_trips_when_syncs_store_nothing() {
    let lying_disk = || {
        let disk = SimulatedDisk::default();
        disk.ignore_syncs();
        disk
    };
    // A log that refuses to open does not count here: the comparison with the model must be what notices.
    let compare =
        |disk: &SimulatedDisk, history: &History, reboot_seed| match Rig::open(&disk.reboot(reboot_seed), &CONFIG) {
            Ok(rig) => history.check_recovered(&rig.log).map(drop),
            Err(_) => Ok(()),
        };
    let fault = at_every_operation(0, lying_disk, compare).unwrap_err();
    assert!(fault.contains("after call"), "{fault}");
}

#[test]
fn reads_agree_with_the_model_while_changes_are_unsynced_and_bodies_move() {
    for seed in seeds() {
        let (mut rig, _) = start(&SimulatedDisk::default(), seed).unwrap();
        let mut workload = Workload::new(seed, Model::default());
        for round in 0..300 {
            workload.run(&mut rig, 4);
            workload.history.latest.check(&rig.log).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
            if round % 50 == 49 {
                rig.idle_without_spares();
                let counted_bytes = rig.log.status().disk_bytes;
                rig = rig.rebooted();
                assert_eq!(counted_bytes, rig.folder_bytes());
                workload.abandon_transfer();
            }
        }
    }
}

#[test]
fn the_workload_writes_every_kind_of_record_and_deletes_from_the_middle() {
    let (mut kinds, mut gap) = (HashSet::new(), false);
    let mut rig = Rig::open(&SimulatedDisk::default(), &CONFIG).unwrap();
    let mut workload = Workload::new(0, Model::default());
    for _ in 0..STEPS {
        workload.run(&mut rig, 1);
        let numbers: BTreeSet<u32> = rig.segments().iter().map(|name| name[..10].parse().unwrap()).collect();
        gap |= numbers.last().unwrap() - numbers.first().unwrap() >= numbers.len() as u32;
        for name in rig.segments() {
            kinds.extend(records(&read_file(&rig.disk, &name)).iter().map(std::mem::discriminant));
        }
    }
    assert_eq!((kinds.len(), gap), (8, true));
}

#[test]
fn the_default_workloads_write_over_spares() {
    for seed in [0, 1] {
        let mut rig = Rig::open(&SimulatedDisk::default(), &CONFIG).unwrap();
        let (mut workload, mut reused) = (Workload::new(seed, Model::default()), BTreeSet::new());
        for _ in 0..STEPS {
            workload.run(&mut rig, 1);
            reused.extend(rig.has_stale_end().then(|| rig.segments().pop()));
        }
        assert!(reused.len() > 1, "seed {seed}: {reused:?}");
    }
}

#[test]
fn the_default_workloads_begin_and_extend_cold_segments_in_several_steps() {
    let mut was_extended = false;
    for seed in [2, 3] {
        let (mut rig, steps) = start(&SimulatedDisk::default(), seed).unwrap();
        let mut workload = Workload::new(seed, Model::default());
        let (mut summaries, mut was_unfinished) = (BTreeMap::new(), false);
        for _ in 0..steps {
            workload.run(&mut rig, 1);
            for name in rig.cold_segments() {
                let records = records(&read_file(&rig.disk, &name));
                let is_summary = |record: &&Record| matches!(record, Record::Summary { .. });
                was_unfinished |= records.last().filter(is_summary).is_none();
                summaries.insert(name, records.iter().filter(is_summary).count());
            }
        }
        was_extended |= summaries.values().any(|&count| count > 1);
        assert!(summaries.len() > 1 && was_unfinished, "seed {seed}: {summaries:?}");
    }
    assert!(was_extended);
}

#[test]
fn the_default_workloads_make_every_kind_of_call() {
    let histories = [0, 1].map(|seed| run(&SimulatedDisk::default(), seed));
    let kinds: HashSet<_> = histories.iter().flat_map(History::operations).map(std::mem::discriminant).collect();
    assert_eq!(kinds.len(), 8);
}

#[test]
fn no_change_is_found_in_a_folder_that_does_not_yet_say_which_version_it_needs() {
    let mut seen = BTreeSet::new();
    for (operations, seed) in (0..12).flat_map(|operations| (0..8).map(move |seed| (operations, seed))) {
        let mut rig = Rig::new(1 << 20);
        rig.fill(GROUP, 0..1, &[10]);
        rig.disk.cut_power_after(operations);
        rig.log.require_version(ClusterVersion::NEWEST);
        rig.log.append(GROUP, vec![entry(1, &[10])], Box::new(drop));
        rig.settle();
        let log = Rig::open(&rig.disk.reboot(seed), &rig.config).unwrap().log;
        seen.insert((log.version(), log.group(GROUP).last.unwrap()));
    }
    let (old, new) = (ClusterVersion::FIRST, ClusterVersion::NEWEST);
    assert_eq!(seen, [(old, EntryIndex(0)), (new, EntryIndex(0)), (new, EntryIndex(1))].into());
}
