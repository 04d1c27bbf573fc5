//! Decides what to reclaim next, from a survey of the index.

use std::collections::BTreeMap;

use super::cold::{ColdSegments, Generation};
use crate::format::SegmentId;
use crate::index::{Segment, Survey, Usage};
use crate::limits::{
    AGING_SEGMENTS, COLD_PARTS, COPY_STEP_BYTES, EARLY_ROLL_BYTES, LEAST_COLD_BYTES, MAX_SHORT_SEGMENTS,
    NEARLY_DEAD_PARTS, PRESUMED_SPARSE_PARTS, SCARCE_GAIN_PARTS, SHORT_PARTS, SMALL_ENTRY_BYTES, SPARSE_PARTS,
};
use crate::{Space, Status};

pub enum Task {
    Release(Vec<SegmentId>),
    Roll(SegmentId),
    /// One step of copying into the active segment.
    CopyForward(Segment),
    BeginColdCopy(Segment, Generation),
    ContinueColdCopy,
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
    segment_bytes: u64,
    early_roll_bytes: u64,
    least_gain_bytes: u64,
    live_sizes: BTreeMap<SegmentId, LiveSize>,
    /// For each segment that may be sparse, how much the log had written when it was first found so.
    sparse_since: BTreeMap<SegmentId, u64>,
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
    purged_entries: u64,
    /// Where its bodies would go, if not to the active segment.
    generation: Option<Generation>,
    /// So few of its bodies are live that reading it once more, to learn their sizes, would hardly ever save a copy.
    is_presumed_sparse: bool,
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

    fn copy(&self) -> Task {
        self.generation.map_or(Task::CopyForward(self.segment), |it| Task::BeginColdCopy(self.segment, it))
    }

    fn in_doubt(&self) -> bool {
        self.least_bytes < self.most_bytes && under_one_in(SPARSE_PARTS, self.least_bytes, self.segment)
    }
}

impl Planner {
    pub fn new(segment_bytes: u64, indexed_entries: u64) -> Self {
        let early_roll_bytes = EARLY_ROLL_BYTES.min(segment_bytes / 2);
        let least_gain_bytes = segment_bytes / SCARCE_GAIN_PARTS;
        Self {
            segment_bytes,
            early_roll_bytes,
            least_gain_bytes,
            live_sizes: BTreeMap::new(),
            sparse_since: BTreeMap::new(),
            indexed_entries,
            condensing: None,
        }
    }

    pub fn note_measured(&mut self, segment: SegmentId, live_size: LiveSize) {
        self.live_sizes.insert(segment, live_size);
    }

    pub fn next_task(&mut self, survey: &Survey, status: &Status, is_busy: bool, cold: &ColdSegments) -> Option<Task> {
        let Survey { version, active: (active, usage), sealed } = survey;
        self.live_sizes.retain(|id, _| sealed.binary_search_by_key(id, |(segment, _)| segment.id).is_ok());
        let unneeded = sealed.iter().filter(|(_, usage)| *usage == Usage::default()).map(|(segment, _)| segment.id);
        let unneeded: Vec<_> = unneeded.filter(|&id| Some(id) != cold.being_written()).collect();
        if !unneeded.is_empty() {
            return Some(Task::Release(unneeded));
        }
        if cold.being_written().is_some() {
            return Some(Task::ContinueColdCopy);
        }

        let needed = usage.unpurged_bytes + usage.snapshot_bytes + usage.whole_bytes + usage.mixed_estimate_bytes;
        let dead = u64::from(active.length - Segment::empty(0, 0).length).saturating_sub(needed);
        if !is_busy && dead > self.early_roll_bytes && under_one_in(NEARLY_DEAD_PARTS, needed, *active) {
            return Some(Task::Roll(active.id));
        }

        // A cold copy frees nothing until all of it is written, so it is made only while space is plentiful.
        let uses_cold = !version.is_first() && status.space == Space::Plenty;
        // An open cold segment is given time to fill, as the active one is.
        let is_filling = |it: &Candidate| {
            uses_cold
                && cold.is_open(it.segment.id)
                && u64::from(it.segment.length) <= it.least_bytes + self.early_roll_bytes
        };
        let candidates = sealed.iter().filter_map(|&(segment, usage)| self.candidate(segment, usage, uses_cold));
        let candidates: Vec<_> = candidates.filter(|it| !is_filling(it)).collect();
        self.empty_sparse(&candidates, status, uses_cold && is_busy)
            .or_else(|| self.condense(&candidates, status.space))
            .or_else(|| self.compact(&candidates, status))
            .or_else(|| self.merge_short(&candidates, cold).filter(|_| uses_cold))
    }

    /// If the log `waits`, whatever takes much reading or writing is left until the segment has aged.
    fn empty_sparse(&mut self, candidates: &[Candidate], status: &Status, waits: bool) -> Option<Task> {
        let since = |id| self.sparse_since.get(&id).copied().unwrap_or(status.written_bytes);
        let may_be_sparse = candidates.iter().filter(|it| it.worth_copying() || it.in_doubt());
        self.sparse_since = may_be_sparse.map(|it| (it.segment.id, since(it.segment.id))).collect();
        let has_aged = |it: &Candidate| {
            !waits || status.written_bytes - self.sparse_since[&it.segment.id] >= AGING_SEGMENTS * self.segment_bytes
        };
        // The oldest segment of a backlog that is draining is sparse too, and will soon be free without copying. So one
        // sparse segment is tolerated.
        let sparse = || candidates.iter().filter(|it| it.worth_copying());
        let pressing = sparse().count() > 1 || status.space != Space::Plenty;
        let due = sparse().filter(|it| (pressing || it.nearly_dead()) && (it.generation.is_none() || has_aged(it)));
        due.min_by_key(|it| it.most_bytes).map(Candidate::copy).or_else(|| {
            let doubtful = candidates.iter().find(|it| it.in_doubt() && has_aged(it))?;
            Some(if doubtful.is_presumed_sparse { doubtful.copy() } else { Task::Measure(doubtful.segment) })
        })
    }

    /// Each restart leaves the open cold segments short, and each early roll the active one.
    fn merge_short(&self, candidates: &[Candidate], cold: &ColdSegments) -> Option<Task> {
        let is_short = |it: &&Candidate| u64::from(it.segment.length) * SHORT_PARTS < self.segment_bytes;
        let short = candidates.iter().filter(is_short).filter(|it| it.is_light() && !cold.is_open(it.segment.id));
        let are_many = short.clone().count() > MAX_SHORT_SEGMENTS;
        short.min_by_key(|it| it.most_bytes).filter(|_| are_many).map(Candidate::copy)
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
    fn condense(&mut self, candidates: &[Candidate], space: Space) -> Option<Task> {
        let with_entries = candidates.iter().filter(|it| it.purged_entries > 0);
        let entries: u64 = with_entries.clone().map(|it| it.purged_entries).sum();
        let is_due = space == Space::Plenty && entries > self.indexed_entries;
        let has_small_entries = |it: &Candidate| it.purged_entries * SMALL_ENTRY_BYTES > it.segment.length.into();
        let begun = with_entries.clone().find(|it| Some(it.segment.id) == self.condensing);
        let most = || with_entries.filter(|it| is_due && has_small_entries(it)).max_by_key(|it| it.purged_entries);
        let chosen = begun.or_else(most);
        self.condensing = chosen.map(|it| it.segment.id);
        chosen.map(Candidate::copy)
    }

    fn candidate(&self, segment: Segment, usage: Usage, uses_cold: bool) -> Option<Candidate> {
        let (mut least, mut most) = (usage.whole_bytes, usage.whole_bytes + usage.mixed_bytes);
        if let Some(live_size) = self.live_sizes.get(&segment.id) {
            let died = live_size.bodies.saturating_sub(usage.bodies);
            least = least.max(live_size.bytes.saturating_sub(died.saturating_mul(live_size.largest_bytes)));
            most = most.min(live_size.bytes);
        }
        let Usage { snapshot_bytes, purged_entries, .. } = usage;
        let body_bytes = (usage.whole_bytes + usage.mixed_estimate_bytes).max(least).min(most);
        let goes_cold = uses_cold && body_bytes >= (self.segment_bytes / COLD_PARTS).max(LEAST_COLD_BYTES);
        let generation = goes_cold.then_some(if purged_entries > 0 { Generation::Young } else { Generation::Old });
        let (least_bytes, most_bytes) = (least + snapshot_bytes, most + snapshot_bytes);
        let is_presumed_sparse = uses_cold && under_one_in(PRESUMED_SPARSE_PARTS, body_bytes + snapshot_bytes, segment);
        let candidate = Candidate {
            segment,
            least_bytes,
            most_bytes,
            snapshot_bytes,
            purged_entries,
            generation,
            is_presumed_sparse,
        };
        (usage.unpurged_bytes == 0).then_some(candidate)
    }
}
