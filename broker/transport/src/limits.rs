//! This crate's bounds and timings.

use std::time::Duration;

/// A connection that has been busy for this long lets the other tasks of its thread run.
pub(crate) const CONNECTION_TURN: Duration = Duration::from_micros(300);
/// The most that waits inside TLS or a WebSocket to be written.
pub(crate) const UNFLUSHED_BYTES: usize = 64 << 10;
