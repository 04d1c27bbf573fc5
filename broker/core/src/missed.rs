//! Reports the messages that a subscriber misses while their publisher is told that all is well.

use std::fmt::Display;
use std::sync::atomic::Ordering;

use moorline_metadata::QueueRecord;
use moorline_model::admin::{Alarm, AlarmReason};
use moorline_node::Shortage;

use crate::broker::Broker;
use crate::limits::MISSED_ALARM_TIME;
use crate::pressure::no_room;

/// Why a subscriber is left out of a message's route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Omission {
    NoLeader,
    OverQuota,
    NoRoom(Shortage),
}

impl Omission {
    pub fn note(self, broker: &Broker, subscriber: &QueueRecord, count: u64) {
        if self != Self::NoLeader {
            broker.counters.overflowed.fetch_add(count, Ordering::Relaxed);
        }
        match self {
            Self::NoLeader => note_missed(broker, subscriber, count, NO_LEADER),
            Self::OverQuota => note_missed(broker, subscriber, count, OVER_QUOTA),
            Self::NoRoom(shortage) => note_missed(broker, subscriber, count, no_room(shortage)),
        }
    }
}

pub(crate) fn note_missed(broker: &Broker, subscriber: &QueueRecord, count: u64, cause: impl Display) {
    broker.node.cluster.note_missed(&subscriber.key.namespace, count);
    raise_missed_alarm(broker, subscriber, cause);
}

/// By itself, this is for messages that were confirmed and may yet be stored, so they are not counted.
pub(crate) fn raise_missed_alarm(broker: &Broker, subscriber: &QueueRecord, cause: impl Display) {
    let (cluster, namespace) = (&broker.node.cluster, &subscriber.key.namespace);
    let message =
        format!("{:?} misses messages of the topics that it subscribes to: {cause}", subscriber.key.name.to_string());
    let alarm = Alarm::new(AlarmReason::MessagesMissed, message);
    cluster.raise_alarm(
        Alarm { namespace: Some(namespace.to_string()), queue: Some(subscriber.id), ..alarm },
        MISSED_ALARM_TIME,
    );
}

pub(crate) const OVER_QUOTA: &str = "its namespace has reached the broker's quota maxBytes";
pub(crate) const NO_LEADER: &str = "its group has no leader";
