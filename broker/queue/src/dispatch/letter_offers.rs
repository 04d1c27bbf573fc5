//! Offers the queues' dead letters to the pipeline that forwards them.

use std::collections::BTreeSet;
use std::mem;

use moorline_model::QueueId;

use crate::{Event, GroupState, PipelineId};

#[derive(Debug, Default)]
pub(super) struct LetterOffers {
    /// The pipelines that asked for dead letters. The last one gets them. There are several only while one pod takes over
    /// from another.
    watchers: Vec<PipelineId>,
    /// The watcher is new, and has to be offered everything.
    starts_over: bool,
    /// Queues that may have letters to offer.
    ready: BTreeSet<QueueId>,
    /// Queues whose last offer is not yet answered.
    offered: BTreeSet<QueueId>,
}

impl LetterOffers {
    pub fn watch(&mut self, pipeline: PipelineId) {
        self.unwatch(pipeline);
        self.watchers.push(pipeline);
        self.starts_over = true;
    }

    pub fn unwatch(&mut self, pipeline: PipelineId) {
        self.starts_over |= self.watchers.last() == Some(&pipeline);
        self.watchers.retain(|&other| other != pipeline);
    }

    pub fn note_letters(&mut self, queue: QueueId) {
        if !self.watchers.is_empty() {
            self.ready.insert(queue);
        }
    }

    pub fn note_answer(&mut self, queue: QueueId) {
        self.offered.remove(&queue);
        self.note_letters(queue);
    }

    pub fn offer(&mut self, state: &GroupState, events: &mut Vec<(PipelineId, Event)>) {
        let Some(&watcher) = self.watchers.last() else { return };
        if mem::take(&mut self.starts_over) {
            self.offered.clear();
            self.ready.extend(state.queues.iter().filter(|(_, queue)| queue.outbox.is_some()).map(|(&id, _)| id));
        }
        while let Some(id) = self.ready.pop_first() {
            if !self.offered.contains(&id)
                && let Some(letters) = state.queues.get(&id).and_then(|queue| queue.offer(id))
            {
                self.offered.insert(id);
                events.push((watcher, Event::Letters(letters)));
            }
        }
    }
}
