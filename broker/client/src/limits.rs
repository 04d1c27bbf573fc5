//! This crate's bounds.

use std::time::Duration;

/// For a socket or a port-forward with its TLS, and for finding a Broker in a cluster.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// For a whole JSON exchange. Streamed bodies have no bound.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// How much of a backup's file is read at a time.
pub const BACKUP_READ_BYTES: usize = 256 << 10;

/// A restore whose broker has become unavailable asks again this often, and for this long.
pub const RESTORE_RETRY: Duration = Duration::from_millis(500);
pub const RESTORE_RETRY_FOR: Duration = Duration::from_secs(45);

/// The largest JSON answer.
pub const MAX_ANSWER_BYTES: usize = 1 << 30;

/// A permission of RabbitMQ's with more alternatives than this is imported by the names that it matches.
pub const MAX_EXPRESSION_BRANCHES: usize = 128;

/// How often a progress bar is drawn while nothing moves.
pub const PROGRESS_TICK: Duration = Duration::from_millis(200);

/// The largest frame that the client reads. It is above the broker's own, which leaves room to wrap a payload.
pub const FRAME_BYTES: u32 = 2 * moorline_amqp::limits::MAX_FRAME_BYTES as u32;

/// A broker that is silent for this long counts as gone.
pub const IDLE_TIMEOUT_MS: u32 = 60_000;

/// What `send` has read and not sent, and what it has sent without a confirm.
pub const READ_AHEAD_MESSAGES: usize = 4;
pub const UNCONFIRMED_MESSAGES: usize = 256;
pub const UNCONFIRMED_BYTES: usize = 16 << 20;

/// What `receive` asks for ahead of what it has written.
pub const PREFETCH_MESSAGES: u64 = 64;

/// What one request of `peek` asks for, and what one of `redrive` looks at.
pub const PEEK_PAGE_MESSAGES: usize = 500;
pub const REDRIVE_STEP_MESSAGES: u64 = 1000;

/// What one request of `replay` looks at, at most. One that gets no answer is made again this often, and for this long.
pub const REPLAY_STEP_MESSAGES: u64 = 100_000;
pub const REPLAY_RETRY: Duration = Duration::from_millis(500);
pub const REPLAY_RETRY_FOR: Duration = Duration::from_secs(20);

/// How much of a body or a field a table shows.
pub const PREVIEW_CHARACTERS: usize = 60;

/// How many queues `explain` lists that have nothing to do with the message.
pub const UNRELATED_QUEUES_SHOWN: usize = 20;

/// How many of the queues that a backup lacks are named in words. `-o json` has them all.
pub(crate) const LACKING_QUEUES_NAMED: usize = 20;

/// A store takes parts of 5 MiB or more, and at most 10,000. Aiming at half that many allows for a wrong estimate.
pub const MIN_UPLOAD_PART_BYTES: usize = 8 << 20;
pub const UPLOAD_PARTS: u64 = 5000;
pub const UPLOADS_IN_FLIGHT: usize = 3;
/// About what a backup adds to each message, at most.
pub const BACKUP_BYTES_PER_MESSAGE: u64 = 64;
pub const STORE_RETRIES: usize = 6;
/// A backup that runs writes far more often than this.
pub const ABANDONED_DRAFT_AGE: Duration = Duration::from_secs(3600);
