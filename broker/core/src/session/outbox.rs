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
use std::task::Context;

use moorline_metadata::{QueueRecord, concerns_publisher};
use moorline_model::{Error, ErrorKind, GroupId, LinkId, QueueId, TransactionId, is_memory};
use moorline_node::{BatchSender, Client};
use moorline_queue::limits::{KEY_BYTES, MESSAGE_OVERHEAD_BYTES};
use moorline_queue::{Purpose, Refusal, Refused, RoomNeed, RoomUse, Route, Transaction};
use moorline_runtime::now;

use super::draft::{Draft, RoutedMessage};
use super::pipelines::Pipelines;
use super::shared::Timer;
use crate::broker::Broker;
use crate::front_end::{Confirm, FrontEnd};
use crate::limits::{BATCH_BYTES, LEADER_CHECK_PERIOD, STALLED_BYTES, STALLED_CREDIT_BYTES, UNCONFIRMED_BYTES};
use crate::missed::{NO_LEADER, note_missed, raise_missed_alarm};
use crate::pressure::raise_share_alarm;

/// What a batch carries.
enum Contents {
    Messages {
        spans: Vec<Span>,
        /// The spans of all the batches that left together. The last to be committed confirms them.
        together: Arc<Vec<Span>>,
    },
    Commit {
        id: TransactionId,
        /// The queues that may refuse their messages without failing it. For a batch that follows the decision, all may.
        optional: Option<Vec<QueueId>>,
    },
    /// No one waits for the batch any longer.
    Released,
}

struct Sent {
    contents: Contents,
    /// Its routes, if it is only for subscribers that must not hold the publisher up.
    nonblocking_routes: Option<Vec<Route>>,
}

/// The messages for one group.
#[derive(Default)]
struct GroupOutbox {
    draft: Draft,
    spans: Vec<Span>,
    sent: BatchSender<Sent>,
    /// The group is unavailable, so these bytes count as stalled and not as traffic.
    stalled_bytes: usize,
}

pub(super) struct PendingBatches {
    broker: Arc<Broker>,
    client: Arc<Client>,
    namespace: Arc<str>,
    groups: BTreeMap<GroupId, GroupOutbox>,
    packed_bytes: usize,
    /// Without those that are stalled.
    unconfirmed_bytes: usize,
    review_timer: Timer,
    /// The connection has published a message with a key. Until then, no batch is searched for the default ones.
    pub has_seen_keys: bool,
}

impl PendingBatches {
    pub fn new(broker: Arc<Broker>, client: Arc<Client>) -> Self {
        Self {
            namespace: client.namespace.as_str().into(),
            broker,
            client,
            groups: BTreeMap::new(),
            packed_bytes: 0,
            unconfirmed_bytes: 0,
            review_timer: Timer::default(),
            has_seen_keys: false,
        }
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

    pub fn packed_bytes(&self) -> usize {
        self.packed_bytes
    }

    pub fn is_full(&self) -> bool {
        self.packed_bytes >= BATCH_BYTES
    }

    /// Whether the connection should stop reading until more is confirmed. What waits for a group without a leader has
    /// a limit of its own, so that the links to other groups go on.
    pub fn is_backed_up(&self, pipelines: &Pipelines) -> bool {
        let memory = &self.broker.memory;
        let is_stalled = self.groups.values().any(|group| group.stalled_bytes > 0);
        if self.unconfirmed_bytes < UNCONFIRMED_BYTES && !is_stalled {
            return self.unconfirmed_bytes > 0 && memory.is_backed_up();
        }
        let (mut waiting_bytes, mut leaderless_bytes) = (0, 0);
        for (&id, group) in &self.groups {
            *(if self.is_stalled(id, group, pipelines) { &mut leaderless_bytes } else { &mut waiting_bytes }) +=
                group.sent.unanswered_bytes();
        }
        waiting_bytes >= UNCONFIRMED_BYTES
            || leaderless_bytes >= STALLED_BYTES
            || (self.unconfirmed_bytes > 0 && memory.is_backed_up())
            || (leaderless_bytes >= STALLED_CREDIT_BYTES && !memory.stalled.has_room(&self.client.namespace, 0))
    }

    /// The links that have published so much to groups without a leader that they should have no credit.
    pub fn stalled_links(&self, pipelines: &Pipelines) -> BTreeSet<LinkId> {
        self.groups
            .iter()
            .filter(|&(&id, group)| self.is_stalled(id, group, pipelines))
            .flat_map(|(_, group)| group.awaited())
            .flat_map(Contents::spans)
            .map(|span| span.link)
            .collect()
    }

    /// The groups that have yet to commit messages of this link.
    pub fn groups_of(&self, link: LinkId) -> impl Iterator<Item = GroupId> {
        let is_own = move |contents: &Contents| contents.spans().iter().any(|span| span.link == link);
        self.groups.iter().filter(move |(_, group)| group.awaited().any(is_own)).map(|(&id, _)| id)
    }

    /// The groups that have yet to answer any batch.
    pub fn busy_groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.iter().filter(|(_, group)| group.awaited().next().is_some()).map(|(&id, _)| id)
    }

    /// The groups that have yet to answer a batch of a transaction.
    pub fn committing_groups(&self) -> impl Iterator<Item = GroupId> {
        self.commits().map(|(group, _)| group)
    }

    pub fn commits(&self) -> impl Iterator<Item = (GroupId, TransactionId)> {
        self.groups.iter().flat_map(|(&id, group)| {
            group.awaited().filter_map(move |contents| match *contents {
                Contents::Commit { id: transaction, .. } => Some((id, transaction)),
                _ => None,
            })
        })
    }

    /// Sends what has been packed.
    pub fn flush(&mut self, pipelines: &mut Pipelines) {
        if mem::take(&mut self.packed_bytes) == 0 {
            return;
        }
        let together: Arc<Vec<_>> = Arc::new(self.groups.values().flat_map(|group| group.spans.clone()).collect());
        let mut bytes = 0;
        for (&id, group) in self.groups.iter_mut().filter(|(_, group)| !group.draft.is_empty()) {
            let contents = Contents::Messages { spans: mem::take(&mut group.spans), together: together.clone() };
            let draft = mem::take(&mut group.draft);
            bytes += group.send(
                (&self.broker, self.has_seen_keys),
                (id, &self.namespace),
                draft,
                Purpose::Publish,
                contents,
                pipelines,
            );
        }
        self.count(bytes);
    }

    /// Sends one of a transaction's batches: the one that decides, or with `None` one that follows.
    pub fn commit(
        &mut self,
        id: TransactionId,
        group: GroupId,
        draft: Draft,
        deciding: Option<Transaction>,
        pipelines: &mut Pipelines,
    ) {
        let contents = Contents::Commit { id, optional: deciding.as_ref().map(|it| it.optional.clone()) };

        let purpose = deciding.map_or(Purpose::Publish, Purpose::Transaction);
        let bytes = self.groups.entry(group).or_default().send(
            (&self.broker, self.has_seen_keys),
            (group, &self.namespace),
            draft,
            purpose,
            contents,
            pipelines,
        );
        self.count(bytes);
    }

    /// Takes in that the group has committed its oldest batch. For a transaction's, returns why it was refused, if it was.
    pub fn on_enqueued(
        &mut self,
        id: GroupId,
        mut refused: Vec<Refused>,
        front: &mut impl FrontEnd,
    ) -> Option<(TransactionId, Option<Error>)> {
        let group = self.groups.get_mut(&id)?;
        self.broker.memory.stalled.remove(&self.client.namespace, group.stalled_bytes);
        let resumed_bytes = mem::take(&mut group.stalled_bytes);
        let (Sent { contents, nonblocking_routes }, bytes) = group.sent.take_answered()?;
        // A lack of room names no queue, and each of these subscribers has to be counted as missing its messages.
        if let Some(routes) = nonblocking_routes.filter(|_| refused.iter().any(|it| it.reason == Refusal::NoRoom)) {
            let missed = |it: Route| Refused { queue: it.queue, positions: it.start..it.end, reason: Refusal::NoRoom };
            refused = routes.into_iter().map(missed).collect();
        }
        self.unconfirmed_bytes = self.unconfirmed_bytes + resumed_bytes - bytes;
        self.broker.memory.unconfirmed_bytes.fetch_add(resumed_bytes.wrapping_sub(bytes), Ordering::Relaxed);
        for it in &refused {
            let count = it.positions.len() as u64;
            if is_left_out(it) {
                self.broker.counters.refused.fetch_add(count, Ordering::Relaxed);
            } else if is_overflow(it.reason) {
                self.broker.counters.overflowed.fetch_add(count, Ordering::Relaxed);
            }
            let record = self.broker.node.table.read().record(it.queue);
            if let Some(record) = record.filter(|record| lacks_memory(record, it.reason)) {
                raise_share_alarm(
                    &self.broker.node,
                    &record.key.namespace,
                    "memory for temporary queues and non-durable subscriptions",
                );
            }
        }
        match contents {
            Contents::Messages { spans, together } => {
                refused.into_iter().for_each(|refused| self.reject(refused, &spans, front));
                confirm_if_last(together, front);
                None
            }
            Contents::Commit { id, optional } => {
                let is_fatal = |it: &&Refused| optional.as_ref().is_some_and(|all| !all.contains(&it.queue));
                let failure = refused.iter().find(is_fatal).map(|first| self.explain(first.queue, first.reason));
                refused.iter().filter(|_| failure.is_none()).for_each(|it| self.note_missed(it, it.positions.len()));
                Some((id, failure))
            }
            Contents::Released => {
                refused.iter().for_each(|it| self.note_missed(it, it.positions.len()));
                None
            }
        }
    }

    pub fn is_review_due(&mut self, cx: &mut Context) -> bool {
        self.review_timer.has_fired(cx)
    }

    /// Looks for groups that have become unavailable. It stops waiting for those of their batches that must not hold the
    /// publisher up, which are still stored if the group comes back in time. Returns the transactions that had such.
    pub fn review(&mut self, pipelines: &mut Pipelines, front: &mut impl FrontEnd) -> Vec<TransactionId> {
        let (mut transactions, Broker { node, memory, .. }) = (Vec::new(), &*self.broker);
        for (&id, group) in
            self.groups.iter_mut().filter(|(_, group)| group.sent.unanswered_bytes() > group.stalled_bytes)
        {
            if !node.cluster.is_unavailable(pipelines.group(id)) {
                self.review_timer.set(now() + LEADER_CHECK_PERIOD);
                continue;
            }
            let bytes = group.sent.unanswered_bytes() - group.stalled_bytes;
            self.unconfirmed_bytes -= bytes;
            memory.unconfirmed_bytes.fetch_sub(bytes, Ordering::Relaxed);
            let mut at_risk = BTreeSet::new();
            group.sent.forget_bytes(|Sent { contents, nonblocking_routes }| {
                at_risk.extend(nonblocking_routes.iter().flatten().map(|route| route.queue));
                match nonblocking_routes.as_ref().map(|_| mem::replace(contents, Contents::Released)) {
                    Some(Contents::Messages { together, .. }) => confirm_if_last(together, front),
                    Some(Contents::Commit { id, .. }) => transactions.push(id),
                    Some(Contents::Released) | None => {}
                }
                nonblocking_routes.is_some()
            });
            for record in at_risk.into_iter().filter_map(|queue| node.table.read().record(queue)) {
                raise_missed_alarm(&self.broker, &record, NO_LEADER);
            }
            memory.stalled.add(&self.client.namespace, group.sent.unanswered_bytes() - group.stalled_bytes);
            group.stalled_bytes = group.sent.unanswered_bytes();
        }
        transactions
    }

    /// Whether so much waits for a group without a leader that no more should be sent to it.
    fn is_stalled(&self, id: GroupId, group: &GroupOutbox, pipelines: &Pipelines) -> bool {
        let is_pool_short = || !self.broker.memory.stalled.has_room(&self.client.namespace, STALLED_CREDIT_BYTES);
        (group.sent.unanswered_bytes() >= STALLED_CREDIT_BYTES && pipelines.lacks_leader(id))
            || (group.stalled_bytes > 0 && is_pool_short())
    }

    fn count(&mut self, bytes: usize) {
        self.unconfirmed_bytes += bytes;
        self.broker.memory.unconfirmed_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.review_timer.set(now() + LEADER_CHECK_PERIOD);
    }

    fn reject(&self, refused: Refused, spans: &[Span], front: &mut impl FrontEnd) {
        let Refused { queue, ref positions, reason } = refused;
        let through_topics = is_left_out(&refused)
            || (reason != Refusal::NoSuchQueue
                && concerns_publisher(&self.broker.node.table.read(), &self.client.namespace, queue));
        let (first, mut untold) = (spans.partition_point(|span| span.position <= positions.start) - 1, positions.len());
        let touched = spans[first..].iter().take_while(|span| span.position < positions.end);
        for span in touched.filter(|span| span.addressed || through_topics) {
            let number_at = |position: u32| span.numbers.start + u64::from(position.saturating_sub(span.position));
            let numbers = number_at(positions.start)..number_at(positions.end).min(span.numbers.end);
            let mut error = self.explain(queue, reason);
            if !span.addressed {
                error.description += match is_left_out(&refused) {
                    true => ". Some subscribers may have the message",
                    false => ". Any other subscriber with room has the message",
                };
            }
            untold -= (numbers.end - numbers.start) as usize;
            front.confirm(span.link, numbers, None, Confirm::Refused(&error));
        }
        self.note_missed(&refused, untold);
    }

    fn note_missed(&self, &Refused { queue, reason, .. }: &Refused, count: usize) {
        let record = self.broker.node.table.read().record(queue);
        if let Some(record) = record.filter(|it| count > 0 && reason != Refusal::NoSuchQueue && !it.has_ended()) {
            note_missed(&self.broker, &record, count as u64, self.explain(queue, reason));
        }
    }

    fn explain(&self, queue: QueueId, reason: Refusal) -> Error {
        let record = self.broker.node.table.read().record(queue);
        let name = record.as_ref().map(|record| record.key.name.to_string()).unwrap_or_default();
        let lacks_memory = record.as_ref().is_some_and(|record| lacks_memory(record, reason));
        let place = match record {
            Some(record) if record.is_queue() => format!("the queue {name:?}"),
            Some(_) => format!("the subscription {name:?}"),
            None => "the queue".to_owned(),
        };
        // RabbitMQ's users look for "length" and "exceeded".
        let full = |limit, most| {
            let cause = match lacks_memory {
                true => "its pod is short of memory for temporary queues and non-durable subscriptions".to_owned(),
                false => format!("limits.{limit} is {most}"),
            };
            let description = format!("{place} is full: {cause}, and its length would be exceeded");
            Error { queue: Some(name.as_str().into()), ..Error::new(ErrorKind::QueueFull, description) }
        };
        match reason {
            Refusal::NoSuchQueue => Error::not_found("the queue has been deleted, or lost with its pod"),
            Refusal::Paused => paused(&place),
            Refusal::Malformed => {
                Error::internal("the broker has made a batch that it cannot store; send the message again")
            }
            Refusal::NoRoom => Error::over_limit(
                "the broker's disk is nearly full; try again in a second, or consume or purge its queues",
            ),
            Refusal::Grows => Error::over_limit(
                "the broker's disk is nearly full, or its backlog fills its memory, so a transaction may send no more \
                 than it accepts, and may be unable to add ids for deduplication",
            ),
            Refusal::Repeat | Refusal::MoveOutOfTurn(_) | Refusal::MoveAborted => {
                Error::over_limit(format!("{place} has had this message before"))
            }
            Refusal::NotHeld => Error::not_found(
                "a message that it settled was no longer held: its queue took it back after its consumerTimeout or the \
                 loss of a pod, dropped it under DropOldest, or was deleted",
            ),
            Refusal::KeyTooLong => Error::over_limit(format!(
                "the message's id or last-value key is too long for {place}: it may have {KEY_BYTES} bytes"
            )),
            Refusal::MaxMessages(most) => full("maxMessages", most),
            Refusal::MaxBytes(most) => full("maxBytes", most),
            Refusal::MaxMessageBytes(most) => {
                Error::over_limit(format!("the message is too large for {place}: limits.maxMessageBytes is {most}"))
            }
        }
    }
}

impl Contents {
    fn spans(&self) -> &[Span] {
        if let Self::Messages { spans, .. } = self { spans } else { &[] }
    }
}

pub(super) fn paused(place: &str) -> Error {
    Error::conflict(format!("{place} takes no messages for now: paused.ingress is set"))
}

/// Whether the limit that refused is the queue's share of its pod's memory, which is below its own.
fn lacks_memory(record: &QueueRecord, reason: Refusal) -> bool {
    let (most, own) = match reason {
        Refusal::MaxMessages(most) => (most, record.settings().limits.max_messages),
        Refusal::MaxBytes(most) => (most, record.settings().limits.max_bytes),
        _ => return false,
    };
    is_memory(record.group) && own.is_none_or(|own| most < own)
}

/// Whether the leader has refused a whole batch, and not one queue its part.
fn is_left_out(refused: &Refused) -> bool {
    refused.queue == QueueId(0) && matches!(refused.reason, Refusal::Malformed | Refusal::NoRoom)
}

fn is_overflow(reason: Refusal) -> bool {
    !matches!(
        reason,
        Refusal::NoSuchQueue
            | Refusal::Paused
            | Refusal::NotHeld
            | Refusal::Grows
            | Refusal::Malformed
            | Refusal::KeyTooLong
    )
}

impl Drop for PendingBatches {
    fn drop(&mut self) {
        let Self { broker, client, groups, .. } = &*self;
        broker.memory.unconfirmed_bytes.fetch_sub(self.unconfirmed_bytes, Ordering::Relaxed);
        broker.memory.stalled.remove(&client.namespace, groups.values().map(|group| group.stalled_bytes).sum());
        let released =
            groups.values().flat_map(|it| it.sent.unanswered()).filter(|it| matches!(it.contents, Contents::Released));
        for route in released.flat_map(|sent| sent.nonblocking_routes.iter().flatten()) {
            let record = broker.node.table.read().record(route.queue);
            record.inspect(|record| note_missed(broker, record, (route.end - route.start).into(), NO_LEADER));
        }
    }
}

impl GroupOutbox {
    /// The unanswered batches that the client waits for.
    fn awaited(&self) -> impl Iterator<Item = &Contents> {
        self.sent.unanswered().map(|sent| &sent.contents).filter(|contents| !matches!(contents, Contents::Released))
    }

    /// Returns the bytes that the batch is counted as.
    fn send(
        &mut self,
        (broker, may_have_keys): (&Broker, bool),
        (group, namespace): (GroupId, &Arc<str>),
        draft: Draft,
        purpose: Purpose,
        contents: Contents,
        pipelines: &mut Pipelines,
    ) -> usize {
        let (draft_bytes, is_nonblocking) =
            (draft.bytes(), matches!(purpose, Purpose::Publish) && draft.is_nonblocking());
        let mut batch = draft.finish();
        batch.purpose = purpose;
        broker.node.read_keys(&mut batch, may_have_keys);
        let used_for = if is_nonblocking { RoomUse::NonblockingQueues } else { RoomUse::OwnQueues };
        batch.needs_room = Some(RoomNeed { namespace: namespace.clone(), used_for });
        let bytes = draft_bytes + batch.bodies.len() as usize * MESSAGE_OVERHEAD_BYTES as usize;
        let sent = Sent { contents, nonblocking_routes: is_nonblocking.then(|| batch.routes.clone()) };
        pipelines.push(group, self.sent.send(batch, bytes, sent));
        bytes
    }
}

fn confirm_if_last(together: Arc<Vec<Span>>, front: &mut impl FrontEnd) {
    for span in Arc::into_inner(together).into_iter().flatten() {
        front.confirm(span.link, span.numbers, None, Confirm::Accepted);
    }
}
