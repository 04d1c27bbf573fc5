//! Goes through the segments byte by byte, and sorts them into intact records and damage.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use moorline_model::{Bodies, GroupId};

use super::{Damage, Held, ScannedLog, SegmentFile};
use crate::error::{LogError, Result};
use crate::folder::{MANIFEST, STOP, segment_name};
use crate::format::batch::{
    BATCH_HEADER_BYTES, BatchHeader, RECORD_HEADER_BYTES, SEGMENT_HEADER_BYTES, begins_blank, checked_record,
    segment_header,
};
use crate::format::manifest::Manifest;
use crate::format::stop::Stop;
use crate::format::{Place, Record, SegmentId, summary};
use crate::recovery::SHORTER_THAN_AT_STOP;

const SECTOR_BYTES: usize = 4096;
const FIRST_BATCH: usize = SEGMENT_HEADER_BYTES as usize;
const END_IS_MISSING: &str = "the file's end is missing";
/// The kinds of record that there are.
const KINDS: Range<u8> = 1..11;

pub(super) struct Scan<'a> {
    remains: &'a mut ScannedLog,
    manifest: Option<&'a Manifest>,
    stop: Option<Stop>,
    present: &'a [SegmentId],
    released: BTreeSet<SegmentId>,
    /// Where the cold segments end that were adopted since the manifest was written.
    adopted: BTreeMap<SegmentId, usize>,
    /// Where each segment's data was found to end.
    ends: BTreeMap<SegmentId, usize>,
    /// The groups that have records in the active segment, and so need not be in the manifest.
    recent: BTreeSet<GroupId>,
    /// The last record was a summary.
    sealed: bool,
}

impl<'a> Scan<'a> {
    pub fn new(remains: &'a mut ScannedLog, manifest: Option<&'a Manifest>, present: &'a [SegmentId]) -> Self {
        let stop = fs::read(remains.path.join(STOP)).ok().and_then(|bytes| Stop::decode(&bytes));
        Self {
            remains,
            manifest,
            stop,
            present,
            released: BTreeSet::new(),
            adopted: BTreeMap::new(),
            ends: BTreeMap::new(),
            recent: BTreeSet::new(),
            sealed: false,
        }
    }

    pub fn segment(&mut self, id: SegmentId) -> Result<()> {
        let path = self.remains.path.join(segment_name(id));
        let bytes = read_what_can_be(&path).map_err(|cause| LogError::io("read", &path, cause))?;
        let sealed = self.manifest.and_then(|manifest| manifest.sealed.get(&id));
        let active = self.manifest.filter(|manifest| manifest.active == id);
        let listed_salt = sealed.map(|sealed| sealed.salt).or(active.map(|manifest| manifest.active_salt));
        let salt = listed_salt.unwrap_or_else(|| own_salt(&bytes));
        self.remains.salts.insert(id, salt);
        self.remains.segments.push(SegmentFile { name: segment_name(id), bytes: bytes.len() as u64, records: 0 });
        // A roll that did not finish leaves a segment without batches.
        if listed_salt.is_none() && ends_at(&bytes, salt, FIRST_BATCH) {
            self.sealed = false;
            return Ok(());
        }
        if self.manifest.is_some_and(|manifest| id > manifest.active) {
            let reason = "it is older than the segments beside it";
            self.remains.damage.push(Damage::of_file(MANIFEST.to_owned(), 0, reason, Held::Framing));
        }
        if !bytes.starts_with(&segment_header(id, salt)) {
            let held = if bytes.len() < FIRST_BATCH { Held::Unknown } else { Held::Framing };
            self.note(id, 0..FIRST_BATCH, "its header is wrong", held);
        }
        let is_last = sealed.is_none() && self.present.last() == Some(&id);
        let (end, batch_end) = self.walk(id, salt, &bytes, is_last);
        self.ends.insert(id, end);
        let expected_end = sealed.map_or(batch_end, |sealed| sealed.summary.end() as usize);
        let end_at_stop = self.stop.map_or(0, |stop| stop.length_of(id, salt) as usize);
        if sealed.is_none() && end < end_at_stop {
            self.remains.torn = None;
            self.note(id, end..end_at_stop, SHORTER_THAN_AT_STOP, Held::Unknown);
        } else if end < expected_end {
            self.note(id, end..expected_end, END_IS_MISSING, Held::Unknown);
            if is_last {
                self.remains.torn = self.remains.damage.pop();
            }
        }
        for (group, &from) in sealed.iter().flat_map(|sealed| &sealed.truncated) {
            if let Some(group) = self.remains.groups.get_mut(group) {
                // Truncations of earlier segments' entries are listed with those segments.
                let first = group.entries.range(from..).find(|(_, (place, _))| place.segment == id).map(|(&at, _)| at);
                first.into_iter().for_each(|first| group.truncate(first));
            }
        }
        Ok(())
    }

    /// Returns where the data ends, and where the last batch should.
    fn walk(&mut self, id: SegmentId, salt: u64, bytes: &Bytes, is_last: bool) -> (usize, usize) {
        let (mut at, mut batch_end) = (FIRST_BATCH, FIRST_BATCH);
        self.sealed = false;
        while at < bytes.len() {
            if let Some(header) = BatchHeader::decode(&bytes[at..], salt, at as u32) {
                (at, batch_end) = (at + BATCH_HEADER_BYTES as usize, at + header.length as usize);
            } else if let Some((length, record)) = intact_record(bytes, salt, at) {
                self.take(record, Place { segment: id, offset: at as u32, length: length as u32 });
                at += length;
            } else if at >= batch_end && (is_last && ends_at(bytes, salt, at) || is_zeros(&bytes[at..])) {
                break;
            } else {
                let next_batch = next_batch(bytes, salt, at + 1);
                if is_last && next_batch.is_none() {
                    self.note_torn(id, bytes, at, batch_end);
                    return (at, at);
                }
                let end = next_record(&bytes.slice(..next_batch.unwrap_or(bytes.len())), salt, at);
                if at == batch_end && end - at <= BATCH_HEADER_BYTES as usize {
                    self.note(id, at..end, "a batch's header fails its checksum", Held::Framing);
                } else {
                    self.note(id, at..end, "the data fails its checksum", guess(bytes.slice(at..end)));
                }
                at = end;
            }
        }
        (at, batch_end)
    }

    /// Records a torn write. Zeros or an older segment may follow it, so without its batch's header it is taken to end
    /// at the first end mark.
    fn note_torn(&mut self, id: SegmentId, bytes: &Bytes, at: usize, batch_end: usize) {
        let first_mark = || (at..bytes.len()).find(|&end| begins_blank(&bytes[end..])).unwrap_or(bytes.len());
        let span = at..if at < batch_end { batch_end.min(bytes.len()) } else { first_mark() };
        self.note(id, span.clone(), "the data fails its checksum", guess(bytes.slice(span)));
        self.remains.torn = self.remains.damage.pop();
    }

    fn take(&mut self, record: Record, place: Place) {
        self.sealed = matches!(record, Record::Summary { .. });
        self.remains.segments.last_mut().into_iter().for_each(|segment| segment.records += 1);
        let id = match &record {
            Record::Release { segment } => return self.released.extend([*segment]),
            Record::Adopt { summary, .. } => {
                let is_recent = self.manifest.is_some_and(|manifest| place.segment >= manifest.active);
                return self.adopted.extend(is_recent.then_some((summary.segment, summary.end() as usize)));
            }
            Record::Summary { encoded } => return self.take_summary(encoded, place),
            Record::Entry { group, .. }
            | Record::Vote { group, .. }
            | Record::Truncate { group, .. }
            | Record::Purge { group, .. }
            | Record::Snapshot { group, .. }
            | Record::Carried { group, .. } => *group,
        };
        if self.manifest.is_none_or(|manifest| place.segment >= manifest.active) {
            self.recent.insert(id);
        }
        let group = self.remains.groups.entry(id).or_default();
        match &record {
            Record::Entry { entry, .. } => {
                group.append(entry.index.0, place, record.batches().map(Bodies::len).sum());
                group.last_seen = (place.segment, place.offset);
            }
            Record::Snapshot { .. } => (group.snapshot, group.last_seen) = (Some(place), (place.segment, place.offset)),
            Record::Truncate { from, .. } => group.truncate(*from),
            Record::Purge { through, .. } => group.note_entry(through.0),
            Record::Carried { carried, .. } => group.carry(carried, place),
            _ => {}
        }
    }

    fn take_summary(&mut self, encoded: &[u8], place: Place) {
        let Some(sections) = summary::decode(encoded, place) else { return };
        for section in sections {
            let group = self.remains.groups.entry(section.group).or_default();
            section.entries.last().into_iter().for_each(|last| group.note_entry(last.entries.start));
        }
        let in_segment = self.remains.damage.iter_mut().filter(|damage| damage.segment == place.segment);
        in_segment.for_each(|damage| damage.summarized = true);
    }

    fn note(&mut self, segment: SegmentId, span: Range<usize>, reason: &'static str, held: Held) {
        let (offset, length) = (span.start as u32, span.len() as u32);
        self.remains.damage.push(Damage {
            offset,
            length,
            ..Damage::of_file(segment_name(segment), segment, reason, held)
        });
    }

    /// A crash may tear what was added to a cold segment. That is damage only as far as it had been adopted.
    fn check_adopted(&mut self, manifest: &Manifest) {
        for (id, adopted_end) in self.adopted.clone() {
            let end = self.ends.get(&id).copied().unwrap_or(FIRST_BATCH);
            if self.present.contains(&id) && end < adopted_end {
                self.note(id, end..adopted_end, END_IS_MISSING, Held::Unknown);
            }
        }
        let listed_end = |id| manifest.sealed.get(&id).map_or(0, |sealed| sealed.summary.end() as usize);
        let end_of = |id| self.adopted.get(&id).copied().unwrap_or_else(|| listed_end(id));
        self.remains.damage.retain(|damage| {
            let is_sealed = damage.file != MANIFEST && damage.segment < manifest.active;
            !is_sealed || (damage.offset as usize) < end_of(damage.segment)
        });
    }

    /// Adds what only the manifest, or all the segments together, can tell.
    pub fn finish(mut self) {
        self.manifest.into_iter().for_each(|manifest| self.check_adopted(manifest));
        let Self { remains, manifest, present, released, adopted, recent, sealed, .. } = self;
        let listed: Vec<_> = match manifest {
            Some(manifest) => manifest.sealed.keys().chain(adopted.keys()).copied().chain([manifest.active]).collect(),
            None => present.last().filter(|_| sealed).map(|last| last.saturating_add(1)).into_iter().collect(),
        };
        for id in listed.into_iter().filter(|id| !present.contains(id) && !released.contains(id)) {
            remains.damage.push(Damage::of_file(segment_name(id), id, "the file is missing", Held::Unknown));
        }
        if let Some(manifest) = manifest {
            remains.groups.retain(|id, _| manifest.groups.contains_key(id) || recent.contains(id));
            for (&id, marks) in &manifest.groups {
                let group = remains.groups.entry(id).or_default();
                marks.purged.iter().for_each(|(through, _)| group.note_entry(through.0));
            }
        }
        // Keep a guess about a damaged entry only if its index is missing from the group.
        for damage in &mut remains.damage {
            if let Held::Entry(id, entry) = &damage.held {
                let index = entry.index.0;
                match remains.groups.get_mut(id).filter(|group| group.has_hole_at(index)) {
                    Some(group) => group.note_entry(index),
                    None => damage.held = Held::Unknown,
                }
            }
        }
        remains.damage.sort_by_key(|damage| (damage.segment, damage.offset));
        remains.damage.dedup_by(|next, kept| (&next.file, next.offset) == (&kept.file, kept.offset));
    }
}

pub(super) fn is_bad_sector(error: &io::Error) -> bool {
    error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error())
}

/// Sectors that the disk cannot read come out as ones, which pass neither for a record nor for unused space.
fn read_what_can_be(path: &Path) -> io::Result<Bytes> {
    let length = fs::metadata(path)?.len();
    let mut bytes =
        vec![0; u32::try_from(length).map_err(|_| io::Error::other("it is longer than a segment can be"))? as usize];
    let file = File::open(path)?;
    if file.read_exact_at(&mut bytes, 0).is_err() {
        for (sector, offset) in bytes.chunks_mut(SECTOR_BYTES).zip((0..).step_by(SECTOR_BYTES)) {
            match file.read_exact_at(sector, offset) {
                Err(error) if is_bad_sector(&error) => sector.fill(u8::MAX),
                read => read?,
            }
        }
    }
    Ok(bytes.into())
}

/// The salt is in the segment's header, and again in the first batch's, where a checksum protects it.
fn own_salt(bytes: &[u8]) -> u64 {
    let salt_at = |at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let checked = salt_at(FIRST_BATCH)
        .filter(|&salt| BatchHeader::decode(&bytes[FIRST_BATCH..], salt, SEGMENT_HEADER_BYTES).is_some());
    checked.or(salt_at(FIRST_BATCH - size_of::<u64>())).unwrap_or_default()
}

fn intact_record(bytes: &Bytes, salt: u64, at: usize) -> Option<(usize, Record)> {
    bytes.get(at + RECORD_HEADER_BYTES).filter(|kind| KINDS.contains(kind))?;
    let length = checked_record(&bytes[at..], salt, at as u32)?.len();
    Some((length, Record::decode(&bytes.slice(at + RECORD_HEADER_BYTES..at + length))?))
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// Whether the batches end here in good order. What follows may be zeros, or an older segment.
fn ends_at(bytes: &[u8], salt: u64, at: usize) -> bool {
    bytes.get(at..).is_none_or(begins_blank) && next_batch(bytes, salt, at).is_none()
}

fn next_batch(bytes: &[u8], salt: u64, from: usize) -> Option<usize> {
    let first_byte = salt.to_le_bytes()[0];
    (from..bytes.len())
        .find(|&at| bytes[at] == first_byte && BatchHeader::decode(&bytes[at..], salt, at as u32).is_some())
}

/// Where the first intact record after the damage at `at` begins, or else the end of `bytes`.
fn next_record(bytes: &Bytes, salt: u64, at: usize) -> usize {
    (at + 1..bytes.len()).find(|&next| intact_record(bytes, salt, next).is_some()).unwrap_or(bytes.len())
}

/// Reads damaged bytes as one record, whatever their length and checksum say.
fn guess(bytes: Bytes) -> Held {
    let stated = bytes.first_chunk().map(|&length| u32::from_le_bytes(length) as usize);
    // Snapshots and summaries take all that follows as their data, so only their length shows that no other record was
    // there.
    let is_whole = stated == Some(bytes.len());
    match (bytes.len() > RECORD_HEADER_BYTES).then(|| Record::decode(&bytes.slice(RECORD_HEADER_BYTES..))).flatten() {
        Some(Record::Entry { group, entry }) => Held::Entry(group, entry),
        Some(Record::Carried { group, carried }) => {
            Held::Bodies(group, carried.runs.into_iter().map(|run| (run.entry, run.first, run.bodies)).collect())
        }
        Some(Record::Snapshot { group, .. }) if is_whole => Held::Snapshot(group),
        Some(Record::Summary { .. }) if is_whole => Held::Framing,
        Some(Record::Vote { .. } | Record::Purge { .. } | Record::Release { .. } | Record::Adopt { .. }) => {
            Held::Framing
        }
        _ => Held::Unknown,
    }
}
