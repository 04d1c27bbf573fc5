//! A queue as one line of a table, with what is wrong with it.

use std::cmp::Reverse;

use moorline_core::{client_id_of, kind_of};
use moorline_model::admin::{Finding, QueueKind, QueueView, Severity, StreamView};
use moorline_model::{QueueId, is_memory};
use serde::Serialize;

use super::catalogue::Entry;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    id: QueueId,
    namespace: String,
    name: String,
    kind: QueueKind,
    client_id: Option<String>,
    declared: bool,
    durable: bool,
    takes_dead_letters: bool,
    consumers: u64,
    /// Unset while no leader is within reach.
    figures: Option<QueueStats>,
    /// Set for a stream. Its offsets and lags are as old as this pod's copy while `figures` is unset.
    stream: Option<Box<StreamView>>,
    findings: Vec<Finding>,
}

/// Of one queue, or the sum of several.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QueueStats {
    pub messages: u64,
    unacknowledged: u64,
    delayed: u64,
    bytes: u64,
    dead_letters: u64,
    oldest_age_seconds: Option<u64>,
    /// These three count up, and may start again under a new leader.
    stored: u64,
    acknowledged: u64,
    dead_lettered: u64,
}

impl QueueStats {
    /// Of what waits to be consumed, and so without what streams keep. What they take is traffic like any other.
    pub fn backlog<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let (streams, queues): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.record.is_stream());
        let (streams, queues) = (Self::sum(streams), Self::sum(queues));
        Self { stored: queues.stored + streams.stored, ..queues }
    }

    pub fn sum<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut sum = Self::default();
        for view in entries.into_iter().filter_map(Entry::led) {
            sum.messages += view.live.messages;
            sum.unacknowledged += view.live.unacknowledged;
            sum.delayed += view.delayed;
            sum.bytes += view.live.bytes;
            sum.dead_letters += view.live.dead_letters;
            sum.oldest_age_seconds = sum.oldest_age_seconds.max(view.oldest_age_seconds);
            sum.stored += view.totals.stored;
            sum.acknowledged += view.totals.acknowledged;
            sum.dead_lettered += view.totals.dead_lettered;
        }
        sum
    }
}

/// These are for an entry that has been measured.
impl Entry {
    /// Its view, if that came from a leader.
    pub fn led(&self) -> Option<&QueueView> {
        self.view.as_deref().filter(|view| !view.live.leader.is_empty())
    }

    pub fn messages(&self) -> u64 {
        self.led().map_or(0, |view| view.live.messages)
    }

    /// This and the next two are of messages that wait, which a stream's do not.
    pub fn backlog(&self) -> u64 {
        self.led().map_or(0, QueueView::backlog)
    }

    pub fn oldest_age_seconds(&self) -> Option<u64> {
        self.led().filter(|view| view.stream.is_none())?.oldest_age_seconds
    }

    pub fn oldest_unix_ms(&self) -> Option<u64> {
        self.led().filter(|view| view.stream.is_none())?.oldest_unix_ms
    }

    /// The first of its gravest findings, if that needs attention.
    pub fn trouble(&self) -> Option<&Finding> {
        self.findings.iter().filter(|it| it.severity > Severity::Info).min_by_key(|it| Reverse(it.severity))
    }

    pub fn is_durable(&self) -> bool {
        !is_memory(self.record.group) && self.record.creation().is_none_or(|creation| !creation.transient)
    }

    pub fn row(&self) -> Row {
        let record = &self.record;
        Row {
            id: record.id,
            namespace: self.namespace().to_owned(),
            name: self.name.clone(),
            kind: kind_of(record),
            client_id: client_id_of(record).map(str::to_owned),
            declared: record.declaration().is_some() && !record.is_retained(),
            durable: self.is_durable(),
            takes_dead_letters: self.takes_dead_letters,
            consumers: self.consumers,
            figures: self.led().map(|_| QueueStats::sum([self])),
            stream: self.view.as_ref().and_then(|view| view.stream.clone()),
            findings: self.findings.clone(),
        }
    }
}
