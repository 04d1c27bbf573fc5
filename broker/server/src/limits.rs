//! This crate's bounds and timings.

/// Anyone who reaches the peer port can test guesses at the secret offline.
pub const MIN_PEER_SECRET_BYTES: usize = 32;
