//! A stream on which batches go to one group.

use std::sync::Arc;

use moorline_amqp::{Error, condition};
use moorline_cluster::{Stream, is_memory};
use moorline_model::GroupId;
use moorline_queue::{Batch, Event, Refused, Request};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::broker::Broker;
use crate::limits::STORAGE_PATIENCE;
use crate::refusal::disk_full;

pub(crate) struct Inlet {
    broker: Arc<Broker>,
    stream: Stream,
    events: mpsc::UnboundedReceiver<Event>,
    next_sequence: u64,
}

impl Inlet {
    pub fn open(broker: &Arc<Broker>, group: GroupId) -> Self {
        let (mailbox, events) = mpsc::unbounded_channel();
        let stream = broker.group(group).connect(broker.cluster.new_stream(), move |event| drop(mailbox.send(event)));
        Self { broker: broker.clone(), stream, events, next_sequence: 0 }
    }

    /// Numbers the batch, and returns once it is synced. After an error it may yet be stored, and the inlet is spent.
    pub async fn store(&mut self, mut batch: Batch) -> Result<Vec<Refused>, Error> {
        if !is_memory(self.stream.group().id()) && batch.bodies.data().len() as u64 > self.broker.room().1 {
            return Err(disk_full());
        }
        batch.sequence = self.next_sequence;
        self.next_sequence += 1;
        let sent = batch.sequence;
        self.stream.send([Request::Enqueue(batch)]);
        let answer = async {
            loop {
                match self.events.recv().await? {
                    Event::Enqueued { sequence, refused } if sequence == sent => return Some(refused),
                    Event::OutOfSequence { .. } => return None,
                    _ => {}
                }
            }
        };
        let unconfirmed = || Error::new(condition::INTERNAL_ERROR, "a queue's leader did not confirm what it was sent");
        timeout(STORAGE_PATIENCE, answer).await.ok().flatten().ok_or_else(unconfirmed)
    }
}
