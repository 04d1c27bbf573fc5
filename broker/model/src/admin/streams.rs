//! What the admin API shows of a stream, and how it changes a named reader.

use serde::{Deserialize, Serialize};

use super::{Alarm, QueueKind, QueueView, StartingPoint};
use crate::{GroupId, Limits, Offset, Paused, QueueId, ReaderName, Retention, Subscription};

/// The part of a [`QueueView`] that only a stream has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamView {
    pub retention: Retention,
    /// Both are unset while the stream is empty.
    pub first_offset: Option<Offset>,
    pub last_offset: Option<Offset>,
    pub next_offset: Offset,
    pub named_readers: u64,
    /// These three are of the named reader that is furthest behind.
    pub most_lag: u64,
    pub most_missed: u64,
    /// See [`Retention::share_taken`]. Unset if the stream keeps everything.
    pub lag_share_of_retention: Option<f64>,
    /// The furthest behind first. Only the view of one stream has them, and only while a leader is within reach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readers: Option<Vec<ReaderView>>,
}

/// A named reader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReaderView {
    #[serde(flatten)]
    pub name: ReaderName,
    /// The first offset that it has not acknowledged.
    pub position: Offset,
    /// How many of the kept messages it has yet to acknowledge.
    pub lag: u64,
    /// How many retention has dropped from its position on. It is 0 again once the reader has gone on.
    pub missed: u64,
    /// When its position last changed.
    pub stored_unix_ms: u64,
    /// The connection of the link that has it.
    pub connection: Option<u64>,
}

/// The body of `POST /api/v1/queues/ID/rewind`, which answers [`Rewound`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rewind {
    pub name: String,
    pub client_id: Option<String>,
    pub to: StartingPoint,
    /// Creates the reader if the stream has none of that name.
    #[serde(default)]
    pub create: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rewound {
    /// Unset for a reader that was created.
    pub previous_position: Option<Offset>,
    #[serde(flatten)]
    pub reader: ReaderView,
}

/// The query of `DELETE /api/v1/queues/ID/readers`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeleteReader {
    pub name: String,
    pub client_id: Option<String>,
}

impl Retention {
    /// How much of the nearer limit the newest messages take up, if they have this size and the oldest of them has this
    /// age. At 1 that message is dropped.
    pub fn share_taken(self, bytes: u64, age_ms: u64) -> Option<f64> {
        let share = |amount: u64, limit: Option<u64>| limit.map(|limit| (amount as f64 / limit.max(1) as f64).min(1.0));
        share(bytes, self.max_bytes).into_iter().chain(share(age_ms, self.max_age_ms)).reduce(f64::max)
    }
}

/// A stream's [`QueueView`] as it is sent: without the fields that apply only to queues.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SentStream<'a> {
    id: QueueId,
    group: Option<GroupId>,
    namespace: &'a str,
    name: &'a str,
    kind: QueueKind,
    durable: bool,
    declared: bool,
    retained: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    collects_until_unix_ms: Option<u64>,
    limits: Limits,
    paused: Paused,
    subscriptions: &'a [Subscription],
    oldest_age_seconds: Option<u64>,
    totals: StreamTotals,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    alarms: &'a [Alarm],
    messages: u64,
    bytes: u64,
    consumers: u64,
    leader: &'a str,
    members: &'a [String],
    stream: &'a StreamView,
}

#[derive(Serialize)]
struct StreamTotals {
    stored: u64,
}

impl<'a> SentStream<'a> {
    pub fn of(view: &'a QueueView) -> Option<Self> {
        Some(Self {
            stream: view.stream.as_deref()?,
            id: view.id,
            group: view.group,
            namespace: &view.namespace,
            name: &view.name,
            kind: view.kind,
            durable: view.durable,
            declared: view.declared,
            retained: view.retained,
            collects_until_unix_ms: view.collects_until_unix_ms,
            limits: view.limits,
            paused: view.paused,
            subscriptions: &view.subscriptions,
            oldest_age_seconds: view.oldest_age_seconds,
            totals: StreamTotals { stored: view.totals.stored },
            alarms: &view.alarms,
            messages: view.live.messages,
            bytes: view.live.bytes,
            consumers: view.live.consumers,
            leader: &view.live.leader,
            members: &view.live.members,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearer_limit_decides_the_share_of_retention() {
        let retention = Retention { max_age_ms: Some(1000), max_bytes: Some(100) };
        let shares = [(50, 250), (25, 750), (500, 0)].map(|(bytes, age_ms)| retention.share_taken(bytes, age_ms));
        assert_eq!(shares, [0.5, 0.75, 1.0].map(Some));
        assert_eq!(Retention::default().share_taken(1, 1), None);
    }
}
