//! Finds the consumers that a message may be for, among many whose selectors each wait for one value.
//!
//! A key is a hash, so it only narrows who is asked. The consumer's own filter still decides.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::consumer::ConsumerKey;
use crate::command::Seq;

#[derive(Debug, Default)]
pub(super) struct KeyedConsumers {
    by_key: FxHashMap<u64, Vec<ConsumerKey>>,
    count: usize,
    /// Messages that have begun to wait, and that none of these consumers has been told of. Each says whether it has
    /// waited before.
    pub unmatched: Vec<(Range<Seq>, bool)>,
}

impl KeyedConsumers {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn all(&self) -> impl Iterator<Item = ConsumerKey> {
        self.by_key.values().flatten().copied()
    }

    pub fn with_key(&self, key: u64) -> impl Iterator<Item = ConsumerKey> {
        self.by_key.get(&key).into_iter().flatten().copied()
    }

    pub fn add(&mut self, key: u64, consumer: ConsumerKey) {
        self.by_key.entry(key).or_default().push(consumer);
        self.count += 1;
    }

    pub fn remove(&mut self, key: u64, consumer: ConsumerKey) {
        let Some(consumers) = self.by_key.get_mut(&key) else { return };
        self.count -= consumers.extract_if(.., |other| *other == consumer).count();
        if consumers.is_empty() {
            self.by_key.remove(&key);
        }
    }
}
