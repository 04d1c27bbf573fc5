//! What a consumer has been sent and has not settled.

use std::ops::Range;

use moorline_queue::{Seq, SeqMap};

#[derive(Default)]
pub(super) struct Unsettled {
    messages: SeqMap<Sent>,
    /// Rises whenever a message is sent after one that is behind it in its queue.
    run: u64,
    run_end: Seq,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Sent {
    run: u64,
    expires_unix_ms: Option<u64>,
}

impl Unsettled {
    pub fn insert(&mut self, messages: Range<Seq>, expires_unix_ms: Option<u64>) {
        self.run += u64::from(messages.start < self.run_end);
        self.run_end = messages.end;
        self.messages.insert(messages, Sent { run: self.run, expires_unix_ms });
    }

    pub fn remove(&mut self, messages: Range<Seq>) {
        self.messages.take(&messages, |_, _| {});
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<Seq>> {
        self.messages.iter().map(|(messages, _)| messages)
    }

    /// The parts of `bounds` that are unsettled, each with its expiry.
    pub fn within(&self, bounds: &Range<Seq>) -> impl Iterator<Item = (Range<Seq>, Option<u64>)> {
        self.messages.within(bounds.clone()).map(|(part, sent)| (part, sent.expires_unix_ms))
    }

    /// The one that was sent first.
    pub fn oldest(&self) -> Option<Seq> {
        self.messages.iter().map(|(messages, sent)| (sent.run, messages.start)).min().map(|(_, seq)| seq)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_is_the_first_that_was_sent_whatever_its_place() {
        let mut unsettled = Unsettled::default();
        [7..9, 12..13, 2..4].into_iter().for_each(|messages| unsettled.insert(messages, None));
        let mut order = Vec::new();
        while let Some(oldest) = unsettled.oldest() {
            order.push(oldest);
            unsettled.remove(oldest..oldest + 1);
        }
        assert_eq!(order, [7, 8, 12, 2, 3]);
    }
}
