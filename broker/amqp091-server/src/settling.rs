//! Acknowledgements, and the prefetch that they make room in.

use moorline_amqp::limits::MAX_UNSETTLED_RANGES;
use moorline_amqp091::{Acknowledgement, Code, Fault, Run, Verdict};
use moorline_core::Session;
use moorline_model::TransactionId;
use moorline_queue::{Requeue, Settlement};

use crate::channel::{Holder, Mode};
use crate::links::ConsumerKind;
use crate::peer::{FollowUp, Peer};

/// `runs` is room to work in.
#[inline]
pub(crate) fn acknowledge(
    session: &mut Session<Peer>,
    number: u16,
    Acknowledgement { tag, multiple, verdict }: Acknowledgement,
    runs: &mut Vec<Run<Holder>>,
) -> Result<(), Fault> {
    let peer = session.front();
    let Some(channel) = peer.channels.get_mut(&number).filter(|channel| channel.is_open()) else { return Ok(()) };
    channel.unacknowledged.take(tag, multiple, runs)?;
    if let Mode::Transacted(transaction) = &mut channel.mode {
        transaction.acknowledged.extend(runs.drain(..).map(|run| (run, verdict)));
    }
    channel.recount(&mut peer.load);
    runs.drain(..).for_each(|run| settle(session, number, run, verdict, None));
    if session.front().load.ranges > MAX_UNSETTLED_RANGES {
        let text = format!("the unacknowledged deliveries are split into more than {MAX_UNSETTLED_RANGES} ranges");
        return Err(Fault::new(Code::ResourceError, text));
    }
    Ok(())
}

/// Gives back all that the channel has not acknowledged.
pub(crate) fn recover(session: &mut Session<Peer>, number: u16) -> Result<(), Fault> {
    let (peer, mut runs) = (session.front(), Vec::new());
    if let Some(channel) = peer.channels.get_mut(&number) {
        channel.unacknowledged.take(0, true, &mut runs)?;
        channel.recount(&mut peer.load);
    }
    runs.into_iter().for_each(|run| settle(session, number, run, Verdict::Requeue, None));
    Ok(())
}

/// A requeue counts against a delivery limit, as on RabbitMQ's quorum queues.
#[inline]
pub(crate) fn settle(
    session: &mut Session<Peer>,
    number: u16,
    run: Run<Holder>,
    verdict: Verdict,
    transaction: Option<TransactionId>,
) {
    let settlement = match verdict {
        Verdict::Accept => Settlement::Accepted,
        Verdict::Requeue => Settlement::Requeued(Requeue::FAILED),
        Verdict::Reject => Settlement::Rejected,
    };
    session.front().has_unsynced |= verdict != Verdict::Accept;
    session.front().release(number, run.consumer, run.count());
    session.settle(run.consumer.link, run.messages, settlement, false, transaction);
}

/// As in RabbitMQ, a prefetch for consumers lifts the channel's.
pub(crate) fn set_prefetch(peer: &mut Peer, number: u16, count: u16, global: bool) {
    let Some(channel) = peer.channels.get_mut(&number) else { return };
    channel.prefetch.of_channel = if global { count } else { 0 };
    if !global {
        channel.prefetch.of_new_consumers = count;
    }
    for &link in channel.subscribed.values() {
        let running = peer.links.consumer(link).filter(|_| !global && peer.habits.changes_running_prefetch);
        if let Some(ConsumerKind::Subscribed { prefetch, .. }) = running.map(|consumer| &mut consumer.kind) {
            *prefetch = count;
        }
    }
    peer.follow_ups.push_back(FollowUp::DemandOfChannel(number));
}
