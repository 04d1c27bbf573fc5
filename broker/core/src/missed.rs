//! Reports the messages that a subscriber misses while their publisher is told that all is well.

use std::fmt::Display;
use std::sync::atomic::Ordering;

use moorline_metadata::QueueRecord;
use moorline_model::admin::{Alarm, AlarmReason};

use crate::broker::Broker;
use crate::limits::MISSED_ALARM_TIME;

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

/// For a subscriber whose namespace has reached its quota, or that has no room on a pod.
pub(crate) fn note_overflow(broker: &Broker, subscriber: &QueueRecord, cause: impl Display) {
    broker.counters.overflowed.fetch_add(1, Ordering::Relaxed);
    note_missed(broker, subscriber, 1, cause);
}

pub(crate) const OVER_QUOTA: &str = "its namespace has reached the broker's quota maxBytes";
pub(crate) const NO_LEADER: &str = "its group has no leader";
