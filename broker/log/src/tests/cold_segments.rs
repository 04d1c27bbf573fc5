//! Bodies that are kept for long, beside traffic that is not.

use std::ops::Range;

use moorline_model::{EntryIndex, GroupId};

use super::rig::{GROUP, OTHER, Rig, body, entry, must_sync, ranges, write_at};
use crate::folder::segment_id;
use crate::format::batch::SEGMENT_HEADER_BYTES;
use crate::limits::MAX_SHORT_SEGMENTS;
use crate::{Config, SimulatedDisk, Space};

pub const STREAM: GroupId = GROUP;
const QUEUE: GroupId = OTHER;
const SEGMENT_BYTES: u64 = 100_000;
const KEPT_BYTES: usize = 1000;

pub fn new_rig() -> Rig {
    Rig::new(SEGMENT_BYTES).at_newest_version()
}

/// In each round the stream gains a body, and the queue 25 times as much. The queue keeps a third of that for `late`
/// rounds. No time passes, so the log is busy.
pub fn trickle(rig: &mut Rig, rounds: Range<u64>, late: u64) {
    for round in rounds {
        rig.log.append(STREAM, vec![entry(round, &[KEPT_BYTES])], must_sync());
        rig.log.append(QUEUE, vec![entry(round, &[8000, 17_000])], must_sync());
        for (group, first) in [(STREAM, 0), (QUEUE, (round + 1).saturating_sub(late))] {
            rig.log.save_snapshot(group, "".into(), ranges((first..=round).map(|index| (index, 0..1))), must_sync());
            rig.log.purge(group, EntryIndex(round), "".into(), must_sync());
        }
        rig.settle();
    }
}

fn check_stream(rig: &Rig, indexes: Range<u64>) {
    indexes.for_each(|index| assert_eq!(rig.body(STREAM, index, 0), Some(body(index, 0, KEPT_BYTES)), "{index}"));
}

/// Steps until a cold segment has a part of a copy, which is not yet adopted.
pub fn begin_long_copy(rig: &mut Rig) {
    rig.fill(STREAM, 0..100, &[KEPT_BYTES, 1500]);
    rig.idle();
    rig.log.save_snapshot(STREAM, "".into(), ranges((0..100).map(|index| (index, 0..1))), must_sync());
    rig.log.purge(STREAM, EntryIndex(99), "".into(), must_sync());
    rig.writer.step();
    rig.maintenance.tick();
    rig.maintenance.tick();
    while rig.cold_segments().is_empty() {
        assert!(rig.writer.step() | rig.maintenance.step(), "nothing was copied");
    }
    assert!(!rig.writer.shared.state.lock().awaiting_maintenance_write, "the copy took one step");
}

/// How often the stream's bodies were copied, on average, if all that was written beyond the entries was for that.
fn copies(mut rig: Rig, late: u64) -> f64 {
    const ROUNDS: u64 = 400;
    trickle(&mut rig, 0..ROUNDS, late);
    let copied_bytes = rig.log.status().written_bytes - ROUNDS * (25_000 + KEPT_BYTES as u64);
    rig.idle();
    check_stream(&rig.rebooted(), 0..ROUNDS);
    copied_bytes as f64 / (ROUNDS * KEPT_BYTES as u64) as f64
}

#[test]
fn a_trickle_of_kept_bodies_among_short_lived_ones_is_copied_about_once() {
    let (with_cold, without) = (copies(new_rig(), 0), copies(Rig::new(SEGMENT_BYTES), 0));
    assert!(with_cold < 1.5 && without > 5.0, "{with_cold} times, and {without} at the first version");
}

#[test]
fn a_busy_log_does_not_copy_what_a_queue_is_about_to_consume() {
    let copies = copies(new_rig(), 8);
    assert!(copies < 1.5, "{copies} times");
}

#[test]
fn bodies_that_outlive_the_others_in_a_cold_segment_move_only_once_more() {
    // The queue's late bodies, which are copied once too, count as eight.
    let copies = copies(new_rig(), 40);
    assert!(copies < 8.0 + 2.5, "{copies} times");
}

#[test]
fn kept_bodies_that_share_entries_with_a_busy_queue_are_copied_once_after_a_wait() {
    // With 100 bodies to an entry the count decides, and with 10 their sizes are read.
    for bodies in [10, 100] {
        let (mut rig, sizes) = (new_rig(), vec![KEPT_BYTES; bodies]);
        let entry_bytes = (bodies * KEPT_BYTES) as u64;
        let entries = 20 * SEGMENT_BYTES / entry_bytes;
        for last in 0..entries {
            rig.fill(STREAM, last..last + 1, &sizes);
            rig.log.save_snapshot(STREAM, "".into(), ranges((0..=last).map(|index| (index, 0..1))), must_sync());
            rig.log.purge(STREAM, EntryIndex(last), "".into(), must_sync());
            rig.settle();
            assert!(last * entry_bytes > 3 * SEGMENT_BYTES || rig.cold_segments().is_empty());
        }
        assert!(rig.segments().len() < 10, "{:?}", rig.segments());
        let copied_bytes = rig.log.status().written_bytes - entries * entry_bytes;
        assert!(copied_bytes < entries * KEPT_BYTES as u64 * 3 / 2, "{copied_bytes}");
        check_stream(&rig.rebooted(), 0..entries);
    }
}

#[test]
fn kept_bodies_lie_dense_in_few_files_and_their_space_comes_back() {
    let mut rig = new_rig();
    trickle(&mut rig, 0..400, 0);
    rig.idle_without_spares();
    // Besides the bodies there is the one sparse segment that is tolerated.
    assert!(rig.segments().len() <= 7 && rig.folder_bytes() < 550_000, "{:?} {}", rig.segments(), rig.folder_bytes());
    let counted_bytes = rig.log.status().disk_bytes;
    let mut rig = rig.rebooted();
    assert_eq!(counted_bytes, rig.folder_bytes());
    rig.compact(STREAM, 399, (300..400).map(|index| (index, 0..1)));
    assert!(rig.folder_bytes() < 250_000, "{}", rig.folder_bytes());
    rig.compact(STREAM, 399, []);
    assert_eq!(rig.cold_segments(), [""; 0]);
}

#[test]
fn the_short_cold_segments_that_restarts_leave_are_merged() {
    let mut rig = new_rig();
    for run in 0..60 {
        trickle(&mut rig, run * 4..run * 4 + 4, 0);
        rig.idle();
        rig = rig.rebooted();
    }
    assert!(rig.segments().len() <= MAX_SHORT_SEGMENTS + 10, "{:?}", rig.segments());
    check_stream(&rig, 0..240);
}

#[test]
fn no_cold_segment_is_written_at_the_first_version_or_while_space_is_low() {
    let disk = SimulatedDisk::default();
    disk.set_capacity(7 << 20);
    let low = Rig::open(&disk, &Config { segment_bytes: SEGMENT_BYTES, ..Config::default() }).unwrap();
    assert_eq!(low.log.status().space, Space::Low);
    for mut rig in [Rig::new(SEGMENT_BYTES), low.at_newest_version()] {
        trickle(&mut rig, 0..40, 0);
        rig.idle();
        assert!(!rig.writer.shared.state.lock().skips_ids);
        check_stream(&rig, 0..40);
    }
}

#[test]
fn a_copy_that_a_crash_cuts_short_leaves_nothing() {
    let mut rig = new_rig();
    begin_long_copy(&mut rig);
    let rig = rig.rebooted();
    assert_eq!((rig.cold_segments().len(), rig.log.status().disk_bytes), (0, rig.folder_bytes()));
    check_stream(&rig, 0..100);
}

#[test]
fn a_group_that_is_removed_or_imported_during_a_copy_gets_none_of_it() {
    for is_removed in [false, true] {
        let mut rig = new_rig();
        begin_long_copy(&mut rig);
        if is_removed {
            rig.log.remove_group(STREAM, must_sync());
            rig.log.append(STREAM, vec![entry(3, &[10])], must_sync());
            rig.log.save_snapshot(STREAM, "".into(), ranges([(3, 0..1)]), must_sync());
        } else {
            let mut import = rig.log.begin_import(STREAM);
            import.add(vec![(EntryIndex(3), 0, [body(3, 0, 10)].into_iter().collect())], must_sync());
            import.finish("".into(), ranges([(3, 0..1)]), EntryIndex(99), "".into(), must_sync());
        }
        rig.idle();
        assert_eq!((rig.body(STREAM, 3, 0), rig.cold_segments().len()), (Some(body(3, 0, 10)), 0));
        assert_eq!(rig.rebooted().body(STREAM, 3, 0), Some(body(3, 0, 10)));
    }
}

#[test]
fn start_up_reads_only_the_header_and_the_last_summary_of_a_cold_segment() {
    let mut rig = new_rig();
    trickle(&mut rig, 0..200, 0);
    rig.idle();
    let (cold, index) = (rig.cold_segments(), &rig.writer.shared.state.lock().index);
    assert!(cold.len() > 1);
    for name in cold {
        let between = index.sealed[&segment_id(&name).unwrap()].summary.offset - SEGMENT_HEADER_BYTES;
        write_at(&rig.disk, &name, SEGMENT_HEADER_BYTES as usize, &vec![0xff; between as usize]);
    }
    let rig = Rig::open(&rig.disk.restart_process(), &rig.config).unwrap();
    assert!(rig.log.bodies(STREAM, EntryIndex(0), 0).unwrap_err().is_damage());
}
