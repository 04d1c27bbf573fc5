//! What the front end keeps for one channel.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp091::{Confirms, Publish, Run, Unacknowledged, Verdict};
use moorline_core::Addressing;
use moorline_model::{LinkId, ScopeId, TransactionId};

use crate::links::{Consumer, ConsumerKind};
use crate::prefetch::SharedPrefetch;

pub(crate) struct Channel {
    pub publisher: Publisher,
    pub mode: Mode,
    /// Every link that has a [`Consumer`], and those that are not stopped by their tag or, for getters, their queue.
    pub links: BTreeSet<LinkId>,
    pub subscribed: BTreeMap<String, LinkId>,
    pub getters: BTreeMap<String, LinkId>,
    /// The consumer of direct replies.
    pub replies: Option<LinkId>,
    /// That of the consumers that begin from now on. 0 is none.
    pub consumer_prefetch: u16,
    pub prefetch: SharedPrefetch,
    pub last_tag: u64,
    pub unacknowledged: Unacknowledged<Holder>,
    pub last_queue: Option<String>,
    /// The channel's next method waits for this reply.
    pub awaited: Option<Awaited>,
    pub state: State,
    /// Its part of the connection's [`Load`], when that was last brought up to date.
    pub counted: Load,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Open,
    /// It takes and delivers nothing more.
    Failed,
    /// Its links have gone too, and it waits for what they did to be synced.
    Ending,
}

pub(crate) struct Publisher {
    pub link: LinkId,
    /// It is attached at its first message.
    pub is_attached: bool,
    pub credit: u32,
    pub next_number: u64,
    /// That of the [`Settler`](crate::settling::Settler), at its last message.
    pub round: Option<u64>,
    /// One of its messages has closed the channel.
    pub has_failed: bool,
    pub last: Option<(Arc<Publish>, Arc<Addressing>)>,
}

pub(crate) enum Mode {
    Plain,
    Confirming(Confirms),
    Transacted(Transaction),
}

/// What a commit will do. As in RabbitMQ, nothing is routed or settled before then.
#[derive(Default)]
pub(crate) struct Transaction {
    pub messages: VecDeque<(Arc<Addressing>, Bytes)>,
    pub bytes: usize,
    pub acknowledged: Vec<(Run<Holder>, Verdict)>,
    /// The session's, while a commit is passing the messages on.
    pub committing: Option<TransactionId>,
}

/// Who was sent a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Holder {
    pub link: LinkId,
    /// It did not come by `basic.get`, and so counts against the channel's prefetch.
    pub is_prefetched: bool,
}

pub(crate) enum Awaited {
    Get {
        link: LinkId,
        messages_left: u64,
    },
    Cancel {
        link: LinkId,
        tag: Option<String>,
    },
    /// Its deliveries leave the prefetch only then, or a later message could overtake one that it requeues.
    Commit {
        settled: Vec<(Holder, u64)>,
    },
}

/// What grows with a client's traffic.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// Of unacknowledged deliveries, and of confirms that are out of order.
    pub ranges: usize,
    pub transaction_bytes: usize,
}

impl Channel {
    pub fn new(link: LinkId) -> Self {
        Self {
            publisher: Publisher {
                link,
                is_attached: false,
                credit: 0,
                next_number: 0,
                round: None,
                has_failed: false,
                last: None,
            },
            mode: Mode::Plain,
            links: BTreeSet::new(),
            subscribed: BTreeMap::new(),
            getters: BTreeMap::new(),
            replies: None,
            consumer_prefetch: 0,
            prefetch: SharedPrefetch::default(),
            last_tag: 0,
            unacknowledged: Unacknowledged::default(),
            last_queue: None,
            awaited: None,
            state: State::Open,
            counted: Load::default(),
        }
    }

    /// The scope leads back to the channel's number, and no later channel of that number has it.
    pub fn scope(&self, number: u16) -> ScopeId {
        ScopeId(self.publisher.link.serial << u16::BITS | u64::from(number))
    }

    pub fn number_in(scope: ScopeId) -> u16 {
        scope.0 as u16
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    #[inline]
    pub fn is_draining(&self, link: LinkId, consumer: &Consumer) -> bool {
        !consumer.is_stopped && (self.is_getting(link) || consumer.last_deliveries.is_some())
    }

    pub fn is_getting(&self, getter: LinkId) -> bool {
        matches!(self.awaited, Some(Awaited::Get { link, .. }) if link == getter)
    }

    /// How many more messages the consumer may be sent.
    #[inline]
    pub fn credit_of(&self, link: LinkId, consumer: &Consumer) -> u32 {
        self.credit_within(self.prefetch.room(), link, consumer)
    }

    /// How many its queue may set aside for it. That is more than its credit while it takes turns with others.
    #[inline]
    pub fn allowance_of(&self, link: LinkId, consumer: &Consumer) -> u32 {
        let takes_turns = self.subscribed.len() > 1 && consumer.last_deliveries.is_none();
        self.credit_within(if takes_turns { self.prefetch.allowance() } else { self.prefetch.room() }, link, consumer)
    }

    #[inline]
    fn credit_within(&self, shared: u32, link: LinkId, consumer: &Consumer) -> u32 {
        let own = match consumer.kind {
            _ if consumer.is_stopped || !self.is_open() => return 0,
            ConsumerKind::Getter => return self.is_getting(link).into(),
            ConsumerKind::Subscribed { .. } if consumer.no_ack => return consumer.window.credit(),
            ConsumerKind::Subscribed { prefetch: 0, .. } => consumer.window.credit(),
            ConsumerKind::Subscribed { prefetch, .. } => {
                u64::from(prefetch).saturating_sub(consumer.unacknowledged) as u32
            }
        };
        own.min(shared).min(consumer.last_deliveries.unwrap_or(u32::MAX))
    }

    /// The client can no longer name the consumer.
    pub fn unlist(&mut self, link: LinkId, consumer: &Consumer) {
        let (list, name) = match consumer.tag() {
            Some(tag) => (&mut self.subscribed, tag),
            None => (&mut self.getters, consumer.queue.name.as_str()),
        };
        if list.get(name) == Some(&link) {
            list.remove(name);
        }
    }

    /// Brings the connection's `total` up to date.
    #[inline]
    pub fn recount(&mut self, total: &mut Load) {
        let (ranges, transaction_bytes) = match &self.mode {
            Mode::Plain => (0, 0),
            Mode::Confirming(confirms) => (confirms.ranges(), 0),
            Mode::Transacted(transaction) => (transaction.acknowledged.len(), transaction.bytes),
        };
        let now = Load { ranges: ranges + self.unacknowledged.runs(), transaction_bytes };
        total.ranges = total.ranges + now.ranges - self.counted.ranges;
        total.transaction_bytes = total.transaction_bytes + now.transaction_bytes - self.counted.transaction_bytes;
        self.counted = now;
    }
}
