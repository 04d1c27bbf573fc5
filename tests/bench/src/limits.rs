//! The bounds of the load generator.

use std::time::Duration;

/// Unconfirmed messages of a producer, and the credit of a consumer, unless a scenario has its own.
pub const WINDOW_MESSAGES: u32 = 5000;
/// How far a producer that keeps near its consumers may run ahead of the slowest.
pub const LEAD_MESSAGES: u64 = 20_000;
pub const BODY_BYTES: usize = 100;

/// RabbitMQ's own limit. A body of 64 KiB fits one frame.
pub const MAX_FRAME_BYTES: u32 = 128 << 10;
/// A longer message is sent in parts of this size.
pub const PART_BYTES: usize = 120 << 10;
pub const INPUT_BYTES: usize = 512 << 10;
/// Until a read fills it. Zeroing whole buffers for thousands of connections would take longer than their logins.
pub const FIRST_INPUT_BYTES: usize = 4 << 10;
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
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A broker is at rest once it uses less than this share of a core for this long.
pub const REST_CPU_SHARE: f64 = 0.1;
pub const REST_TIME: Duration = Duration::from_millis(100);
/// What a broker still does after this long is part of the next measurement.
pub const LONGEST_REST: Duration = Duration::from_secs(5);
/// What a profiler is given to attach.
pub const PROFILER_START: Duration = Duration::from_millis(700);
/// How much of a failed broker's output is shown.
pub const LOG_TAIL_LINES: usize = 20;

/// The cgroup of the scenarios that have one.
pub const MEMORY_LIMIT_MIB: u64 = 256;
/// The pause between two messages of a bystander, and between two looks at a broker's memory.
pub const PROBE_INTERVAL: Duration = Duration::from_millis(5);

/// Below the ports of outgoing connections, one of which might take a port before its broker has bound it.
pub const PORTS: std::ops::Range<u16> = 20_000..32_000;
