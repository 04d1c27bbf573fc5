//! This crate's bounds and timings.

use std::time::Duration;

/// The credit of a link to the transaction coordinator, and the largest message on it.
pub(crate) const TRANSACTION_LINK_CREDIT: u32 = 256;
pub(crate) const TRANSACTION_LINK_MESSAGE_BYTES: u64 = 4096;
/// How long a Qpid JMS consumer that has failed a message is sent no redelivery, unless it asks for credit.
pub(crate) const REDELIVERY_PAUSE: Duration = Duration::from_millis(250);
/// A connection's links to `/management`, of which a client needs two.
pub const MAX_MANAGEMENT_LINKS: usize = 16;
/// The requests that one of them may have unanswered, and the size of each.
pub const MANAGEMENT_CREDIT: u32 = 8;
pub const MAX_MANAGEMENT_REQUEST_BYTES: u64 = 32 << 10;
