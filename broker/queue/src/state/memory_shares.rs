//! Shares out the memory of an in-memory group that is running short: among namespaces, and then among their queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_model::{QueueId, share_of};

use crate::queue::MemoryShare;

/// This is not replicated, and is empty in a group that is stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MemoryShares {
    namespaces: BTreeMap<QueueId, Arc<str>>,
    /// For the namespaces that have messages.
    shares: BTreeMap<Arc<str>, MemoryShare>,
    /// For any other. It is `None` while there is plenty of room.
    first_share: Option<MemoryShare>,
}

impl MemoryShares {
    pub fn add_queue(&mut self, queue: QueueId, namespace: Arc<str>) {
        self.namespaces.insert(queue, namespace);
    }

    pub fn remove_queue(&mut self, queue: QueueId) {
        self.namespaces.remove(&queue);
    }

    #[inline]
    pub fn of(&self, queue: QueueId) -> Option<MemoryShare> {
        let first_share = self.first_share?;
        Some(*self.namespaces.get(&queue).and_then(|namespace| self.shares.get(namespace)).unwrap_or(&first_share))
    }

    pub fn lift(&mut self) {
        (self.shares, self.first_share) = Default::default();
    }

    /// `occupied` are the queues that have messages, with the bytes that each takes.
    pub fn divide(&mut self, room_bytes: u64, occupied: &[(QueueId, u64)]) {
        let mut usages = BTreeMap::<&Arc<str>, (u64, u64)>::new();
        for (queue, bytes) in occupied {
            if let Some(namespace) = self.namespaces.get(queue) {
                let (queues, own_bytes) = usages.entry(namespace).or_default();
                (*queues, *own_bytes) = (*queues + 1, *own_bytes + bytes);
            }
        }
        let share = |queues: u64, own_bytes: u64| {
            let room_bytes = share_of(room_bytes + own_bytes).saturating_sub(own_bytes).min(room_bytes / 2);
            MemoryShare { room_bytes, share_bytes: room_bytes / queues }
        };
        self.shares = usages.into_iter().map(|(name, (queues, bytes))| (name.clone(), share(queues, bytes))).collect();
        self.first_share = Some(share(1, 0));
    }
}
