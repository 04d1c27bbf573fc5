//! Where one group's intact records are.

use std::collections::BTreeMap;
use std::ops::Range;

use moorline_model::{BodyRange, EntryIndex};
use rangemap::RangeSet;

use crate::format::{Carried, Place, SegmentId};

/// One group's intact records. Unlike the index, this keeps purged and replaced ones, which may now be the only copies.
#[derive(Default)]
pub struct ScannedGroup {
    /// The entries' records by index, each with its number of bodies.
    pub(super) entries: BTreeMap<u64, (Place, u32)>,
    /// Every copy that was carried forward, by entry.
    carried: BTreeMap<u64, Vec<(Range<u32>, Place)>>,
    pub(super) snapshot: Option<Place>,
    /// The segment and offset of the group's last entry or snapshot.
    pub(super) last_seen: (SegmentId, u32),
    /// The group is known to have had this many entries.
    pub known_entries: u64,
}

impl ScannedGroup {
    pub fn has_body(&self, entry: EntryIndex, ordinal: u32) -> bool {
        self.place_of(entry, ordinal).is_some()
    }

    /// The bodies that were carried forward out of these entries, in order.
    pub fn carried_from(&self, entries: Range<u64>) -> impl Iterator<Item = BodyRange> {
        self.carried.range(entries).flat_map(|(&entry, copies)| {
            let ordinals: RangeSet<u32> = copies.iter().map(|(ordinals, _)| ordinals.clone()).collect();
            ordinals.into_iter().map(move |ordinals| BodyRange { entry: EntryIndex(entry), ordinals })
        })
    }

    /// Only committed bodies are ever carried, so those come first.
    pub(super) fn place_of(&self, entry: EntryIndex, ordinal: u32) -> Option<Place> {
        let copy = self.carried.get(&entry.0).into_iter().flatten().rfind(|(held, _)| held.contains(&ordinal));
        let own = || self.entries.get(&entry.0).filter(|&&(_, bodies)| ordinal < bodies).map(|&(place, _)| place);
        copy.map(|&(_, place)| place).or_else(own)
    }

    /// Whether the entry is missing, and comes next or lies beside one that is not.
    pub(super) fn has_hole_at(&self, index: u64) -> bool {
        let has = |index| self.entries.contains_key(&index);
        !has(index) && (index == self.known_entries || has(index.wrapping_sub(1)) || has(index.wrapping_add(1)))
    }

    pub(super) fn append(&mut self, index: u64, place: Place, bodies: u32) {
        // The record that truncated these may be lost.
        if self.entries.last_key_value().is_some_and(|(&last, _)| last >= index) {
            self.truncate(index);
        }
        self.entries.insert(index, (place, bodies));
        self.note_entry(index);
    }

    pub(super) fn truncate(&mut self, from: u64) {
        self.entries.split_off(&from);
        self.known_entries = self.known_entries.min(from);
    }

    pub(super) fn carry(&mut self, carried: &Carried, place: Place) {
        for run in carried.runs.iter().filter(|run| !run.bodies.is_empty()) {
            self.carried.entry(run.entry.0).or_default().push((run.first..run.first + run.bodies.len(), place));
        }
    }

    pub(super) fn note_entry(&mut self, index: u64) {
        self.known_entries = self.known_entries.max(index.saturating_add(1));
    }
}
