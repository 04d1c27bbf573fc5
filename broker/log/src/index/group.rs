use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::EntryIndex;
use rangemap::RangeMap;

use super::Usage;
use crate::format::manifest::GroupMetadata;
use crate::format::{Holder, LiveSet, Place, SegmentId};

const EVERY_ENTRY: Range<u64> = 0..u64::MAX;

/// An entry's own record.
#[derive(Clone, Copy)]
struct Slot {
    index: u64,
    place: Place,
    bodies: u32,
}

const _: () = assert!(size_of::<Slot>() == 24);

impl Slot {
    fn holder(&self) -> Holder {
        Holder { entries: self.index..self.index + 1, place: self.place, bodies: self.bodies }
    }
}

fn carried_holder((entries, &(place, bodies)): (&Range<u64>, &(Place, u32))) -> Holder {
    Holder { entries: entries.clone(), place, bodies }
}

/// The records that one group needs, and no others.
#[derive(Default)]
pub struct GroupIndex {
    pub metadata: GroupMetadata,
    lineage: Option<u64>,
    live: Arc<LiveSet>,
    /// Unpurged entries, and purged ones with live bodies, in order of both index and place.
    slots: Vec<Slot>,
    /// Carried records, each with its number of bodies.
    carried: RangeMap<u64, (Place, u32)>,
    /// For a segment, a range that includes the entries of all its carried records.
    carried_spans: BTreeMap<SegmentId, Range<u64>>,
    usage: BTreeMap<SegmentId, Usage>,
}

impl GroupIndex {
    pub fn new(metadata: GroupMetadata) -> Self {
        Self { metadata, ..Self::default() }
    }

    pub fn lineage(&self) -> Option<u64> {
        self.lineage
    }

    pub fn live(&self) -> &Arc<LiveSet> {
        &self.live
    }

    pub fn first_unpurged(&self) -> u64 {
        self.metadata.purged.as_ref().map_or(0, |(through, _)| through.0.saturating_add(1))
    }

    /// The highest index below `limit` that still has its own record.
    pub fn last_below(&self, limit: u64) -> Option<u64> {
        self.slots[..self.position(limit)].last().map(|slot| slot.index)
    }

    /// The entry's own record, followed by those of later entries.
    pub fn entry_places(&self, index: u64) -> Option<impl Iterator<Item = Place>> {
        let slots = &self.slots[self.position(index)..];
        (slots.first()?.index == index).then(|| slots.iter().map(|slot| slot.place))
    }

    pub fn carried_place(&self, index: u64) -> Option<Place> {
        self.carried.get(&index).map(|&(place, _)| place)
    }

    /// The records in a segment of the entries from `first` on.
    pub fn entries_in(&self, segment: SegmentId, first: u64) -> impl ExactSizeIterator<Item = Holder> {
        let slots = &self.slots[self.position(first)..];
        let slots = &slots[slots.partition_point(|slot| slot.place.segment < segment)..];
        slots[..slots.partition_point(|slot| slot.place.segment == segment)].iter().map(Slot::holder)
    }

    pub fn carried_in(&self, segment: SegmentId, first: u64) -> impl Iterator<Item = Holder> {
        let entries = self.carried_spans.get(&segment).map(|span| span.start.max(first)..span.end);
        let carried = entries.filter(|it| !it.is_empty()).into_iter().flat_map(|it| self.carried.overlapping(it));
        carried.map(carried_holder).filter(move |holder| holder.place.segment == segment)
    }

    pub fn usage(&self) -> impl Iterator<Item = (SegmentId, Usage)> {
        let snapshot =
            |place: Place| (place.segment, Usage { snapshot_bytes: place.length.into(), ..Usage::default() });
        self.usage.iter().map(|(&segment, &usage)| (segment, usage)).chain(self.metadata.snapshot.map(snapshot))
    }

    /// About what the live bodies of the entries from `first` on take.
    pub fn live_bytes_from(&self, first: u64) -> u64 {
        let bytes = |holders: &mut dyn Iterator<Item = Holder>| {
            let mut live_in = self.live.counter();
            let usage = holders.filter_map(|holder| Usage::of_purged(&holder, live_in(holder.entries.clone())));
            usage.map(|usage| usage.whole_bytes + usage.mixed_estimate_bytes).sum::<u64>()
        };
        bytes(&mut self.slots[self.position(first)..].iter().map(Slot::holder))
            + bytes(&mut self.carried.overlapping(first..u64::MAX).map(carried_holder))
    }

    /// Whether an entry with this index may come next.
    pub fn can_append(&self, index: u64) -> bool {
        self.slots.last().is_none_or(|last| last.index < index)
    }

    /// Adds entries in rising order. Those of a summary may have been purged since.
    pub fn append(&mut self, entries: &[Holder]) {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        let slot = |entry: &Holder| Slot { index: entry.entries.start, place: entry.place, bodies: entry.bodies };
        if first.entries.start >= self.first_unpurged() {
            self.slots.extend(entries.iter().map(slot));
            for entry in entries {
                *self.usage.entry(entry.place.segment).or_default() += Usage::of_unpurged(entry);
            }
        } else {
            self.revise(first.entries.start..last.entries.end, |group| group.slots.extend(entries.iter().map(slot)));
        }
    }

    /// Removes unpurged entries, and returns the first that each segment lost.
    pub fn truncate(&mut self, from: u64) -> Vec<(SegmentId, u64)> {
        let from = from.max(self.first_unpurged());
        let keep = self.position(from);
        let by_segment = self.slots[keep..].chunk_by(|one, next| one.place.segment == next.place.segment);
        let lost = by_segment.map(|slots| (slots[0].place.segment, slots[0].index)).collect();
        self.revise(from..u64::MAX, |group| group.slots.truncate(keep));
        lost
    }

    pub fn purge(&mut self, through: EntryIndex, log_id: Bytes) {
        let entries = self.first_unpurged()..through.0.saturating_add(1);
        self.revise(entries, |group| group.metadata.purged = Some((through, log_id)));
    }

    pub fn set_snapshot(&mut self, place: Place, lineage: u64, live: Arc<LiveSet>, imported: Vec<Holder>) {
        if self.lineage.replace(lineage) != Some(lineage) {
            self.carried.clear();
        }
        imported.into_iter().for_each(|holder| self.insert_carried(holder));
        self.metadata.snapshot = Some(place);
        self.live = live;
        self.usage.clear();
        self.admit(EVERY_ENTRY);
        self.carried_spans.retain(|segment, _| self.usage.contains_key(segment));
    }

    pub fn carry(&mut self, lineage: u64, holder: Holder) {
        if self.lineage == Some(lineage) {
            self.revise(holder.entries.clone(), |group| group.insert_carried(holder));
        }
    }

    /// Only an import that was cut short leaves carried records of unpurged entries. A copy of one would lack the
    /// bodies that no snapshot lists yet, and would still replace their entries.
    pub fn forget_carried_beyond_purge(&mut self) {
        let unpurged = self.first_unpurged()..u64::MAX;
        if !unpurged.is_empty() && self.carried.overlaps(&unpurged) {
            self.revise(unpurged.clone(), |group| group.carried.remove(unpurged));
        }
    }

    fn insert_carried(&mut self, Holder { entries, place, bodies }: Holder) {
        let span = self.carried_spans.entry(place.segment).or_insert(entries.clone());
        *span = span.start.min(entries.start)..span.end.max(entries.end);
        self.carried.insert(entries, (place, bodies));
    }

    fn position(&self, index: u64) -> usize {
        self.slots.partition_point(|slot| slot.index < index)
    }

    /// Makes a change that touches only `entries`, at a cost that follows their number.
    fn revise(&mut self, mut entries: Range<u64>, change: impl FnOnce(&mut Self)) {
        if entries.is_empty() {
            return change(self);
        }
        // A carried record is counted as one piece, even if the change splits it.
        for (carried, _) in self.carried.overlapping(entries.clone()) {
            entries = entries.start.min(carried.start)..entries.end.max(carried.end);
        }
        for (segment, usage) in self.sweep(entries.clone()) {
            let total = self.usage.entry(segment).or_default();
            *total -= usage;
            if *total == Usage::default() {
                self.usage.remove(&segment);
            }
        }
        change(self);
        self.admit(entries);
    }

    fn admit(&mut self, entries: Range<u64>) {
        for (segment, usage) in self.sweep(entries) {
            *self.usage.entry(segment).or_default() += usage;
        }
        if self.slots.len() < self.slots.capacity() / 4 {
            self.slots.shrink_to(self.slots.len() * 2);
        }
    }

    /// Forgets the records of `entries` that nothing needs, and returns what the rest use.
    fn sweep(&mut self, entries: Range<u64>) -> Vec<(SegmentId, Usage)> {
        let mut used: Vec<(SegmentId, Usage)> = Vec::new();
        let mut count = |holder: &Holder, usage: Usage| match used.last_mut() {
            Some((segment, total)) if *segment == holder.place.segment => *total += usage,
            _ => used.push((holder.place.segment, usage)),
        };

        // Entries come first, since a carried record replaces them even if it is empty and is forgotten below.
        let mut live_in = self.live.counter();
        let first_unpurged = self.first_unpurged();
        let positions = self.position(entries.start)..self.position(entries.end);
        let unneeded = |slot: &mut Slot| {
            let holder = slot.holder();
            let usage = if slot.index >= first_unpurged {
                Some(Usage::of_unpurged(&holder))
            } else {
                let usage = Usage::of_purged(&holder, live_in(holder.entries.clone()));
                usage.filter(|_| !self.carried.contains_key(&slot.index)).map(|it| Usage { purged_entries: 1, ..it })
            };
            usage.map(|usage| count(&holder, usage)).is_none()
        };
        self.slots.extract_if(positions, unneeded).for_each(drop);

        let mut live_in = self.live.counter();
        for holder in self.carried.overlapping(&entries).map(carried_holder).collect::<Vec<_>>() {
            match Usage::of_purged(&holder, live_in(holder.entries.clone())) {
                Some(usage) => count(&holder, usage),
                None => self.carried.remove(holder.entries),
            }
        }
        used
    }
}
