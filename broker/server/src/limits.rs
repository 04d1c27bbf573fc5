//! This crate's bounds and timings.

use std::time::Duration;

pub use moorline_core::limits::MIN_MEMORY_BYTES;

/// Anyone who reaches the peer port can test guesses at the secret offline.
pub const MIN_PEER_SECRET_BYTES: usize = 32;
/// How often an issuer's keys are fetched unasked, which is how soon one that it withdraws stops working.
pub(crate) const KEYS_PERIOD: Duration = Duration::from_secs(300);
/// The same for keys in a file, and after a failure.
pub(crate) const KEYS_FILE_PERIOD: Duration = Duration::from_secs(3);
pub(crate) const KEYS_RETRY: Duration = Duration::from_secs(10);
/// Tokens with unknown keys bring a fetch forward, but to no sooner than this after the last.
pub(crate) const KEYS_MIN_INTERVAL: Duration = Duration::from_secs(2);
pub(crate) const KEYS_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const MAX_KEYS_BYTES: usize = 1 << 20;
