//! This crate's bounds and timings.

pub use moorline_core::limits::MIN_MEMORY_BYTES;

/// Anyone who reaches the peer port can test guesses at the secret offline.
pub const MIN_PEER_SECRET_BYTES: usize = 32;
