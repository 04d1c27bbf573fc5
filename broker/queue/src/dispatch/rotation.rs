//! The order in which a queue's consumers have their turns: by priority, and round-robin among equals.

use std::collections::VecDeque;

use super::consumer::ConsumerKey;

/// The consumers that have credit, next first, each with its priority.
#[derive(Debug, Default)]
pub(super) struct Rotation(VecDeque<(ConsumerKey, i32)>);

impl Rotation {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Puts a consumer behind all that have its priority or a higher one.
    #[inline]
    pub fn join(&mut self, key: ConsumerKey, priority: i32) {
        match self.0.back() {
            Some(&(_, last)) if last < priority => {
                self.0.insert(self.0.partition_point(|&(_, other)| other >= priority), (key, priority));
            }
            _ => self.0.push_back((key, priority)),
        }
    }

    #[inline]
    pub fn take_next(&mut self) -> Option<(ConsumerKey, i32)> {
        self.0.pop_front()
    }

    /// Undoes the latest [`Self::take_next`] that is not undone yet.
    pub fn put_back(&mut self, key: ConsumerKey, priority: i32) {
        self.0.push_front((key, priority));
    }

    pub fn leave(&mut self, key: ConsumerKey) {
        self.0.retain(|&(other, _)| other != key);
    }
}

/// Ranks that a consumer may still take although it cannot be dispatched to just now, as during a scan. Consumers of
/// lower priority must not take them.
#[derive(Default)]
pub(super) struct PriorityBarriers {
    /// By falling priority, the first rank that is kept for this priority or a higher one.
    from: Vec<(i32, u64)>,
}

impl PriorityBarriers {
    /// Call this in the order of the rotation.
    pub fn add(&mut self, priority: i32, first_rank: u64) {
        match self.from.last_mut() {
            Some((_, first)) if *first <= first_rank => {}
            Some((last, first)) if *last == priority => *first = first_rank,
            _ => self.from.push((priority, first_rank)),
        }
    }

    /// The first rank that a consumer of this priority may not take.
    #[inline]
    pub fn first_for(&self, priority: i32) -> u64 {
        self.from.iter().rfind(|(other, _)| *other > priority).map_or(u64::MAX, |&(_, first)| first)
    }
}
