//! Clients that want what only one may have.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::context::{Context, LOCKED, leave, unless_refused};
use crate::amqp::{Failure, Login, Terminus};
use crate::brokers::history::Claim;
use crate::brokers::resources::{APP, EXCLUSIVE_QUEUE, EXCLUSIVE_SUBSCRIPTION};
use crate::up_to;

const PAUSE: Duration = Duration::from_millis(800);
const LONGEST_HOLD: Duration = Duration::from_secs(5);
const BETWEEN_ATTACHES: Duration = Duration::from_millis(800);
const CLIENT_ID_IN_USE: &str = "amqp:invalid-field";
const CREDIT: u32 = 10_000;

pub async fn contend_for_client_id(context: Context) {
    while context.is_running() {
        let open = async { unless_refused(CLIENT_ID_IN_USE, context.connect(Login::new(APP).client_id("sole")).await) };
        let Some(Some(mut client)) = context.attempt("a client ID", PAUSE, open).await else { continue };
        let (holding, holder) = (context.hold(Claim::ClientId), fastrand::u32(..));
        // The registry answers an attach only for a connection that it counts. One that never asks has to be told.
        let (end, attaches, mut is_connected) = (Instant::now() + up_to(2 * LONGEST_HOLD), fastrand::bool(), true);
        while is_connected && Instant::now() < end && context.is_running() {
            let step = async {
                if attaches {
                    let since = context.now();
                    let link = client.sender(Terminus::default()).await?;
                    context.note_service(Claim::ClientId, holder, since);
                    client.start_detach(link, true);
                }
                client.idle(up_to(BETWEEN_ATTACHES)).await
            };
            is_connected = context.attempt("a client ID", Duration::ZERO, step).await.is_some();
        }
        drop(holding);
        if is_connected {
            context.attempt("a client ID", Duration::ZERO, leave(client)).await;
        }
    }
}

pub async fn contend_for_messages(context: Context, claim: Claim) {
    while context.is_running() {
        context.attempt("an exclusive consumer", PAUSE, consume(&context, claim, up_to(LONGEST_HOLD))).await;
    }
}

pub async fn drain_exclusive_queue(context: Context) {
    while context.history.lock().first_undelivered().is_some() {
        context.attempt("the last consumer", Duration::ZERO, consume(&context, Claim::ExclusiveQueue, PAUSE)).await;
    }
}

/// A second consumer of a queue stands by, and one of a subscription is refused.
async fn consume(context: &Context, claim: Claim, time: Duration) -> Result<(), Failure> {
    let is_queue = claim == Claim::ExclusiveQueue;
    let source = match is_queue {
        true => Terminus::at(EXCLUSIVE_QUEUE),
        false => Terminus::at("dsub://news").named(EXCLUSIVE_SUBSCRIPTION),
    };
    let mut client = context.connect(Login::new(APP)).await?;
    let Some(link) = unless_refused(LOCKED, client.receiver(source).await)? else { return leave(client).await };
    let (holding, holder, end) = ((!is_queue).then(|| context.hold(claim)), fastrand::u32(..), Instant::now() + time);
    client.grant(link, CREDIT);
    while let Ok(delivery) = timeout_at(end, client.receive(link)).await {
        let delivery = delivery?;
        let number: usize = delivery.body.parse().expect("it is a number");
        let sent_at = context.history.lock().publications[number].sent_at;
        context.note_service(claim, holder, sent_at);
        context.history.lock().received_from_exclusive_queue.extend(is_queue.then_some(number));
        client.accept(&delivery);
    }
    drop(holding);
    leave(client).await
}
