//! Finds the streams whose few messages lie in the large entries of busy queues, and keeps copies of those messages.
//!
//! The queues' part of such an entry is soon consumed. To free its segment, the log would then read every entry back
//! for the sake of a few bytes in each. An early compaction gathers them first, and the copies spare it those reads too.

use std::collections::BTreeMap;
use std::mem;

use moorline_model::{Bodies, EntryIndex, Offset, QueueId};
use moorline_queue::GroupState;
use moorline_stream::Run;

use super::reading::body_in;
use crate::limits::{MIXED_COPY_BYTES, MIXED_ENTRY_BYTES, MIXED_ENTRY_PARTS, MIXED_RUNS, MIXED_WINDOW_BYTES};

/// The messages of some of a stream's runs, by each run's first offset.
pub(crate) type RunCopies = BTreeMap<Offset, Bodies>;

/// What a leader has noted since the first such entry: its *window*.
#[derive(Default)]
pub(super) struct MixedRuns {
    copies: BTreeMap<QueueId, RunCopies>,
    copy_bytes: usize,
    entry_bytes: usize,
    /// The value of `entry_bytes` at the last [`Self::take_due`].
    seen_bytes: usize,
}

impl MixedRuns {
    /// Call it once an entry is applied, with the streams that it added to.
    pub fn note_entry(&mut self, state: &GroupState, mut streams: Vec<QueueId>, entry: EntryIndex, batches: &[Bodies]) {
        let entry_bytes: usize = batches.iter().map(|batch| batch.data().len()).sum();
        if entry_bytes < MIXED_ENTRY_BYTES {
            return;
        }
        streams.sort_unstable();
        streams.dedup();
        for (id, stream) in streams.into_iter().filter_map(|id| Some((id, state.stream(id)?))) {
            let bytes: usize = stream.recent_runs_in(entry).map(|run| run.bytes as usize + size_of::<Run>()).sum();
            if bytes * MIXED_ENTRY_PARTS > entry_bytes || self.copy_bytes + bytes > MIXED_COPY_BYTES {
                continue;
            }
            self.copy_bytes += bytes;
            for run in stream.recent_runs_in(entry) {
                let messages = run.bodies().ordinals.filter_map(|ordinal| body_in(batches, ordinal));
                self.copies.entry(id).or_default().insert(run.first, messages.collect());
            }
        }
        self.entry_bytes += if self.is_open() { entry_bytes } else { 0 };
    }

    pub fn is_open(&self) -> bool {
        !self.copies.is_empty()
    }

    /// Ends the window if it is full, and returns the streams that are worth compacting. It also ends, with none, if no
    /// large entry has come since the last call.
    pub fn take_due(&mut self) -> BTreeMap<QueueId, RunCopies> {
        let (is_full, is_quiet) = (self.entry_bytes >= MIXED_WINDOW_BYTES, self.entry_bytes == self.seen_bytes);
        self.seen_bytes = self.entry_bytes;
        let mut due = if is_full || is_quiet { mem::take(self).copies } else { BTreeMap::new() };
        due.retain(|_, copies| is_full && copies.len() >= MIXED_RUNS);
        due
    }
}

#[cfg(test)]
mod tests {
    use moorline_queue::{Command, Head, PipelineId, QueueSettings, Route};

    use super::*;

    const STREAM: QueueId = QueueId(1);

    /// Each entry has a mebibyte for no stream, and then one message of this size for the stream.
    fn after(entries: u64, message_bytes: usize) -> MixedRuns {
        let (mut state, mut mixed) = (GroupState::in_memory_group(), MixedRuns::default());
        let settings = QueueSettings { stream: Some(Box::default()), ..QueueSettings::default() };
        let configure = Command::Configure { version: 1, queues: vec![(STREAM, Some(settings))] };
        state.apply(EntryIndex(0), &Head { unix_ms: 0, commands: vec![configure] }, &[], &mut Vec::new());
        for sequence in 0..entries {
            let batches = [Bodies::from_iter([vec![0; 1 << 20], vec![sequence as u8; message_bytes]])];
            let (delivery_options, letters, commit, keys) = Default::default();
            let enqueue = Command::Enqueue {
                pipeline: PipelineId { incarnation: 1, number: 1 },
                sequence,
                routes: vec![Route::new(STREAM, 1..2)],
                answered_below: sequence,
                delivery_options,
                letters,
                commit,
                left_out: 0,
                keys,
            };
            let entry = EntryIndex(sequence + 1);
            state.apply(entry, &Head { unix_ms: 0, commands: vec![enqueue] }, &batches, &mut Vec::new());
            mixed.note_entry(&state, vec![STREAM], entry, &batches);
        }
        mixed
    }

    #[test]
    fn a_trickle_among_large_entries_is_due_with_copies_of_its_messages() {
        let mut mixed = after((MIXED_WINDOW_BYTES >> 20) as u64, 3);
        let copies = mixed.take_due().remove(&STREAM).unwrap();
        assert_eq!((copies.len(), copies[&7].get(0)), (MIXED_WINDOW_BYTES >> 20, &[7, 7, 7][..]));
        assert!(!mixed.is_open());
    }

    #[test]
    fn copies_are_dropped_when_the_traffic_ends_and_not_made_of_a_large_share() {
        let mut mixed = after(10, 3);
        assert!(mixed.take_due().is_empty() && mixed.is_open());
        assert!(mixed.take_due().is_empty() && !mixed.is_open());
        assert!(!after(10, 200_000).is_open());
    }
}
