//! The memory that one connection's open transactions take.

use super::pool::Portion;
use crate::limits::SMALL_TRANSACTIONS_BYTES;

pub(crate) struct TransactionBudget(pub Portion);

impl TransactionBudget {
    /// A fifth of the pool is for a namespace's connections that hold little, so that large transactions cannot starve them.
    #[must_use]
    pub fn take(&mut self, bytes: usize) -> bool {
        let is_small = self.0.held() + bytes <= SMALL_TRANSACTIONS_BYTES;
        self.0.take(bytes, if is_small { 0 } else { self.0.pool().budget / 5 })
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.0.set(self.0.held() - bytes);
    }
}
