use std::sync::mpsc;

use fastrand::Rng;
use moorline_model::EntryIndex;

use super::model::Model;
use super::rig::{GROUP, Rig, body, entry, must_sync, read_file, write_at, write_file};
use super::workload::{CONFIG, Workload};
use crate::format::batch::{BATCH_HEADER_BYTES, SEGMENT_HEADER_BYTES};
use crate::limits::TORN_FILES;
use crate::{Disk, LogError, SimulatedDisk};

const FIRST: &str = "0000000001.segment";

/// A few segments with all sorts of records, at rest. One of them is cold.
fn used_disk() -> (SimulatedDisk, Model) {
    let mut rig = Rig::open(&SimulatedDisk::default(), &CONFIG).unwrap().at_newest_version();
    let mut workload = Workload::new(1, Model::default());
    while rig.cold_segments().is_empty() || rig.segments().len() < 3 {
        workload.run(&mut rig, 150);
        rig.idle();
    }
    // A disk without the deleted files is cheaper to copy.
    let copy = SimulatedDisk::default();
    rig.disk.list().unwrap().iter().for_each(|name| write_file(&copy, name, &read_file(&rig.disk, name)));
    (copy, workload.history.latest)
}

/// Opens the log, scrubs all of it, and returns the first error.
fn first_error(disk: &SimulatedDisk) -> Result<Rig, LogError> {
    let mut rig = Rig::open(disk, &CONFIG)?;
    let (report, reported) = mpsc::channel();
    rig.log.on_failure(move |error| _ = report.send(error));
    rig.segments().iter().for_each(|_| rig.maintenance.tick());
    reported.try_recv().map_or(Ok(rig), Err)
}

fn position_of(disk: &SimulatedDisk, name: &str, bytes: &[u8]) -> usize {
    read_file(disk, name).windows(bytes.len()).position(|window| window == bytes).unwrap()
}

#[test]
fn a_flipped_bit_anywhere_is_reported_with_its_file_and_offset() {
    let (sound, model) = used_disk();
    let names = sound.list().unwrap();
    let active = &names[names.len() - 2];
    for name in &names {
        let content = read_file(&sound.restart_process(), name);
        for (position, byte) in content.iter().enumerate() {
            let disk = sound.restart_process();
            write_at(&disk, name, position, &[byte ^ 1 << (position % 8)]);
            match first_error(&disk) {
                Err(LogError::Damaged { file, offset, .. }) => {
                    assert!(file.ends_with(name) && offset <= position as u64, "{name} {position}: {file:?} {offset}");
                }
                Err(other) => panic!("{name} {position}: {other}"),
                Ok(rig) => {
                    let in_the_empty_last_batch = position + BATCH_HEADER_BYTES as usize >= content.len();
                    assert!(name == active && in_the_empty_last_batch, "{name} {position} went unnoticed");
                    model.check(&rig.log).unwrap();
                }
            }
        }
    }
}

#[test]
fn start_up_reads_no_sealed_body_and_a_read_finds_the_damage() {
    let mut rig = Rig::new(1000);
    rig.fill(GROUP, 0..9, &[400]);
    let position = position_of(&rig.disk, FIRST, &body(0, 0, 400));
    write_at(&rig.disk, FIRST, position, b"?");
    let rig = Rig::open(&rig.disk.restart_process(), &rig.config).unwrap();
    assert_eq!(rig.body(GROUP, 1, 0), Some(body(1, 0, 400)));

    let (report, reported) = mpsc::channel();
    rig.log.on_failure(move |error| report.send(error).unwrap());
    let message = rig.log.bodies(GROUP, EntryIndex(0), 0).unwrap_err().to_string();
    assert!(message.starts_with("simulated/0000000001.segment is damaged at offset 44"), "{message}");
    assert_eq!(reported.try_recv().unwrap().to_string(), message);
}

#[test]
fn bad_data_is_a_torn_tail_only_if_no_later_batch_says_that_it_was_synced() {
    let mut rig = Rig::new(1 << 20);
    rig.fill(GROUP, 0..2, &[100]);
    let corrupted = |index| {
        let disk = rig.disk.restart_process();
        write_at(&disk, FIRST, position_of(&disk, FIRST, &body(index, 0, 100)), b"?");
        disk
    };
    let torn = Rig::open(&corrupted(1), &rig.config).unwrap();
    assert_eq!(torn.log.group(GROUP).last, Some(EntryIndex(0)));

    let disk = corrupted(0);
    let before = read_file(&disk, FIRST);
    assert!(matches!(Rig::open(&disk, &rig.config), Err(LogError::Damaged { offset: 44, .. })));
    assert_eq!(read_file(&disk, FIRST), before, "a damaged folder is left as it was");
}

#[test]
fn a_message_that_holds_a_copy_of_the_log_does_not_turn_a_torn_tail_into_damage() {
    let mut rig = Rig::new(1 << 20);
    rig.fill(GROUP, 0..3, &[100]);
    rig.idle();
    let copy = read_file(&rig.disk, FIRST);
    let mut nested = entry(3, &[]);
    nested.batches = vec![[&copy].into_iter().collect()];
    rig.log.append(GROUP, vec![nested], must_sync());
    rig.settle();
    write_at(&rig.disk, FIRST, copy.len(), &[0; 8]);
    let rig = Rig::open(&rig.disk.restart_process(), &rig.config).unwrap();
    assert_eq!(rig.log.group(GROUP).last, Some(EntryIndex(2)));
}

#[test]
fn any_missing_file_is_reported_by_name() {
    let (sound, _) = used_disk();
    for name in sound.list().unwrap() {
        let disk = sound.restart_process();
        disk.remove(&name).unwrap();
        assert!(
            matches!(Rig::open(&disk, &CONFIG), Err(LogError::Missing { file }) if file.ends_with(&name)),
            "{name}"
        );
    }
}

#[test]
fn a_segment_that_was_cut_anywhere_after_a_clean_stop_is_damage() {
    let mut rig = Rig::new(1 << 20);
    rig.fill(GROUP, 0..3, &[100]);
    rig.idle();
    rig.writer.record_stop();
    for length in 0..read_file(&rig.disk, FIRST).len() {
        let disk = rig.disk.restart_process();
        disk.open(FIRST).unwrap().truncate(length as u64).unwrap();
        assert!(matches!(Rig::open(&disk, &rig.config), Err(LogError::Damaged { .. })), "cut at {length}");
        assert_eq!(read_file(&disk, FIRST).len(), length);
    }
}

#[test]
fn each_write_that_is_torn_after_an_earlier_stop_is_set_aside_and_only_the_last_few_stay() {
    let mut rig = Rig::new(1 << 20);
    rig.writer.record_stop();
    for round in 0..TORN_FILES + 2 {
        rig.fill(GROUP, 0..1, &[100 + round]);
        let disk = rig.disk.restart_process();
        write_at(&disk, FIRST, position_of(&disk, FIRST, &body(0, 0, 100 + round)), b"?");
        let before = read_file(&disk, FIRST);
        rig = Rig::open(&disk, &rig.config).unwrap();
        let torn: Vec<_> = disk.list().unwrap().into_iter().filter(|name| name.starts_with("torn.")).collect();
        assert_eq!(torn.len(), TORN_FILES.min(round + 1));
        assert_eq!([read_file(&disk, FIRST), read_file(&disk, torn.last().unwrap())].concat(), before);
    }
}

#[test]
fn a_shortened_sealed_segment_is_damage() {
    let mut rig = Rig::new(1000);
    rig.fill(GROUP, 0..9, &[400]);
    rig.disk.open(FIRST).unwrap().truncate(500).unwrap();
    assert!(matches!(Rig::open(&rig.disk.restart_process(), &rig.config), Err(LogError::Damaged { offset: 500, .. })));
}

#[test]
fn a_manifest_from_an_older_backup_deletes_nothing() {
    let mut rig = Rig::new(1000);
    let old = read_file(&rig.disk, "manifest");
    rig.fill(GROUP, 0..9, &[400]);
    write_file(&rig.disk, "manifest", &old);
    let (segments, disk) = (rig.segments(), rig.disk.restart_process());
    assert!(matches!(Rig::open(&disk, &rig.config), Err(LogError::Damaged { file, .. }) if file.ends_with("manifest")));
    assert!(segments.iter().all(|name| disk.open(name).is_ok()));
}

#[test]
fn a_folder_of_a_newer_version_is_refused() {
    let disk = SimulatedDisk::default();
    let mut manifest = b"MOORLINE\x63\0\0\0whatever comes later".to_vec();
    manifest.extend(crc32fast::hash(&manifest).to_le_bytes());
    write_file(&disk, "manifest", &manifest);
    let message = Rig::open(&disk, &CONFIG).err().unwrap().to_string();
    assert!(message.contains("is of cluster version 99, and this broker runs versions up to"), "{message}");
    assert_eq!((disk.list().unwrap(), read_file(&disk, "manifest")), (vec!["manifest".to_owned()], manifest));
}

#[test]
fn random_bytes_are_reported_or_dropped_as_a_torn_tail() {
    let (sound, _) = used_disk();
    let names = sound.list().unwrap();
    let mut rng = Rng::with_seed(0);
    for _ in 0..500 {
        let (disk, name) = (sound.restart_process(), &names[rng.usize(..names.len())]);
        let junk: Vec<_> = (0..rng.usize(8..2000)).map(|_| rng.u8(..)).collect();
        let size = read_file(&disk, name).len();
        let position = rng.usize(..size);
        write_at(&disk, name, position, &junk);
        let hits_the_tail = name == &names[names.len() - 2] && position + junk.len() + 20 > size;
        let complaint = first_error(&disk).err();
        assert!(
            hits_the_tail || matches!(complaint, Some(LogError::Damaged { .. })),
            "{name} {position}: {complaint:?}"
        );
    }
}

/// Random bytes would fail the checksums before reaching the decoders, so this recomputes them after each change.
#[test]
fn nonsense_under_valid_checksums_never_panics() {
    let (sound, model) = used_disk();
    let names = sound.list().unwrap();
    let mut rng = Rng::with_seed(0);
    let (mut opened, mut refused) = (0, 0);
    for _ in 0..2000 {
        let (disk, name) = (sound.restart_process(), &names[rng.usize(..names.len())]);
        let mut content = read_file(&disk, name);
        if name == "manifest" {
            let (fields, checksum) = content.split_last_chunk_mut().unwrap();
            garble(&mut fields[12..], &mut rng);
            *checksum = crc32fast::hash(fields).to_le_bytes();
        } else {
            garble_a_record(&mut content, &mut rng);
        }
        write_at(&disk, name, 0, &content);
        match Rig::open(&disk, &CONFIG) {
            Ok(mut rig) => {
                // The answers may be wrong. Only getting them matters.
                let _ = model.check(&rig.log);
                rig.idle();
                opened += 1;
            }
            Err(_) => refused += 1,
        }
    }
    assert!(opened > 100 && refused > 100, "{opened} opened, {refused} refused");
}

fn garble(bytes: &mut [u8], rng: &mut Rng) {
    // A record's fields are at its start.
    let reach = if rng.bool() { bytes.len().min(16) } else { bytes.len() };
    let position = rng.usize(..reach);
    match rng.u8(..4) {
        0 => bytes[position..].iter_mut().take(rng.usize(1..10)).for_each(|byte| *byte = 0xff),
        1 => bytes[position] = rng.u8(..9),
        _ => bytes[position] = rng.u8(..),
    }
}

fn garble_a_record(segment: &mut [u8], rng: &mut Rng) {
    let salt = segment[16..24].to_vec();
    let (mut records, mut offset) = (Vec::new(), SEGMENT_HEADER_BYTES as usize);
    while offset < segment.len() {
        let is_batch = segment[offset..].starts_with(&salt);
        let length = u32::from_le_bytes(segment[offset..offset + 4].try_into().unwrap());
        records.extend((!is_batch).then_some((offset, length)));
        offset += if is_batch { BATCH_HEADER_BYTES } else { length } as usize;
    }
    let Some((offset, length)) = rng.choice(records) else { return };
    let (header, payload) = segment[offset..offset + length as usize].split_at_mut(8);
    garble(payload, rng);
    let checked = [&salt[..], &(offset as u32).to_le_bytes(), &length.to_le_bytes(), payload].concat();
    header[4..].copy_from_slice(&crc32fast::hash(&checked).to_le_bytes());
}
