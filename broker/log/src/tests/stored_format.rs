//! A folder put together byte by byte from `docs/storage.md`, without the log's encoders.
//! If this fails, released data folders no longer open: change the code, not the test.

use moorline_model::EntryIndex;

use super::rig::{GROUP, Rig, write_file};
use crate::{Config, Entry, GroupLog, SimulatedDisk};

const SALT: [u8; 8] = *b"saltsalt";
const LINEAGE: [u8; 8] = *b"lineage1";
const LEADERS_LINEAGE: [u8; 8] = *b"lineage2";

fn segment(id: u32, batches: &[&[&[u8]]]) -> Vec<u8> {
    let le = |number: usize| (number as u32).to_le_bytes();
    let checksum = |offset, length, rest: &[u8]| crc32fast::hash(&[&SALT[..], &le(offset), &le(length), rest].concat());
    let mut out = [&b"MOORLSEG"[..], &le(1), &id.to_le_bytes(), &SALT].concat();
    for payloads in batches {
        let (offset, length) = (out.len(), 20 + payloads.iter().map(|payload| 8 + payload.len()).sum::<usize>());
        out.extend(
            [&SALT[..], &le(length), &le(offset), &checksum(offset, length, &le(offset)).to_le_bytes()].concat(),
        );
        for payload in *payloads {
            let length = 8 + payload.len();
            out.extend([&le(length)[..], &checksum(out.len(), length, payload).to_le_bytes(), payload].concat());
        }
    }
    out
}

/// Segment 1 was released, segment 2 is sealed, and segment 3 is active and ends with `more`.
fn folder(more: &[&[u8]]) -> Rig {
    let entry_5 = b"\x01\x01\x05\x01h\x02\x01\x01\x01\x02abb"; // 21 bytes at 44
    let entry_6 = b"\x01\x01\x06\x00\x00"; // 13 bytes at 65
    let carried = [&b"\x06\x01"[..], &LINEAGE, b"\x02\x04\x03\x03\x07\x01\x03old"].concat(); // 28 bytes at 78
    let snapshot = [&b"\x05\x01"[..], &LINEAGE, b"\x03\x03\x07\x01state"].concat(); // 27 bytes at 106
    let summary =
        [&b"\x08\x01\x02\x05\x2c\x15\x02\x00\x00\x0d\x00"[..], &LINEAGE, b"\x01\x02\x04\x4e\x1c\x01"].concat();
    let sealed = segment(2, &[&[entry_5, entry_6, &carried, &snapshot], &[&summary]]); // The summary: 33 bytes at 153.

    let (entry_7, truncate, vote) = (b"\x01\x01\x07\x00\x00", b"\x03\x01\x07", b"\x02\x01\x02v2");
    let active = segment(3, &[&[entry_7, truncate, vote, b"\x04\x01\x04\x04four", b"\x07\x01"], more]);

    let mut manifest = [&b"MOORLINE\x01\0\0\0\x2a\0\0\0\0\0\0\0\x03"[..], &SALT, b"\x02"].concat();
    manifest.extend([&b"\x01\x2c\x09"[..], &SALT, b"\x00"].concat());
    manifest.extend([&b"\x02\x99\x01\x21"[..], &SALT, b"\x01\x01\x06"].concat());
    manifest.extend(b"\x01\x01\x01\x02v1\x01\x03\x05three\x01\x02\x6a\x1b");
    manifest.extend(crc32fast::hash(&manifest).to_le_bytes());

    let disk = SimulatedDisk::default();
    for (name, content) in [("manifest", manifest), ("0000000002.segment", sealed), ("0000000003.segment", active)] {
        write_file(&disk, name, &content);
    }
    Rig::open(&disk, &Config::default()).unwrap()
}

#[test]
fn version_one_reads_as_documented() {
    let rig = folder(&[]);
    assert_eq!(rig.log.node_id(), 42);
    let purged = Some((EntryIndex(4), "four".into()));
    assert_eq!(rig.log.group(GROUP), GroupLog { vote: Some("v2".into()), purged, last: Some(EntryIndex(5)) });
    let batches = ["a", "bb"].map(|body| [body].into_iter().collect()).into();
    let expected = Entry { index: EntryIndex(5), head: "h".into(), batches };
    assert_eq!(rig.log.entry(GROUP, EntryIndex(5)).unwrap(), Some(expected));
    assert_eq!(rig.log.snapshot(GROUP).unwrap().unwrap(), "state");
    assert_eq!(rig.body(GROUP, 3, 7).unwrap(), b"old");
}

#[test]
fn bodies_stored_ahead_of_another_members_snapshot_count_only_together_with_it() {
    let streamed = [&b"\x06\x01"[..], &LEADERS_LINEAGE, b"\x00\x0a\x06\x05\x00\x01\x04\x02\x01\x01\x01xy"].concat();
    let snapshot = [&b"\x05\x01"[..], &LEADERS_LINEAGE, b"\x06\x05\x00\x01\x04\x02\x01theirs"].concat();
    let bodies = |rig: Rig| [(3, 7), (5, 0), (9, 2)].map(|(index, ordinal)| rig.body(GROUP, index, ordinal));

    assert_eq!(bodies(folder(&[&streamed])), [Some(b"old".to_vec()), Some(b"a".to_vec()), None]);
    let installed = folder(&[&streamed, &snapshot, b"\x04\x01\x09\x04nine"]);
    assert_eq!(bodies(installed), [None, Some(b"x".to_vec()), Some(b"y".to_vec())]);
}
