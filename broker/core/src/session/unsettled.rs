//! What a consumer has been sent and has not settled, and how that goes back when its link ends.

use std::ops::Range;

use moorline_amqp::Outcome;
use moorline_queue::{Requeue, Seq};
use rangemap::RangeMap;

#[derive(Default)]
pub(super) struct Unsettled {
    messages: RangeMap<Seq, Sent>,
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
        self.messages.remove(messages);
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<Seq>> {
        self.messages.iter().map(|(messages, _)| messages.clone())
    }

    /// The parts of `bounds` that are unsettled, each with its expiry.
    pub fn within(&self, bounds: &Range<Seq>) -> impl Iterator<Item = (Range<Seq>, Option<u64>)> {
        let parts = self.messages.overlapping(bounds);
        parts.map(|(part, sent)| (part.start.max(bounds.start)..part.end.min(bounds.end), sent.expires_unix_ms))
    }

    /// The one that was sent first.
    pub fn oldest(&self) -> Option<Seq> {
        self.messages.iter().map(|(messages, sent)| (sent.run, messages.start)).min().map(|(_, seq)| seq)
    }
}

/// How a consumer's link ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LinkEnd {
    /// The client detaches it.
    Detached,
    /// The client ends its session, or closes its connection without an error.
    Closed,
    /// The broker takes the link away.
    Evicted,
    /// The broker closes the connection for a reason of its own, such as a shutdown.
    Dismissed,
    /// The connection breaks, times out or is closed with an error.
    Lost,
}

/// What a source's default outcome asks for. One that would remove a message counts as a failure if it is a rejection,
/// and else as no wish, since the application may never have seen what is unsettled.
pub(super) fn default_requeue(outcome: Option<&Outcome>) -> Option<Requeue> {
    match outcome? {
        Outcome::Modified { failed: true, .. } | Outcome::Rejected(_) => Some(Requeue::FAILED),
        Outcome::Modified { failed: false, .. } | Outcome::Released => Some(Requeue::RELEASED),
        Outcome::Accepted => None,
    }
}

impl LinkEnd {
    /// How the oldest unsettled delivery goes back.
    ///
    /// Qpid JMS fails by itself what its application saw, so what it leaves at an orderly end is only its prefetch.
    pub fn requeue(self, default: Option<Requeue>, is_qpid_jms: bool) -> Requeue {
        match self {
            Self::Detached | Self::Closed if is_qpid_jms => Requeue::RELEASED,
            Self::Detached | Self::Evicted => default.unwrap_or(Requeue::RELEASED),
            Self::Closed => default.unwrap_or(Requeue::FAILED),
            Self::Dismissed => Requeue::EXCUSED,
            Self::Lost => Requeue::FAILED,
        }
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

    #[test]
    fn a_default_outcome_holds_only_where_the_connection_ends_in_order() {
        use LinkEnd::*;
        let [released, failed, excused] = [Requeue::RELEASED, Requeue::FAILED, Requeue::EXCUSED];
        let ends = |default: Option<&Requeue>, jms| {
            [Detached, Closed, Dismissed, Lost].map(|end| end.requeue(default.cloned(), jms))
        };
        assert_eq!(ends(None, false).each_ref(), [&released, &failed, &excused, &failed]);
        assert_eq!(ends(Some(&released), false).each_ref(), [&released, &released, &excused, &failed]);
        assert_eq!(ends(Some(&failed), false).each_ref(), [&failed, &failed, &excused, &failed]);
        assert_eq!(ends(Some(&failed), true).each_ref(), [&released, &released, &excused, &failed]);
    }
}
