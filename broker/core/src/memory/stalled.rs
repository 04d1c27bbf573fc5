//! The memory for published messages that wait for a group without a leader.
//!
//! They may wait for any length of time, so they do not count as traffic, where they would hold up every namespace.

use std::collections::BTreeMap;

use parking_lot::Mutex;

pub(crate) struct StalledPool {
    most_bytes: usize,
    by_namespace: Mutex<BTreeMap<String, usize>>,
}

impl StalledPool {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, by_namespace: Mutex::default() }
    }

    /// A namespace may have as much as is left, so that some always is.
    pub fn has_room(&self, namespace: &str, bytes: usize) -> bool {
        let used = self.by_namespace.lock();
        used.get(namespace).unwrap_or(&0) + used.values().sum::<usize>() + bytes <= self.most_bytes
    }

    /// The messages are in memory already, so this cannot fail.
    pub fn add(&self, namespace: &str, bytes: usize) {
        if bytes > 0 {
            *self.by_namespace.lock().entry(namespace.to_owned()).or_default() += bytes;
        }
    }

    pub fn remove(&self, namespace: &str, bytes: usize) {
        if bytes > 0 {
            self.by_namespace.lock().retain(|name, used| {
                *used -= if name == namespace { bytes } else { 0 };
                *used > 0
            });
        }
    }
}
