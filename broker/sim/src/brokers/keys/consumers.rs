//! The consumers and browsers of the keyed queues. Each joins through any pod, stays for a while, and leaves.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::history::{Feature, Reading, Receipt};
use super::resources::address;
use crate::amqp::{Client, Delivery, Failure, Login, Terminus};
use crate::brokers::clients::{Context, leave};
use crate::brokers::resources::APP;
use crate::{one_in, up_to};

const PAUSE: Duration = Duration::from_millis(800);
const LONGEST_STAY: Duration = Duration::from_secs(5);
const LONGEST_READING: Duration = Duration::from_secs(3);
/// What a consumer of groups takes over one message.
const LONGEST_WORK: Duration = Duration::from_millis(250);
const LARGEST_PREFETCH: usize = 4;
const CREDIT: u32 = 10_000;

fn number_of(delivery: &Delivery) -> usize {
    delivery.body.parse().expect("it is a number")
}

pub async fn consume_groups(context: Context) {
    while context.is_running() {
        context.attempt("a consumer of groups", PAUSE, work_on_groups(&context)).await;
    }
}

/// A consumer's unsettled deliveries, each with its place among the receipts. It holds none once this is dropped.
struct Unsettled<'a> {
    context: &'a Context,
    deliveries: VecDeque<(usize, Delivery)>,
}

impl Unsettled<'_> {
    fn add(&mut self, delivery: Delivery, receipt: Receipt) {
        let receipts = &mut self.context.history.lock().keys.receipts;
        self.deliveries.push_back((receipts.len(), delivery));
        receipts.push(receipt);
    }

    /// Mostly accepts the oldest. A failure is retried after a delay, and a release at once.
    fn settle_one(&mut self, client: &mut Client) {
        let chosen = if one_in(4) { self.deliveries.pop_back() } else { self.deliveries.pop_front() };
        let Some((position, delivery)) = chosen else { return };
        let is_accepted = !one_in(4);
        match is_accepted {
            true => client.accept(&delivery),
            false if fastrand::bool() => client.release(&delivery),
            false => client.fail(&delivery),
        }
        self.end_hold(position, is_accepted);
    }

    fn end_hold(&self, position: usize, is_accepted: bool) {
        let history = &mut *self.context.history.lock();
        let receipt = &mut history.keys.receipts[position];
        (receipt.held.end, receipt.is_accepted) = (history.now, is_accepted);
    }
}

impl Drop for Unsettled<'_> {
    fn drop(&mut self) {
        self.deliveries.iter().for_each(|&(position, _)| self.end_hold(position, false));
    }
}

async fn work_on_groups(context: &Context) -> Result<(), Failure> {
    let (node, consumer, prefetch) = (context.any_pod(), fastrand::u32(..), fastrand::usize(1..=LARGEST_PREFETCH));
    let mut client = context.ports.connect(node, &Login::new(APP)).await?;
    let link = client.receiver(address(Feature::Groups)).await?;
    let mut unsettled = Unsettled { context, deliveries: VecDeque::new() };
    // When each credit was given that no delivery has used yet.
    let mut credits = VecDeque::new();
    let end = Instant::now() + up_to(LONGEST_STAY);
    while Instant::now() < end {
        // Credit comes some time after a settlement, so that the checker knows that the broker had that first.
        for tops_up in [true, false] {
            if tops_up {
                let more = prefetch - unsettled.deliveries.len() - credits.len();
                credits.extend(std::iter::repeat_n(context.now(), more));
                client.add_credit(link, more as u32);
            } else {
                unsettled.settle_one(&mut client);
            }
            let next = Instant::now() + up_to(LONGEST_WORK / 2);
            while let Ok(delivery) = timeout_at(next, client.receive(link)).await {
                let (delivery, held) = (delivery?, context.now()..Duration::MAX);
                let (message, credited_at) = (number_of(&delivery), credits.pop_front().expect("it had credit"));
                unsettled.add(delivery, Receipt { message, consumer, node, credited_at, held, is_accepted: false });
            }
        }
    }
    drop(unsettled);
    leave(client).await
}

/// It consumes while the publishers send, so that many a repeat comes after the first copy has gone.
pub async fn consume_deduplicated(context: Context) {
    while context.is_running() {
        let round = async {
            let mut client = context.connect(Login::new(APP)).await?;
            let link = client.receiver(address(Feature::Deduplication)).await?;
            client.grant(link, CREDIT);
            let end = Instant::now() + up_to(LONGEST_STAY);
            while let Ok(delivery) = timeout_at(end, client.receive(link)).await {
                let delivery = delivery?;
                context.history.lock().keys.deduplicated.insert(number_of(&delivery));
                client.accept(&delivery);
            }
            client.close().await
        };
        context.attempt("a consumer of ids", PAUSE, round).await;
    }
}

/// Browses, or else takes messages and leaves without settling them. Some of those have been replaced by then.
pub async fn watch_last_values(context: Context, browses: bool) {
    while context.is_running() {
        context.attempt("a reader of last values", 2 * PAUSE, read_last_values(&context, browses)).await;
    }
}

async fn read_last_values(context: &Context, browses: bool) -> Result<(), Failure> {
    let mut client = context.connect(Login::new(APP)).await?;
    let (source, began_at) = (Terminus::at(address(Feature::LastValues)), context.now());
    let link = client.receiver(if browses { source.browsing() } else { source }).await?;
    let position = context.history.lock().keys.readings.len();
    context.history.lock().keys.readings.push(Reading { began_at, seen: Vec::new() });
    client.grant(link, CREDIT);
    let end = Instant::now() + up_to(if browses { LONGEST_READING } else { LONGEST_READING / 3 });
    while let Ok(delivery) = timeout_at(end, client.receive(link)).await {
        let (number, history) = (number_of(&delivery?), &mut *context.history.lock());
        history.keys.readings[position].seen.push((number, history.now));
    }
    // Unlike the end of a connection, this delays nothing that comes back.
    client.detach(link, true).await?;
    leave(client).await
}

/// Empties the queues. Some messages may still wait for a retry, so it asks until it has all that were confirmed.
pub async fn take_what_is_left(context: &Context) {
    while context.history.lock().keys.first_unaccepted().is_some() {
        let taken = take_all(context, Feature::Groups).await;
        let history = &mut *context.history.lock();
        history.keys.receipts.extend(taken);
    }
    loop {
        let taken = take_all(context, Feature::Deduplication).await;
        let keys = &mut context.history.lock().keys;
        keys.deduplicated.extend(taken.iter().map(|receipt| receipt.message));
        if keys.first_undelivered_id().is_none() {
            break;
        }
    }
    let taken = take_all(context, Feature::LastValues).await;
    context.history.lock().keys.last_values = Some(taken.iter().map(|receipt| receipt.message).collect());
}

async fn take_all(context: &Context, feature: Feature) -> Vec<Receipt> {
    let mut taken = Vec::new();
    loop {
        let round = async {
            let (node, consumer) = (context.any_pod(), fastrand::u32(..));
            let mut client = context.ports.connect(node, &Login::new(APP)).await?;
            let (link, credited_at) = (client.receiver(address(feature)).await?, context.now());
            for body in client.drain(link).await? {
                let (message, held) = (body.parse().expect("it is a number"), context.now()..context.now());
                taken.push(Receipt { message, consumer, node, credited_at, held, is_accepted: true });
            }
            client.close().await
        };
        if context.attempt("the last consumer of keys", PAUSE, round).await.is_some() {
            return taken;
        }
    }
}
