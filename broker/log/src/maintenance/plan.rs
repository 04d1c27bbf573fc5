//! Decides what to reclaim next, from the index alone.

use std::collections::BTreeMap;

use crate::format::SegmentId;
use crate::index::{Index, Segment, Usage};
use crate::limits::{
    COPY_STEP_BYTES, EARLY_ROLL_BYTES, NEARLY_DEAD_PARTS, SCARCE_GAIN_PARTS, SMALL_ENTRY_BYTES, SPARSE_PARTS,
};
use crate::{Space, Status};

pub enum Task {
    Release(Vec<SegmentId>),
    Roll(SegmentId),
    CopyForward(Segment),
    /// Read the sizes of the live bodies, since their number does not tell whether the segment is sparse.
    Measure(Segment),
}

/// The sizes of a segment's live bodies, when they were measured.
#[derive(Clone, Copy, Default)]
pub struct LiveSize {
    pub bodies: u64,
    pub bytes: u64,
    /// The size of the largest body, and so the most that freeing one can subtract.
    pub largest_bytes: u64,
}

pub struct Planner {
    early_roll_bytes: u64,
    least_gain_bytes: u64,
    live_sizes: BTreeMap<SegmentId, LiveSize>,
    indexed_entries: u64,
    /// The segment whose entries are being copied into shared records.
    condensing: Option<SegmentId>,
}

/// A sealed segment without unpurged entries, and bounds on what is needed of it.
struct Candidate {
    segment: Segment,
    least_bytes: u64,
    most_bytes: u64,
    snapshot_bytes: u64,
}

fn under_one_in(parts: u64, bytes: u64, segment: Segment) -> bool {
    bytes * parts < segment.length.into()
}

impl Candidate {
    fn nearly_dead(&self) -> bool {
        under_one_in(NEARLY_DEAD_PARTS, self.most_bytes, self.segment)
    }

    fn worth_copying(&self) -> bool {
        self.nearly_dead() || self.is_light() && under_one_in(SPARSE_PARTS, self.most_bytes, self.segment)
    }

    /// A snapshot moves in one piece, so a long one stays unless much is gained.
    fn is_light(&self) -> bool {
        self.snapshot_bytes <= COPY_STEP_BYTES as u64
    }

    fn in_doubt(&self) -> bool {
        self.least_bytes < self.most_bytes && under_one_in(SPARSE_PARTS, self.least_bytes, self.segment)
    }
}

impl Planner {
    pub fn new(segment_bytes: u64, indexed_entries: u64) -> Self {
        let early_roll_bytes = EARLY_ROLL_BYTES.min(segment_bytes / 2);
        let least_gain_bytes = segment_bytes / SCARCE_GAIN_PARTS;
        Self { early_roll_bytes, least_gain_bytes, live_sizes: BTreeMap::new(), indexed_entries, condensing: None }
    }

    pub fn note_measured(&mut self, segment: SegmentId, live_size: LiveSize) {
        self.live_sizes.insert(segment, live_size);
    }

    pub fn next_task(&mut self, index: &Index, status: &Status, is_busy: bool) -> Option<Task> {
        let (usage, space) = (index.usage(), status.space);
        self.live_sizes.retain(|segment, _| usage.contains_key(segment));
        let unneeded: Vec<_> = index.sealed.keys().copied().filter(|id| !usage.contains_key(id)).collect();
        if !unneeded.is_empty() {
            return Some(Task::Release(unneeded));
        }

        let active = usage.get(&index.active.id).copied().unwrap_or_default();
        let needed = active.unpurged_bytes + active.snapshot_bytes + active.whole_bytes + active.mixed_estimate_bytes;
        let dead = u64::from(index.active.length - Segment::empty(0, 0).length).saturating_sub(needed);
        if !is_busy && dead > self.early_roll_bytes && under_one_in(NEARLY_DEAD_PARTS, needed, index.active) {
            return Some(Task::Roll(index.active.id));
        }

        let sealed = index.segments_from(0).filter(|segment| segment.id != index.active.id);
        let candidates: Vec<_> = sealed.filter_map(|segment| self.candidate(segment, usage[&segment.id])).collect();
        let sparse = || candidates.iter().filter(|candidate| candidate.worth_copying());
        // The oldest segment of a backlog that is draining is sparse too, and will soon be free without copying. So one
        // sparse segment is tolerated.
        let pressing = sparse().count() > 1 || space != Space::Plenty;
        let chosen = sparse().filter(|candidate| pressing || candidate.nearly_dead());
        match chosen.min_by_key(|candidate| candidate.most_bytes) {
            Some(candidate) => Some(Task::CopyForward(candidate.segment)),
            None => {
                let in_doubt = candidates.iter().find(|candidate| candidate.in_doubt());
                let condensed = || self.condense(&candidates, &usage, space).map(Task::CopyForward);
                in_doubt
                    .map(|found| Task::Measure(found.segment))
                    .or_else(condensed)
                    .or_else(|| self.compact(&candidates, status))
            }
        }
    }

    /// While space is low, small holes are worth closing too. Together they could take all the room that is left.
    fn compact(&self, candidates: &[Candidate], status: &Status) -> Option<Task> {
        let free_bytes = status.free_bytes().saturating_sub(status.reserve_bytes / 4);
        let is_movable =
            |it: &&Candidate| status.space != Space::Plenty && it.is_light() && it.most_bytes <= free_bytes;
        let gain = |it: &Candidate, live_bytes| u64::from(it.segment.length).saturating_sub(live_bytes);
        let mut movable = candidates.iter().filter(is_movable);
        let best = movable.clone().max_by_key(|it| gain(it, it.most_bytes));
        let sure = best.filter(|it| gain(it, it.most_bytes) >= self.least_gain_bytes);
        // Reading a segment's sizes is worthwhile if it may have twice that.
        let mut doubtful = || movable.find(|it| gain(it, it.least_bytes) >= 2 * self.least_gain_bytes);
        sure.map(|it| Task::CopyForward(it.segment)).or_else(|| doubtful().map(|it| Task::Measure(it.segment)))
    }

    /// The index has a slot for each entry with a record of its own, and only one for a carried record of a thousand
    /// entries. So a long backlog that came a message at a time is copied once, to keep the index small.
    fn condense(
        &mut self,
        candidates: &[Candidate],
        usage: &BTreeMap<SegmentId, Usage>,
        space: Space,
    ) -> Option<Segment> {
        let entries_in = |segment: &Segment| usage[&segment.id].purged_entries;
        let segments = candidates.iter().map(|candidate| candidate.segment).filter(|segment| entries_in(segment) > 0);
        let is_due =
            space == Space::Plenty && segments.clone().map(|it| entries_in(&it)).sum::<u64>() > self.indexed_entries;
        let has_small_entries = |segment: &Segment| entries_in(segment) * SMALL_ENTRY_BYTES > segment.length.into();
        let begun = segments.clone().find(|segment| Some(segment.id) == self.condensing);
        let chosen = begun.or_else(|| segments.filter(|it| is_due && has_small_entries(it)).max_by_key(entries_in));
        self.condensing = chosen.map(|segment| segment.id);
        chosen
    }

    fn candidate(&self, segment: Segment, usage: Usage) -> Option<Candidate> {
        let (mut least, mut most) = (usage.whole_bytes, usage.whole_bytes + usage.mixed_bytes);
        if let Some(live_size) = self.live_sizes.get(&segment.id) {
            let died = live_size.bodies.saturating_sub(usage.bodies);
            least = least.max(live_size.bytes.saturating_sub(died.saturating_mul(live_size.largest_bytes)));
            most = most.min(live_size.bytes);
        }
        let snapshot_bytes = usage.snapshot_bytes;
        let (least_bytes, most_bytes) = (least + snapshot_bytes, most + snapshot_bytes);
        (usage.unpurged_bytes == 0).then_some(Candidate { segment, least_bytes, most_bytes, snapshot_bytes })
    }
}
