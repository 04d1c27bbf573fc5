//! The queues that one message goes to.

use std::sync::Arc;

use moorline_model::QueueId;

use super::bindings::Walk;
use crate::Filter;
use crate::budget::Spent;

/// Keep one and pass it to every `select`, which then allocates nothing.
#[derive(Debug, Default)]
pub struct Selection {
    pub(super) found: Found,
    pub(super) walk: Walk,
}

#[derive(Debug, Default)]
pub(super) struct Found {
    pub(super) matched: Vec<QueueId>,
    pub(super) candidates: Vec<(QueueId, Arc<Filter>)>,
}

impl Selection {
    /// In ascending order, each once.
    pub fn matched(&self) -> &[QueueId] {
        &self.found.matched
    }

    /// Queues that also get the message if [`Filter::matches`] says so, which must be asked off the I/O threads. None
    /// of them is excluded or among the matched. They are in ascending order, and a queue with several such
    /// subscriptions comes once for each.
    pub fn candidates(&self) -> &[(QueueId, Arc<Filter>)] {
        &self.found.candidates
    }
}

impl Found {
    pub(super) fn clear(&mut self) {
        self.matched.clear();
        self.candidates.clear();
    }

    #[inline]
    pub(super) fn add(&mut self, queue: QueueId, filter: &Arc<Filter>, verdict: Result<bool, Spent>) {
        match verdict {
            Ok(true) => self.matched.push(queue),
            Ok(false) => {}
            Err(Spent) => self.candidates.push((queue, filter.clone())),
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(QueueId) -> bool) {
        self.matched.retain(|queue| keep(*queue));
        self.candidates.retain(|(queue, _)| keep(*queue));
    }

    pub(super) fn remove_repeats(&mut self) {
        let Self { matched, candidates } = self;
        matched.sort_unstable();
        matched.dedup();
        candidates.retain(|(queue, _)| matched.binary_search(queue).is_err());
        let identity = |(queue, filter): &(QueueId, Arc<Filter>)| (*queue, Arc::as_ptr(filter));
        candidates.sort_unstable_by_key(identity);
        candidates.dedup_by_key(|candidate| identity(candidate));
    }
}
