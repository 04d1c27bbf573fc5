//! The memory that open transactions may take, over all connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::limits::SMALL_TRANSACTIONS_BYTES;

pub(crate) struct TransactionPool {
    most_bytes: usize,
    used_bytes: AtomicUsize,
}

/// One connection's part of the pool. Dropping it gives that back.
pub(crate) struct TransactionBudget {
    pool: Arc<TransactionPool>,
    bytes: usize,
}

impl TransactionPool {
    pub fn new(most_bytes: usize) -> Arc<Self> {
        Arc::new(Self { most_bytes, used_bytes: AtomicUsize::new(0) })
    }
}

impl TransactionBudget {
    pub fn new(pool: Arc<TransactionPool>) -> Self {
        Self { pool, bytes: 0 }
    }

    /// The last quarter of the pool is for connections that hold little, so that large transactions cannot starve them.
    #[must_use]
    pub fn take(&mut self, bytes: usize) -> bool {
        let small = self.bytes + bytes <= SMALL_TRANSACTIONS_BYTES;
        let most = if small { self.pool.most_bytes } else { self.pool.most_bytes / 4 * 3 };
        let grow = |used: usize| Some(used + bytes).filter(|&used| used <= most);
        let taken = self.pool.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow).is_ok();
        self.bytes += if taken { bytes } else { 0 };
        taken
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.pool.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Drop for TransactionBudget {
    fn drop(&mut self) {
        self.give_back(self.bytes);
    }
}
