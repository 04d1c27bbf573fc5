//! Rebuilds the index from the manifest, the sealed segments' summaries and the active segment.
//! Nothing on disk changes until all of it has been found sound.

use std::collections::BTreeMap;
use std::io::IoSlice;

use moorline_model::ClusterVersion;

use crate::error::{LogError, Result};
use crate::folder::{File, Folder, MANIFEST, segment_name};
use crate::format::batch::{END_MARK, SEGMENT_HEADER_BYTES, begins_blank};
use crate::format::manifest::Manifest;
use crate::format::{Place, Record, SegmentId, summary};
use crate::index::{GroupIndex, Index, Segment};
use crate::reader::Reader;

const FIRST_SEGMENT: SegmentId = 1;
pub const SHORTER_THAN_AT_STOP: &str = "it ends here, and went on when the broker stopped";
const OUT_OF_ORDER: &str = "entries are out of order";

pub fn recover(folder: &Folder) -> Result<Index> {
    let present = folder.list_segments()?;
    let manifest = match folder.read_manifest() {
        Err(missing @ LogError::Missing { .. }) => {
            for id in present {
                if id != FIRST_SEGMENT || folder.segment(id)?.size()? > SEGMENT_HEADER_BYTES.into() {
                    return Err(missing);
                }
            }
            return found(folder);
        }
        manifest => manifest?,
    };
    // A roll that did not finish leaves a segment without batches.
    for &id in present.iter().filter(|&&id| id > manifest.active) {
        if !is_blank_at(&*folder.segment(id)?, SEGMENT_HEADER_BYTES)? {
            return Err(folder.damaged(MANIFEST, 0, "it is older than the segments beside it"));
        }
    }

    let mut index = Index::new(manifest);
    let synced = scan_active(folder, &mut index)?;
    let Segment { id, salt, length } = index.active;
    if folder.read_stop()?.is_some_and(|stop| length < stop.length_of(id, salt)) {
        return Err(folder.damaged(&segment_name(id), length, SHORTER_THAN_AT_STOP));
    }
    // The latest snapshots come first, so that nothing is indexed only to be dropped again.
    load_snapshots(folder, &mut index)?;
    let mut overlong = Vec::new();
    for segment in index.segments_from(0).filter(|segment| segment.id != index.active.id).collect::<Vec<_>>() {
        load_summary(folder, &mut index, segment)?;
        overlong.extend((folder.segment(segment.id)?.size()? > segment.length.into()).then_some(segment));
    }
    replay_active(folder, &mut index)?;
    index.groups.values_mut().for_each(GroupIndex::forget_carried_beyond_purge);
    if index.usage().any(|(id, _)| index.segment(id).is_none()) {
        return Err(folder.damaged(MANIFEST, 0, "it does not list a segment that is needed"));
    }

    make_durable(folder, index.active, synced)?;
    for id in present.into_iter().filter(|&id| index.segment(id).is_none()) {
        folder.remove_segment(id)?;
    }
    // What was added to a cold segment, and never adopted.
    for segment in overlong {
        folder.segment(segment.id)?.truncate(segment.length)?;
    }
    folder.remove_all_spares()?;
    Ok(index)
}

fn is_blank_at(file: &File, offset: u32) -> Result<bool> {
    let length = file.size()?.saturating_sub(offset.into()).min(END_MARK.len() as u64);
    Ok(length == 0 || begins_blank(&file.read(offset, length as usize)?))
}

fn found(folder: &Folder) -> Result<Index> {
    let (random, sealed, groups) = (&folder.random, BTreeMap::new(), BTreeMap::new());
    let (version, active) = (ClusterVersion::FIRST, FIRST_SEGMENT);
    let manifest = Manifest { version, node_id: random(), active, active_salt: random(), sealed, groups };
    folder.remove_segment(FIRST_SEGMENT)?;
    folder.remove_all_spares()?;
    folder.create_segment(Segment::empty(manifest.active, manifest.active_salt))?;
    folder.replace_manifest(&manifest)?;
    Ok(Index::new(manifest))
}

/// Finds where the active segment ends, which segments it adopted and released, and where the latest snapshots are.
/// Returns the offset up to which the segment is known to have been synced.
fn scan_active(folder: &Folder, index: &mut Index) -> Result<u32> {
    let file = folder.segment(index.active.id)?;
    let size = u32::try_from(file.size()?).map_err(|_| file.damaged(u32::MAX, "it is longer than a segment can be"))?;
    let mut reader = Reader::new(folder, Segment { length: size, ..index.active })?;
    reader.check_header()?;
    let mut synced = SEGMENT_HEADER_BYTES;
    while index.active.length < size {
        let offset = index.active.length;
        let batch = match reader.batch(offset) {
            Err(LogError::Damaged { .. }) if !reader.was_synced(offset)? => break,
            batch => batch?,
        };
        for (place, payload) in batch.payloads {
            match reader.decode(place, &payload)? {
                Record::Snapshot { group, .. } => index.group_mut(group).metadata.snapshot = Some(place),
                Record::Adopt { summary, .. } if summary.segment >= index.active.id => {
                    return Err(reader.damaged(place.offset, "it adopts a segment that cannot be a cold one"));
                }
                record @ (Record::Adopt { .. } | Record::Release { .. }) => index.apply(&record, place),
                _ => {}
            }
        }
        synced = synced.max(batch.header.synced);
        index.active.length += batch.header.length;
    }
    Ok(synced)
}

fn load_snapshots(folder: &Folder, index: &mut Index) -> Result<()> {
    let places: Vec<_> = index.groups.iter().filter_map(|(&id, group)| Some((id, group.metadata.snapshot?))).collect();
    for (id, place) in places {
        let unlisted = || folder.damaged(MANIFEST, 0, "it does not list the segment of a snapshot");
        let mut reader = Reader::new(folder, index.segment(place.segment).ok_or_else(unlisted)?)?;
        match reader.record(place, 0)? {
            snapshot @ Record::Snapshot { group, .. } if group == id => index.apply(&snapshot, place),
            _ => return Err(reader.damaged(place.offset, "a snapshot was expected")),
        }
    }
    Ok(())
}

fn load_summary(folder: &Folder, index: &mut Index, segment: Segment) -> Result<()> {
    let mut reader = Reader::new(folder, segment)?;
    reader.check_header()?;
    let sealed = &index.sealed[&segment.id];
    let sections = match reader.record(sealed.summary, 0)? {
        Record::Summary { encoded } => summary::decode(&encoded, sealed.summary),
        _ => None,
    };
    let damaged = |reason| reader.damaged(sealed.summary.offset, reason);
    for mut section in sections.ok_or_else(|| damaged("a summary was expected"))? {
        // The manifest says which groups exist.
        let Some(group) = index.groups.get_mut(&section.group) else { continue };
        if let Some(&from) = sealed.truncated.get(&section.group) {
            section.entries.retain(|entry| entry.entries.start < from);
        }
        if section.entries.first().is_some_and(|first| !group.can_append(first.entries.start)) {
            return Err(damaged(OUT_OF_ORDER));
        }
        group.append(&section.entries);
        section.carried.into_iter().for_each(|holder| group.carry(section.lineage, holder));
    }
    Ok(())
}

fn replay_active(folder: &Folder, index: &mut Index) -> Result<()> {
    let mut reader = Reader::new(folder, index.active)?;
    let mut offset = SEGMENT_HEADER_BYTES;
    while offset < index.active.length {
        let batch = reader.batch(offset)?;
        for (place @ Place { offset, .. }, payload) in batch.payloads {
            match reader.decode(place, &payload)? {
                Record::Snapshot { .. } | Record::Adopt { .. } | Record::Release { .. } => {}
                Record::Entry { group, entry } if !index.group_mut(group).can_append(entry.index.0) => {
                    return Err(reader.damaged(offset, OUT_OF_ORDER));
                }
                Record::Purge { group, through, .. }
                    if through.0.saturating_add(1) < index.group_mut(group).first_unpurged() =>
                {
                    return Err(reader.damaged(offset, "a purge goes backwards"));
                }
                record => index.apply(&record, place),
            }
        }
        offset += batch.header.length;
    }
    Ok(())
}

/// What was found may be only in the page cache, if the last process died and the machine did not.
fn make_durable(folder: &Folder, active: Segment, synced: u32) -> Result<()> {
    let file = folder.segment(active.id)?;
    if !is_blank_at(&file, active.length)? {
        let (file, offset) = (segment_name(active.id), active.length);
        // A broker on a full disk has to start, or it could never be drained.
        let kept = folder.keep_torn(active.id, offset).unwrap_or_else(|error| format!("no file: {error}"));
        tracing::warn!(file, offset, "a write was cut short at the end of the log; its bytes are set aside in {kept}");
    }
    if file.size()? > active.length.into() {
        file.truncate(active.length)?;
    }
    if synced < active.length {
        // After a failed sync Linux marks the pages clean. Only writing them again makes the next sync store them.
        let tail = file.read(synced, (active.length - synced) as usize)?;
        file.write(synced, &mut [IoSlice::new(&tail)])?;
    }
    file.sync()?;
    folder.sync()
}
