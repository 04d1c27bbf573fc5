//! What was sent to the keyed queues, and what their consumers and browsers saw.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Node;
use crate::brokers::history::Period;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Feature {
    Groups,
    Deduplication,
    LastValues,
}

impl Feature {
    pub const ALL: [Self; 3] = [Self::Groups, Self::Deduplication, Self::LastValues];
}

#[derive(Clone, Default, Hash)]
pub struct KeyHistory {
    /// When the queues had their settings. The key of a message that was sent earlier is promised nothing.
    pub in_force_from: Option<Duration>,
    /// By number, which is also a message's body. A message that is sent again has a new number and the same id.
    pub sent: Vec<Sent>,
    /// From the grouped queue, in the order of their arrival.
    pub receipts: Vec<Receipt>,
    pub absences: Vec<Absence>,
    /// What was delivered from the deduplicated queue.
    pub deduplicated: BTreeSet<usize>,
    /// Of the last-value queue.
    pub readings: Vec<Reading>,
    /// What the last-value queue had once all other clients had gone.
    pub last_values: Option<Vec<usize>>,
}

#[derive(Clone, Debug, Hash)]
pub struct Sent {
    pub feature: Feature,
    /// The number under which it was first sent.
    pub id: usize,
    pub key: Option<u8>,
    /// Tells the publishers' links apart.
    pub link: u32,
    pub sent_at: Duration,
    pub confirmed_at: Option<Duration>,
}

/// One delivery to a consumer.
#[derive(Clone, Debug, Hash)]
pub struct Receipt {
    pub message: usize,
    /// Tells the consumers' links apart.
    pub consumer: u32,
    pub node: Node,
    /// When the consumer gave the credit that this used. The queue's leader dispatched it no earlier.
    pub credited_at: Duration,
    /// Until the consumer settled it, began to leave, or learnt that its connection had ended.
    pub held: Period,
    pub is_accepted: bool,
}

/// A pod had been out of reach of the grouped queue's leader for the grace period, and so may have lost its messages.
#[derive(Clone, Debug, Hash)]
pub struct Absence {
    pub node: Node,
    /// From the end of the grace period.
    pub time: Period,
}

/// One link's deliveries. It is a browser's, or that of a consumer which settles none until it leaves.
#[derive(Clone, Debug, Hash)]
pub struct Reading {
    /// Before its attach.
    pub began_at: Duration,
    pub seen: Vec<(usize, Duration)>,
}

impl KeyHistory {
    pub fn sent_to(&self, feature: Feature) -> impl Iterator<Item = (usize, &Sent)> {
        self.sent.iter().enumerate().filter(move |(_, sent)| sent.feature == feature)
    }

    pub fn confirmed(&self, feature: Feature) -> impl Iterator<Item = (usize, &Sent)> {
        self.sent_to(feature).filter(|(_, sent)| sent.confirmed_at.is_some())
    }

    pub fn is_promised(&self, message: usize) -> bool {
        self.in_force_from.is_some_and(|from| self.sent[message].sent_at > from)
    }

    /// Whether both have the same key, and were sent when that counted.
    pub fn share_key(&self, one: usize, other: usize) -> bool {
        let key = |message: usize| self.sent[message].key.filter(|_| self.is_promised(message));
        key(one).is_some() && key(one) == key(other)
    }

    /// Whether a queue that stores both must store `earlier` first. Between links, only a confirm makes an order.
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        let (first, second) = (&self.sent[earlier], &self.sent[later]);
        earlier < later && (first.link == second.link || first.confirmed_at.is_some_and(|at| at < second.sent_at))
    }

    /// The first confirmed message of the grouped queue that no consumer has accepted.
    pub fn first_unaccepted(&self) -> Option<usize> {
        let accepted: BTreeSet<_> = self.receipts.iter().filter(|it| it.is_accepted).map(|it| it.message).collect();
        self.confirmed(Feature::Groups).map(|(number, _)| number).find(|number| !accepted.contains(number))
    }

    /// The first confirmed id that the deduplicated queue has not delivered.
    pub fn first_undelivered_id(&self) -> Option<usize> {
        let delivered: BTreeSet<_> = self.deduplicated.iter().map(|&number| self.sent[number].id).collect();
        self.confirmed(Feature::Deduplication).map(|(_, sent)| sent.id).find(|id| !delivered.contains(id))
    }
}
