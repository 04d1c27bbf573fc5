//! Finds the queues, or the Topics, that subscribe to a message.
//!
//! ```text
//! topic ─▶ trie of patterns ─▶ Lookup ─▶ for each pattern: unfiltered ─────────────┐
//!                                                          subject ─▶ its bindings ├─▶ less the excluded ─▶ Selection
//!                                                          other filters, in turn ─┘
//! ```

mod bindings;
mod members;
mod selection;
mod trie;

use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;
use moorline_model::{QueueId, Subscription};
use smallvec::SmallVec;

use self::bindings::Bindings;
use self::members::{MemberId, Members};
pub use self::selection::Selection;
use self::trie::{Edge, NodeId, ROOT, Trie};
use crate::address::TEMPORARY_TOPIC_PREFIX;
use crate::budget::{Budget, OutOfSteps};
use crate::limits::{MAX_SUBSCRIPTIONS_PER_QUEUE, QUICK_SELECTION_STEPS};
use crate::pattern::{Level, hides_from_wildcards};
use crate::{AddressError, Filter, FilterError, Message, Pattern};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscriptionError {
    #[error(transparent)]
    Topic(#[from] AddressError),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("an exclusion goes by topic alone, and cannot have a filter")]
    FilteredExclusion,
    #[error("there are more than the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE} subscriptions")]
    TooMany,
}

/// One subscriber's subscriptions, compiled. Compiling XPath is slow, so it can be done before the index is locked.
#[derive(Clone, Debug)]
pub struct Subscriptions(Box<[(Pattern, Rule)]>);

#[derive(Clone, Debug)]
enum Rule {
    Include,
    Exclude,
    Bound(Arc<Filter>),
    Filtered(Arc<Filter>),
    Weighted(u32),
}

impl Subscriptions {
    pub fn compile(subscriptions: &[Subscription]) -> Result<Self, SubscriptionError> {
        if subscriptions.len() > MAX_SUBSCRIPTIONS_PER_QUEUE {
            return Err(SubscriptionError::TooMany);
        }
        let mut compiled = Vec::with_capacity(subscriptions.len());
        for subscription in subscriptions {
            let filter = Filter::compile(&subscription.filter)?;
            let rule = match subscription.exclude {
                true if subscription.filter.is_empty() => Rule::Exclude,
                true => return Err(SubscriptionError::FilteredExclusion),
                false if let Some(weight) = subscription.weight => Rule::Weighted(weight),
                false if filter.matches_everything() => Rule::Include,
                false if filter.has_bindings() => Rule::Bound(filter.into()),
                false => Rule::Filtered(filter.into()),
            };
            compiled.push((Pattern::parse(&subscription.topic)?, rule));
        }
        Ok(Self(compiled.into()))
    }

    /// The filter of the first subscription, if it has one.
    pub fn first_filter(&self) -> Option<Arc<Filter>> {
        match &self.0.first()?.1 {
            Rule::Bound(filter) | Rule::Filtered(filter) => Some(filter.clone()),
            Rule::Include | Rule::Exclude | Rule::Weighted(_) => None,
        }
    }
}

/// The subscriptions to one topic pattern.
#[derive(Debug)]
struct PatternEntry<S> {
    included: Members<S, ()>,
    excluded: Members<S, ()>,
    bound: Option<Box<Bindings<S>>>,
    filtered: Members<S>,
    weighted: Option<Box<Members<S, u32>>>,
}

impl<S> Default for PatternEntry<S> {
    fn default() -> Self {
        let (included, excluded, bound, filtered, weighted) = Default::default();
        Self { included, excluded, bound, filtered, weighted }
    }
}

impl<S: Ord + Clone> PatternEntry<S> {
    fn insert(&mut self, id: MemberId<S>, rule: &Rule) {
        match rule {
            Rule::Include => self.included.insert(id, ()),
            Rule::Exclude => self.excluded.insert(id, ()),
            Rule::Bound(filter) => self.bound.get_or_insert_default().insert(&id, filter),
            Rule::Weighted(weight) => self.weighted.get_or_insert_default().insert(id, *weight),
            Rule::Filtered(filter) => self.filtered.insert(id, filter.clone()),
        }
    }

    /// Removes a subscription, and returns whether none is left.
    fn remove(&mut self, id: &MemberId<S>, rule: &Rule) -> bool {
        let place_is_empty = match rule {
            Rule::Include => self.included.remove(id),
            Rule::Exclude => self.excluded.remove(id),
            Rule::Bound(filter) => self.bound.take_if(|bindings| bindings.remove(id, filter)).is_some(),
            Rule::Filtered(_) => self.filtered.remove(id),
            Rule::Weighted(_) => self.weighted.take_if(|members| members.remove(id)).is_some(),
        };
        let has_plain = !self.included.is_empty() || !self.excluded.is_empty() || self.weighted.is_some();
        place_is_empty && !has_plain && !self.has_filters()
    }

    fn has_filters(&self) -> bool {
        self.bound.is_some() || !self.filtered.is_empty()
    }
}

/// The patterns that match one topic. It is valid until the index changes.
#[derive(Clone, Debug)]
pub struct Lookup {
    version: u64,
    pattern_nodes: SmallVec<[NodeId; 4]>,
    depends_on_message: bool,
    has_weights: bool,
}

impl Lookup {
    pub fn is_empty(&self) -> bool {
        self.pattern_nodes.is_empty()
    }

    /// Whether a selection can have [weighted](Selection::weighted) subscribers.
    pub fn has_weights(&self) -> bool {
        self.has_weights
    }

    /// Whether the selection depends on the message. If not, one selection serves for every message.
    pub fn depends_on_message(&self) -> bool {
        self.depends_on_message
    }
}

/// The subscriptions of one namespace.
#[derive(Debug)]
pub struct SubscriptionIndex<S = QueueId> {
    topics: Trie<Box<PatternEntry<S>>>,
    subscribers: HashMap<S, Subscriptions>,
    version: u64,
}

impl<S> Default for SubscriptionIndex<S> {
    fn default() -> Self {
        Self { topics: Trie::default(), subscribers: HashMap::new(), version: 0 }
    }
}

fn path(pattern: &Pattern) -> impl Iterator<Item = (Edge, &str)> {
    pattern.levels().map(|level| match level {
        Level::Exact(text) => (Edge::Exact, text),
        Level::StartsWith(start) => (Edge::StartsWith, start),
        Level::Rest => (Edge::Many, ""),
    })
}

impl<S: Ord + Clone + Hash> SubscriptionIndex<S> {
    /// Replaces the subscriber's subscriptions. After an error they are as they were.
    pub fn insert(&mut self, subscriber: S, subscriptions: &[Subscription]) -> Result<(), SubscriptionError> {
        self.insert_compiled(subscriber, Subscriptions::compile(subscriptions)?);
        Ok(())
    }

    pub fn insert_compiled(&mut self, subscriber: S, subscriptions: Subscriptions) {
        self.remove(subscriber.clone());
        if subscriptions.0.is_empty() {
            return;
        }
        for (position, (pattern, rule)) in (0..).zip(&subscriptions.0) {
            self.topics.entry(path(pattern)).insert((subscriber.clone(), position), rule);
        }
        self.subscribers.insert(subscriber, subscriptions);
        self.version += 1;
    }

    pub fn remove(&mut self, subscriber: S) {
        let Some(subscriptions) = self.subscribers.remove(&subscriber) else { return };
        for (position, (pattern, rule)) in (0..).zip(&subscriptions.0) {
            self.topics
                .shrink(path(pattern), |pattern_entry| pattern_entry.remove(&(subscriber.clone(), position), rule));
        }
        self.version += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    /// No wildcard matches a temporary topic, since only its own connection may consume it.
    pub fn lookup(&self, topic: &str) -> Lookup {
        let mut lookup = Lookup {
            version: self.version,
            pattern_nodes: SmallVec::new(),
            depends_on_message: false,
            has_weights: false,
        };
        let exact_levels = match hides_from_wildcards(topic) {
            true if topic.starts_with(TEMPORARY_TOPIC_PREFIX) => usize::MAX,
            hides => usize::from(hides),
        };
        self.descend(Some(ROOT), Some(topic), exact_levels, &mut lookup);
        lookup
    }

    /// Whether a lookup made in this index is still valid.
    pub fn is_current(&self, lookup: &Lookup) -> bool {
        lookup.version == self.version
    }

    /// Recursion goes no deeper than a pattern has levels, and reaches no node twice.
    fn descend(&self, node: Option<NodeId>, levels: Option<&str>, exact_levels: usize, lookup: &mut Lookup) {
        let Some(node) = node else { return };
        let Some(levels) = levels else {
            if let Some(pattern_entry) = self.topics.value(node) {
                lookup.pattern_nodes.push(node);
                lookup.depends_on_message |= pattern_entry.has_filters();
                lookup.has_weights |= pattern_entry.weighted.is_some();
            }
            return;
        };
        let (level, rest) = levels.split_once('/').map_or((levels, None), |(level, rest)| (level, Some(rest)));
        self.descend(self.topics.child(node, Edge::Exact, level), rest, exact_levels.saturating_sub(1), lookup);
        if exact_levels > 0 {
            return;
        }
        self.descend(self.topics.child(node, Edge::Many, ""), None, 0, lookup);
        if self.topics.has_edges(node, Edge::StartsWith) {
            for start in (0..=level.len()).filter_map(|bytes| level.get(..bytes)) {
                self.descend(self.topics.child(node, Edge::StartsWith, start), rest, 0, lookup);
            }
        }
    }

    /// Fills `selection`, within a budget that suits an I/O thread. No-local is left to the caller.
    ///
    /// # Panics
    /// If the lookup is not current, as it could then send the message to the wrong queues.
    pub fn select(&self, lookup: &Lookup, message: &Message, selection: &mut Selection<S>) {
        assert!(self.is_current(lookup), "the index changed after the lookup");
        let Selection { found, walk } = selection;
        found.clear();
        let budget = &mut Budget::new(QUICK_SELECTION_STEPS);
        let pattern_nodes = || lookup.pattern_nodes.iter().filter_map(|node| self.topics.value(*node));
        for pattern_entry in pattern_nodes() {
            pattern_entry.included.for_each(|subscriber, ()| found.matched.push(subscriber.clone()));
            if let Some(weighted) = &pattern_entry.weighted {
                weighted.for_each(|subscriber, &weight| found.weighted.push((subscriber.clone(), weight)));
            }
            if let Some(bindings) = &pattern_entry.bound {
                let searched = message.subject(budget).and_then(|subject| {
                    bindings.find(subject, walk, budget, |members, budget| {
                        members.for_each(|subscriber, filter| {
                            found.add(subscriber, filter, filter.try_beyond_bindings(message, budget))
                        });
                    })
                });
                if searched.is_err() {
                    bindings.all.for_each(|subscriber, filter| found.add(subscriber, filter, Err(OutOfSteps)));
                }
            }
            pattern_entry.filtered.for_each(|subscriber, filter| {
                found.add(subscriber, filter, filter.try_beyond_bindings(message, budget))
            });
        }
        found.remove_repeats();
        for pattern_entry in pattern_nodes().filter(|pattern_entry| !pattern_entry.excluded.is_empty()) {
            found.retain(|subscriber| !pattern_entry.excluded.contains(subscriber));
        }
    }

    /// As [`Self::select`], for a message of which only the topic and perhaps the subject are known. The subscribers
    /// that it depends on the rest for are left as candidates.
    pub fn forecast(&self, topic: &str, subject: Option<&str>) -> Selection<S> {
        let (lookup, mut selection) = (self.lookup(topic), Selection::default());
        let (Selection { found, walk }, budget) = (&mut selection, &mut Budget::new(QUICK_SELECTION_STEPS));
        let pattern_nodes = || lookup.pattern_nodes.iter().filter_map(|node| self.topics.value(*node));
        for PatternEntry { included, bound, filtered, weighted, .. } in pattern_nodes().map(Box::as_ref) {
            included.for_each(|subscriber, ()| found.matched.push(subscriber.clone()));
            filtered.for_each(|subscriber, filter| found.add(subscriber, filter, Err(OutOfSteps)));
            if let Some(weighted) = weighted {
                weighted.for_each(|subscriber, &weight| found.weighted.push((subscriber.clone(), weight)));
            }
            let Some(bindings) = bound else { continue };
            let searched = bindings.find(subject, walk, budget, |members, _| {
                members.for_each(|subscriber, filter| {
                    found.add(subscriber, filter, filter.has_only_leading_bindings().then_some(true).ok_or(OutOfSteps));
                });
            });
            if searched.is_err() || subject.is_none() {
                bindings.all.for_each(|subscriber, filter| found.add(subscriber, filter, Err(OutOfSteps)));
            }
        }
        found.remove_repeats();
        found.retain(|subscriber| !pattern_nodes().any(|pattern_entry| pattern_entry.excluded.contains(subscriber)));
        selection
    }
}
