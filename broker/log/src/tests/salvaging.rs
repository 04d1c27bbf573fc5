//! Marking a damaged folder, and setting it aside.

use std::collections::BTreeMap;

use moorline_model::EntryIndex;

use super::rig::{GROUP, Rig, read_file, write_at, write_file};
use crate::{Disk, Salvage, SimulatedDisk};

fn files(disk: &SimulatedDisk, prefix: &str) -> BTreeMap<String, Vec<u8>> {
    let content = |name: &String| Some((name.strip_prefix(prefix)?.into(), read_file(disk, name)));
    disk.list().unwrap().iter().filter_map(content).collect()
}

fn used() -> Rig {
    let mut rig = Rig::new(1000);
    rig.fill(GROUP, 0..9, &[400]);
    rig.rebooted()
}

#[test]
fn damage_that_a_read_finds_is_remembered_after_a_power_cut() {
    let rig = used();
    assert!(!rig.disk.is_marked_damaged().unwrap());
    write_at(&rig.disk, "0000000001.segment", 200, b"?");
    assert!(rig.log.entry(GROUP, EntryIndex(0)).unwrap_err().is_damage());
    assert!(rig.disk.reboot(0).is_marked_damaged().unwrap());
}

#[test]
fn setting_aside_keeps_every_file_and_opens_empty_wherever_the_power_is_cut() {
    for cut in 0.. {
        let rig = used();
        let before = files(&rig.disk, "");
        write_file(&rig.disk, "set-aside.0000000099.segment", b"from an earlier time");
        rig.disk.mark_damaged().unwrap();
        rig.disk.cut_power_after(cut);
        let finished = rig.disk.set_aside().is_ok();
        let disk = rig.disk.reboot(cut);
        if disk.is_marked_damaged().unwrap() {
            assert!(!finished);
            disk.set_aside().unwrap();
        }
        assert_eq!(files(&disk, "set-aside."), before, "cut {cut}");

        let empty = Rig::open(&disk, &rig.config).unwrap();
        assert_eq!(empty.log.groups(), []);
        assert_ne!(empty.log.node_id(), rig.log.node_id());
        disk.discard_set_aside().unwrap();
        assert_eq!(disk.list().unwrap(), ["0000000001.segment", "manifest"]);
        if finished {
            break;
        }
    }
}
