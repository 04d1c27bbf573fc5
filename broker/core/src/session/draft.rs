//! The messages for one group, packed as they are routed.

use std::collections::BTreeSet;
use std::ops::Range;

use moorline_amqp::Envelope;
use moorline_model::{BodiesBuilder, GroupId, QueueId};
use moorline_queue::limits::MESSAGE_OVERHEAD_BYTES;
use moorline_queue::{Batch, DeliveryOptions, Route, key_bytes_of};
use moorline_runtime::unix_ms;

/// A queue that a message goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub group: GroupId,
    pub queue: QueueId,
    /// See [`Route::unfiltered`].
    pub unfiltered: bool,
    /// See [`Batch::nonblocking_queues`].
    pub nonblocking: bool,
    /// The queue has settings for groups, deduplication or last values.
    pub has_key_settings: bool,
}

/// A routed message.
#[derive(Clone, Copy)]
pub(crate) struct RoutedMessage<'a> {
    pub message: &'a [u8],
    pub delivery_options: DeliveryOptions,
    /// Sorted.
    pub targets: &'a [Target],
    /// It was sent to a queue, and not to a topic.
    pub addressed: bool,
}

#[derive(Default)]
pub(crate) struct Draft {
    bodies: BodiesBuilder,
    routes: Vec<Route>,
    /// How many of the last routes end with the last message.
    open_routes: usize,
    delivery_options: Vec<(Range<u32>, DeliveryOptions)>,
    nonblocking_queues: BTreeSet<QueueId>,
    /// What keys will take in the queues of the messages that go to several, which share their bodies but not their keys.
    key_bytes: usize,
}

/// What a message asks of its queues.
#[inline]
pub fn delivery_options_of(envelope: &Envelope) -> DeliveryOptions {
    let (Envelope { header, expiry_unix_ms, .. }, due_unix_ms) = (*envelope, envelope.due(unix_ms));
    let mut options =
        DeliveryOptions { priority: header.priority, ttl_ms: None, expires_unix_ms: expiry_unix_ms, due_unix_ms };
    match envelope.ttl_ms().map(|ttl_ms| (ttl_ms, u32::try_from(ttl_ms))) {
        None => {}
        Some((_, Ok(ttl_ms))) => options.ttl_ms = Some(ttl_ms),
        // The log has 32 bits for a TTL, so a longer one counts from now and not from the message's arrival.
        Some((ttl_ms, Err(_))) => {
            let ends = unix_ms().saturating_add(ttl_ms).min(i64::MAX.unsigned_abs());
            options.expires_unix_ms = Some(expiry_unix_ms.map_or(ends, |own| own.min(ends)));
        }
    }
    options
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.bodies.is_empty()
    }

    /// What it takes in memory, but for the bookkeeping of each message.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bodies.bytes()
            + self.key_bytes
            + (self.routes.len() + self.delivery_options.len()) * MESSAGE_OVERHEAD_BYTES as usize
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bodies.reserve(bytes);
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.routes.iter().map(|route| route.queue)
    }

    /// Whether it is only for subscribers that must not hold the publisher up.
    pub fn is_nonblocking(&self) -> bool {
        !self.nonblocking_queues.is_empty() && self.queues().all(|queue| self.nonblocking_queues.contains(&queue))
    }

    /// Adds a message and returns its position. `targets` is sorted, and all in this draft's group.
    #[inline]
    pub fn push(&mut self, message: &[u8], delivery_options: DeliveryOptions, targets: &[Target]) -> u32 {
        let position = self.bodies.push(message);
        if delivery_options != DeliveryOptions::default() {
            match self.delivery_options.last_mut() {
                Some((positions, alike)) if positions.end == position && *alike == delivery_options => {
                    positions.end += 1
                }
                _ => self.delivery_options.push((position..position + 1, delivery_options)),
            }
        }
        if let [_, others @ ..] = targets
            && !others.is_empty()
        {
            self.key_bytes += others.len() * key_bytes_of(message, targets.iter().any(|to| to.has_key_settings));
        }
        let first_open = self.routes.len() - self.open_routes;
        let open = &mut self.routes[first_open..];
        let same_as_before = open.iter().map(|route| (route.queue, route.unfiltered));
        if same_as_before.eq(targets.iter().map(|to| (to.queue, to.unfiltered))) {
            open.iter_mut().for_each(|route| route.end += 1);
        } else {
            let route =
                |&Target { queue, unfiltered, .. }| Route { queue, start: position, end: position + 1, unfiltered };
            self.routes.extend(targets.iter().map(route));
            self.nonblocking_queues.extend(targets.iter().filter(|to| to.nonblocking).map(|to| to.queue));
            self.open_routes = targets.len();
        }
        position
    }

    /// Its sender numbers it.
    pub fn finish(self) -> Batch {
        let mut batch = Batch::new(0, self.bodies.finish(), self.routes);
        (batch.delivery_options, batch.nonblocking_queues) =
            (self.delivery_options, self.nonblocking_queues.into_iter().collect());
        batch
    }
}
