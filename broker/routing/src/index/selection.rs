//! The subscribers that one message goes to.

use std::sync::Arc;

use moorline_model::QueueId;

use super::bindings::Walk;
use crate::Filter;
use crate::budget::OutOfSteps;

/// Keep one and pass it to every `select`, which then allocates nothing.
#[derive(Debug)]
pub struct Selection<S = QueueId> {
    pub(super) found: Found<S>,
    pub(super) walk: Walk,
}

#[derive(Debug)]
pub(super) struct Found<S> {
    pub(super) matched: Vec<S>,
    pub(super) candidates: Vec<(S, Arc<Filter>)>,
    pub(super) weighted: Vec<(S, u32)>,
}

impl<S> Default for Selection<S> {
    fn default() -> Self {
        let (matched, candidates, weighted) = Default::default();
        Self { found: Found { matched, candidates, weighted }, walk: Walk::default() }
    }
}

impl<S> Selection<S> {
    /// The subscribers that get the message, in ascending order, each once.
    pub fn matched(&self) -> &[S] {
        &self.found.matched
    }

    /// The subscribers that also get the message if [`Filter::matches`] says so, which must be called off the I/O
    /// threads. None of them is excluded or among the matched. They are in ascending order, and one with several such
    /// subscriptions comes once for each.
    pub fn candidates(&self) -> &[(S, Arc<Filter>)] {
        &self.found.candidates
    }

    /// The subscribers of which exactly one gets the message, each with the weight of its first weighted subscription.
    pub fn weighted(&self) -> &[(S, u32)] {
        &self.found.weighted
    }

    /// The candidates and the weighted subscribers. One may come several times, or be among the matched too.
    pub fn uncertain(&self) -> impl Iterator<Item = &S> {
        self.candidates().iter().map(|(it, _)| it).chain(self.weighted().iter().map(|(it, _)| it))
    }
}

impl<S: Ord + Clone> Found<S> {
    pub(super) fn clear(&mut self) {
        self.matched.clear();
        self.candidates.clear();
        self.weighted.clear();
    }

    #[inline]
    pub(super) fn add(&mut self, subscriber: &S, filter: &Arc<Filter>, verdict: Result<bool, OutOfSteps>) {
        match verdict {
            Ok(true) => self.matched.push(subscriber.clone()),
            Ok(false) => {}
            Err(OutOfSteps) => self.candidates.push((subscriber.clone(), filter.clone())),
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&S) -> bool) {
        self.matched.retain(&keep);
        self.candidates.retain(|(subscriber, _)| keep(subscriber));
        self.weighted.retain(|(subscriber, _)| keep(subscriber));
    }

    pub(super) fn remove_repeats(&mut self) {
        let Self { matched, candidates, weighted } = self;
        matched.sort_unstable();
        matched.dedup();
        candidates.retain(|(subscriber, _)| matched.binary_search(subscriber).is_err());
        let identity = |(subscriber, filter): &(S, Arc<Filter>)| (subscriber.clone(), Arc::as_ptr(filter));
        candidates.sort_unstable_by_key(identity);
        candidates.dedup_by_key(|candidate| identity(candidate));
        weighted.sort_by(|(a, _), (b, _)| a.cmp(b));
        weighted.dedup_by(|(a, _), (b, _)| a == b);
    }
}
