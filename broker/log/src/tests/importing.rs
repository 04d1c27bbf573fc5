//! Taking in another member's snapshot, and giving a group up.

use std::ops::Range;

use moorline_model::{ClusterVersion, EntryIndex};

use super::behaviour::watched;
use super::rig::{GROUP, OTHER, Rig, body, must_sync, ranges};
use crate::{GroupLog, Import, LogError};

const SIZE: usize = 400;

/// Adds body 1 of each entry, in a batch of its own.
fn stage(rig: &mut Rig, indexes: Range<u64>) -> Import {
    let mut import = rig.log.begin_import(GROUP);
    for index in indexes {
        import.add(vec![(EntryIndex(index), 1, [body(index, 1, SIZE)].into_iter().collect())], must_sync());
        rig.settle();
    }
    import
}

fn finish(import: Import, indexes: Range<u64>, done: crate::OnSynced) {
    let through = EntryIndex(indexes.end - 1);
    import.finish("theirs".into(), ranges(indexes.map(|index| (index, 1..2))), through, "id".into(), done);
}

#[test]
fn an_import_that_spans_segments_takes_effect_only_with_its_snapshot() {
    let mut rig = Rig::new(1000);
    rig.fill(GROUP, 0..2, &[10, 10]);
    let import = stage(&mut rig, 0..20);
    assert_eq!(rig.body(GROUP, 1, 1).unwrap(), body(1, 1, 10));
    finish(import, 0..20, must_sync());
    let check = |rig: &Rig| (0..20).for_each(|index| assert_eq!(rig.body(GROUP, index, 1), Some(body(index, 1, SIZE))));
    check(&rig);
    rig.settle();
    check(&rig);
    check(&rig.rebooted());
}

#[test]
fn an_import_that_is_dropped_or_cut_short_leaves_no_group_and_frees_its_space() {
    for crash in [false, true] {
        let mut rig = Rig::new(1000);
        let import = stage(&mut rig, 0..20);
        assert!(rig.folder_bytes() > 20 * SIZE as u64);
        if crash {
            rig = rig.rebooted();
        }
        drop(import);
        rig.idle();
        assert_eq!(rig.log.groups(), []);
        assert!(rig.folder_bytes() < 1000, "{} bytes are left", rig.folder_bytes());
    }
}

#[test]
fn an_import_with_unsorted_bodies_or_behind_the_purge_is_refused() {
    let mut rig = Rig::new(1000);
    rig.compact(GROUP, 5, []);
    let [(unsorted, first), (after_unsorted, second), (behind, third)] = [watched(), watched(), watched()];
    let mut import = stage(&mut rig, 0..9);
    import.add(vec![(EntryIndex(8), 2, ["again"].into_iter().collect())], unsorted);
    finish(import, 0..9, after_unsorted);
    finish(stage(&mut rig, 0..3), 0..3, behind);
    rig.idle();
    for outcome in [first, second, third] {
        assert!(matches!(outcome.try_recv(), Ok(Err(LogError::Refused(_)))));
    }
    assert_eq!(rig.log.snapshot(GROUP).unwrap().unwrap(), "snapshot 5");
    assert!(rig.folder_bytes() < 1000);
}

#[test]
fn a_removed_group_frees_its_space_and_its_successor_inherits_nothing() {
    let mut rig = Rig::new(1000);
    rig.log.save_vote(GROUP, "vote".into(), must_sync());
    rig.fill(OTHER, 0..1, &[10]);
    rig.fill(GROUP, 0..20, &[SIZE]);
    rig.compact(GROUP, 9, (1..10).map(|index| (index, 0..1)));
    rig.log.remove_group(GROUP, must_sync());
    assert_eq!(rig.log.groups(), [OTHER]);
    rig.fill(GROUP, 0..1, &[20]);
    rig.idle();
    assert!(rig.folder_bytes() < 2500, "{} bytes are left", rig.folder_bytes());

    let rig = rig.rebooted();
    assert_eq!(rig.log.group(GROUP), GroupLog { vote: None, purged: None, last: Some(EntryIndex(0)) });
    assert_eq!((rig.body(GROUP, 0, 0), rig.body(GROUP, 1, 0)), (Some(body(0, 0, 20)), None));
    assert_eq!(rig.log.snapshot(GROUP).unwrap(), None);
}

/// A group whose bodies 0 and 1 of ten entries are live, most of them in carried records.
fn with_backlog() -> Rig {
    let mut rig = Rig::new(4000);
    rig.log.require_version(ClusterVersion::SECOND);
    rig.fill(GROUP, 0..10, &[10, 10, 2000]);
    rig.compact(GROUP, 9, (0..10).map(|index| (index, 0..2)));
    rig
}

fn stage_later(rig: &mut Rig) -> Import {
    let mut import = rig.log.begin_incremental_import(GROUP);
    assert_eq!(import.first_entry(), EntryIndex(10));
    for index in 10..30 {
        import.add(vec![(EntryIndex(index), 1, [body(index, 1, SIZE)].into_iter().collect())], must_sync());
        rig.settle();
    }
    import
}

#[test]
fn an_incremental_import_keeps_the_bodies_that_the_group_has_even_across_its_own_snapshot() {
    let mut rig = with_backlog();
    let import = stage_later(&mut rig);
    rig.compact(GROUP, 9, (0..10).map(|index| (index, 0..2)));
    finish(import, 5..30, must_sync());
    let size = |index| if index < 10 { 10 } else { SIZE };
    let check = |rig: &Rig| (5..30).for_each(|at| assert_eq!(rig.body(GROUP, at, 1), Some(body(at, 1, size(at)))));
    check(&rig);
    rig.idle();
    check(&rig);
    check(&rig.rebooted());
}

#[test]
fn an_incremental_import_that_is_cut_short_leaves_the_group_as_it_was() {
    let mut rig = with_backlog();
    let _import = stage_later(&mut rig);
    let mut rig = rig.rebooted();
    rig.idle();
    (0..10).for_each(|index| assert_eq!(rig.body(GROUP, index, 0), Some(body(index, 0, 10))));
    assert!(rig.folder_bytes() < 20 * SIZE as u64 / 2, "{} bytes are left", rig.folder_bytes());
}

#[test]
fn a_copy_of_an_import_that_was_cut_short_does_not_replace_entries_that_came_later() {
    let mut rig = with_backlog();
    let mut import = rig.log.begin_incremental_import(GROUP);
    let part = |index| (EntryIndex(index), 0, [body(index, 0, 10)].into_iter().collect());
    import.add((10..14).map(part).collect(), must_sync());
    rig.fill(GROUP, 10..12, &[10, 5000]);
    rig.log.save_snapshot(GROUP, "".into(), ranges((10..12).map(|index| (index, 0..1))), must_sync());
    rig.log.purge(GROUP, EntryIndex(11), "".into(), must_sync());
    rig.writer.step();
    let mut rig = rig.rebooted();
    rig.idle();
    rig.fill(GROUP, 12..14, &[10]);
    (10..14).for_each(|index| assert_eq!(rig.body(GROUP, index, 0), Some(body(index, 0, 10))));
}

#[test]
fn a_snapshot_that_lists_a_body_which_is_gone_loses_none_of_those_after_it() {
    let mut rig = Rig::new(4000);
    rig.fill(GROUP, 0..1, &[10, 10, 10, 5000]);
    rig.compact(GROUP, 0, [(0, 2..3)]);
    rig.compact(GROUP, 0, [(0, 0..3)]);
    let before = rig.segments();
    rig.fill(OTHER, 0..3, &[5000]);
    rig.compact(OTHER, 2, []);
    assert!(!rig.segments().contains(&before[0]), "the body was not copied forward again");
    assert_eq!(rig.body(GROUP, 0, 2), Some(body(0, 2, 10)));
}
