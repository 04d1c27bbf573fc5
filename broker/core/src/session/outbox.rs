//! Packs a connection's messages into one batch for each group, and confirms them when every group has them.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use moorline_amqp::{Connection, Error, LinkId, Outcome, TransactionId};
use moorline_model::{GroupId, QueueId};
use moorline_queue::limits::MESSAGE_OVERHEAD_BYTES;
use moorline_queue::{Purpose, Refusal, Refused, Request};

use super::draft::{Draft, Parcel};
use super::lines::Lines;
use crate::broker::Broker;
use crate::clients::Client;
use crate::destination::concerns_publisher;
use crate::limits::{BATCH_BYTES, UNCONFIRMED_BYTES};
use crate::refusal::{not_found, over_limit, paused};

/// Consecutive messages of one link, side by side in a batch.
#[derive(Clone, Debug)]
struct Span {
    link: LinkId,
    numbers: Range<u64>,
    position: u32,
    /// See [`Parcel::addressed`].
    addressed: bool,
}

/// A batch that its group has yet to commit.
struct Flight {
    cargo: Cargo,
    bytes: usize,
}

enum Cargo {
    Messages {
        spans: Vec<Span>,
        /// The spans of all the batches that left together. The last to land confirms them.
        together: Arc<Vec<Span>>,
    },
    Commit(TransactionId),
}

#[derive(Default)]
struct Lane {
    draft: Draft,
    spans: Vec<Span>,
    flights: VecDeque<Flight>,
    next_sequence: u64,
}

pub(super) struct Outbox {
    broker: Arc<Broker>,
    client: Arc<Client>,
    lanes: BTreeMap<GroupId, Lane>,
    packed_bytes: usize,
    unconfirmed_bytes: usize,
}

impl Outbox {
    pub fn new(broker: Arc<Broker>, client: Arc<Client>) -> Self {
        Self { broker, client, lanes: BTreeMap::new(), packed_bytes: 0, unconfirmed_bytes: 0 }
    }

    /// `expected_bytes` is how much more is likely to follow.
    #[inline]
    pub fn pack(&mut self, link: LinkId, number: u64, parcel: &Parcel, expected_bytes: usize) {
        let Parcel { message, terms, addressed, .. } = *parcel;
        for targets in parcel.targets.chunk_by(|a, b| a.group == b.group) {
            let Lane { draft, spans, .. } = self.lanes.entry(targets[0].group).or_default();
            if draft.is_empty() {
                draft.reserve(message.len() + expected_bytes.min(BATCH_BYTES));
            }
            let bytes_before = draft.bytes();
            let position = draft.push(message, terms, targets);
            self.packed_bytes += draft.bytes() - bytes_before;
            match spans.last_mut() {
                Some(span) if (span.link, span.numbers.end, span.addressed) == (link, number, addressed) => {
                    span.numbers.end += 1;
                }
                _ => spans.push(Span { link, numbers: number..number + 1, position, addressed }),
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.packed_bytes >= BATCH_BYTES
    }

    /// Whether the connection should stop reading until more is confirmed.
    pub fn is_backed_up(&self) -> bool {
        let all_backed_up = || self.broker.memory.is_backed_up();
        self.unconfirmed_bytes >= UNCONFIRMED_BYTES || (self.unconfirmed_bytes > 0 && all_backed_up())
    }

    pub fn dispatch(&mut self, lines: &mut Lines) {
        if mem::take(&mut self.packed_bytes) == 0 {
            return;
        }
        let together: Arc<Vec<_>> = Arc::new(self.lanes.values().flat_map(|lane| lane.spans.clone()).collect());
        let mut bytes = 0;
        for (&group, lane) in self.lanes.iter_mut().filter(|(_, lane)| !lane.draft.is_empty()) {
            let cargo = Cargo::Messages { spans: mem::take(&mut lane.spans), together: together.clone() };
            let draft = mem::take(&mut lane.draft);
            bytes += lane.launch(group, draft, Purpose::Publish, cargo, lines);
        }
        self.count(bytes);
    }

    /// Sends one of a transaction's batches.
    pub fn commit(&mut self, id: TransactionId, group: GroupId, draft: Draft, purpose: Purpose, lines: &mut Lines) {
        let bytes = self.lanes.entry(group).or_default().launch(group, draft, purpose, Cargo::Commit(id), lines);
        self.count(bytes);
    }

    /// Takes in that the group has committed its oldest batch. For a transaction's, returns why it was refused, if it was.
    pub fn land(
        &mut self,
        group: GroupId,
        refused: Vec<Refused>,
        engine: &mut Connection,
    ) -> Option<(TransactionId, Option<Error>)> {
        let flight = self.lanes.get_mut(&group)?.flights.pop_front()?;
        self.unconfirmed_bytes -= flight.bytes;
        self.broker.unconfirmed_bytes.fetch_sub(flight.bytes, Ordering::Relaxed);
        for Refused { positions, .. } in refused.iter().filter(|refused| is_overflow(refused.reason)) {
            self.broker.counters.overflowed.fetch_add(positions.len() as u64, Ordering::Relaxed);
        }
        match flight.cargo {
            Cargo::Commit(id) => Some((id, refused.first().map(|first| self.explain(first.queue, first.reason)))),
            Cargo::Messages { spans, together } => {
                refused.into_iter().for_each(|refused| self.reject(refused, &spans, engine));
                for span in Arc::into_inner(together).into_iter().flatten() {
                    engine.settle_incoming(span.link, span.numbers, &Outcome::Accepted);
                }
                None
            }
        }
    }

    fn count(&mut self, bytes: usize) {
        self.unconfirmed_bytes += bytes;
        self.broker.unconfirmed_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    fn reject(&self, Refused { queue, positions, reason }: Refused, spans: &[Span], engine: &mut Connection) {
        let through_topics = reason != Refusal::NoSuchQueue
            && concerns_publisher(&self.broker.directory.read(), &self.client.namespace, queue);
        let first = spans.partition_point(|span| span.position <= positions.start) - 1;
        let touched = spans[first..].iter().take_while(|span| span.position < positions.end);
        for span in touched.filter(|span| span.addressed || through_topics) {
            let number_at = |position: u32| span.numbers.start + u64::from(position.saturating_sub(span.position));
            let numbers = number_at(positions.start)..number_at(positions.end).min(span.numbers.end);
            let mut error = self.explain(queue, reason);
            if !span.addressed {
                error.description += ". Any other subscriber with room has the message";
            }
            engine.settle_incoming(span.link, numbers, &Outcome::Rejected(Some(error)));
        }
    }

    fn explain(&self, queue: QueueId, reason: Refusal) -> Error {
        let record = self.broker.directory.read().node(queue).map(|node| node.record.clone());
        let name = record.as_ref().map(|record| record.key.name.to_string()).unwrap_or_default();
        let place = match record {
            Some(record) if record.is_queue() => format!("the queue {name:?}"),
            Some(_) => format!("the subscription {name:?}"),
            None => "the queue".to_owned(),
        };
        // RabbitMQ's clients read this info, and its users look for "length" and "exceeded".
        let full = |limit, most| {
            let description = format!("{place} is full: limits.{limit} is {most}, and its length would be exceeded");
            over_limit(description).with_info("queue", &name).with_info("reason", "maxlen")
        };
        match reason {
            Refusal::NoSuchQueue => not_found("the queue has been deleted, or lost with its pod"),
            Refusal::Paused => paused(&place),
            Refusal::Repeat | Refusal::MoveOutOfTurn(_) | Refusal::MoveAborted => {
                over_limit(format!("{place} has had this message before"))
            }
            Refusal::NotHeld => not_found(
                "a message that it settled was no longer held: its queue took it back after its consumerTimeout or the \
                 loss of a pod, dropped it under DropOldest, or was deleted",
            ),
            Refusal::MaxMessages(most) => full("maxMessages", most),
            Refusal::MaxBytes(most) => full("maxBytes", most),
            Refusal::MaxMessageBytes(most) => {
                over_limit(format!("the message is too large for {place}: limits.maxMessageBytes is {most}"))
            }
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.broker.unconfirmed_bytes.fetch_sub(self.unconfirmed_bytes, Ordering::Relaxed);
    }
}

impl Lane {
    /// Returns the bytes that the batch is counted as.
    fn launch(&mut self, group: GroupId, draft: Draft, purpose: Purpose, cargo: Cargo, lines: &mut Lines) -> usize {
        let draft_bytes = draft.bytes();
        let mut batch = draft.finish(self.next_sequence);
        batch.purpose = purpose;
        let bytes = draft_bytes + batch.bodies.len() as usize * MESSAGE_OVERHEAD_BYTES as usize;
        self.next_sequence += 1;
        self.flights.push_back(Flight { cargo, bytes });
        lines.push(group, Request::Enqueue(batch));
        bytes
    }
}

fn is_overflow(reason: Refusal) -> bool {
    !matches!(reason, Refusal::NoSuchQueue | Refusal::Paused | Refusal::NotHeld)
}
