//! Keeps the index sparse when messages arrive a few at a time.
//!
//! The leader reads the bodies of many small runs, and proposes them again in one batch. Applying that replaces their
//! rows by one, and the log frees the originals. Each message is compacted at most once.

use moorline_model::{Bodies, BodiesBuilder, EntryIndex, Offset};
use serde::{Deserialize, Serialize};

use crate::limits::{COMPACTION_RUNS, RUN_BYTES, RUN_MESSAGES};
use crate::run::{Run, time_table_of};

/// What the log holds of a compaction, beside its batch. It is stored by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    /// The new runs in order. Their ordinals count from the start of the batch, and they name no entry yet.
    pub(crate) merged: Vec<Run>,
    /// No run before this offset is looked at again.
    pub(crate) until: Offset,
}

impl Compaction {
    /// Whether the batch has exactly the bodies that the new runs name.
    pub fn fits(&self, bodies: &Bodies) -> bool {
        let next = |ordinal, run: &Run| (run.ordinal == ordinal && run.count > 0).then(|| run.bodies().ordinals.end);
        self.merged.iter().try_fold(0, next) == Some(bodies.len())
    }
}

/// The runs that one compaction is to merge.
#[derive(Debug)]
pub struct CompactionPlan {
    /// Each has at least two runs, and becomes one.
    merges: Vec<Vec<Run>>,
    until: Offset,
}

/// How large a merged run may be.
pub(crate) struct Bounds {
    pub bytes: u32,
    pub span_ms: u64,
}

impl CompactionPlan {
    pub(crate) fn new<'a>(runs: impl Iterator<Item = &'a Run>, bounds: &Bounds) -> Self {
        let (mut merges, mut until, mut bytes) = (Vec::new(), 0, 0);
        let mut runs = runs.take(COMPACTION_RUNS).copied().peekable();
        while bytes < RUN_BYTES
            && let Some(mut whole) = runs.next()
        {
            let mut parts = vec![whole];
            while parts[0].is_small()
                && let Some(next) = runs.next_if(|next| can_follow(&whole, next, bounds))
            {
                whole = joined(whole, &next);
                parts.push(next);
            }
            until = whole.end();
            if parts.len() > 1 {
                bytes += whole.bytes;
                merges.push(parts);
            }
        }
        Self { merges, until }
    }

    /// The runs whose messages have to be read, in order.
    pub fn sources(&self) -> impl Iterator<Item = &Run> {
        self.merges.iter().flatten()
    }

    /// `messages` are those of [`Self::sources`]. Returns what to propose.
    pub fn finish(self, messages: &Bodies) -> (Compaction, Bodies) {
        let (mut messages, mut batch, mut merged) = (messages.iter(), BodiesBuilder::default(), Vec::new());
        for parts in &self.merges {
            let ordinal = merged.last().map_or(0, |last: &Run| last.bodies().ordinals.end);
            let whole = parts[1..].iter().fold(Run { entry: EntryIndex(0), ordinal, ..parts[0] }, joined);
            messages.by_ref().take(whole.count as usize).for_each(|message| _ = batch.push(message));
            if whole.time_table().is_some() {
                batch.push(&time_table_of(parts));
            }
            merged.push(whole);
        }
        (Compaction { merged, until: self.until }, batch.finish())
    }
}

fn can_follow(whole: &Run, next: &Run, bounds: &Bounds) -> bool {
    next.is_small()
        && next.first == whole.end()
        && whole.count + next.count <= RUN_MESSAGES
        && whole.bytes + next.bytes <= bounds.bytes
        && next.last_unix_ms - whole.first_unix_ms <= bounds.span_ms
}

fn joined(run: Run, next: &Run) -> Run {
    Run { count: run.count + next.count, bytes: run.bytes + next.bytes, last_unix_ms: next.last_unix_ms, ..run }
}
