//! Stores each pipeline's batches once and in order, however often they are sent.

use super::GroupState;
use super::incoming::Incoming;
use crate::effect::ApplyContext;
use crate::{Effect, PipelineId};

impl GroupState {
    pub(super) fn take_in_sequence(
        &mut self,
        pipeline: PipelineId,
        sequence: u64,
        batch: &Incoming,
        context: &mut ApplyContext,
    ) {
        let expected = self.pipelines.get(&pipeline).copied().unwrap_or(0);
        if sequence == expected || (sequence > expected && self.allows_gaps) {
            self.pipelines.insert(pipeline, sequence + 1);
            let refused = self.enqueue(batch, context);
            if !refused.is_empty() {
                self.refusals.entry(pipeline).or_default().insert(sequence, refused.clone());
            }
            return context.effects.push(Effect::Enqueued { pipeline, sequence, refused });
        }
        // The batch is not stored, so the messages that the leader took from consumers for it must be requeued.
        self.roll_back(batch, context);
        context.effects.push(if sequence < expected {
            let refused =
                self.refusals.get(&pipeline).and_then(|kept| kept.get(&sequence)).cloned().unwrap_or_default();
            Effect::Enqueued { pipeline, sequence, refused }
        } else {
            Effect::OutOfSequence { pipeline, sequence, expected }
        });
    }

    pub(super) fn forget_refusals(&mut self, pipeline: PipelineId, answered_below: u64) {
        if let Some(kept) = self.refusals.get_mut(&pipeline) {
            *kept = kept.split_off(&answered_below);
            if kept.is_empty() {
                self.refusals.remove(&pipeline);
            }
        }
    }
}
