//! This crate's bounds and timings.

use std::time::Duration;

/// A getter is kept after its last use, and a cancelled consumer drains, for between one and two of these periods.
pub(crate) const SWEEP_PERIOD: Duration = Duration::from_millis(500);
/// A publisher that has had no credit for this long is told that it is blocked. A rate limit mostly holds it for less.
pub(crate) const BLOCKED_NOTICE_DELAY: Duration = Duration::from_millis(1500);
/// What the transactions of one connection may hold together.
pub(crate) const ALL_TRANSACTIONS_BYTES: usize = 64 << 20;
/// What a transaction's message takes besides its own bytes.
pub(crate) const PENDING_MESSAGE_BYTES: usize = 256;
/// The room for one acknowledgement's deliveries that a connection keeps between reads.
pub(crate) const KEPT_RUNS: usize = 4;
/// The most messages that a consumer is still sent between its cancel and the answer.
pub(crate) const LAST_DELIVERIES: u32 = 200;
/// About this much is set aside for a consumer without a prefetch, so that one that does not read keeps little from the
/// others. It is never fewer messages than the second.
pub(crate) const WINDOW_BYTES: usize = 8 << 20;
pub(crate) const MIN_WINDOW_MESSAGES: usize = 4;
/// For how long the messages of a client that has gone may still wait for credit or room.
pub(crate) const LINGER_TIME: Duration = Duration::from_secs(10);
/// How long a declaration waits for the exclusive queue of a missing pod's client to end, and how often it looks. The
/// registry gives such a pod 8 s.
pub(crate) const MISSING_OWNER_TIMEOUT: Duration = Duration::from_secs(12);
pub(crate) const MISSING_OWNER_RETRY: Duration = Duration::from_millis(250);
