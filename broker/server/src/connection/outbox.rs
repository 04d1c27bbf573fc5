//! Packs a connection's messages into one batch for each group, and confirms them when every group has them.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use moorline_amqp::{Connection, Error, LinkId, Outcome};
use moorline_cluster::MEMORY_GROUP;
use moorline_model::{BodiesBuilder, GroupId, QueueId};
use moorline_queue::limits::MESSAGE_OVERHEAD_BYTES;
use moorline_queue::{Refusal, Refused, Request, Route};

use super::lines::Lines;
use crate::broker::Broker;
use crate::limits::{ALL_UNCONFIRMED_BYTES, BATCH_BYTES, UNCONFIRMED_BYTES};
use crate::refusal::{not_found, over_limit};

/// A queue that a message goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    pub group: GroupId,
    pub queue: QueueId,
    /// See [`Route::unfiltered`].
    pub unfiltered: bool,
}

/// Consecutive messages of one link, side by side in a batch.
#[derive(Clone, Debug)]
struct Span {
    link: LinkId,
    numbers: Range<u64>,
    position: u32,
    /// They were sent to a queue, and not to a topic.
    direct: bool,
}

#[derive(Default)]
struct Batch {
    bodies: BodiesBuilder,
    routes: Vec<Route>,
    /// How many of the last routes end with the last message.
    open_routes: usize,
    spans: Vec<Span>,
}

/// A batch that its group has yet to commit.
struct Flight {
    spans: Vec<Span>,
    /// The spans of all the batches that left together. The last to land confirms them.
    together: Arc<Vec<Span>>,
    bytes: usize,
}

#[derive(Default)]
struct Lane {
    batch: Batch,
    flights: VecDeque<Flight>,
    next_sequence: u64,
}

pub(super) struct Outbox {
    broker: Arc<Broker>,
    lanes: BTreeMap<GroupId, Lane>,
    packed_bytes: usize,
    unconfirmed_bytes: usize,
}

impl Outbox {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, lanes: BTreeMap::new(), packed_bytes: 0, unconfirmed_bytes: 0 }
    }

    /// `targets` is sorted. `expected_bytes` is how much more is likely to follow.
    #[inline]
    pub fn pack(
        &mut self,
        link: LinkId,
        number: u64,
        message: &[u8],
        direct: bool,
        targets: &[Target],
        expected_bytes: usize,
    ) {
        for targets in targets.chunk_by(|a, b| a.group == b.group) {
            let batch = &mut self.lanes.entry(targets[0].group).or_default().batch;
            if batch.bodies.is_empty() {
                batch.bodies.reserve(message.len() + expected_bytes.min(BATCH_BYTES));
            }
            let routes_before = batch.routes.len();
            batch.push(link, number, message, direct, targets);
            self.packed_bytes += message.len() + (batch.routes.len() - routes_before) * MESSAGE_OVERHEAD_BYTES as usize;
        }
    }

    pub fn is_full(&self) -> bool {
        self.packed_bytes >= BATCH_BYTES
    }

    /// Whether the connection should stop reading until more is confirmed.
    pub fn is_backed_up(&self) -> bool {
        let all_backed_up = || self.broker.unconfirmed_bytes.load(Ordering::Relaxed) >= ALL_UNCONFIRMED_BYTES;
        self.unconfirmed_bytes >= UNCONFIRMED_BYTES || (self.unconfirmed_bytes > 0 && all_backed_up())
    }

    pub fn dispatch(&mut self, lines: &mut Lines) {
        if mem::take(&mut self.packed_bytes) == 0 && self.lanes.values().all(|lane| lane.batch.bodies.is_empty()) {
            return;
        }
        let together: Arc<Vec<_>> = Arc::new(self.lanes.values().flat_map(|lane| lane.batch.spans.clone()).collect());
        for (&group, lane) in self.lanes.iter_mut().filter(|(_, lane)| !lane.batch.bodies.is_empty()) {
            let Batch { bodies, routes, spans, .. } = mem::take(&mut lane.batch);
            let bodies = bodies.finish();
            let bytes = bodies.data().len() + (bodies.len() as usize + routes.len()) * MESSAGE_OVERHEAD_BYTES as usize;
            self.unconfirmed_bytes += bytes;
            self.broker.unconfirmed_bytes.fetch_add(bytes, Ordering::Relaxed);
            lane.flights.push_back(Flight { spans, together: together.clone(), bytes });
            lines.push(group, Request::Enqueue { sequence: lane.next_sequence, bodies, routes });
            lane.next_sequence += 1;
        }
    }

    /// Takes in that the group has committed its oldest batch.
    pub fn land(&mut self, group: GroupId, refused: Vec<Refused>, engine: &mut Connection) {
        let Some(flight) = self.lanes.get_mut(&group).and_then(|lane| lane.flights.pop_front()) else { return };
        self.unconfirmed_bytes -= flight.bytes;
        self.broker.unconfirmed_bytes.fetch_sub(flight.bytes, Ordering::Relaxed);
        for Refused { queue, positions, reason } in refused {
            let first = flight.spans.partition_point(|span| span.position <= positions.start) - 1;
            for span in flight.spans[first..].iter().take_while(|span| span.position < positions.end) {
                let number_at = |position: u32| span.numbers.start + u64::from(position.saturating_sub(span.position));
                let numbers = number_at(positions.start)..number_at(positions.end).min(span.numbers.end);
                if reason != Refusal::NoSuchQueue {
                    self.broker.counters.overflowed.fetch_add(numbers.end - numbers.start, Ordering::Relaxed);
                }
                // A subscription that has just ended, or that is not durable, is no concern of the publisher's.
                if span.direct || (group != MEMORY_GROUP && reason != Refusal::NoSuchQueue) {
                    engine.settle_incoming(span.link, numbers, &Outcome::Rejected(Some(self.explain(queue, reason))));
                }
            }
        }
        for span in Arc::into_inner(flight.together).into_iter().flatten() {
            engine.settle_incoming(span.link, span.numbers, &Outcome::Accepted);
        }
    }

    fn explain(&self, queue: QueueId, reason: Refusal) -> Error {
        let place = match self.broker.directory.read().node(queue).map(|node| &node.record) {
            Some(record) if record.is_queue() => format!("the queue {:?}", record.key.name.to_string()),
            Some(record) => format!("the subscription {:?}", record.key.name.to_string()),
            None => "the queue".to_owned(),
        };
        match reason {
            Refusal::NoSuchQueue => not_found("the queue has been deleted"),
            Refusal::MaxMessages(most) => over_limit(format!("{place} is full: limits.maxMessages is {most}")),
            Refusal::MaxBytes(most) => over_limit(format!("{place} is full: limits.maxBytes is {most}")),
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

impl Batch {
    #[inline]
    fn push(&mut self, link: LinkId, number: u64, message: &[u8], direct: bool, targets: &[Target]) {
        let position = self.bodies.push(message);
        match self.spans.last_mut() {
            Some(span) if (span.link, span.numbers.end, span.direct) == (link, number, direct) => span.numbers.end += 1,
            _ => self.spans.push(Span { link, numbers: number..number + 1, position, direct }),
        }
        let first_open = self.routes.len() - self.open_routes;
        let open = &mut self.routes[first_open..];
        if open
            .iter()
            .map(|route| (route.queue, route.unfiltered))
            .eq(targets.iter().map(|to| (to.queue, to.unfiltered)))
        {
            open.iter_mut().for_each(|route| route.end += 1);
        } else {
            let route =
                |&Target { queue, unfiltered, .. }| Route { queue, start: position, end: position + 1, unfiltered };
            self.routes.extend(targets.iter().map(route));
            self.open_routes = targets.len();
        }
    }
}
