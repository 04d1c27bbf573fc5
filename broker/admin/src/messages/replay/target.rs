//! The queue that a replay copies to, and that keeps its progress.

use std::sync::Arc;

use moorline_core::{Broker, no_room};
use moorline_metadata::QueueRecord;
use moorline_model::admin::{QueueRef, Replay};
use moorline_model::{Error, Offset, QueueId, is_memory};
use moorline_node::Shortage;
use moorline_node::limits::LEADER_POLL;
use moorline_queue::limits::KEY_BYTES;
use moorline_queue::{Batch, Purpose, Refusal, Refused, ReplayChange, ReplayStep, RoomNeed, RoomUse};
use tokio::time::{sleep, timeout};

use crate::limits::{LEADER_TIMEOUT, STORAGE_TIMEOUT};

pub(super) struct Target<'a> {
    broker: &'a Broker,
    stream: QueueId,
    pub record: Arc<QueueRecord>,
}

impl<'a> Target<'a> {
    /// A name means the queue with that address, or else the one durable subscription that is so called.
    pub fn find(broker: &'a Broker, stream: &QueueRecord, to: &QueueRef) -> Result<Self, Error> {
        let (table, namespace) = (broker.node.table.read(), &stream.key.namespace);
        let (entry, called) = match to {
            QueueRef::Id(id) => {
                (table.entry(*id).filter(|entry| entry.record.key.namespace == *namespace), format!("id {id}"))
            }
            QueueRef::Address(name) => {
                let queue = table.queue(namespace, name);
                let mut subscriptions = table.entries_in(namespace).filter(|entry| {
                    let record = &entry.record;
                    serves(record) && !is_memory(record.group) && record.key.name.to_string() == *name
                });
                let found = queue.or_else(|| subscriptions.next());
                if queue.is_none() && subscriptions.next().is_some() {
                    return Err(Error::invalid(format!(
                        "several subscriptions are called {name:?}: name one by its id"
                    )));
                }
                (found, format!("name {name:?}"))
            }
        };
        let record = entry.map(|entry| entry.record.clone()).filter(|record| serves(record)).ok_or_else(|| {
            Error::not_found(format!(
                "no queue or subscription that serves in the namespace {namespace} has the {called}"
            ))
        })?;
        if record.is_stream() {
            return Err(Error::invalid("the target is a stream, and a replay goes to a queue or a subscription"));
        } else if is_memory(record.group) {
            return Err(Error::invalid("the target is not durable, so it cannot keep a replay's progress"));
        }
        Ok(Self { broker, stream: stream.id, record })
    }

    pub fn name(&self) -> String {
        self.record.key.name.to_string()
    }

    pub async fn latest_replay(&self) -> Result<Option<Replay>, Error> {
        let group = self.broker.node.group(self.record.group);
        let ask = async {
            loop {
                match group.replay(self.stream, self.record.id).await {
                    Some(replay) => return replay,
                    None => sleep(LEADER_POLL).await,
                }
            }
        };
        timeout(LEADER_TIMEOUT, ask).await.map_err(|_| no_leader())
    }

    /// How many more messages and bytes its limits allow, where it has such limits.
    pub async fn room(&self) -> (Option<u64>, Option<u64>) {
        let depths = self.broker.node.group(self.record.group).depths(vec![self.record.id]).await;
        let Some(depth) = depths.and_then(|mut depths| depths.pop()?) else { return (None, None) };
        let limits = self.record.settings().limits;
        let left = |most: Option<u64>, taken| most.map(|most| most.saturating_sub(taken));
        let of_quota = self.quota_room().await.map(|(room_bytes, _)| room_bytes);
        (
            left(limits.max_messages, depth.messages),
            left(limits.max_bytes, depth.bytes).into_iter().chain(of_quota).min(),
        )
    }

    pub async fn quota_room(&self) -> Option<(u64, String)> {
        self.broker.quota_room(&self.record.key.namespace).await
    }

    /// What the settings alone say against a copy of this size. Asking first keeps a refused batch out of the log.
    pub fn foreseen_refusal(&self) -> impl Fn(usize) -> Option<Refusal> {
        let settings = self.record.settings();
        let (is_paused, most) = (settings.paused.ingress, settings.limits.max_message_bytes);
        move |bytes| {
            let too_large = most.filter(|&most| bytes as u64 > most).map(Refusal::MaxMessageBytes);
            is_paused.then_some(Refusal::Paused).or(too_large)
        }
    }

    /// What the pods lack to take this many bytes.
    pub fn shortage(&self, bytes: u64) -> Option<Shortage> {
        // A replay is one long burst.
        let room = self.broker.node.cluster.rooms().of(self.record.group, &self.record.key.namespace, u64::MAX);
        room.shortage.or(room.refusal(bytes))
    }

    /// Applies the change and stores the batch, or does neither.
    pub async fn apply(&self, change: ReplayChange, mut batch: Batch) -> Result<Option<Refused>, Error> {
        let (node, record) = (&self.broker.node, &self.record);
        batch.purpose = Purpose::Replay(Box::new(ReplayStep { stream: self.stream, target: record.id, change }));
        batch.needs_room =
            Some(RoomNeed { namespace: record.key.namespace.as_str().into(), used_for: RoomUse::OwnQueues });
        node.read_keys(&mut batch, true);
        let group = node.group(record.group);
        let refused = timeout(STORAGE_TIMEOUT, group.store(node.cluster.new_pipeline(), batch)).await;
        Ok(refused.map_err(|_| no_leader())?.pop())
    }

    /// Why the message at `offset` is not taken. It is an error if resuming cannot help.
    pub fn obstacle(&self, reason: Refusal, offset: Offset) -> Result<String, Error> {
        let name = self.name();
        Ok(match reason {
            Refusal::Paused => format!("{name:?} has paused.ingress set"),
            Refusal::MaxMessages(most) => format!("{name:?} is full: its maxMessages is {most}"),
            Refusal::MaxBytes(most) => format!("{name:?} is full: its maxBytes is {most}"),
            Refusal::MaxMessageBytes(most) => {
                format!("the copy of the message at offset {offset} is over the maxMessageBytes of {name:?}, {most}")
            }
            Refusal::KeyTooLong => {
                format!("the message at offset {offset} has a last-value key of over {KEY_BYTES} bytes for {name:?}")
            }
            Refusal::NoRoom => no_room(Shortage::Disk).description,
            other => return Err(self.failure(other)),
        })
    }

    pub fn failure(&self, reason: Refusal) -> Error {
        match reason {
            Refusal::NoSuchQueue => Error::not_found(format!("{:?} has been deleted", self.name())),
            other => Error::internal(format!("the target's group refused a step of the replay: {other:?}")),
        }
    }
}

fn serves(record: &QueueRecord) -> bool {
    !record.is_retained() && !record.has_ended()
}

fn no_leader() -> Error {
    Error::unavailable("the target's leader did not answer in time")
}
