//! This pod's line to a coordinator on another.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::Error;
use moorline_model::NodeId;
use moorline_replication::{BatchReceiver, send_batches};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::liaison::Route;
use super::protocol::{ToCoordinator, ToPod, decode, encode};
use crate::broker::Broker;
use crate::limits::{GOODBYE_PATIENCE, LEASE, LEASE_RENEWAL, WELCOME_PATIENCE};
use crate::registry::Call;

pub(super) struct Line {
    outbox: mpsc::UnboundedSender<ToCoordinator>,
    /// `None` once the line is closed.
    calls: Mutex<Option<Calls>>,
}

#[derive(Default)]
struct Calls {
    made: u64,
    waiting: FxHashMap<u64, oneshot::Sender<Result<Bytes, Error>>>,
}

impl Line {
    /// `None` if the line broke first.
    pub async fn call<C: Call>(&self, call: &C, retried: bool) -> Option<Result<C::Answer, Error>> {
        let (sender, answer) = oneshot::channel();
        let number = self.calls.lock().as_mut().map(|calls| {
            calls.made += 1;
            calls.waiting.insert(calls.made, sender);
            calls.made
        })?;
        self.send(ToCoordinator::Call { number, kind: C::KIND, retried, call: encode(call) });
        Some(answer.await.ok()?.and_then(|answer| decode(&answer)))
    }

    pub fn close(&self) {
        *self.calls.lock() = None;
    }

    fn answer(&self, number: u64, outcome: Result<Bytes, Error>) {
        let waiting = self.calls.lock().as_mut().and_then(|calls| calls.waiting.remove(&number));
        waiting.map(|caller| caller.send(outcome));
    }

    /// If the channel has broken, reading will say so.
    fn send(&self, message: ToCoordinator) {
        let _ = self.outbox.send(message);
    }
}

impl Broker {
    /// Registers with the coordinator on `node` and takes in what it says, until the line breaks or `ended` is ready.
    pub(super) async fn follow(&self, node: NodeId, ended: impl Future<Output = ()>) -> io::Result<()> {
        let mut ended = pin!(ended);
        let (sender, receiver) = tokio::select! {
            channel = self.cluster.dial(node) => channel?.split(),
            () = &mut ended => return Ok(()),
        };
        let (outbox, unsent) = mpsc::unbounded_channel();
        let (line, mut writer) = (Arc::new(Line { outbox, calls: Mutex::new(Some(Calls::default())) }), JoinSet::new());
        writer.spawn(send_batches(sender, unsent));
        self.open_route(Route::There(line.clone()), |hello| line.send(ToCoordinator::Hello(hello))).await;

        let (mut reader, mut absorbed) = (BatchReceiver::new(receiver), self.liaison.absorbed.subscribe());
        let (mut asked_at, mut renew_at, mut silence) = (Instant::now(), Some(Instant::now()), WELCOME_PATIENCE);
        loop {
            let message = tokio::select! {
                biased;
                () = &mut ended => break,
                () = sleep_until(renew_at.unwrap_or(asked_at)), if renew_at.is_some() => {
                    (asked_at, renew_at) = (Instant::now(), None);
                    line.send(ToCoordinator::Renew);
                    continue;
                }
                message = reader.next(silence) => message?,
            };
            match message {
                ToPod::Topology(version) => tokio::select! {
                    caught_up = timeout(WELCOME_PATIENCE, absorbed.wait_for(|&has| has >= version)) => drop(caught_up?),
                    () = &mut ended => break,
                },
                ToPod::News(news) => {
                    let _in_order = self.liaison.hearing.lock().await;
                    self.hear(news).await;
                }
                ToPod::Order(client, order) => self.obey(client, order),
                ToPod::Answer(number, outcome) => line.answer(number, outcome),
                ToPod::Confirm(number) => line.send(ToCoordinator::Confirmed(number)),
                ToPod::Lease => {
                    self.liaison.lease.renew(asked_at);
                    (renew_at, silence) = (Some(asked_at + LEASE_RENEWAL), LEASE);
                }
            }
        }
        if *self.liaison.stopping.borrow() {
            self.liaison.lease.give_up();
            line.send(ToCoordinator::Goodbye);
            // The coordinator hangs up once it has that.
            let _ = timeout(GOODBYE_PATIENCE, async { while reader.next(LEASE).await.is_ok() {} }).await;
        }
        Ok(())
    }
}
