//! Packs a connection's messages into one batch for each group, and confirms them when every group has them.

/// Consecutive messages of one link, side by side in a batch.
#[derive(Clone, Debug)]
struct Span {
    link: LinkId,
    numbers: Range<u64>,
    position: u32,
    /// See [`RoutedMessage::addressed`].
    addressed: bool,
}

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use moorline_metadata::concerns_publisher;
use moorline_model::{Error, ErrorKind, GroupId, LinkId, QueueId, TransactionId};
use moorline_node::{BatchSender, Client};
use moorline_queue::limits::MESSAGE_OVERHEAD_BYTES;
use moorline_queue::{Purpose, Refusal, Refused};

use super::draft::{Draft, RoutedMessage};
use super::streams::Streams;
use crate::broker::Broker;
use crate::front_end::{Confirm, FrontEnd};
use crate::limits::{BATCH_BYTES, STALLED_BYTES, STALLED_CREDIT_BYTES, UNCONFIRMED_BYTES};

/// What a batch carries.
enum Contents {
    Messages {
        spans: Vec<Span>,
        /// The spans of all the batches that left together. The last to be committed confirms them.
        together: Arc<Vec<Span>>,
    },
    Commit(TransactionId),
}

/// The messages for one group.
#[derive(Default)]
struct GroupOutbox {
    draft: Draft,
    spans: Vec<Span>,
    sent: BatchSender<Contents>,
}

pub(super) struct PendingBatches {
    broker: Arc<Broker>,
    client: Arc<Client>,
    groups: BTreeMap<GroupId, GroupOutbox>,
    packed_bytes: usize,
    unconfirmed_bytes: usize,
}

impl PendingBatches {
    pub fn new(broker: Arc<Broker>, client: Arc<Client>) -> Self {
        Self { broker, client, groups: BTreeMap::new(), packed_bytes: 0, unconfirmed_bytes: 0 }
    }

    /// `expected_bytes` is how much more is likely to follow.
    #[inline]
    pub fn pack(&mut self, link: LinkId, number: u64, routed: &RoutedMessage, expected_bytes: usize) {
        let RoutedMessage { message, delivery_options, addressed, .. } = *routed;
        for targets in routed.targets.chunk_by(|a, b| a.group == b.group) {
            let GroupOutbox { draft, spans, .. } = self.groups.entry(targets[0].group).or_default();
            if draft.is_empty() {
                draft.reserve(message.len() + expected_bytes.min(BATCH_BYTES));
            }
            let bytes_before = draft.bytes();
            let position = draft.push(message, delivery_options, targets);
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

    /// Whether the connection should stop reading until more is confirmed. What waits for a group without a leader has
    /// a limit of its own, so that the links to other groups go on.
    pub fn is_backed_up(&self, streams: &Streams) -> bool {
        if self.unconfirmed_bytes < UNCONFIRMED_BYTES {
            return self.unconfirmed_bytes > 0 && self.broker.memory.is_backed_up();
        }
        let stalled_bytes: usize = self.stalled(streams).map(BatchSender::unanswered_bytes).sum();
        self.unconfirmed_bytes - stalled_bytes >= UNCONFIRMED_BYTES
            || stalled_bytes >= STALLED_BYTES
            || self.broker.memory.is_backed_up()
    }

    /// The links that have published so much to groups without a leader that they should have no credit.
    pub fn stalled_links(&self, streams: &Streams) -> BTreeSet<LinkId> {
        self.stalled(streams)
            .flat_map(BatchSender::unanswered)
            .flat_map(Contents::spans)
            .map(|span| span.link)
            .collect()
    }

    /// The groups that have yet to commit messages of this link.
    pub fn groups_of(&self, link: LinkId) -> impl Iterator<Item = GroupId> {
        let is_own = move |contents: &Contents| contents.spans().iter().any(|span| span.link == link);
        self.groups.iter().filter(move |(_, group)| group.sent.unanswered().any(is_own)).map(|(&id, _)| id)
    }

    /// The groups that have yet to answer any batch.
    pub fn busy_groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.iter().filter(|(_, group)| group.sent.unanswered().next().is_some()).map(|(&id, _)| id)
    }

    /// The groups that have yet to answer a batch of a transaction.
    pub fn committing_groups(&self) -> impl Iterator<Item = GroupId> {
        self.commits().map(|(group, _)| group)
    }

    pub fn commits(&self) -> impl Iterator<Item = (GroupId, TransactionId)> {
        self.groups.iter().flat_map(|(&id, group)| {
            group.sent.unanswered().filter_map(move |contents| match *contents {
                Contents::Commit(transaction) => Some((id, transaction)),
                Contents::Messages { .. } => None,
            })
        })
    }

    /// Sends what has been packed.
    pub fn flush(&mut self, streams: &mut Streams) {
        if mem::take(&mut self.packed_bytes) == 0 {
            return;
        }
        let together: Arc<Vec<_>> = Arc::new(self.groups.values().flat_map(|group| group.spans.clone()).collect());
        let mut bytes = 0;
        for (&id, group) in self.groups.iter_mut().filter(|(_, group)| !group.draft.is_empty()) {
            let contents = Contents::Messages { spans: mem::take(&mut group.spans), together: together.clone() };
            let draft = mem::take(&mut group.draft);
            bytes += group.send(id, draft, Purpose::Publish, contents, streams);
        }
        self.count(bytes);
    }

    /// Sends one of a transaction's batches.
    pub fn commit(&mut self, id: TransactionId, group: GroupId, draft: Draft, purpose: Purpose, streams: &mut Streams) {
        let bytes = self.groups.entry(group).or_default().send(group, draft, purpose, Contents::Commit(id), streams);
        self.count(bytes);
    }

    /// Takes in that the group has committed its oldest batch. For a transaction's, returns why it was refused, if it was.
    pub fn on_enqueued(
        &mut self,
        group: GroupId,
        refused: Vec<Refused>,
        front: &mut impl FrontEnd,
    ) -> Option<(TransactionId, Option<Error>)> {
        let (contents, bytes) = self.groups.get_mut(&group)?.sent.take_answered()?;
        self.unconfirmed_bytes -= bytes;
        self.broker.memory.unconfirmed_bytes.fetch_sub(bytes, Ordering::Relaxed);
        for Refused { positions, .. } in refused.iter().filter(|refused| is_overflow(refused.reason)) {
            self.broker.counters.overflowed.fetch_add(positions.len() as u64, Ordering::Relaxed);
        }
        match contents {
            Contents::Commit(id) => Some((id, refused.first().map(|first| self.explain(first.queue, first.reason)))),
            Contents::Messages { spans, together } => {
                refused.into_iter().for_each(|refused| self.reject(refused, &spans, front));
                for span in Arc::into_inner(together).into_iter().flatten() {
                    front.confirm(span.link, span.numbers, None, Confirm::Accepted);
                }
                None
            }
        }
    }

    fn stalled(&self, streams: &Streams) -> impl Iterator<Item = &BatchSender<Contents>> {
        let large = self.groups.iter().filter(|(_, group)| group.sent.unanswered_bytes() >= STALLED_CREDIT_BYTES);
        large.filter(|&(&id, _)| streams.lacks_leader(id)).map(|(_, group)| &group.sent)
    }

    fn count(&mut self, bytes: usize) {
        self.unconfirmed_bytes += bytes;
        self.broker.memory.unconfirmed_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    fn reject(&self, Refused { queue, positions, reason }: Refused, spans: &[Span], front: &mut impl FrontEnd) {
        let through_topics = reason != Refusal::NoSuchQueue
            && concerns_publisher(&self.broker.node.table.read(), &self.client.namespace, queue);
        let first = spans.partition_point(|span| span.position <= positions.start) - 1;
        let touched = spans[first..].iter().take_while(|span| span.position < positions.end);
        for span in touched.filter(|span| span.addressed || through_topics) {
            let number_at = |position: u32| span.numbers.start + u64::from(position.saturating_sub(span.position));
            let numbers = number_at(positions.start)..number_at(positions.end).min(span.numbers.end);
            let mut error = self.explain(queue, reason);
            if !span.addressed {
                error.description += ". Any other subscriber with room has the message";
            }
            front.confirm(span.link, numbers, None, Confirm::Refused(&error));
        }
    }

    fn explain(&self, queue: QueueId, reason: Refusal) -> Error {
        let record = self.broker.node.table.read().record(queue);
        let name = record.as_ref().map(|record| record.key.name.to_string()).unwrap_or_default();
        let place = match record {
            Some(record) if record.is_queue() => format!("the queue {name:?}"),
            Some(_) => format!("the subscription {name:?}"),
            None => "the queue".to_owned(),
        };
        // RabbitMQ's users look for "length" and "exceeded".
        let full = |limit, most| {
            let description = format!("{place} is full: limits.{limit} is {most}, and its length would be exceeded");
            Error { queue: Some(name.as_str().into()), ..Error::new(ErrorKind::QueueFull, description) }
        };
        match reason {
            Refusal::NoSuchQueue => Error::not_found("the queue has been deleted, or lost with its pod"),
            Refusal::Paused => paused(&place),
            Refusal::Repeat | Refusal::MoveOutOfTurn(_) | Refusal::MoveAborted => {
                Error::over_limit(format!("{place} has had this message before"))
            }
            Refusal::NotHeld => Error::not_found(
                "a message that it settled was no longer held: its queue took it back after its consumerTimeout or the \
                 loss of a pod, dropped it under DropOldest, or was deleted",
            ),
            Refusal::MaxMessages(most) => full("maxMessages", most),
            Refusal::MaxBytes(most) => full("maxBytes", most),
            Refusal::MaxMessageBytes(most) => {
                Error::over_limit(format!("the message is too large for {place}: limits.maxMessageBytes is {most}"))
            }
        }
    }
}

impl Drop for PendingBatches {
    fn drop(&mut self) {
        self.broker.memory.unconfirmed_bytes.fetch_sub(self.unconfirmed_bytes, Ordering::Relaxed);
    }
}

impl Contents {
    fn spans(&self) -> &[Span] {
        if let Self::Messages { spans, .. } = self { spans } else { &[] }
    }
}

impl GroupOutbox {
    /// Returns the bytes that the batch is counted as.
    fn send(
        &mut self,
        group: GroupId,
        draft: Draft,
        purpose: Purpose,
        contents: Contents,
        streams: &mut Streams,
    ) -> usize {
        let draft_bytes = draft.bytes();
        let mut batch = draft.finish();
        batch.purpose = purpose;
        let bytes = draft_bytes + batch.bodies.len() as usize * MESSAGE_OVERHEAD_BYTES as usize;
        streams.push(group, self.sent.send(batch, bytes, contents));
        bytes
    }
}

pub(super) fn paused(place: &str) -> Error {
    Error::conflict(format!("{place} takes no messages for now: paused.ingress is set"))
}

fn is_overflow(reason: Refusal) -> bool {
    !matches!(reason, Refusal::NoSuchQueue | Refusal::Paused | Refusal::NotHeld)
}
