//! When a queue's consumers next have to be checked for messages that they have held too long.

use crate::limits::TIMEOUT_CHECKS_PER_MS;

#[derive(Debug, Default)]
pub(super) struct Timeouts {
    /// A lower bound on the dispatch time of the messages held under the queue's timeout, which may change.
    held_since: Option<u64>,
    /// A lower bound on the deadlines of the messages held under a consumer's own timeout.
    own_deadline: Option<u64>,
    next_check_unix_ms: u64,
}

impl Timeouts {
    /// The state after checking `checks` consumers and ranges. Call [`Self::note_held`] for all that is still held.
    pub fn after_checks(checks: u64, unix_ms: u64) -> Self {
        Self { next_check_unix_ms: unix_ms + 1 + checks / TIMEOUT_CHECKS_PER_MS, ..Self::default() }
    }

    #[inline]
    pub fn note_held(&mut self, since_unix_ms: u64, own_timeout_ms: Option<u64>) {
        let (earliest, time) = match own_timeout_ms {
            Some(timeout_ms) => (&mut self.own_deadline, since_unix_ms.saturating_add(timeout_ms)),
            None => (&mut self.held_since, since_unix_ms),
        };
        *earliest = Some(earliest.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn next(&self, queue_timeout_ms: Option<u64>) -> Option<u64> {
        let by_queue =
            self.held_since.zip(queue_timeout_ms).map(|(since, timeout_ms)| since.saturating_add(timeout_ms));
        Some(by_queue.into_iter().chain(self.own_deadline).min()?.max(self.next_check_unix_ms))
    }
}
