//! Publishers to one topic, and subscribers that come and go.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::context::{Context, LOCKED, leave, unless_refused};
use crate::amqp::{Client, Failure, Link, Login, Terminus};
use crate::brokers::history::{Outcome, Publication, Subscription};
use crate::brokers::resources::{APP, NEWS};
use crate::up_to;

const PAUSE: Duration = Duration::from_millis(300);
const BETWEEN_MESSAGES: Duration = Duration::from_millis(600);
const USUAL_PUBLISHING: Duration = Duration::from_secs(5);
const LONGEST_SUBSCRIPTION: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(200);
const CREDIT: u32 = 10_000;

/// A publisher leaves only once it has its outcomes. Until then it goes on sending, also to a pod that has no lease.
pub async fn publish(context: Context) {
    while context.is_running() {
        let (mut pending, node) = (BTreeMap::new(), context.any_pod());
        let connect = async {
            let mut client = context.ports.connect(node, &Login::new(APP)).await?;
            client.sender(NEWS).await.map(|link| (client, link))
        };
        let Some((mut client, link)) = context.attempt("a publisher", PAUSE, connect).await else { continue };
        let (end, mut is_connected) = (Instant::now() + up_to(USUAL_PUBLISHING), true);
        while is_connected && (!pending.is_empty() || (Instant::now() < end && context.is_running())) {
            let number = context.history.lock().publications.len();
            if context.is_running()
                && let Some(id) = client.post(link, number.to_string().as_str())
            {
                let sent = Publication { node, sent_at: context.now(), outcome: Outcome::Pending };
                context.history.lock().publications.push(sent);
                pending.insert(id, number);
            }
            let next = Instant::now() + up_to(BETWEEN_MESSAGES);
            let wait = async {
                while let Ok(noted) = timeout_at(next, note_outcome(&context, &mut client, &mut pending)).await {
                    noted?;
                }
                Ok(())
            };
            is_connected = context.attempt("a publisher", Duration::ZERO, wait).await.is_some();
        }
        if is_connected {
            context.attempt("a publisher", Duration::ZERO, leave(client)).await;
        }
        let history = &mut *context.history.lock();
        pending.into_values().for_each(|number| history.publications[number].outcome = Outcome::Unconfirmed);
    }
}

/// `pending` has the numbers of the messages, by their ids on the connection.
async fn note_outcome(
    context: &Context,
    client: &mut Client,
    pending: &mut BTreeMap<u32, usize>,
) -> Result<(), Failure> {
    let (id, outcome) = client.next_outcome().await?;
    let (number, history) = (pending.remove(&id).expect("a message has one outcome"), &mut *context.history.lock());
    let sent = &mut history.publications[number];
    sent.outcome = if outcome.is_ok() { Outcome::Confirmed(history.now) } else { Outcome::Unconfirmed };
    history
        .failures
        .extend(outcome.err().map(|failure| (sent.sent_at..history.now, format!("a message: {failure:?}"))));
    Ok(())
}

pub async fn subscribe(context: Context, is_durable: bool) {
    while context.is_running() {
        let index = context.history.lock().subscriptions.len();
        context.history.lock().subscriptions.push(Subscription { is_durable, ..Subscription::default() });
        let subscriber = Subscriber { context: &context, index, name: format!("subscription-{index}") };
        if !is_durable {
            context.attempt("a subscriber", PAUSE, subscriber.use_private()).await;
            continue;
        }
        while context.attempt("a durable subscriber", PAUSE, subscriber.use_durable()).await != Some(true) {}
    }
}

struct Subscriber<'a> {
    context: &'a Context,
    /// In the history.
    index: usize,
    name: String,
}

impl Subscriber<'_> {
    async fn use_private(&self) -> Result<(), Failure> {
        let mut client = self.context.connect(Login::new(APP)).await?;
        let link = client.receiver(NEWS).await?;
        self.receive(&mut client, link, LONGEST_SUBSCRIPTION + 5 * POLL).await?;
        leave(client).await
    }

    /// Consumes for a while. Unsubscribes if it has had all that is its due, and returns whether it has.
    async fn use_durable(&self) -> Result<bool, Failure> {
        let mut client = self.context.connect(Login::new(APP)).await?;
        let was_certain = self.context.history.lock().in_doubt.insert(self.name.clone());
        let source = Terminus::at(NEWS).named(&self.name).durable();
        let link = unless_refused(LOCKED, client.receiver(source).await)?;
        if was_certain {
            self.context.history.lock().in_doubt.remove(&self.name);
        }
        // The broker may not have noticed yet that the last connection has gone.
        let Some(link) = link else { return Ok(false) };
        let is_done = self.receive(&mut client, link, up_to(LONGEST_SUBSCRIPTION)).await?;
        if is_done {
            client.detach(link, false).await?;
            let lookup = client.receiver(Terminus::lookup(&self.name)).await?;
            client.detach(lookup, true).await?;
        }
        leave(client).await.map(|()| is_done)
    }

    /// Returns whether the subscription's time is over, and it has every message of that time.
    async fn receive(&self, client: &mut Client, link: Link, longest: Duration) -> Result<bool, Failure> {
        let (history, start) = (&self.context.history, self.context.now());
        if history.lock().subscriptions[self.index].time.is_empty() {
            history.lock().subscriptions[self.index].time = start..start + POLL + up_to(LONGEST_SUBSCRIPTION - POLL);
        }
        client.grant(link, CREDIT);
        while self.context.now() < start + longest {
            if let Ok(delivery) = timeout(POLL, client.receive(link)).await {
                let delivery = delivery?;
                client.accept(&delivery);
                history.lock().subscriptions[self.index]
                    .received
                    .insert(delivery.body.parse().expect("it is a number"));
            }
            let history = history.lock();
            let subscription = &history.subscriptions[self.index];
            let mut missing = history.missing_from(subscription);
            if history.now > subscription.time.end && missing.all(|(_, sent)| sent.outcome == Outcome::Unconfirmed) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
