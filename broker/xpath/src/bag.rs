//! A *bag*, or multiset, that bounds what one part of an expression yields, added up over every time that it runs.
//!
//! Counts are floating point, so that they can grow without overflowing.

use std::rc::Rc;

use xee_xpath_ast::ast::Axis;

use crate::outline::{Kind, Node, Outline};

/// Far above any limit, and far enough below infinity that products stay numbers.
pub(crate) const UNAFFORDABLE: f64 = 1e30;

#[derive(Clone, Default)]
pub(crate) struct Bag {
    /// How often each node of the outline is yielded. `None` if none is.
    times: Option<Rc<[f64]>>,
    /// The items that are not nodes.
    values: Size,
    nodes: Size,
    /// The most items from one run.
    pub(crate) per_run: f64,
}

#[derive(Clone, Copy, Default)]
struct Size {
    count: f64,
    bytes: f64,
    longest_bytes: f64,
}

impl Size {
    fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
            longest_bytes: self.longest_bytes.max(other.longest_bytes),
        }
    }

    fn times(self, factor: f64) -> Self {
        Self { count: capped(self.count * factor), bytes: capped(self.bytes * factor), ..self }
    }
}

pub(crate) fn capped(count: f64) -> f64 {
    count.min(UNAFFORDABLE)
}

impl Bag {
    pub(crate) fn of_values(count: f64, per_run: f64, bytes: f64, longest_bytes: f64) -> Self {
        let values = Size { count: capped(count), bytes: capped(bytes), longest_bytes: capped(longest_bytes) };
        Self { values, per_run: capped(per_run), ..Self::default() }
    }

    /// One value from each of `runs`.
    pub(crate) fn of_one_value(runs: f64, bytes: f64) -> Self {
        Self::of_values(runs, 1.0, runs * bytes, bytes)
    }

    pub(crate) fn of_document(outline: &Outline, runs: f64) -> Self {
        let mut times = vec![0.0; outline.nodes.len()];
        times[0] = runs;
        Self::of_nodes(outline, times, 1.0)
    }

    fn of_nodes(outline: &Outline, times: Vec<f64>, per_run: f64) -> Self {
        let mut nodes = Size::default();
        let mut distinct = 0.0;
        for (node, times) in outline.nodes.iter().zip(&times).filter(|(_, times)| **times > 0.0) {
            let bytes = f64::from(node.bytes);
            nodes = nodes.plus(Size { count: 1.0, bytes, longest_bytes: bytes }.times(*times));
            distinct += 1.0;
        }
        Self { times: Some(times.into()), nodes, values: Size::default(), per_run: per_run.min(distinct) }
    }

    pub(crate) fn count(&self) -> f64 {
        self.values.count + self.nodes.count
    }

    pub(crate) fn bytes(&self) -> f64 {
        self.values.bytes + self.nodes.bytes
    }

    pub(crate) fn longest_bytes(&self) -> f64 {
        self.values.longest_bytes.max(self.nodes.longest_bytes)
    }

    /// Nodes do not count, as arithmetic reads them as doubles.
    pub(crate) fn longest_digits(&self) -> f64 {
        self.values.longest_bytes
    }

    pub(crate) fn with_per_run(self, per_run: f64) -> Self {
        Self { per_run: capped(per_run).min(self.count()), ..self }
    }

    pub(crate) fn repeated(&self, factor: f64) -> Self {
        if factor == 1.0 {
            return self.clone();
        }
        Self {
            times: self.times.as_ref().map(|times| times.iter().map(|times| capped(times * factor)).collect()),
            values: self.values.times(factor),
            nodes: self.nodes.times(factor),
            per_run: self.per_run,
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let times = match (self.times, other.times) {
            (Some(ours), Some(theirs)) => Some(ours.iter().zip(&*theirs).map(|(ours, theirs)| ours + theirs).collect()),
            (ours, theirs) => ours.or(theirs),
        };
        let (values, nodes) = (self.values.plus(other.values), self.nodes.plus(other.nodes));
        Self { times, values, nodes, per_run: self.per_run + other.per_run }
    }

    /// After duplicates are removed, no node comes more than once from each of `runs`.
    pub(crate) fn deduplicated(self, outline: &Outline, runs: f64) -> Self {
        let Some(times) = &self.times else { return self };
        let nodes = Self::of_nodes(outline, times.iter().map(|times| times.min(runs)).collect(), self.per_run);
        Self { values: self.values, per_run: self.per_run.min(nodes.per_run + self.values.count), ..nodes }
    }

    /// Follows an axis from each item. Returns the nodes that pass `test`, and how many are looked at.
    pub(crate) fn step(&self, outline: &Outline, axis: &Axis, test: impl Fn(&Node) -> bool) -> (Self, f64) {
        let Some(from) = &self.times else { return (Self::default(), 0.0) };
        let mut times = reached(outline, from, axis);
        let looked_at = times.iter().sum();
        let mut siblings = vec![0.0; times.len()];
        for (node, times) in outline.nodes.iter().zip(&mut times) {
            let is_on_axis = match axis {
                Axis::Attribute => node.kind == Kind::Attribute,
                Axis::Child | Axis::Descendant => node.kind != Kind::Attribute,
                _ => true,
            };
            if *times > 0.0 && is_on_axis && test(node) {
                siblings[node.parent as usize] += 1.0;
            } else {
                *times = 0.0;
            }
        }
        let per_run = match axis {
            Axis::Self_ | Axis::Parent => 1.0,
            Axis::Child | Axis::Attribute | Axis::FollowingSibling | Axis::PrecedingSibling => {
                siblings.into_iter().fold(0.0, f64::max)
            }
            _ => UNAFFORDABLE,
        };
        (Self::of_nodes(outline, times, per_run), looked_at)
    }
}

/// How often the interpreter passes each node when it follows `axis` from the nodes in `from`.
fn reached(outline: &Outline, from: &[f64], axis: &Axis) -> Vec<f64> {
    let mut to = vec![0.0; from.len()];
    let edges = outline.nodes.iter().enumerate().skip(1).map(|(child, node)| (node.parent as usize, child));
    match axis {
        Axis::Self_ => {}
        Axis::Child | Axis::Attribute | Axis::Namespace => edges.for_each(|(parent, child)| to[child] = from[parent]),
        Axis::Descendant | Axis::DescendantOrSelf => {
            edges.for_each(|(parent, child)| to[child] = from[parent] + to[parent]);
        }
        Axis::Parent => edges.for_each(|(parent, child)| to[parent] += from[child]),
        Axis::Ancestor | Axis::AncestorOrSelf => {
            edges.rev().for_each(|(parent, child)| to[parent] += from[child] + to[child]);
        }
        Axis::FollowingSibling | Axis::PrecedingSibling => {
            let mut passed = vec![0.0; from.len()];
            let pass = |(parent, child): (usize, usize)| {
                to[child] = passed[parent];
                passed[parent] += from[child];
            };
            if *axis == Axis::FollowingSibling { edges.for_each(pass) } else { edges.rev().for_each(pass) }
        }
        Axis::Following | Axis::Preceding => to.fill(from.iter().sum()),
    }
    if matches!(axis, Axis::Self_ | Axis::DescendantOrSelf | Axis::AncestorOrSelf) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
    }
    to
}
