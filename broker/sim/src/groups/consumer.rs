//! Takes messages as a connection does, holds them for a while, and ends them in every way that there is.

use std::collections::VecDeque;
use std::time::Duration;

use moorline_model::EntryIndex;
use moorline_node::{ClusterError, Group};
use moorline_queue::{
    Acknowledgement, ConsumerId, Consumption, Delivery, Event, Purpose, Request, Requeue, Seq, Settlement, Transaction,
};
use tokio::time::{Instant, sleep_until};

use super::history::{MessageId, Receipt};
use super::queues::{Client, DEFAULT_SHARD, PodContext, work};
use crate::{one_in, up_to};

pub const CONSUMER: ConsumerId = ConsumerId(0);
const UNSENT: Settlement = Settlement::Requeued(Requeue::Unsent);
const CREDIT: u64 = 60;
const PAUSE: Duration = Duration::from_millis(300);

/// One message of a delivery.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    seq: Seq,
    pub entry: EntryIndex,
    pub ordinal: u32,
    first_acquirer: bool,
}

impl Received {
    pub fn all(deliveries: Vec<Delivery>) -> impl Iterator<Item = Self> {
        deliveries.into_iter().flat_map(|Delivery { messages, entry, ordinal, first_acquirer, .. }| {
            messages.zip(ordinal..).map(move |(seq, ordinal)| Self { seq, entry, ordinal, first_acquirer })
        })
    }

    async fn body(self, group: &Group) -> Result<Option<Vec<u8>>, ClusterError> {
        Ok(group.bodies(self.entry, self.ordinal).await?.map(|(first, batch)| batch.get(self.ordinal - first).to_vec()))
    }
}

struct Consumer {
    client: Client,
    shard: usize,
    unsent: VecDeque<Received>,
    held: Vec<(Seq, MessageId)>,
    dispatched: u64,
}

pub async fn consume(context: PodContext, shard: usize) {
    loop {
        let client = Client::connect(&context, &work(shard));
        Consumer { client, shard, unsent: VecDeque::new(), held: Vec::new(), dispatched: 0 }.run().await;
    }
}

impl Consumer {
    /// Returns when its connection is to be lost.
    async fn run(mut self) {
        let (queue, group) = (self.client.context.queues[&work(self.shard)].id, self.client.pipeline.group().clone());
        self.client.pipeline.send([Request::Subscribe {
            consumer: CONSUMER,
            queue,
            consumption: Consumption::default(),
        }]);
        let (mut next_turn, mut limit) = (Instant::now(), 0);
        loop {
            let next = self.unsent.front().copied();
            // A socket that is full leaves messages dispatched and not sent.
            let writable = Instant::now() + if one_in(40) { up_to(PAUSE) } else { Duration::ZERO };
            let body = async {
                if writable > Instant::now() {
                    sleep_until(writable).await;
                }
                next.expect("the branch is enabled").body(&group).await
            };
            tokio::select! {
                biased;
                Some(event) = self.client.events.recv() => self.handle(event),
                () = sleep_until(next_turn) => {
                    if one_in(150) {
                        return;
                    }
                    self.settle_some();
                    next_turn = Instant::now() + up_to(PAUSE);
                    let wanted = self.dispatched + CREDIT.saturating_sub((self.unsent.len() + self.held.len()) as u64);
                    if wanted > limit {
                        limit = wanted;
                        self.client.pipeline.send([Request::Credit { consumer: CONSUMER, limit, drain: None }]);
                    }
                }
                body = body, if next.is_some() => match body {
                    Ok(body) => self.deliver(body),
                    Err(_) => return sleep_until(Instant::now() + PAUSE).await,
                },
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Dispatched { deliveries, .. } => {
                for dispatched in Received::all(deliveries) {
                    self.dispatched += 1;
                    self.unsent.push_back(dispatched);
                }
            }
            Event::Recalled { .. } => {
                let unsent = self.unsent.drain(..);
                self.client.pipeline.send(unsent.map(|dispatched| settle(dispatched.seq, UNSENT)));
            }
            other => self.client.note(&other),
        }
    }

    fn deliver(&mut self, body: Option<Vec<u8>>) {
        let Some(Received { seq, first_acquirer, .. }) = self.unsent.pop_front() else { return };
        let Some(body) = body else { return self.client.pipeline.send([settle(seq, UNSENT)]) };
        let mut history = self.client.context.history.lock();
        let Some(message) = MessageId::of(&body) else {
            return history.violations.push(format!("invented: a body that no one sent, {body:?}"));
        };
        let (shard, node, consumer, at) = (self.shard, self.client.context.node, self.client.id, history.now);
        history.receipts.push(Receipt { message, shard, node, consumer, first_acquirer, at });
        self.held.push((seq, message));
    }

    fn settle_some(&mut self) {
        let poison = self.held.extract_if(.., |(_, message)| self.shard == DEFAULT_SHARD && message.is_poison());
        self.client.pipeline.send(poison.map(|(seq, _)| settle(seq, Settlement::Requeued(Requeue::FAILED))));
        let chosen: Vec<_> = self.held.extract_if(.., |_| !one_in(8)).collect();
        if !chosen.is_empty() && one_in(3) {
            let settlement = Settlement::Accepted;
            let acknowledge = |&(seq, _): &(Seq, _)| Acknowledgement {
                consumer: CONSUMER,
                messages: seq..seq + 1,
                settlement: settlement.clone(),
            };
            let transaction =
                Transaction { settlements: chosen.iter().map(acknowledge).collect(), ..Transaction::default() };
            let taken = chosen.iter().map(|&(_, message)| message).collect();
            return self.client.send(
                self.shard,
                fastrand::u32(1..=3),
                Some((Purpose::Transaction(transaction), taken)),
            );
        }
        let mut history = self.client.context.history.lock();
        let choose = |(seq, message)| match fastrand::u8(..12) {
            0 => settle(seq, Settlement::Requeued(Requeue::RELEASED)),
            1 => settle(seq, Settlement::Requeued(Requeue::FAILED)),
            2 | 3 => {
                history.rejected.push(message);
                settle(seq, Settlement::Rejected)
            }
            _ => {
                history.accepted.push(message);
                settle(seq, Settlement::Accepted)
            }
        };
        let requests: Vec<_> = chosen.into_iter().map(choose).collect();
        drop(history);
        self.client.pipeline.send(requests);
    }
}

fn settle(seq: Seq, settlement: Settlement) -> Request {
    Request::Settle { consumer: CONSUMER, messages: seq..seq + 1, settlement }
}
