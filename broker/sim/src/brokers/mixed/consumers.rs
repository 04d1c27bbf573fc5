//! The consumers of the mixed queue. Each joins through any pod, stays for a while, and leaves.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::history::{Answer, Receipt, Sent};
use super::publishers::{note_answer, publish};
use super::{PAUSE, QUEUE, number_in};
use crate::amqp::{Failure, Login};
use crate::amqp091::{Client, Delivery, Event};
use crate::brokers::clients::Context;
use crate::brokers::resources::APP;
use crate::{Node, one_in, up_to};

const LONGEST_STAY: Duration = Duration::from_secs(3);
/// What a consumer takes over one message.
const LONGEST_WORK: Duration = Duration::from_millis(400);
const LARGEST_PREFETCH: u16 = 4;
const MOST_GETS: usize = 3;
const MOST_TRANSACTIONS: usize = 3;

/// One connection's deliveries, each by its place among the history's receipts.
struct Receipts<'a> {
    context: &'a Context,
    node: Node,
    /// By tag.
    unacked: BTreeMap<u64, usize>,
    acked: Vec<usize>,
}

impl<'a> Receipts<'a> {
    fn through_any_pod(context: &'a Context) -> Self {
        Self { context, node: context.any_pod(), unacked: BTreeMap::new(), acked: Vec::new() }
    }

    fn add(&mut self, Delivery { tag, is_redelivered, body, arrived }: Delivery) {
        let history = &mut *self.context.history.lock();
        let (message, at) = (number_in(&body), history.now.saturating_sub(arrived.elapsed()));
        let receipt =
            Receipt { message, node: self.node, at, claims_to_be_first: !is_redelivered, ..Receipt::default() };
        assert_eq!(self.unacked.insert(tag, history.mixed.receipts.len()), None, "a delivery tag was used twice");
        history.mixed.receipts.push(receipt);
    }

    /// For a delivery on 1.0, which the consumer has just settled.
    fn add_settled(&mut self, body: &str, is_acked: bool) {
        let history = &mut *self.context.history.lock();
        self.acked.extend(is_acked.then_some(history.mixed.receipts.len()));
        let receipt = Receipt { message: number_in(body), node: self.node, at: history.now, ..Receipt::default() };
        history.mixed.receipts.push(Receipt { is_acked, ..receipt });
    }

    /// Notes the deliveries that come in this time.
    async fn receive_for(&mut self, client: &mut Client, time: Duration, prefetch: u16) -> Result<(), Failure> {
        let end = Instant::now() + time;
        while let Ok(event) = timeout_at(end, client.next_event()).await {
            let Event::Delivered(delivery) = event? else { panic!("a consumer was sent a confirm or a return") };
            self.add(delivery);
            self.context.history.lock().mixed.windows.push((self.unacked.len(), prefetch));
        }
        Ok(())
    }

    async fn get(&mut self, client: &mut Client) -> Result<(), Failure> {
        for _ in 0..fastrand::usize(1..=MOST_GETS) {
            client.get(QUEUE).await?.into_iter().for_each(|delivery| self.add(delivery));
        }
        Ok(())
    }

    /// Requeues any one delivery, or acknowledges it, perhaps with all before it.
    fn settle_any(&mut self, client: &mut Client) {
        let Some(&tag) = fastrand::choice(self.unacked.keys()) else { return };
        if one_in(4) {
            self.unacked.remove(&tag);
            return client.nack(tag, true);
        }
        self.ack(client, tag, fastrand::bool());
    }

    fn ack(&mut self, client: &mut Client, tag: u64, is_multiple: bool) {
        client.ack(tag, is_multiple);
        let first = if is_multiple { 0 } else { tag };
        self.acked.extend(self.unacked.extract_if(first..=tag, |_, _| true).map(|(_, place)| place));
        self.note_of_acked(|receipt, _| receipt.is_acked = true);
    }

    fn note_of_acked(&self, note: impl Fn(&mut Receipt, Duration)) {
        let history = &mut *self.context.history.lock();
        self.acked.iter().for_each(|&place| note(&mut history.mixed.receipts[place], history.now));
    }

    fn note_closed(&self) {
        self.note_of_acked(|receipt, now| receipt.closed_at = Some(now));
    }

    /// Closes the connection, or just drops the socket.
    async fn leave(mut self, client: Client) -> Result<(), Failure> {
        if !one_in(3) {
            for event in client.close().await? {
                if let Event::Delivered(delivery) = event {
                    self.add(delivery);
                }
            }
            self.note_closed();
        }
        Ok(())
    }
}

pub async fn consume(context: Context) {
    while context.is_running() {
        context.attempt("a 0-9-1 consumer", PAUSE, work_under_prefetch(&context)).await;
    }
}

/// Half the time it cancels, and goes on settling what it has.
async fn work_under_prefetch(context: &Context) -> Result<(), Failure> {
    let (mut receipts, prefetch) = (Receipts::through_any_pod(context), fastrand::u16(1..=LARGEST_PREFETCH));
    let mut client = context.ports.connect_0_9_1(receipts.node, APP).await?;
    client.consume(QUEUE, prefetch).await?;
    let end = Instant::now() + up_to(LONGEST_STAY);
    while Instant::now() < end {
        receipts.settle_any(&mut client);
        receipts.receive_for(&mut client, up_to(LONGEST_WORK), prefetch).await?;
    }
    if fastrand::bool() {
        client.cancel().await?;
        for _ in 0..prefetch {
            receipts.receive_for(&mut client, up_to(LONGEST_WORK), prefetch).await?;
            receipts.settle_any(&mut client);
        }
    }
    receipts.leave(client).await
}

pub async fn get_and_transact(context: Context) {
    while context.is_running() {
        context.attempt("a 0-9-1 client that gets", 2 * PAUSE, get_some(&context)).await;
        context.attempt("a 0-9-1 client of transactions", 2 * PAUSE, transact(&context)).await;
    }
}

async fn get_some(context: &Context) -> Result<(), Failure> {
    let mut receipts = Receipts::through_any_pod(context);
    let mut client = context.ports.connect_0_9_1(receipts.node, APP).await?;
    client.counts(QUEUE).await?;
    for _ in 0..MOST_GETS {
        receipts.get(&mut client).await?;
        receipts.receive_for(&mut client, up_to(LONGEST_WORK), 0).await?;
        receipts.settle_any(&mut client);
    }
    receipts.leave(client).await
}

/// Each transaction acknowledges all that the client has got, and publishes two messages.
async fn transact(context: &Context) -> Result<(), Failure> {
    let mut receipts = Receipts::through_any_pod(context);
    let mut client = context.ports.connect_0_9_1(receipts.node, APP).await?;
    client.select_transactions().await?;
    for _ in 0..fastrand::usize(1..=MOST_TRANSACTIONS) {
        receipts.get(&mut client).await?;
        receipts.receive_for(&mut client, up_to(LONGEST_WORK), 0).await?;
        let transaction = Some(context.history.lock().mixed.sent.len());
        let sent = [(); 2].map(|()| publish(context, &mut client, Sent { transaction, ..Sent::default() }));
        let last = receipts.unacked.keys().next_back().copied();
        if one_in(3) {
            // A rollback leaves the deliveries with the channel, under the same tags.
            last.into_iter().for_each(|tag| client.ack(tag, true));
            sent.into_iter().for_each(|message| note_answer(context, message, Answer::RolledBack));
            client.roll_back().await?;
        } else {
            last.into_iter().for_each(|tag| receipts.ack(&mut client, tag, true));
            client.commit().await?;
            sent.into_iter().for_each(|message| note_answer(context, message, Answer::Confirmed));
            receipts.note_of_acked(|receipt, now| receipt.committed_at = Some(now));
            receipts.acked.clear();
        }
    }
    receipts.leave(client).await
}

pub async fn consume_on_1_0(context: Context) {
    while context.is_running() {
        let round = async {
            let mut receipts = Receipts::through_any_pod(&context);
            let mut client = context.ports.connect(receipts.node, &Login::new(APP)).await?;
            let link = client.receiver(QUEUE).await?;
            let end = Instant::now() + up_to(LONGEST_STAY);
            client.grant(link, 1);
            while let Ok(delivery) = timeout_at(end, client.receive(link)).await {
                let (delivery, accepts) = (delivery?, fastrand::bool());
                if accepts {
                    client.accept(&delivery)
                } else {
                    client.release(&delivery)
                }
                receipts.add_settled(&delivery.body, accepts);
                client.idle(up_to(LONGEST_WORK)).await?;
                client.grant(link, 1);
            }
            client.close().await.map(|()| receipts.note_closed())
        };
        context.attempt("a 1.0 consumer of the mixed queue", 2 * PAUSE, round).await;
    }
}

/// Empties the queue. A lost consumer's messages may come back late, so it asks until it has all that were confirmed.
pub async fn take_what_is_left(context: &Context) {
    loop {
        let round = async {
            let mut receipts = Receipts::through_any_pod(context);
            let mut client = context.ports.connect_0_9_1(receipts.node, APP).await?;
            while let Some(delivery) = client.get(QUEUE).await? {
                let tag = delivery.tag;
                receipts.add(delivery);
                receipts.ack(&mut client, tag, false);
            }
            client.close().await.map(|_| receipts.note_closed())
        };
        let is_empty = context.attempt("the last consumer of the mixed queue", PAUSE, round).await.is_some();
        if is_empty && context.history.lock().mixed.first_unacked().is_none() {
            return;
        }
    }
}
