//! This crate's bounds and timings.

use std::time::Duration;

/// A connection that has been busy for this long lets the other tasks of its thread run.
pub(crate) const CONNECTION_TURN: Duration = Duration::from_micros(300);
/// The credit of a link to the transaction coordinator, and the largest message on it.
pub(crate) const TRANSACTION_LINK_CREDIT: u32 = 256;
pub(crate) const TRANSACTION_LINK_MESSAGE_BYTES: u64 = 4096;
/// How long a Qpid JMS consumer that has failed a message is sent no redelivery, unless it asks for credit.
pub(crate) const REDELIVERY_PAUSE: Duration = Duration::from_millis(250);
/// The most that waits inside TLS or a WebSocket to be written.
pub(crate) const UNFLUSHED_BYTES: usize = 64 << 10;
/// A connection's links to `/management`, of which a client needs two.
pub const MAX_MANAGEMENT_LINKS: usize = 16;
/// The requests that one of them may have unanswered, and the size of each.
pub const MANAGEMENT_CREDIT: u32 = 8;
pub const MAX_MANAGEMENT_REQUEST_BYTES: u64 = 32 << 10;
/// The encoded arguments of a queue or a binding.
pub const MAX_ARGUMENT_BYTES: usize = 4096;
