//! Numbers the batches of one pipeline, and matches the group's answers to them.

use std::collections::VecDeque;

use moorline_queue::{Batch, Request};

/// A group answers a pipeline's batches in the order of their numbers. `T` is what the sender needs back with an answer.
pub struct BatchSender<T> {
    next_sequence: u64,
    /// Oldest first, each with the bytes that it is counted as.
    unanswered: VecDeque<(T, usize)>,
    unanswered_bytes: usize,
}

impl<T> Default for BatchSender<T> {
    fn default() -> Self {
        Self { next_sequence: 0, unanswered: VecDeque::new(), unanswered_bytes: 0 }
    }
}

impl<T> BatchSender<T> {
    /// Returns the request that has to go on the pipeline next.
    pub fn send(&mut self, mut batch: Batch, bytes: usize, context: T) -> Request {
        batch.sequence = self.next_sequence;
        self.next_sequence += 1;
        self.unanswered.push_back((context, bytes));
        self.unanswered_bytes += bytes;
        Request::Enqueue(batch)
    }

    /// Call it for each `Event::Enqueued`.
    pub fn take_answered(&mut self) -> Option<(T, usize)> {
        self.unanswered.pop_front().inspect(|(_, bytes)| self.unanswered_bytes -= bytes)
    }

    pub fn unanswered(&self) -> impl Iterator<Item = &T> {
        self.unanswered.iter().map(|(context, _)| context)
    }

    /// Calls `forget` on each unanswered batch. One for which it returns true is no longer counted.
    pub fn forget_bytes(&mut self, mut forget: impl FnMut(&mut T) -> bool) {
        for (context, bytes) in &mut self.unanswered {
            if forget(context) {
                self.unanswered_bytes -= std::mem::take(bytes);
            }
        }
    }

    pub fn unanswered_bytes(&self) -> usize {
        self.unanswered_bytes
    }
}
