//! What a scan of every byte makes of cold segments.

use std::fs;

use moorline_model::EntryIndex;

use super::cold_segments::{STREAM, begin_long_copy, new_rig, trickle};
use super::rig::{Rig, read_file};
use crate::rescue::ScannedLog;
use crate::{Disk, SimulatedDisk};

/// Scans a copy of the disk, in which `change` may alter a file or, by returning false, drop it.
fn scan(disk: &SimulatedDisk, name: &str, change: impl Fn(&mut Vec<u8>) -> bool) -> ScannedLog {
    let folder = tempfile::tempdir().unwrap();
    for file in disk.list().unwrap() {
        let mut content = read_file(disk, &file);
        if file != name || change(&mut content) {
            fs::write(folder.path().join(file), content).unwrap();
        }
    }
    ScannedLog::read(folder.path(), &mut |_, _| {}).unwrap()
}

fn damaged_files(log: &ScannedLog) -> Vec<&str> {
    log.damage.iter().map(|damage| &*damage.file).collect()
}

fn kept_bodies(log: &ScannedLog) -> usize {
    (0..100).filter(|&index| log.groups[&STREAM].has_body(EntryIndex(index), 0)).count()
}

#[test]
fn a_power_cut_during_a_copy_leaves_no_damage() {
    for cut in 0.. {
        let mut rig = new_rig();
        begin_long_copy(&mut rig);
        let before = rig.disk.operations();
        rig.disk.cut_power_after(cut);
        rig.settle();
        let is_finished = rig.disk.operations() < before + cut;
        let disk = rig.disk.reboot(cut);
        let log = scan(&disk, "", |_| true);
        let in_cold = |file: &&str| disk.list().unwrap().iter().rfind(|it| it.ends_with(".segment")).unwrap() != file;
        let damaged: Vec<_> = damaged_files(&log).into_iter().filter(in_cold).collect();
        assert_eq!((damaged, kept_bodies(&log)), (vec![], 100), "cut {cut}");
        let rig = Rig::open(&disk, &rig.config).unwrap();
        let torn = disk.list().unwrap().into_iter().filter(|name| name.starts_with("torn."));
        let torn_bytes: u64 = torn.map(|name| read_file(&disk, &name).len() as u64).sum();
        assert_eq!(rig.log.status().disk_bytes, rig.folder_bytes() - torn_bytes, "cut {cut}");
        if is_finished {
            break;
        }
    }
}

#[test]
fn damage_to_a_cold_segment_is_found_whether_or_not_the_manifest_lists_it_yet() {
    let mut rig = new_rig();
    begin_long_copy(&mut rig);
    rig.settle();
    let name = &rig.cold_segments()[0];
    for is_listed in [false, true] {
        if is_listed {
            trickle(&mut rig, 100..105, 0);
        }
        let manifest = rig.writer.shared.folder.read_manifest().unwrap();
        assert_eq!(manifest.sealed.contains_key(&name[..10].parse().unwrap()), is_listed);
        let changes: [fn(&mut Vec<u8>) -> bool; 3] = [
            |_| false,
            |content| {
                content.truncate(24);
                true
            },
            |content| {
                content[2000] ^= 1;
                true
            },
        ];
        for change in changes {
            let log = scan(&rig.disk, name, change);
            assert_eq!(damaged_files(&log), [name]);
            assert!(kept_bodies(&log) < 100);
        }
        assert_eq!(kept_bodies(&scan(&rig.disk, "manifest", |_| false)), 100);
    }
}
