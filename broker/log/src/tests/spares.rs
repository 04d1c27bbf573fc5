use std::fs;

use moorline_model::EntryIndex;

use super::rig::{GROUP, Rig, body, entry, must_sync, ranges, read_file, write_at};
use crate::limits::{MAX_SPARES, RESERVE_BYTES};
use crate::rescue::ScannedLog;
use crate::{Config, Disk, LogError, SimulatedDisk};

const SEGMENT_BYTES: u64 = 10_000;
const WRITTEN: u64 = 100;

/// Fills ten segments and lets go of them all, with no time passing.
fn flow(rig: &mut Rig) {
    rig.fill(GROUP, 0..WRITTEN, &[1000]);
    rig.log.save_snapshot(GROUP, "".into(), ranges([]), must_sync());
    rig.log.purge(GROUP, EntryIndex(WRITTEN - 1), "".into(), must_sync());
    rig.settle();
}

/// With the index of the last entry. The active segment holds that and two more.
fn over_a_spare() -> (Rig, u64) {
    let mut rig = Rig::new(SEGMENT_BYTES);
    flow(&mut rig);
    rig.fill(GROUP, WRITTEN..WRITTEN + 1, &[SEGMENT_BYTES as usize]);
    rig.fill(GROUP, WRITTEN + 1..WRITTEN + 4, &[100]);
    assert!(rig.has_stale_end());
    (rig, WRITTEN + 3)
}

fn corrupted(rig: &Rig, index: u64) -> SimulatedDisk {
    let (disk, body) = (rig.disk.restart_process(), body(index, 0, 100));
    let name = disk.list().unwrap().into_iter().rfind(|name| name.ends_with(".segment")).unwrap();
    let position = read_file(&disk, &name).windows(body.len()).position(|window| window == body).unwrap();
    write_at(&disk, &name, position, b"?");
    disk
}

fn inspect(disk: &SimulatedDisk) -> ScannedLog {
    let folder = tempfile::tempdir().unwrap();
    disk.list().unwrap().iter().for_each(|name| fs::write(folder.path().join(name), read_file(disk, name)).unwrap());
    ScannedLog::read(folder.path(), &mut |_, _| {}).unwrap()
}

#[test]
fn a_busy_log_keeps_a_few_spares_and_a_calm_or_restarted_one_none() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    flow(&mut rig);
    assert_eq!(rig.spares(), MAX_SPARES);
    assert!(rig.log.status().disk_bytes > MAX_SPARES as u64 * SEGMENT_BYTES);
    rig.idle();
    assert_eq!((rig.spares(), rig.log.status().disk_bytes), (0, rig.folder_bytes()));
    assert_eq!(over_a_spare().0.rebooted().spares(), 0);
}

#[test]
fn a_spare_that_gets_no_batch_is_trimmed_too() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    flow(&mut rig);
    rig.fill(GROUP, WRITTEN..WRITTEN + 1, &[SEGMENT_BYTES as usize]);
    assert!(rig.has_stale_end());
    rig.idle();
    assert_eq!(rig.log.status().disk_bytes, rig.folder_bytes());
}

#[test]
fn deleting_the_spares_by_hand_does_no_harm() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    flow(&mut rig);
    let spares = rig.disk.list().unwrap().into_iter().filter(|name| name.ends_with(".spare"));
    spares.for_each(|name| rig.disk.remove(&name).unwrap());
    rig.fill(GROUP, WRITTEN..WRITTEN + 1, &[SEGMENT_BYTES as usize]);
    rig.idle();
    rig.fill(GROUP, WRITTEN + 1..WRITTEN + 2, &[100]);
    assert_eq!(rig.rebooted().body(GROUP, WRITTEN + 1, 0), Some(body(WRITTEN + 1, 0, 100)));
}

#[test]
fn a_volume_that_is_short_of_room_gets_its_space_back_at_once() {
    let disk = SimulatedDisk::default();
    disk.set_capacity(RESERVE_BYTES.start() + 7 * SEGMENT_BYTES);
    let mut rig = Rig::open(&disk, &Config { segment_bytes: SEGMENT_BYTES, ..Config::default() }).unwrap();
    flow(&mut rig);
    assert_eq!(rig.spares(), 0);
}

#[test]
fn what_a_spare_held_is_neither_data_nor_damage() {
    let (rig, last) = over_a_spare();
    let remains = inspect(&rig.disk);
    assert!(remains.damage.is_empty() && remains.torn.is_none());
    let rig = rig.rebooted();
    assert_eq!(rig.log.group(GROUP).last, Some(EntryIndex(last)));
    assert_eq!((rig.body(GROUP, last, 0), rig.has_stale_end()), (Some(body(last, 0, 100)), false));
}

#[test]
fn over_a_spare_damage_is_still_told_from_a_torn_write() {
    let (rig, last) = over_a_spare();
    let (damaged, torn) = (corrupted(&rig, last - 1), corrupted(&rig, last));
    assert_eq!((inspect(&damaged).damage.len(), inspect(&torn).damage.len()), (1, 0));
    assert!(inspect(&torn).torn.is_some_and(|torn| torn.length < 200));
    assert!(matches!(Rig::open(&damaged, &rig.config), Err(LogError::Damaged { .. })));
    assert_eq!(Rig::open(&torn, &rig.config).unwrap().log.group(GROUP).last, Some(EntryIndex(last - 1)));
}

#[test]
fn a_roll_onto_a_spare_that_is_cut_short_leaves_no_damage() {
    for cut in 0.. {
        let (mut rig, last) = over_a_spare();
        rig.disk.cut_power_after(cut);
        rig.log.append(GROUP, vec![entry(last + 1, &[SEGMENT_BYTES as usize])], Box::new(drop));
        rig.writer.step();
        let is_done = rig.disk.list().is_ok();
        let disk = rig.disk.restart_process();
        assert!(inspect(&disk).damage.is_empty(), "cut {cut}");
        assert_eq!(Rig::open(&disk, &rig.config).unwrap().body(GROUP, last, 0), Some(body(last, 0, 100)));
        if is_done {
            return assert!(cut > 8, "the roll took only {cut} operations");
        }
    }
}
