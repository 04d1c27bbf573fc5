//! Published messages that wait on their connection until there is room for them.

use std::collections::VecDeque;
use std::time::Instant;

use moorline_model::LinkId;

use super::producers::Incoming;

#[derive(Default)]
pub(super) struct Held {
    messages: VecDeque<Incoming>,
    bytes: usize,
    /// `None` while the first message is being tried, and once it has passed.
    retry_at: Option<Instant>,
}

impl Held {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Takes all that is incoming, which is older than what it holds.
    pub fn hold(&mut self, incoming: &mut VecDeque<Incoming>, retry_at: Instant) {
        while let Some(message) = incoming.pop_back() {
            self.bytes += message.payload.len();
            self.messages.push_front(message);
        }
        self.retry_at = Some(retry_at);
    }

    /// Returns whether it gave any. One message goes first, so that a try that fails does not count as a burst of all.
    #[inline]
    pub fn release(&mut self, incoming: &mut VecDeque<Incoming>, now: impl FnOnce() -> Instant) -> bool {
        if self.messages.is_empty() || self.retry_at.is_some_and(|at| now() < at) {
            return false;
        }
        let count = if self.retry_at.take().is_some() { 1 } else { self.messages.len() };
        incoming.extend(self.messages.drain(..count).inspect(|message| self.bytes -= message.payload.len()));
        true
    }

    pub fn drop_link(&mut self, link: LinkId) {
        self.messages.retain(|message| message.link != link);
        self.bytes = self.messages.iter().map(|message| message.payload.len()).sum();
    }
}
