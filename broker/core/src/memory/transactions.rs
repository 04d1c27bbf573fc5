//! The memory that one connection's open transactions take.

use moorline_model::share_of;

use super::pool::Portion;
use crate::limits::SMALL_TRANSACTIONS_BYTES;

pub(crate) struct TransactionBudget(pub Portion);

impl TransactionBudget {
    /// The last quarter of a namespace's share is for its connections that hold little, so that large transactions cannot
    /// starve them.
    #[must_use]
    pub fn take(&mut self, bytes: usize) -> bool {
        let (pool, is_small) = (self.0.pool(), self.0.held() + bytes <= SMALL_TRANSACTIONS_BYTES);
        let others = pool.used().saturating_sub(self.0.namespace_used());
        self.0.take(bytes, if is_small { 0 } else { share(pool.budget.saturating_sub(others)) / 4 })
    }

    /// The most that a transaction can hold, even if no other is open.
    pub fn most_bytes(&self) -> usize {
        share(self.0.pool().budget) / 4 * 3
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.0.set(self.0.held() - bytes);
    }
}

fn share(left_bytes: usize) -> usize {
    share_of(left_bytes as u64) as usize
}
