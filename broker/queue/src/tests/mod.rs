mod blame;
mod cancelled;
mod chaos;
mod classic;
mod client;
mod deduplication;
mod dispatching;
mod export;
mod failover;
mod groups;
mod groups_under_faults;
mod growth;
mod immediate;
mod index;

mod keyed;
mod last_values;
mod letters;
mod limits;
mod moves;
mod outcomes;
mod priority;
mod properties;
mod reading;
mod replays;
mod rig;
mod room;
mod selector_keys;
mod snapshots;
mod streams;
mod throttle;
mod timing;
mod transactions;
mod validity;

use bytes::Bytes;
use moorline_model::{
    AccessType, Bodies, ClusterVersion, DelayedRetry, EntryIndex, Limits, Overflow, Paused, QueueId, RetryType,
};

use self::keyed::*;
use self::reading::*;
use self::rig::*;
use crate::*;

const QUEUE: QueueId = QueueId(7);
/// Where dead letters and the messages of transactions go.
const TARGET: QueueId = QueueId(8);
const PUBLISHER: u64 = 1000;
const CONSUMER: ConsumerId = ConsumerId(0);
const PLAIN: Consumption = Consumption {
    browse: false,
    filtered: false,
    priority: 0,
    timeout_ms: None,
    wants_activity: false,
    key: None,
    ignores_earlier_queues: false,
};
const FILTERED: Consumption = Consumption { filtered: true, ..PLAIN };

fn competing() -> QueueSettings {
    QueueSettings { access_type: AccessType::NonExclusive, ..QueueSettings::default() }
}

fn dead_lettering() -> QueueSettings {
    QueueSettings { dead_lettering: DeadLettering::AtLeastOnce, ..competing() }
}

fn at_most(messages: u64, overflow: Overflow) -> Limits {
    Limits { max_messages: Some(messages), overflow: Some(overflow), ..Limits::default() }
}

fn reasons(refused: &[Refused]) -> Vec<Refusal> {
    refused.iter().map(|refused| refused.reason).collect()
}
