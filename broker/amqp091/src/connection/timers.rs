//! The deadline to open, heartbeats in both directions, and freeing idle buffers.

use std::time::{Duration, Instant};

use moorline_amqp::limits::RELEASE_BUFFERS_AFTER;

pub(super) struct Timers {
    /// Until the connection is open.
    pub open_by: Option<Instant>,
    pub heartbeat: Option<Duration>,
    pub last_input: Instant,
    pub last_output: Instant,
    pub release_buffers_at: Option<Instant>,
}

impl Timers {
    pub fn new(now: Instant, open_timeout: Duration) -> Self {
        let open_by = Some(now + open_timeout);
        Self { open_by, heartbeat: None, last_input: now, last_output: now, release_buffers_at: None }
    }

    /// Later traffic does not postpone the release, or a trickle would keep the buffers that one burst had needed.
    #[inline]
    pub fn note_traffic(&mut self, now: Instant) {
        self.release_buffers_at.get_or_insert_with(|| now + RELEASE_BUFFERS_AFTER);
    }

    /// RabbitMQ closes after two to three silent timeouts, and clients have come to count on the slack.
    pub fn silence_deadline(&self) -> Option<Instant> {
        Some(self.last_input + self.heartbeat? * 3)
    }

    pub fn heartbeat_deadline(&self) -> Option<Instant> {
        Some(self.last_output + self.heartbeat? / 2)
    }
}
