//! What is durable, and where. Only synced records change it, in the same way while running and in recovery.

mod group;
mod staged;
mod survey;
mod usage;

use std::collections::BTreeMap;

use moorline_model::{Bodies, ClusterVersion, GroupId};

pub use self::group::GroupIndex;
pub use self::staged::Staged;
pub use self::survey::Survey;
pub use self::usage::Usage;
use crate::format::batch::SEGMENT_HEADER_BYTES;
use crate::format::manifest::{Manifest, Sealed};
use crate::format::{Holder, ImportId, Place, Record, SegmentId, summary};

/// A segment, as far as it is synced.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub id: SegmentId,
    pub salt: u64,
    pub length: u32,
}

impl Segment {
    pub fn empty(id: SegmentId, salt: u64) -> Self {
        Self { id, salt, length: SEGMENT_HEADER_BYTES }
    }
}

pub struct Index {
    /// The cluster version in the manifest.
    pub version: ClusterVersion,
    pub node_id: u64,
    pub active: Segment,
    pub sealed: BTreeMap<SegmentId, Sealed>,
    pub groups: BTreeMap<GroupId, GroupIndex>,
    /// The imports under way.
    pub imports: BTreeMap<ImportId, Staged>,
}

impl Index {
    /// An index without entries, bodies and live sets, which recovery adds.
    pub fn new(manifest: Manifest) -> Self {
        let Manifest { version, node_id, active, active_salt, sealed, groups } = manifest;
        let groups = groups.into_iter().map(|(group, metadata)| (group, GroupIndex::new(metadata))).collect();
        Self { version, node_id, active: Segment::empty(active, active_salt), sealed, groups, imports: BTreeMap::new() }
    }

    pub fn segment(&self, id: SegmentId) -> Option<Segment> {
        self.segments_from(id).next().filter(|segment| segment.id == id)
    }

    pub fn segments_from(&self, first: SegmentId) -> impl Iterator<Item = Segment> {
        let sealed = self.sealed.range(first..);
        let sealed = sealed.map(|(&id, sealed)| Segment { id, salt: sealed.salt, length: sealed.summary.end() as u32 });
        sealed.chain((self.active.id >= first).then_some(self.active))
    }

    pub fn group_mut(&mut self, group: GroupId) -> &mut GroupIndex {
        self.groups.entry(group).or_default()
    }

    pub fn apply(&mut self, record: &Record, place: Place) {
        let holder = |entries| Holder { entries, place, bodies: record.batches().map(Bodies::len).sum() };
        match record {
            Record::Entry { group, entry } => {
                self.group_mut(*group).append(&[holder(entry.index.0..entry.index.0 + 1)])
            }
            Record::Vote { group, vote } => self.group_mut(*group).metadata.vote = Some(vote.clone()),
            Record::Truncate { group, from } => {
                for (segment, from) in self.group_mut(*group).truncate(*from) {
                    if let Some(sealed) = self.sealed.get_mut(&segment) {
                        sealed.truncated.insert(*group, from);
                    }
                }
            }
            Record::Purge { group, through, log_id } => self.group_mut(*group).purge(*through, log_id.clone()),
            Record::Snapshot { group, lineage, live, import, .. } => {
                let imported =
                    import.and_then(|id| self.imports.remove(&id)).map_or_else(Vec::new, |staged| staged.holders);
                self.group_mut(*group).set_snapshot(place, *lineage, live.clone(), imported);
            }
            Record::Carried { group, carried } => {
                let holder = holder(carried.entries.clone());
                if let Some(id) = carried.import {
                    self.imports.get_mut(&id).into_iter().for_each(|staged| staged.holders.push(holder.clone()));
                } else if let Some(group) = self.groups.get_mut(group) {
                    group.carry(carried.lineage, holder);
                }
            }
            Record::Release { segment } => {
                self.sealed.remove(segment);
            }
            Record::Adopt { summary, salt, added } => {
                let sealed = Sealed { salt: *salt, summary: *summary, truncated: BTreeMap::new() };
                self.sealed.insert(summary.segment, sealed);
                for section in added {
                    if let Some(group) = self.groups.get_mut(&section.group) {
                        section.carried.iter().for_each(|holder| group.carry(section.lineage, holder.clone()));
                    }
                }
            }
            // The manifest says which summary counts. Any other is left from a roll that did not finish.
            Record::Summary { .. } => {}
        }
    }

    /// What each group and each import needs of each segment.
    pub fn usage(&self) -> impl Iterator<Item = (SegmentId, Usage)> {
        // Like unpurged entries, an import's records can be neither copied nor dropped.
        let staged = self.imports.values().flat_map(|staged| &staged.holders);
        let staged = staged.map(|holder| (holder.place.segment, Usage::of_unpurged(holder)));
        self.groups.values().flat_map(GroupIndex::usage).chain(staged)
    }

    pub fn snapshot_bytes(&self) -> u64 {
        self.groups.values().filter_map(|group| group.metadata.snapshot).map(|place| u64::from(place.length)).sum()
    }

    pub fn summarize_active(&self) -> Record {
        let mut out = Vec::new();
        for (&id, group) in &self.groups {
            let (entries, carried) = (group.entries_in(self.active.id, 0), group.carried_in(self.active.id, 0));
            let carried: Vec<_> = carried.collect();
            if entries.len() + carried.len() > 0 {
                summary::encode_section(&mut out, id, entries, group.lineage().unwrap_or_default(), &carried);
            }
        }
        for Staged { group, lineage, holders, .. } in self.imports.values() {
            let carried = &holders[holders.partition_point(|holder| holder.place.segment < self.active.id)..];
            if !carried.is_empty() {
                summary::encode_section(&mut out, *group, std::iter::empty(), *lineage, carried);
            }
        }
        Record::Summary { encoded: out.into() }
    }

    /// The manifest that seals the active segment and makes `next` the active one.
    pub fn manifest_after_roll(&self, summary: Place, next: Segment) -> Manifest {
        let mut sealed = self.sealed.clone();
        sealed.insert(self.active.id, Sealed { salt: self.active.salt, summary, truncated: BTreeMap::new() });
        let groups = self.groups.iter().map(|(&id, group)| (id, group.metadata.clone())).collect();
        Manifest {
            version: self.version,
            node_id: self.node_id,
            active: next.id,
            active_salt: next.salt,
            sealed,
            groups,
        }
    }
}
