//! What the clients did and were told, and when the cluster was disturbed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use super::keys::history::KeyHistory;
use super::mixed::history::MixedHistory;
use super::streams::history::StreamHistory;
use crate::Node;

/// How long a fault may be felt after it has ended: a pod registers again, and then closes the clients that lost.
const SETTLING_TIME: Duration = Duration::from_secs(3);

pub type Period = Range<Duration>;

#[derive(Clone, Default, Hash)]
pub struct History {
    pub now: Duration,
    /// When a fault lasted, the cluster was not whole or a leader changed, each with the time to settle.
    pub disturbances: Vec<Period>,
    /// When any pod saw another coordinator than before.
    pub coordinator_changes: Vec<Period>,
    pub outages: Vec<Outage>,
    /// When a pod's disk had only its reserve left, and there was no other fault.
    pub full_disks: Vec<Period>,
    /// By number, which is also a message's body.
    pub publications: Vec<Publication>,
    pub subscriptions: Vec<Subscription>,
    pub received_from_exclusive_queue: BTreeSet<usize>,
    pub holds: Vec<Hold>,
    pub services: Vec<Service>,
    /// When the client of each pod had been through all its steps.
    pub rounds: Vec<(Node, Duration)>,
    /// What went wrong for a client, and when it had begun that.
    pub failures: Vec<(Period, String)>,
    /// The bodies that the tenant had accepted.
    pub tenant_bytes: usize,
    /// Subscriptions with an attach that got no answer. A pod may carry that out after the subscriber has unsubscribed.
    pub in_doubt: BTreeSet<String>,
    /// What the brokers still had, when last asked after all clients had gone.
    pub leftovers: Vec<String>,
    pub keys: KeyHistory,
    pub mixed: MixedHistory,
    pub streams: StreamHistory,
}

/// One pod was away, and nothing else was wrong.
#[derive(Clone, Debug, Hash)]
pub struct Outage {
    /// From when the others must have got over it.
    pub time: Period,
    pub others: Vec<Node>,
}

#[derive(Clone, Debug, Hash)]
pub struct Publication {
    pub node: Node,
    pub sent_at: Duration,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Outcome {
    Pending,
    Confirmed(Duration),
    /// It was rejected, or its publisher left.
    Unconfirmed,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Subscription {
    pub is_durable: bool,
    /// From the answer to its first attach. It has to get each confirmed message that was sent in this time.
    pub time: Period,
    pub received: BTreeSet<usize>,
}

/// What only so many clients may have at once.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Claim {
    ClientId,
    ExclusiveSubscription,
    ExclusiveQueue,
    TenantConnection,
    TenantQueue,
}

/// From the broker's answer, until the client began to leave or learnt that it had lost.
#[derive(Clone, Debug, Hash)]
pub struct Hold {
    pub claim: Claim,
    pub time: Period,
}

/// At some moment of `time`, the broker treated this client as the holder.
#[derive(Clone, Debug, Hash)]
pub struct Service {
    pub claim: Claim,
    pub holder: u32,
    pub time: Period,
}

pub fn overlaps(periods: &[Period], time: &Period) -> bool {
    periods.iter().any(|period| period.start <= time.end && time.start <= period.end)
}

impl History {
    pub fn note_disturbance(&mut self) {
        match self.disturbances.last_mut().filter(|last| last.end >= self.now) {
            Some(last) => last.end = self.now + SETTLING_TIME,
            None => self.disturbances.push(self.now..self.now + SETTLING_TIME),
        }
    }

    /// The messages that were sent in the subscription's time, and that it has not received.
    pub fn missing_from<'a>(
        &'a self,
        subscription: &'a Subscription,
    ) -> impl Iterator<Item = (usize, &'a Publication)> {
        let first = self.publications.partition_point(|sent| sent.sent_at <= subscription.time.start);
        let sent = self.publications.iter().enumerate().skip(first);
        let in_time = sent.take_while(|(_, sent)| sent.sent_at < subscription.time.end);
        in_time.filter(|(number, _)| !subscription.received.contains(number))
    }

    /// The first confirmed message that no consumer of the exclusive queue has received.
    pub fn first_undelivered(&self) -> Option<usize> {
        let is_confirmed = |number: &usize| matches!(self.publications[*number].outcome, Outcome::Confirmed(_));
        (0..self.publications.len()).filter(is_confirmed).find(|it| !self.received_from_exclusive_queue.contains(it))
    }
}
