//! This crate's bounds and timings.

use std::time::Duration;

/// Sockets on each listener. Further ones wait in the kernel's queue.
pub const MAX_SOCKETS: usize = 32_768;

/// A container id or a link name.
pub const MAX_NAME_BYTES: usize = 1024;

/// The definitions of all the queues and subscriptions that clients have created, measured as JSON. A plain one takes
/// about 600 bytes.
pub const MAX_CLIENT_DEFINITION_BYTES: usize = 128 << 20;

/// The Topics that clients have created, in one namespace.
pub const MAX_CLIENT_TOPICS: usize = 10_000;

/// The credit that a publisher gets. It is renewed when half is used.
pub(crate) const PUBLISHER_CREDIT: u32 = 16_384;

/// A connection's messages go to a group in batches of about this size.
pub(crate) const BATCH_BYTES: usize = 256 << 10;

/// A connection is not read while this much of what it published awaits a sync.
pub const UNCONFIRMED_BYTES: usize = 4 << 20;

/// While all connections together have this much, each may have only one read's worth.
pub const ALL_UNCONFIRMED_BYTES: usize = 64 << 20;

/// The most messages that are set aside for a consumer and not yet sent, whatever its credit.
pub(crate) const UNSENT_MESSAGES: u32 = 16_384;

/// How much one consumer sends before the next one on its connection has a turn.
pub(crate) const TURN_BYTES: usize = 256 << 10;

/// A connection waits for a sync once its `modified` outcomes have queued this much in annotations.
pub(crate) const UNSYNCED_ANNOTATION_BYTES: usize = 1 << 20;

/// How long costly filters run for one connection before others have a turn.
pub(crate) const FILTER_TURN: Duration = Duration::from_millis(20);

/// How often a publisher that was held back for lack of disk space is looked at again.
pub(crate) const SPACE_RETRY: Duration = Duration::from_millis(250);

/// How often a queue that ends when it is empty, or abandoned, is looked at.
pub(crate) const EMPTINESS_POLL: Duration = Duration::from_millis(200);

/// How long a connection routes before the others on its thread have a turn, and after how many messages it looks.
pub(crate) const ROUTING_TURN: Duration = Duration::from_millis(2);
pub(crate) const ROUTING_TURN_CHECK_MESSAGES: usize = 32;

/// How patiently a client ID that is in use is waited for.
pub(crate) const CLIENT_ID_TRIES: u32 = 25;
pub(crate) const CLIENT_ID_RETRY: Duration = Duration::from_millis(20);

/// How long a closing connection gets to take our last frames.
pub(crate) const FAREWELL: Duration = Duration::from_secs(2);

/// How long a stopping broker waits for its connections.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// How long an HTTP client may take over a request's head, or idle between requests.
pub(crate) const HTTP_HEAD_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a listener rests after it could not accept, as when the process is out of file descriptors.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The largest WebSocket message: some clients put a whole AMQP message in one.
pub const WEBSOCKET_MESSAGE_BYTES: usize = 20 << 20;

/// What lies between a WebSocket and its connection, each way.
pub(crate) const WEBSOCKET_PIPE_BYTES: usize = 64 << 10;
