//! The client's dispositions of what we sent, and ours in answer.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Connection;
use super::link::{End, Link};
use super::output::Output;
use super::runs::Run;
use super::session::Handle;
use crate::frame::disposition::{ClientDeliveryState, Disposition, State};
use crate::{Error, Event, LinkId, Outcome, Role, TransactionId, condition};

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
        self.settle_outgoing_as(link, tokens, None);
    }

    /// As [`settle_outgoing`](Self::settle_outgoing), with an outcome that overrules the client's, as when its
    /// transaction was rolled back.
    pub fn settle_outgoing_as(&mut self, link: LinkId, tokens: Range<u64>, overruling: Option<&Outcome>) {
        let Some(Link { channel, end: End::Sender(sender), .. }) = self.links.get_mut(link) else { return };
        let local_channel = self.sessions.at(*channel).local_channel;
        while let Some((_, ids)) = sender.decided.take_first(tokens.clone(), &mut self.usage.unsettled_ranges) {
            let decided = ids.tag.outcome();
            let state = State::Final(overruling.unwrap_or(&decided));
            write_disposition(&mut self.output, local_channel, Role::Sender, &ids, true, state);
        }
    }

    /// Settles all that the link has sent, whatever outcome the client has chosen. None of it is reported after this.
    pub fn settle_all_outgoing(&mut self, link: LinkId) {
        self.settle_outgoing(link, 0..u64::MAX);
        let Some(Link { channel, end: End::Sender(sender), .. }) = self.links.get_mut(link) else { return };
        let session = self.sessions.at(*channel);
        for (first, Run { len, .. }) in session.unsettled.iter().filter(|(_, run)| run.tag == link) {
            let (ids, state) = (Run { first, len, tag: () }, State::Final(&Outcome::Accepted));
            write_disposition(&mut self.output, session.local_channel, Role::Sender, &ids, true, state);
        }
        session.unsettled.remove_tagged(link, &mut self.usage.unsettled_ranges);
        sender.unsettled_count = 0;
    }

    /// Tells the client that the broker has released these deliveries. They stay unsettled, and [`Event::Settled`]
    /// reports them as usual. `tokens` is sorted, and those that the client has decided on are skipped.
    pub fn recall(&mut self, link: LinkId, tokens: &[Range<u64>]) {
        let Some(found) = self.links.get(link) else { return };
        let session = self.sessions.of(found);
        for (delivery, run) in session.unsettled.iter().filter(|(_, run)| run.tag == link) {
            let end = run.first + run.len;
            let later = &tokens[tokens.partition_point(|tokens| tokens.end <= run.first)..];
            for tokens in later.iter().take_while(|tokens| tokens.start < end) {
                let start = tokens.start.max(run.first);
                let ids = Run { first: delivery + (start - run.first), len: tokens.end.min(end) - start, tag: () };
                let state = State::Final(&Outcome::Released);
                write_disposition(&mut self.output, session.local_channel, Role::Sender, &ids, false, state);
            }
        }
    }

    pub(super) fn on_disposition(
        &mut self,
        channel: u16,
        disposition: Disposition,
        verdict: &ClientDeliveryState,
    ) -> Result<(), Error> {
        let Some(session) = self.sessions.receiving_on(channel)? else { return Ok(()) };
        // A disposition from a sender changes nothing: its message is already with the application.
        if disposition.role == Role::Sender || (!disposition.settled && verdict.outcome.is_none()) {
            return Ok(());
        }
        let mut reported = 0;
        for deliveries in trace_back(disposition.first, disposition.last, session.next_delivery) {
            while let Some((delivery, run)) =
                self.sessions.at(channel).unsettled.take_first(deliveries.clone(), &mut self.usage.unsettled_ranges)
            {
                reported += run.len;
                self.report_outcome(delivery, run, verdict, !disposition.settled);
            }
        }
        // Some of these deliveries may belong to a link that we have detached, unknown to the client. They are back in
        // their queue, so the transaction must fail.
        if verdict.transaction.is_some()
            && reported <= u64::from(disposition.last.wrapping_sub(disposition.first))
            && self.sessions.at(channel).handles.values().any(|handle| matches!(handle, Handle::Detaching { .. }))
        {
            self.fail_transaction(verdict.transaction, &link_gone());
        }
        Ok(())
    }

    /// Ends the links of the deliveries that a disposition with a bad field names.
    #[cold]
    pub(super) fn on_bad_disposition(
        &mut self,
        channel: u16,
        disposition: Disposition,
        verdict: &ClientDeliveryState,
        error: &Error,
    ) -> Result<(), Error> {
        let Some(session) = self.sessions.receiving_on(channel)? else { return Ok(()) };
        if disposition.role == Role::Sender {
            return Ok(());
        }
        let named = trace_back(disposition.first, disposition.last, session.next_delivery);
        let is_named = |first: u64, len: u64| named.iter().any(|ids| ids.start.max(first) < ids.end.min(first + len));
        let runs = session.unsettled.iter().filter(|(first, run)| is_named(*first, run.len));
        let links: BTreeSet<_> = runs.map(|(_, run)| run.tag).collect();
        self.fail_transaction(verdict.transaction, error);
        links.into_iter().for_each(|link| self.fail_link(link, error.clone()));
        Ok(())
    }

    #[cold]
    pub(super) fn fail_transaction(&mut self, transaction: Option<TransactionId>, error: &Error) {
        self.events
            .extend(transaction.map(|transaction| Event::TransactionFailed { transaction, error: error.clone() }));
    }

    fn report_outcome(
        &mut self,
        delivery: u64,
        run: Run<LinkId>,
        verdict: &ClientDeliveryState,
        awaits_settlement: bool,
    ) {
        let (link, tokens) = (run.tag, run.first..run.first + run.len);
        if awaits_settlement {
            // A token can be sent again only once its earlier delivery is done with.
            self.settle_outgoing(link, tokens.clone());
        }
        let Some(Link { end: End::Sender(sender), .. }) = self.links.get_mut(link) else { return };
        sender.unsettled_count -= run.len;
        let outcome = verdict.outcome.as_ref().unwrap_or(&sender.default_outcome).clone();
        if awaits_settlement {
            let ids = Run { first: delivery, len: run.len, tag: Decision::of(&outcome) };
            sender.decided.insert(tokens.start, ids, &mut self.usage.unsettled_ranges);
        }
        self.events.push_back(Event::Settled {
            link,
            tokens,
            outcome,
            awaits_settlement,
            transaction: verdict.transaction,
        });
    }
}

pub(super) fn link_gone() -> Error {
    Error::new(condition::DETACH_FORCED, "a link was detached while the transaction was using it")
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
    state: State<'_>,
) {
    let (first, last) = (ids.first as u32, (ids.first + ids.len - 1) as u32);
    let mut write = |first, last| {
        let disposition = Disposition { role, first, last, settled };
        output.frame(local_channel, |out, max| disposition.write(out, state, max));
    };
    // A range that wraps is valid, but clients that loop from first to last would skip it.
    if last < first {
        write(first, u32::MAX);
        write(0, last);
    } else {
        write(first, last);
    }
}
