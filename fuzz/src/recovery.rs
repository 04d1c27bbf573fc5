//! Changes to a log's files, three bytes each: where, and which bits.
//!
//! If the first byte is odd the checksums are then put right, which takes the changes past them and into the decoders.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use moorline_log::{Config, Disk, Entry, LiveSet, Log, LogError, OnSynced, SimulatedDisk, Stepper};
use moorline_model::{BodyRange, EntryIndex, GroupId};

const CONFIG: Config = Config { segment_bytes: 400, cache_bytes: 0, indexed_entries: 2 };
const GROUPS: [GroupId; 2] = [GroupId(1), GroupId(2)];
const ENTRIES: u64 = 12;
const MAX_STEPS: usize = 1000;
const SEGMENT_HEADER_BYTES: usize = 24;
const BATCH_HEADER_BYTES: usize = 20;

type Files = Vec<(String, Vec<u8>)>;

static SOUND: LazyLock<(Files, String)> = LazyLock::new(used_log);

pub fn check(input: &[u8]) {
    let Some((mode, changes)) = input.split_first() else { return };
    let ((sound, expected), resealed) = (&*SOUND, mode % 2 == 1);
    let mut bytes: Vec<u8> = sound.iter().flat_map(|(_, content)| content).copied().collect();
    for &[high, low, bits] in changes.as_chunks().0 {
        let position = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
        bytes[position] ^= bits;
    }
    let (disk, mut rest) = (SimulatedDisk::default(), &mut bytes[..]);
    for (name, before) in sound {
        let content = rest.split_off_mut(..before.len()).unwrap();
        if resealed {
            reseal(name, before, content);
        }
        disk.create(name).unwrap().write_at(0, &mut [IoSlice::new(content)]).unwrap();
    }

    let Ok((log, mut stepper)) = Log::open_stepped(disk.clone(), CONFIG, 2) else { return };
    if let Ok(found) = contents(&log) {
        assert!(resealed || found == *expected, "damage changed what the log holds, and was not reported");
    }
    // Whatever opened has to stand being written, reclaimed and opened again.
    for group in GROUPS {
        log.append(group, vec![entry(100)], ignore());
        log.save_snapshot(group, "later".into(), live([2, 100]), ignore());
        log.purge(group, EntryIndex(100), "later".into(), ignore());
    }
    settle(&mut stepper);
    let _ = Log::open_stepped(disk.restart_process(), CONFIG, 3).and_then(|(log, _stepper)| contents(&log));
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![vec![0, 0, 70, 1], vec![1, 0, 70, 1], vec![1, 2, 0, 4, 3, 0, 128], vec![1, 5, 89, 89, 5, 97, 198]]
}

/// Sealed segments and an active one, with every kind of record, and what can be read from them.
fn used_log() -> (Files, String) {
    let disk = SimulatedDisk::default();
    let (log, mut stepper) = Log::open_stepped(disk.clone(), CONFIG, 1).unwrap();
    for (index, group) in (0..ENTRIES).flat_map(|index| GROUPS.map(|group| (index, group))) {
        log.append(group, vec![entry(index)], ignore());
        match index {
            3 | 11 => log.save_vote(group, format!("vote {index}").into(), ignore()),
            7 => {
                log.save_snapshot(group, "snapshot".into(), live([2, 5]), ignore());
                log.purge(group, EntryIndex(6), "id".into(), ignore());
            }
            9 => {
                log.truncate_after(group, Some(EntryIndex(8)), ignore());
                log.append(group, vec![entry(9)], ignore());
            }
            _ => {}
        }
        settle(&mut stepper);
    }
    log.append(GroupId(3), vec![entry(0)], ignore());
    log.remove_group(GroupId(3), ignore());
    // The last batch is vouched for, so that damage to it is not taken for a torn write.
    (0..3).for_each(|_| settle(&mut stepper));
    let read = |name: String| {
        let file = disk.open(&name).unwrap();
        let mut content = vec![0; file.size().unwrap() as usize];
        file.read_at(0, &mut content).unwrap();
        (name, content)
    };
    (disk.list().unwrap().into_iter().map(read).collect(), contents(&log).unwrap())
}

fn contents(log: &Log) -> Result<String, LogError> {
    let mut found = String::new();
    for group in log.groups() {
        found += &format!("{group} {:?} {:?}", log.group(group), log.snapshot_with_live(group)?);
        for index in (0..ENTRIES).map(EntryIndex) {
            found += &format!("{:?} {:?}", log.entry(group, index)?, log.bodies(group, index, 1)?);
        }
    }
    Ok(found)
}

/// Follows the layout in docs/storage.md. The records are where they were in the sound file.
fn reseal(name: &str, sound: &[u8], content: &mut [u8]) {
    if !name.ends_with(".segment") {
        let (covered, checksum) = content.split_last_chunk_mut().unwrap();
        *checksum = crc32fast::hash(covered).to_le_bytes();
        return;
    }
    let length_at = |at: usize| u32::from_le_bytes(*sound[at..].first_chunk().unwrap()) as usize;
    let mut seal = |whole: Range<usize>, covered: Range<usize>, at: usize| {
        let place = [whole.start, whole.len()].map(|number| (number as u32).to_le_bytes());
        let checksum = crc32fast::hash(&[&sound[16..24], place.as_flattened(), &content[covered]].concat());
        content[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
    };
    let mut batch = SEGMENT_HEADER_BYTES;
    while batch < sound.len() {
        let (mut record, end) = (batch + BATCH_HEADER_BYTES, batch + length_at(batch + 8));
        seal(batch..end, batch + 12..batch + 16, batch + 16);
        while record < end {
            let next = record + length_at(record);
            seal(record..next, record + 8..next, record + 4);
            record = next;
        }
        batch = end;
    }
}

fn settle(stepper: &mut Stepper) {
    stepper.tick();
    assert!((0..MAX_STEPS).any(|_| !(stepper.write() | stepper.reclaim())), "maintenance never comes to rest");
}

fn entry(index: u64) -> Entry {
    let bodies = [vec![index as u8; 3], vec![7; 1 + index as usize % 3]].into_iter().collect();
    Entry { index: EntryIndex(index), head: Bytes::from("head"), batches: vec![bodies] }
}

fn ignore() -> OnSynced {
    Box::new(drop)
}

#[test]
fn resealing_a_sound_file_changes_nothing() {
    assert!(SOUND.0.len() > 2);
    for (name, sound) in &SOUND.0 {
        let mut content = sound.clone();
        reseal(name, sound, &mut content);
        assert_eq!(content, *sound, "{name}");
    }
}

fn live(indexes: [u64; 2]) -> LiveSet {
    LiveSet::new(indexes.map(|index| BodyRange { entry: EntryIndex(index), ordinals: 1..2 }))
        .expect("they are in order")
}
