//! This crate's bounds and timings.

use std::time::Duration;

/// A link for `basic.get` is kept for between one and two of these periods after its last use.
pub(crate) const GETTER_PERIOD: Duration = Duration::from_millis(500);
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
