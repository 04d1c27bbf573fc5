//! This crate's bounds and timings.

use std::time::Duration;

/// How long a listener rests after it could not accept, as when the process is out of file descriptors.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Sockets that wait in the kernel for a listener.
pub(crate) const ACCEPT_BACKLOG: i32 = 4096;
/// From being accepted to the client's open, TLS included.
pub const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// What a socket that has not logged in takes while it is silent, once it has spoken, and besides for TLS.
pub(crate) const SILENT_SOCKET_BYTES: usize = 2 << 10;
pub const HANDSHAKE_BYTES: usize = 10 << 10;
pub const TLS_HANDSHAKE_BYTES: usize = 16 << 10;
/// How long such a socket is safe from newcomers to a full limiter, and how often those look again.
pub(crate) const SILENT_GRACE: Duration = Duration::from_millis(500);
pub(crate) const HANDSHAKE_GRACE: Duration = Duration::from_secs(2);
pub(crate) const HANDSHAKE_RETRY: Duration = Duration::from_millis(10);
pub(crate) const TLS_RELOAD_PERIOD: Duration = Duration::from_secs(1);
/// Peers that are in their handshakes.
pub(crate) const PEER_HANDSHAKES: usize = 64;
pub(crate) const PEER_HANDSHAKE_BYTES: usize = 2 << 20;
/// How often a quiet link between pods is probed, and how long it may go unanswered.
pub(crate) const PEER_KEEP_ALIVE: Duration = Duration::from_secs(2);
pub(crate) const PEER_SILENCE: Duration = Duration::from_secs(10);
