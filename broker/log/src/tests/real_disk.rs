//! Real files and the log's own threads.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use moorline_model::{ClusterVersion, EntryIndex, MAX_MESSAGE_BYTES};

use super::behaviour::watched;
use super::model::Model;
use super::rig::{GROUP, body, entry, must_sync, ranges};
use super::workload::{CONFIG, Workload};
use crate::{Config, FileDisk, Log, LogError};

const TIMEOUT: Duration = Duration::from_secs(120);

fn open(path: &Path, config: Config) -> Log {
    Log::open(FileDisk::open(path).unwrap(), config).unwrap()
}

#[test]
fn everything_is_there_after_closing_and_opening_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("made/on/demand");
    let (mut model, mut node_ids) = (Model::default(), Vec::new());
    for seed in 0..3 {
        let log = open(&path, CONFIG);
        model.check(&log).unwrap();
        node_ids.push(log.node_id());
        let mut workload = Workload::new(seed, model);
        for _ in 0..20 {
            (0..3).for_each(|_| workload.call(&log));
            workload.history.latest.check(&log).unwrap();
        }
        model = workload.history.latest;
    }
    assert_eq!(node_ids, [node_ids[0]; 3]);
    assert_ne!(open(&folder.path().join("another"), CONFIG).node_id(), node_ids[0]);
}

#[test]
fn the_largest_message_and_more_slices_than_one_write_takes_come_back() {
    let folder = tempfile::tempdir().unwrap();
    let entries: Vec<_> =
        (0..600).map(|index| entry(index, &[9000])).chain([entry(600, &[MAX_MESSAGE_BYTES as usize])]).collect();
    open(folder.path(), Config::default()).append(GROUP, entries.clone(), must_sync());
    let log = open(folder.path(), Config::default());
    assert!(entries.into_iter().all(|entry| log.entry(GROUP, entry.index).unwrap() == Some(entry)));
}

#[test]
fn direct_and_cached_writes_can_be_read_back_while_the_next_is_under_way() {
    let folder = tempfile::tempdir().unwrap();
    let log = open(folder.path(), Config { cache_bytes: 0, ..Config::default() });
    let nth = |index: u64| entry(index, &[[70_001, 300, 9000, 100_000, 1][index as usize % 5]]);
    for index in 0..300_u64 {
        let (done, outcome) = watched();
        log.append(GROUP, vec![nth(index)], done);
        // This read shares a block with the write.
        if let Some(earlier) = index.checked_sub(1) {
            assert_eq!(log.entry(GROUP, EntryIndex(earlier)).unwrap(), Some(nth(earlier)));
        }
        outcome.recv_timeout(TIMEOUT).unwrap().unwrap();
    }
    log.close();
    assert_eq!(fs::metadata(folder.path().join("0000000001.segment")).unwrap().len(), log.status().disk_bytes);
}

#[test]
fn a_second_broker_is_refused_until_the_first_closes() {
    let folder = tempfile::tempdir().unwrap();
    let log = open(folder.path(), CONFIG);
    assert!(FileDisk::open(folder.path()).unwrap_err().to_string().contains("is in use by another broker"));
    log.close();
    FileDisk::open(folder.path()).unwrap();

    let (done, outcome) = watched();
    log.save_vote(GROUP, "late".into(), done);
    assert!(matches!(outcome.try_recv(), Ok(Err(LogError::Closed))));
}

#[test]
fn foreign_files_are_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lost+found")).unwrap();
    let files = ["notes.txt", "7.segment", "0000000009.segment.bak"].map(|name| folder.path().join(name));
    files.iter().for_each(|file| fs::write(file, "someone else's, and longer than a header").unwrap());
    (0..2).for_each(|_| open(folder.path(), CONFIG).close());
    assert!(files.iter().all(|file| file.exists()) && folder.path().join("lost+found").exists());
}

#[test]
fn damage_to_the_last_batch_before_a_close_is_not_taken_for_a_torn_tail() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path(), CONFIG).append(GROUP, vec![entry(0, &[100])], must_sync());
    let segment = folder.path().join("0000000001.segment");
    let mut content = fs::read(&segment).unwrap();
    content[100] ^= 1;
    fs::write(&segment, content).unwrap();
    let outcome = Log::open(FileDisk::open(folder.path()).unwrap(), CONFIG);
    assert!(matches!(outcome, Err(LogError::Damaged { file, .. }) if file == segment));
}

#[test]
fn a_callback_may_use_and_close_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let log = open(folder.path(), CONFIG);
    let (inner, (sender, receiver)) = (log.clone(), mpsc::channel());
    let done = move |_| {
        inner.close();
        sender.send(inner.group(GROUP).vote).unwrap();
    };
    log.save_vote(GROUP, "vote".into(), Box::new(done));
    assert_eq!(receiver.recv_timeout(TIMEOUT).unwrap().unwrap(), "vote");
}

#[test]
fn a_straggler_stays_readable_while_it_moves_and_the_space_comes_back() {
    [ClusterVersion::FIRST, ClusterVersion::NEWEST].into_iter().for_each(move_a_straggler);
}

fn move_a_straggler(version: ClusterVersion) {
    let folder = tempfile::tempdir().unwrap();
    let log = open(folder.path(), Config { segment_bytes: 20_000, cache_bytes: 0, ..Config::default() });
    log.require_version(version);
    log.append(GROUP, vec![entry(0, &[100, 500])], must_sync());
    let finished = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !finished.load(Ordering::Relaxed) {
                let (first, bodies) = log.bodies(GROUP, EntryIndex(0), 1).unwrap().unwrap();
                assert_eq!(bodies.get(1 - first), body(0, 1, 500));
            }
        });
        let confirmed = (1..40).all(|index| {
            let (done, outcome) = watched();
            log.append(GROUP, vec![entry(index, &[30_000])], must_sync());
            log.save_snapshot(GROUP, "".into(), ranges([(0, 1..2)]), must_sync());
            log.purge(GROUP, EntryIndex(index), "".into(), done);
            matches!(outcome.recv_timeout(TIMEOUT), Ok(Ok(())))
        });
        finished.store(true, Ordering::Relaxed);
        assert!(confirmed);
    });
    let deadline = Instant::now() + TIMEOUT;
    while log.status().disk_bytes > 20_000 {
        assert!(Instant::now() < deadline, "{:?}", log.status());
        std::thread::sleep(Duration::from_millis(5));
    }
}
