//! The deadline to open, the idle timeouts of both ends, and freeing idle buffers.

use std::time::{Duration, Instant};

use super::{Connection, Phase};
use crate::limits::RELEASE_BUFFERS_AFTER;
use crate::{Error, condition};

pub(super) struct Timers {
    started: Instant,
    last_input: Instant,
    last_output: Instant,
    release_buffers_at: Option<Instant>,
    pub peer_idle_timeout: Option<Duration>,
}

impl Timers {
    pub fn new(now: Instant) -> Self {
        Self { started: now, last_input: now, last_output: now, release_buffers_at: None, peer_idle_timeout: None }
    }

    pub fn note_input(&mut self, now: Instant) {
        self.last_input = now;
        self.plan_release(now);
    }

    pub fn note_output(&mut self, now: Instant) {
        self.last_output = now;
        self.plan_release(now);
    }

    /// Later traffic does not postpone the release, or a trickle would keep the buffers that one burst had needed.
    fn plan_release(&mut self, now: Instant) {
        self.release_buffers_at.get_or_insert_with(|| now + RELEASE_BUFFERS_AFTER);
    }
}

impl Connection {
    /// When to call [`handle_timeout`](Self::handle_timeout). Any other call can change it.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let deadlines = [self.silence_deadline(), self.heartbeat_deadline(), self.timers.release_buffers_at];
        deadlines.into_iter().flatten().min().filter(|_| !self.is_closed())
    }

    /// Does what is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Instant) {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        if is_due(self.silence_deadline()) {
            let description = match self.config.idle_timeout.filter(|_| self.phase == Phase::Open) {
                Some(timeout) => format!("the client sent nothing within the idle timeout of {timeout:?}"),
                None => format!("the client did not log in and open within {:?}", self.config.open_timeout),
            };
            return self.fail(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
        }
        if is_due(self.heartbeat_deadline()) {
            if self.output.pending().is_empty() {
                self.output.frame(0, |_, _| {});
            }
            self.timers.last_output = now;
        }
        if is_due(self.timers.release_buffers_at) {
            self.timers.release_buffers_at = None;
            self.events.shrink_to_fit();
            self.stamped_head = Vec::new();
            if [self.input.release(), self.output.release()].contains(&false) {
                self.timers.plan_release(now);
            }
        }
    }

    /// Restarts the idle timeout at `now`. Call it when the driver has chosen not to read, so that the client is not
    /// closed for that.
    pub fn restart_idle_timeout(&mut self, now: Instant) {
        self.timers.last_input = now;
    }

    fn silence_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Open => self.timers.last_input.checked_add(self.config.idle_timeout?),
            Phase::OpenAnswer | Phase::Closed => None,
            _ => self.timers.started.checked_add(self.config.open_timeout),
        }
    }

    /// A little under half the client's timeout, so that a late timer still gets two frames into each.
    fn heartbeat_deadline(&self) -> Option<Instant> {
        let timeout = self.timers.peer_idle_timeout.filter(|_| self.phase == Phase::Open)?;
        self.timers.last_output.checked_add(timeout * 2 / 5)
    }
}
