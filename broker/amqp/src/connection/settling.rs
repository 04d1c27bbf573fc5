//! The client's dispositions of what we sent, and ours in answer.

use std::ops::Range;

use super::Connection;
use super::link::{End, Link};
use super::output::Output;
use super::runs::Run;
use crate::frame::disposition::Disposition;
use crate::{Error, Event, LinkId, Outcome, Role};

/// How many delivery ids there are.
const ID_SPACE: u64 = 1 << 32;

/// An outcome without its details, to repeat when we settle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decision {
    Accepted,
    Rejected,
    Released,
    Modified { failed: bool, undeliverable_here: bool },
}

impl Decision {
    fn of(outcome: &Outcome) -> Self {
        match *outcome {
            Outcome::Accepted => Self::Accepted,
            Outcome::Rejected(_) => Self::Rejected,
            Outcome::Released => Self::Released,
            Outcome::Modified { failed, undeliverable_here, .. } => Self::Modified { failed, undeliverable_here },
        }
    }

    fn outcome(self) -> Outcome {
        match self {
            Self::Accepted => Outcome::Accepted,
            Self::Rejected => Outcome::Rejected(None),
            Self::Released => Outcome::Released,
            Self::Modified { failed, undeliverable_here } => {
                Outcome::Modified { failed, undeliverable_here, annotations: None }
            }
        }
    }
}

impl Connection {
    /// Settles deliveries that [`Event::Settled`] reported as awaiting it. Other tokens in the range are skipped.
    pub fn settle_outgoing(&mut self, link: LinkId, tokens: Range<u64>) {
        let Some(Link { channel, end: End::Sender(sender), .. }) = self.links.get_mut(link) else { return };
        let local_channel = self.sessions.at(*channel).local_channel;
        while let Some((_, ids)) = sender.decided.take_first(tokens.clone(), &mut self.usage.unsettled_ranges) {
            write_disposition(&mut self.output, local_channel, Role::Sender, &ids, true, &ids.tag.outcome());
        }
    }

    pub(super) fn on_disposition(
        &mut self,
        channel: u16,
        disposition: Disposition,
        outcome: Option<Outcome>,
    ) -> Result<(), Error> {
        let Some(session) = self.sessions.receiving_on(channel)? else { return Ok(()) };
        // A sender that settles takes nothing back: its message is already with the application.
        if disposition.role == Role::Sender || (!disposition.settled && outcome.is_none()) {
            return Ok(());
        }
        for deliveries in trace_back(disposition.first, disposition.last, session.next_delivery) {
            while let Some((delivery, run)) =
                self.sessions.at(channel).unsettled.take_first(deliveries.clone(), &mut self.usage.unsettled_ranges)
            {
                self.report_outcome(delivery, run, outcome.as_ref(), !disposition.settled);
            }
        }
        Ok(())
    }

    fn report_outcome(&mut self, delivery: u64, run: Run<LinkId>, outcome: Option<&Outcome>, awaits_settlement: bool) {
        let (link, tokens) = (run.tag, run.first..run.first + run.len);
        if awaits_settlement {
            // A token can be sent again only once its earlier delivery is done with.
            self.settle_outgoing(link, tokens.clone());
        }
        let Some(Link { end: End::Sender(sender), .. }) = self.links.get_mut(link) else { return };
        sender.unsettled_count -= run.len;
        let outcome = outcome.unwrap_or(&sender.default_outcome).clone();
        if awaits_settlement {
            let ids = Run { first: delivery, len: run.len, tag: Decision::of(&outcome) };
            sender.decided.insert(tokens.start, ids, &mut self.usage.unsettled_ranges);
        }
        self.events.push_back(Event::Settled { link, tokens, outcome, awaits_settlement });
    }
}

/// The deliveries, among the 2^32 before `next`, whose ids run from `first` to `last`. They form two ranges if the ids
/// run past the newest delivery and round to the oldest.
fn trace_back(first: u32, last: u32, next: u64) -> [Range<u64>; 2] {
    let start = next - u64::from((next as u32).wrapping_sub(first));
    let end = start + u64::from(last.wrapping_sub(first)) + 1;
    [next - ID_SPACE..end - ID_SPACE, start..end]
}

pub(super) fn write_disposition<T>(
    output: &mut Output,
    local_channel: u16,
    role: Role,
    ids: &Run<T>,
    settled: bool,
    outcome: &Outcome,
) {
    let (first, last) = (ids.first as u32, (ids.first + ids.len - 1) as u32);
    let mut write = |first, last| {
        let disposition = Disposition { role, first, last, settled };
        output.frame(local_channel, |out, max| disposition.write(out, outcome, max));
    };
    // A range that wraps is valid, but clients that loop from first to last would skip it.
    if last < first {
        write(first, u32::MAX);
        write(0, last);
    } else {
        write(first, last);
    }
}
