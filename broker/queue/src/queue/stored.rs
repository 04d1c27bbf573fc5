//! How a snapshot stores a queue. The fields are stored by name, and left out while they have their defaults.

use bytes::Bytes;
use moorline_model::ClusterVersion;
use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::Queue;
use super::annotations::Annotations;
use super::outbox::{Outbox, ReceivedLetters};
use crate::backlog::StoredBacklog;
use crate::counts::StoredCounts;
use crate::is_default;
use crate::keys::QueueKeys;
use crate::letters::Reason;
use crate::packed::MALFORMED;
use crate::schedule::Schedule;
use crate::seq_set::StoredSet;
use crate::settings::QueueSettings;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredQueue {
    settings: QueueSettings,
    #[serde(skip_serializing_if = "StoredBacklog::is_unused")]
    backlog: StoredBacklog,
    #[serde(skip_serializing_if = "StoredSet::is_empty")]
    delivered: StoredSet,
    #[serde(skip_serializing_if = "StoredCounts::is_empty")]
    failures: StoredCounts<false>,
    /// Since version 2.
    #[serde(skip_serializing_if = "StoredCounts::is_empty")]
    excused: StoredCounts<false>,
    #[serde(skip_serializing_if = "StoredCounts::is_empty")]
    rounds: StoredCounts<true>,
    /// Since version 2.
    #[serde(skip_serializing_if = "StoredCounts::is_empty")]
    unsent_rounds: StoredCounts<true>,
    #[serde(skip_serializing_if = "StoredSet::is_empty")]
    unfiltered: StoredSet,
    #[serde(skip_serializing_if = "is_default")]
    annotations: Annotations,
    #[serde(skip_serializing_if = "Bytes::is_empty")]
    priorities: Bytes,
    #[serde(skip_serializing_if = "Schedule::is_empty")]
    expiries: Schedule,
    #[serde(rename = "lapsed", skip_serializing_if = "StoredSet::is_empty")]
    expired_while_held: StoredSet,
    #[serde(skip_serializing_if = "Schedule::is_empty")]
    delays: Schedule,
    #[serde(skip_serializing_if = "Option::is_none")]
    outbox: Option<StoredOutbox>,
    #[serde(rename = "intake", skip_serializing_if = "is_default")]
    received_letters: ReceivedLetters,
    /// Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    is_trimming: bool,
    /// Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<Box<QueueKeys>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredOutbox {
    since_unix_ms: u64,
    letters: StoredBacklog,
    reasons: RangeMap<u64, Reason>,
    annotations: Annotations,
    /// Since version 2.
    #[serde(skip_serializing_if = "is_default")]
    forwarded_unix_ms: u64,
}

impl StoredQueue {
    pub fn new(queue: &Queue, version: ClusterVersion) -> Self {
        Self {
            settings: queue.settings.clone(),
            backlog: StoredBacklog::new(&queue.backlog, version),
            delivered: StoredSet::new(&queue.delivered, version),
            failures: StoredCounts::new(&queue.failures, version),
            excused: StoredCounts::new(&queue.excused, version),
            rounds: StoredCounts::new(&queue.rounds, version),
            unsent_rounds: StoredCounts::new(&queue.unsent_rounds, version),
            unfiltered: StoredSet::new(&queue.unfiltered, version),
            annotations: queue.annotations.clone(),
            priorities: StoredBacklog::priorities(&queue.backlog, version),
            expiries: queue.expiries.clone(),
            expired_while_held: StoredSet::new(&queue.expired_while_held, version),
            delays: queue.delays.clone(),
            outbox: queue.outbox.as_ref().map(|outbox| StoredOutbox {
                since_unix_ms: outbox.since_unix_ms,
                letters: StoredBacklog::new(&outbox.letters, version),
                reasons: outbox.reasons.clone(),
                annotations: outbox.annotations.clone(),
                forwarded_unix_ms: outbox.forwarded_unix_ms,
            }),
            received_letters: queue.received_letters.clone(),
            is_trimming: queue.is_trimming,
            keys: queue.keys.clone(),
        }
    }
}

impl TryFrom<StoredQueue> for Queue {
    type Error = &'static str;

    fn try_from(stored: StoredQueue) -> Result<Self, Self::Error> {
        let outbox = |StoredOutbox { since_unix_ms, letters, reasons, annotations, forwarded_unix_ms }| {
            let letters = letters.load(&[])?;
            Some(Box::new(Outbox { since_unix_ms, letters, reasons, annotations, forwarded_unix_ms }))
        };
        Ok(Self {
            settings: stored.settings,
            backlog: stored.backlog.load(&stored.priorities).ok_or(MALFORMED)?,
            delivered: stored.delivered.set,
            failures: stored.failures.counts,
            excused: stored.excused.counts,
            rounds: stored.rounds.counts,
            unsent_rounds: stored.unsent_rounds.counts,
            unfiltered: stored.unfiltered.set,
            annotations: stored.annotations,
            expiries: stored.expiries,
            expired_while_held: stored.expired_while_held.set,
            delays: stored.delays,
            outbox: stored.outbox.map(|stored| outbox(stored).ok_or(MALFORMED)).transpose()?,
            received_letters: stored.received_letters,
            is_trimming: stored.is_trimming,
            keys: stored.keys,
        })
    }
}
