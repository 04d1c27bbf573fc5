//! Takes a snapshot's topology in place of an older one.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use super::{QueueRecord, Topology};

impl Topology {
    /// Whatever either of the two has counts as changed, so that what is gone is announced too.
    pub fn replace_with(&mut self, newer: Self) {
        self.touch_all();
        let mut older = mem::replace(self, newer);
        let ids: HashSet<_> = self.queues.values().map(|record| record.id).collect();
        let is_gone = |record: &&Arc<QueueRecord>| !ids.contains(&record.id);
        older.changed.deleted.extend(older.queues.values().filter(is_gone).map(|record| (record.group, record.id)));
        self.changed = older.changed;
        self.touch_all();
    }
}
