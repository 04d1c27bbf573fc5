//! Acknowledgements, and the prefetch that they make room in.

use std::mem;

use moorline_amqp::limits::MAX_UNSETTLED_RANGES;
use moorline_amqp091::{Acknowledgement, Code, Fault, Run, Verdict};
use moorline_core::Session;
use moorline_queue::{Requeue, Settlement};

use crate::channel::{Channel, Holder, Mode, Publisher};
use crate::limits::KEPT_RUNS;
use crate::links::ConsumerKind;
use crate::peer::{FollowUp, Peer};

/// Passes acknowledgements on, each after its channel's earlier messages. A worker that publishes a result and then
/// acknowledges its task must not lose the task while the result waits for room.
#[derive(Default)]
pub(crate) struct Settler {
    /// Counts the times that all messages were routed.
    round: u64,
    deferred: Vec<(u16, Run<Holder>, Verdict)>,
    /// Room to work in.
    runs: Vec<Run<Holder>>,
}

impl Settler {
    #[inline]
    pub fn note_message(&self, publisher: &mut Publisher) {
        publisher.round = Some(self.round);
    }

    #[inline]
    pub fn has_unrouted(&self, channel: &Channel) -> bool {
        channel.publisher.round == Some(self.round)
    }

    #[inline]
    pub fn acknowledge(
        &mut self,
        session: &mut Session<Peer>,
        number: u16,
        Acknowledgement { tag, multiple, verdict }: Acknowledgement,
    ) -> Result<(), Fault> {
        let peer = session.front();
        let Some(channel) = peer.channels.get_mut(&number).filter(|channel| channel.is_open()) else { return Ok(()) };
        channel.unacknowledged.take(tag, multiple, &mut self.runs)?;
        if let Mode::Transacted(transaction) = &mut channel.mode {
            transaction.acknowledged.extend(self.runs.drain(..).map(|run| (run, verdict)));
        } else if self.has_unrouted(channel) {
            self.deferred.extend(self.runs.drain(..).map(|run| (number, run, verdict)));
        }
        channel.recount(&mut peer.load);
        self.runs.drain(..).for_each(|run| settle(session, number, run, verdict));
        if session.front().load.ranges > MAX_UNSETTLED_RANGES {
            let text = format!("the unacknowledged deliveries are split into more than {MAX_UNSETTLED_RANGES} ranges");
            return Err(Fault::new(Code::ResourceError, text));
        }
        Ok(())
    }

    /// Routes what the session has received, and unless some of that is held, passes on what was deferred.
    pub async fn catch_up(&mut self, session: &mut Session<Peer>) {
        session.publish().await;
        if session.held_bytes() > 0 {
            return;
        }
        self.round += 1;
        self.runs.shrink_to(KEPT_RUNS);
        for (number, run, verdict) in mem::take(&mut self.deferred) {
            if session.front().channels.get(&number).is_some_and(|channel| !channel.publisher.has_failed) {
                settle(session, number, run, verdict);
            }
        }
    }
}

/// Gives back all that the channel has not acknowledged.
pub(crate) fn recover(session: &mut Session<Peer>, number: u16) -> Result<(), Fault> {
    let (peer, mut runs) = (session.front(), Vec::new());
    if let Some(channel) = peer.channels.get_mut(&number) {
        channel.unacknowledged.take(0, true, &mut runs)?;
        channel.recount(&mut peer.load);
    }
    runs.into_iter().for_each(|run| settle(session, number, run, Verdict::Requeue));
    Ok(())
}

#[inline]
fn settle(session: &mut Session<Peer>, number: u16, run: Run<Holder>, verdict: Verdict) {
    session.front().has_unsynced |= verdict != Verdict::Accept;
    session.front().release(number, run.consumer, run.count());
    session.settle(run.consumer.link, run.messages, settlement_for(verdict), false, None);
}

/// A requeue counts against a delivery limit, as on RabbitMQ's quorum queues.
#[inline]
pub(crate) fn settlement_for(verdict: Verdict) -> Settlement {
    match verdict {
        Verdict::Accept => Settlement::Accepted,
        Verdict::Requeue => Settlement::Requeued(Requeue::FAILED),
        Verdict::Reject => Settlement::Rejected,
    }
}

/// As in RabbitMQ, a prefetch for consumers lifts the channel's.
pub(crate) fn set_prefetch(peer: &mut Peer, number: u16, count: u16, global: bool) {
    let Some(channel) = peer.channels.get_mut(&number) else { return };
    channel.prefetch.limit = if global { count } else { 0 };
    if !global {
        channel.consumer_prefetch = count;
    }
    for &link in channel.subscribed.values() {
        let running = peer.links.consumer(link).filter(|_| !global && peer.habits.changes_running_prefetch);
        if let Some(ConsumerKind::Subscribed { prefetch, .. }) = running.map(|consumer| &mut consumer.kind) {
            *prefetch = count;
        }
    }
    peer.follow_ups.push_back(FollowUp::DemandOfChannel(number));
}
