//! The waits that a published message may need. The connection's later messages wait behind it, to keep their order.

use moorline_model::Error;
use moorline_registry::CreateOnPublish;

use super::Session;
use super::barrier::SyncBarrier;
use super::draft::Target;
use super::producer::{Router, Routing, Undecided};
use super::producers::Interruption;
use super::shared::Shared;
use crate::front_end::FrontEnd;

/// Routes all that is incoming.
pub(super) async fn publish(session: &mut Session<impl FrontEnd>) {
    let bytes = session.producers.begin_read(&mut session.shared);
    // Once is enough, since all of these messages were sent before it.
    let mut has_caught_up = false;
    while let Some(interruption) =
        session.producers.route(&mut session.shared, &mut session.transactions.open, has_caught_up)
    {
        let Session { shared, producers, .. } = session;
        match interruption {
            Interruption::AwaitLease => {
                producers.outbox.flush(&mut shared.pipelines);
                let node = shared.broker.node.clone();
                // Giving up is noticed below.
                let _ = Box::pin(session.wait_for(node.await_lease())).await;
            }
            Interruption::Flush => {
                producers.outbox.flush(&mut shared.pipelines);
                shared.pipelines.flush();
                // One read can fan out to far more than its own size.
                if !session.wants_input() {
                    Box::pin(session.wait_until(|session| session.wants_input())).await;
                }
            }
            Interruption::CatchUp => {
                let node = shared.broker.node.clone();
                match Box::pin(session.wait_for(node.catch_up())).await.flatten() {
                    Ok(()) => has_caught_up = true,
                    Err(error) => refuse_first(session, &error),
                }
            }
            Interruption::Create(address) => {
                let create = CreateOnPublish { client: shared.client.identity.clone(), address };
                if let Err(error) = Box::pin(session.call(create)).await {
                    refuse_first(session, &error);
                }
            }
            Interruption::Decide(undecided) => Box::pin(decide(session, undecided)).await,
            Interruption::AwaitRoom => producers.hold(shared),
            Interruption::Yield => session.during(tokio::task::yield_now()).await,
        }
        if session.gave_up {
            session.producers.incoming.clear();
        }
    }
    session.producers.finish_read(&mut session.shared, bytes);
}

fn refuse_first(session: &mut Session<impl FrontEnd>, error: &Error) {
    if let Some(message) = session.producers.incoming.pop_front() {
        session.producers.packer(&mut session.shared, &mut session.transactions.open).refuse(&message, error);
    }
}

/// Runs the costly filters for the first incoming message, and packs it once its quota has been measured.
async fn decide(session: &mut Session<impl FrontEnd>, undecided: Undecided) {
    let Undecided { route, mut targets, candidates, trials, subject, delivery_options, way, need } = undecided;
    let Some(message) = session.producers.incoming.pop_front() else { return };
    let (broker, evaluator) = (session.shared.broker.clone(), session.shared.evaluator.clone());
    if let Some(route) = route {
        let route = session.during(evaluator.finish(route, message.payload.clone())).await;
        let Shared { client, profile, .. } = &session.shared;
        targets = Router { table: &broker.node.table.read(), client, profile, broker: &broker }.targets_of(&route);
    }
    let verdicts = match trials.is_empty() {
        true => Vec::new(),
        false => session.during(evaluator.test(message.payload.clone(), subject, trials)).await,
    };
    let possible = candidates.into_iter().zip(verdicts).filter(|(_, verdict)| *verdict != Some(false));
    targets.extend(possible.map(|(target, verdict)| Target { unfiltered: verdict.is_none(), ..target }));
    targets.sort_unstable();
    targets.dedup();

    let routing = Routing { targets: &targets, delivery_options, way, need: &need };
    loop {
        let Session { shared, producers, transactions, .. } = session;
        let mut packer = producers.packer(shared, &mut transactions.open);
        let packed = packer.pack_within_quota(&broker.node.table.read(), &message, routing);
        if packer.lacks_room {
            producers.incoming.push_front(message);
            return producers.hold(shared);
        }
        let Err(unmeasured) = packed else { return };
        // A measurement sees only what is committed.
        producers.outbox.flush(&mut shared.pipelines);
        session
            .pass(SyncBarrier::needing(
                targets.iter().filter(|target| !target.nonblocking).map(|target| target.group).collect(),
            ))
            .await;
        if session.wait_for(broker.quotas.measure(&broker.node, unmeasured)).await.is_err() {
            return;
        }
    }
}
