//! Reads the live bodies of a sparse segment, to measure them or to copy them forward.

use std::ops::Range;
use std::sync::Arc;

use moorline_model::{Bodies, BodyRange, EntryIndex, GroupId};

use super::plan::LiveSize;
use crate::error::Result;
use crate::folder::Folder;
use crate::format::{Carried, Holder, LiveSet, Place, Record, Run, SegmentId};
use crate::index::{Index, Segment};
use crate::limits::{CARRIED_RECORD_BYTES, CARRIED_RUN_BYTES, COPY_GAP_BYTES, COPY_STEP_BYTES};
use crate::maintenance_write::MaintenanceWrite;
use crate::reader::Reader;

/// The records of a segment that one group's snapshot needs.
pub struct LiveRecords {
    pub group: GroupId,
    snapshot: Place,
    pub lineage: u64,
    live: Arc<LiveSet>,
    /// In the order of their entries.
    pub holders: Vec<Holder>,
}

/// How far a segment has been copied. Groups go in order, and each group's entries.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub group: GroupId,
    pub entry: u64,
}

impl Cursor {
    pub const START: Self = Self { group: GroupId(0), entry: 0 };
}

/// Each group's first records from the cursor on. The segment must hold no unpurged entry.
pub fn live_records(index: &Index, segment: SegmentId, from: Cursor, most: usize) -> impl Iterator<Item = LiveRecords> {
    index.groups.range(from.group..).filter_map(move |(&id, group)| {
        let (snapshot, lineage) = (group.metadata.snapshot?, group.lineage()?);
        let first = if id == from.group { from.entry } else { 0 };
        let mut holders: Vec<_> =
            group.entries_in(segment, first).take(most).chain(group.carried_in(segment, first).take(most)).collect();
        holders.sort_by_key(|holder| holder.entries.start);
        holders.truncate(most);
        let holds = !holders.is_empty() || snapshot.segment == segment;
        holds.then(|| LiveRecords { group: id, snapshot, lineage, live: group.live().clone(), holders })
    })
}

pub fn measure(folder: &Folder, segment: Segment, live_records: &[LiveRecords]) -> Result<LiveSize> {
    let mut reader = Reader::new(folder, segment)?;
    let mut live_size = LiveSize::default();
    for LiveRecords { live, holders, .. } in live_records {
        let mut live_in = live.counter();
        for holder in holders {
            let (length, held) = (u64::from(holder.place.length), u64::from(holder.bodies));
            let bodies = live_in(holder.entries.clone()).min(held);
            live_size.bodies += bodies;
            if bodies == held {
                live_size.bytes += length;
                live_size.largest_bytes = live_size.largest_bytes.max(length);
                continue;
            }
            let record = reader.record(holder.place, segment.length.into())?;
            for (_, _, batch, positions) in live_parts(&record, live, holder) {
                for position in positions {
                    // A body's size takes at least a byte too.
                    let bytes = batch.get(position).len() as u64 + 1;
                    live_size.bytes += bytes;
                    live_size.largest_bytes = live_size.largest_bytes.max(bytes);
                }
            }
        }
    }
    Ok(live_size)
}

/// The next records to write so that the group no longer needs the segment: its bodies, and last its snapshot.
pub fn step(folder: &Folder, segment: Segment, needed: LiveRecords) -> Result<MaintenanceWrite> {
    let LiveRecords { group, snapshot, .. } = needed;
    let mut reader = Reader::new(folder, segment)?;
    let records = if needed.holders.is_empty() {
        vec![reader.record(snapshot, 0)?]
    } else {
        let mut left_bytes = COPY_STEP_BYTES;
        let copies = read_copies(&mut reader, &needed, &mut left_bytes)?;
        copies.into_iter().map(|carried| Record::Carried { group, carried }).collect()
    };
    Ok(MaintenanceWrite::CopyForward { group, snapshot, records })
}

/// Copies the live bodies of one holder after another, until they have used up `left_bytes`.
pub fn read_copies(reader: &mut Reader, needed: &LiveRecords, left_bytes: &mut usize) -> Result<Vec<Carried>> {
    let &LiveRecords { lineage, ref live, ref holders, .. } = needed;
    let (mut records, mut record_bytes) = (Vec::<Carried>::new(), 0);
    // Reading further ahead would fetch the dead records between the live ones, which are most of the segment.
    let is_near = |one: &Holder, next: &Holder| {
        u64::from(next.place.offset).checked_sub(one.place.end()).is_some_and(|gap| gap <= COPY_GAP_BYTES)
    };
    let with_ends =
        holders.chunk_by(is_near).flat_map(|near| near.iter().map(|it| (it, near[near.len() - 1].place.end())));
    for (holder, ahead_to) in with_ends {
        let source = reader.record(holder.place, ahead_to)?;
        let copy = |(entry, first, batch, positions): Part| Run { entry, first, bodies: batch.copy_of(positions) };
        let runs: Vec<_> = live_parts(&source, live, holder).into_iter().map(copy).collect();
        let bytes: usize =
            runs.iter().map(|run| run.bodies.data().len() + run.bodies.len() as usize + CARRIED_RUN_BYTES).sum();
        // A carried record replaces its whole range of entries, so it must not span live bodies that are stored
        // elsewhere.
        let adjoins = |last: &Carried| live.within(last.entries.end..holder.entries.start).next().is_none();
        match records.last_mut().filter(|last| record_bytes < CARRIED_RECORD_BYTES && adjoins(last)) {
            Some(last) => {
                last.entries.end = holder.entries.end;
                last.runs.extend(runs);
                record_bytes += bytes;
            }
            None => {
                records.push(Carried { lineage, entries: holder.entries.clone(), runs, import: None });
                record_bytes = bytes;
            }
        }
        *left_bytes = left_bytes.saturating_sub(bytes);
        if *left_bytes == 0 {
            break;
        }
    }
    Ok(records)
}

/// Live bodies in one batch: their entry, their first ordinal, the batch, and their positions in it.
type Part<'a> = (EntryIndex, u32, &'a Bodies, Range<u32>);

/// A snapshot may list bodies that are no longer kept, so a range can have holes anywhere.
fn live_parts<'a>(record: &'a Record, live: &LiveSet, holder: &Holder) -> Vec<Part<'a>> {
    let (mut parts, mut batches) = (Vec::new(), (None, Vec::new()));
    for BodyRange { entry, ordinals } in live.within(holder.entries.clone()) {
        if batches.0 != Some(entry) {
            batches = (Some(entry), record.batches_of(entry));
        }
        let later = &batches.1[batches.1.partition_point(|(first, batch)| first + batch.len() <= ordinals.start)..];
        for &(first, batch) in
            later.iter().take_while(|(first, _)| *first < ordinals.end).filter(|(_, it)| !it.is_empty())
        {
            let start = ordinals.start.max(first);
            parts.push((entry, start, batch, start - first..(ordinals.end - first).min(batch.len())));
        }
    }
    parts
}
