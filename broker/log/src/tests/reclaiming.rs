use moorline_model::EntryIndex;

use super::rig::{GROUP, OTHER, Rig, body, entry, must_sync, ranges};
use crate::limits::COPY_STEP_BYTES;

const SEGMENT_BYTES: u64 = 100_000;

#[test]
fn an_emptied_log_shrinks_and_keeps_its_votes_and_snapshots() {
    let mut rig = Rig::new(64 << 20);
    rig.log.save_vote(OTHER, "vote".into(), must_sync());
    rig.compact(OTHER, 0, []);
    rig.fill(GROUP, 0..30, &[100_000]);
    rig.compact(GROUP, 29, []);
    assert!(rig.folder_bytes() < 1000, "{}", rig.folder_bytes());
    let rig = rig.rebooted();
    assert_eq!(rig.log.group(OTHER).vote.unwrap(), "vote");
    assert_eq!(rig.log.snapshot(OTHER).unwrap().unwrap(), "snapshot 0");
    assert_eq!(rig.log.snapshot(GROUP).unwrap().unwrap(), "snapshot 29");
}

#[test]
fn a_dense_backlog_is_written_once_even_while_it_drains() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    rig.fill(GROUP, 0..100, &[1000; 10]);
    let written = rig.log.status().written_bytes;
    for consumed in (0..=100).step_by(4) {
        rig.compact(GROUP, 99, (consumed..100).map(|index| (index, 0..10)));
    }
    let more = rig.log.status().written_bytes - written;
    assert!(more < 10_000, "{more} bytes are more than the snapshots take");
    assert_eq!(rig.segments().len(), 1);
}

#[test]
fn only_the_live_bodies_of_an_entry_are_carried_forward() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    rig.fill(GROUP, 0..100, &[100; 100]);
    rig.compact(GROUP, 99, (0..100).map(|index| (index, 42..43)));
    assert!(rig.folder_bytes() < 15_000, "{}", rig.folder_bytes());
    let rig = rig.rebooted();
    (0..100).for_each(|index| assert_eq!(rig.body(GROUP, index, 42), Some(body(index, 42, 100))));
    assert_eq!(rig.body(GROUP, 7, 41), None);
}

#[test]
fn a_listed_body_that_its_entry_lacks_does_not_pin_the_segment() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    rig.fill(GROUP, 0..300, &[1000]);
    rig.compact(GROUP, 299, [(7, 3..4), (150, 0..1)]);
    assert_eq!(rig.segments().len(), 1);
    let rig = rig.rebooted();
    assert_eq!(rig.body(GROUP, 7, 3), None);
    assert_eq!(rig.body(GROUP, 150, 0), Some(body(150, 0, 1000)));
}

#[test]
fn many_small_live_bodies_do_not_pin_the_large_dead_ones_beside_them() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    rig.fill(GROUP, 0..20, &[10, 10, 10, 10, 50_000]);
    rig.compact(GROUP, 19, (0..20).map(|index| (index, 1..5)));
    assert!(rig.log.status().written_bytes < 1_050_000, "dense segments stay where they are");
    rig.compact(GROUP, 19, (0..20).map(|index| (index, 1..4)));
    assert!(rig.folder_bytes() < 5000, "{}", rig.folder_bytes());
    assert_eq!(rig.rebooted().body(GROUP, 19, 3), Some(body(19, 3, 10)));
}

#[test]
fn copying_forward_goes_in_bounded_steps() {
    let mut rig = Rig::new(64 << 20);
    rig.fill(GROUP, 0..30, &[100_000; 10]);
    rig.idle();
    rig.log.save_snapshot(GROUP, "".into(), ranges((0..30).map(|index| (index, 0..1))), must_sync());
    rig.log.purge(GROUP, EntryIndex(29), "".into(), must_sync());
    let mut written = rig.log.status().written_bytes;
    while rig.writer.step() | rig.maintenance.step() {
        let before = std::mem::replace(&mut written, rig.log.status().written_bytes);
        assert!(written - before < COPY_STEP_BYTES as u64 + 101_000);
    }
    assert!(rig.folder_bytes() < 3_100_000, "{}", rig.folder_bytes());
}

#[test]
fn a_copy_of_an_old_snapshot_does_not_replace_a_newer_one() {
    for head_start in 0..8 {
        let mut rig = Rig::new(SEGMENT_BYTES);
        rig.compact(OTHER, 0, []);
        rig.fill(GROUP, 0..1, &[200_000]);
        rig.log.purge(GROUP, EntryIndex(0), "".into(), must_sync());
        for _ in 0..head_start {
            rig.writer.step();
            rig.maintenance.step();
        }
        rig.log.save_snapshot(OTHER, "newer".into(), ranges([]), must_sync());
        rig.overtake_maintenance();
        rig.settle();
        assert_eq!(rig.rebooted().log.snapshot(OTHER).unwrap().unwrap(), "newer");
    }
}

#[test]
fn truncated_entries_stay_gone_when_the_segment_with_the_truncation_goes_first() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    rig.fill(GROUP, 0..10, &[10_000]);
    rig.log.truncate_after(GROUP, Some(EntryIndex(4)), must_sync());
    rig.fill(OTHER, 0..20, &[10_000]);
    rig.compact(OTHER, 19, []);
    assert_eq!(rig.segments(), ["0000000001.segment", "0000000004.segment"]);
    let rig = rig.rebooted();
    assert_eq!(rig.log.group(GROUP).last, Some(EntryIndex(4)));
    assert_eq!(rig.log.entry(GROUP, EntryIndex(4)).unwrap(), Some(entry(4, &[10_000])));
    assert_eq!(rig.body(GROUP, 5, 0), None);
}

#[test]
fn a_group_learns_how_much_its_unpurged_entries_pin() {
    let mut rig = Rig::new(SEGMENT_BYTES);
    rig.fill(OTHER, 0..1, &[10]);
    rig.fill(GROUP, 0..30, &[10_000]);
    rig.compact(GROUP, 29, []);
    assert_eq!(rig.log.pinned_bytes(GROUP), 0);
    assert!(rig.log.pinned_bytes(OTHER) >= SEGMENT_BYTES);
    rig.compact(OTHER, 0, []);
    assert_eq!((rig.log.pinned_bytes(OTHER), rig.segments().len()), (0, 1));
}

#[test]
fn a_backlog_of_small_entries_comes_to_share_records_once_the_index_has_many() {
    let indexed =
        |rig: &Rig| rig.writer.shared.state.lock().index.usage().map(|(_, it)| it.purged_entries).sum::<u64>();
    for (indexed_entries, most) in [(5000, 2000), (300, 300 + 200)] {
        let config = crate::Config { segment_bytes: 20_000, indexed_entries, ..Default::default() };
        let mut rig = Rig::open(&Default::default(), &config).unwrap();
        rig.fill(GROUP, 0..2000, &[100]);
        rig.compact(GROUP, 1999, (0..2000).map(|index| (index, 0..1)));
        let check = |rig: &Rig| {
            assert!((most / 4..=most).contains(&indexed(rig)), "{} entries have their own records", indexed(rig));
            (0..2000).for_each(|index| assert_eq!(rig.body(GROUP, index, 0), Some(body(index, 0, 100))));
        };
        check(&rig);
        check(&rig.rebooted());
    }
}
