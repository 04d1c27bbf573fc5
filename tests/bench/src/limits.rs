//! The bounds of the load generator.

use std::time::Duration;

/// Unconfirmed messages of the producer, and the credit of each consumer.
pub const WINDOW_MESSAGES: u32 = 5000;
/// How far a paced producer may run ahead of its slowest consumer.
pub const LEAD_MESSAGES: u64 = 20_000;
pub const BODY_BYTES: usize = 100;

pub const MAX_FRAME_BYTES: u32 = 64 << 10;
pub const INPUT_BYTES: usize = 512 << 10;
/// The producer adds no message while this much waits to be written.
pub const OUTPUT_BYTES: usize = 256 << 10;
pub const SESSION_WINDOW_FRAMES: u32 = 1 << 30;
pub const LINKS_PER_CONNECTION: usize = 4000;
/// Attaches that are sent before their answers are awaited.
pub const PIPELINED_ATTACHES: usize = 500;
pub const SUBSCRIPTIONS_PER_QUEUE: usize = 100;
pub const QUEUES_PER_REQUEST: usize = 200;

/// A broker that is silent for this long has lost something or is stuck.
pub const SILENCE: Duration = Duration::from_secs(30);
pub const START_UP: Duration = Duration::from_secs(120);
/// How much of a failed broker's output is shown.
pub const LOG_TAIL_LINES: usize = 20;
