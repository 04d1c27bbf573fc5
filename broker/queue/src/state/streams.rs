//! Stores each stream's batches once and in order, however often they are sent.

use super::GroupState;
use super::enqueue::Incoming;
use crate::effect::Journal;
use crate::{Effect, StreamId};

impl GroupState {
    pub(super) fn take_in_sequence(
        &mut self,
        stream: StreamId,
        sequence: u64,
        batch: &Incoming,
        journal: &mut Journal,
    ) {
        let expected = self.streams.get(&stream).copied().unwrap_or(0);
        if sequence == expected || (sequence > expected && self.forgiving) {
            self.streams.insert(stream, sequence + 1);
            let refused = self.enqueue(batch, journal);
            if !refused.is_empty() {
                self.refusals.entry(stream).or_default().insert(sequence, refused.clone());
            }
            return journal.effects.push(Effect::Enqueued { stream, sequence, refused });
        }
        // Whatever the leader took from consumers for this copy must not be left in no one's hands.
        self.roll_back(batch, journal);
        journal.effects.push(if sequence < expected {
            let refused = self.refusals.get(&stream).and_then(|kept| kept.get(&sequence)).cloned().unwrap_or_default();
            Effect::Enqueued { stream, sequence, refused }
        } else {
            Effect::OutOfSequence { stream, sequence, expected }
        });
    }

    pub(super) fn forget_refusals(&mut self, stream: StreamId, heard: u64) {
        if let Some(kept) = self.refusals.get_mut(&stream) {
            *kept = kept.split_off(&heard);
            if kept.is_empty() {
                self.refusals.remove(&stream);
            }
        }
    }
}
