//! One topic pattern's subscriptions that name subjects, indexed so that a message is tested only against those that it
//! may match.

use std::sync::Arc;

use hashbrown::HashMap;

use super::members::{MemberId, Members};
use super::trie::{Edge, NodeId, ROOT, Trie};
use crate::Filter;
use crate::budget::{Budget, OutOfSteps};
use crate::subject::Words;

/// Following a word from one node takes up to three look-ups in a hash table.
const STEPS_PER_NODE: usize = 8;

/// A filter with both kinds of binding is indexed by its exact subjects.
#[derive(Debug)]
pub(super) struct Bindings<S> {
    exact: HashMap<Box<str>, Members<S>>,
    patterns: Trie<Members<S>>,
    /// Every subscription in `exact` or `patterns`, once.
    pub(super) all: Members<S>,
}

/// The nodes that the words so far lead to, each with whether it is a `#` and so can absorb the next word.
#[derive(Debug, Default)]
pub(super) struct Walk {
    current: Vec<(NodeId, bool)>,
    next: Vec<(NodeId, bool)>,
}

fn path(pattern: &str) -> impl Iterator<Item = (Edge, &str)> {
    Words::of(pattern).map(|word| match word {
        "*" => (Edge::StartsWith, ""),
        "#" => (Edge::Many, ""),
        word => (Edge::Exact, word),
    })
}

impl<S> Default for Bindings<S> {
    fn default() -> Self {
        Self { exact: HashMap::new(), patterns: Trie::default(), all: Members::None }
    }
}

impl<S: Ord + Clone> Bindings<S> {
    pub(super) fn insert(&mut self, id: &MemberId<S>, filter: &Arc<Filter>) {
        self.all.insert(id.clone(), filter.clone());
        let (subjects, patterns) = filter.leading_bindings();
        for subject in subjects {
            self.exact.entry(subject.clone()).or_default().insert(id.clone(), filter.clone());
        }
        for pattern in patterns {
            self.patterns.entry(path(pattern)).insert(id.clone(), filter.clone());
        }
    }

    /// Removes a subscription, and returns whether none is left.
    pub(super) fn remove(&mut self, id: &MemberId<S>, filter: &Filter) -> bool {
        let (subjects, patterns) = filter.leading_bindings();
        for subject in subjects {
            if self.exact.get_mut(subject).is_some_and(|members| members.remove(id)) {
                self.exact.remove(subject);
            }
        }
        for pattern in patterns {
            self.patterns.shrink(path(pattern), |members| members.remove(id));
        }
        self.all.remove(id)
    }

    /// Visits the subscriptions with a binding that matches the subject. If the budget runs out it visits none.
    pub(super) fn find(
        &self,
        subject: Option<&str>,
        walk: &mut Walk,
        budget: &mut Budget,
        mut visit: impl FnMut(&Members<S>, &mut Budget),
    ) -> Result<(), OutOfSteps> {
        let Some(subject) = subject else {
            let lone_hash = self.patterns.child(ROOT, Edge::Many, "").and_then(|node| self.patterns.value(node));
            lone_hash.into_iter().for_each(|members| visit(members, budget));
            return Ok(());
        };
        budget.spend_on_bytes(subject.len())?;
        if !self.patterns.is_empty() {
            self.follow(subject, walk, budget)?;
            let ends = walk.current.iter().filter_map(|(node, _)| self.patterns.value(*node));
            ends.for_each(|members| visit(members, budget));
        }
        self.exact.get(subject).into_iter().for_each(|members| visit(members, budget));
        Ok(())
    }

    /// Follows every pattern at once, so that no node is tried twice for one word.
    fn follow(&self, subject: &str, Walk { current, next }: &mut Walk, budget: &mut Budget) -> Result<(), OutOfSteps> {
        current.clear();
        self.enter(Some(ROOT), current);
        for word in Words::of(subject) {
            next.clear();
            for &(node, absorbs) in current.iter() {
                if absorbs {
                    next.push((node, true));
                }
                self.enter(self.patterns.child(node, Edge::Exact, word), next);
                self.enter(self.patterns.child(node, Edge::StartsWith, ""), next);
                budget.spend_on_bytes(word.len())?;
            }
            budget.spend((current.len() + next.len()) * STEPS_PER_NODE)?;
            next.sort_unstable();
            next.dedup();
            std::mem::swap(current, next);
            if current.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Adds a node and the `#`s straight after it, which may stand for no words.
    fn enter(&self, mut node: Option<NodeId>, reached: &mut Vec<(NodeId, bool)>) {
        let mut absorbs = false;
        while let Some(entered) = node {
            reached.push((entered, absorbs));
            (node, absorbs) = (self.patterns.child(entered, Edge::Many, ""), true);
        }
    }
}
