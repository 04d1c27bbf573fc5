//! What a group says of its streams: from this pod's copy, or from the leader's.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_model::QueueId;
use moorline_replication::limits::{CALL_TIMEOUT, RETRY};
use moorline_runtime::unix_ms;
use moorline_stream::{CompactionPlan, Mark, Page, Query, Summary};
use tokio::time::{sleep, timeout};

use super::tails::Tail;
use super::{Group, RunCopies};
use crate::limits::STREAM_POLL_PERIOD;
use crate::protocol::{PeerAnswer, PeerCall};

impl Group {
    /// `None` if there is no leader within reach.
    pub async fn stream_summary(&self, queue: QueueId) -> Option<Summary> {
        if let Some(summary) = self.stream_summary_if_leading(queue) {
            return Some(summary);
        }
        match self.ask_leader_in_turn(PeerCall::StreamSummary { group: self.id(), queue }).await? {
            PeerAnswer::StreamSummary(summary) => Some(summary),
            _ => None,
        }
    }

    pub fn stream_summary_if_leading(&self, queue: QueueId) -> Option<Summary> {
        self.if_leading(|_, state| state.stream(queue).map(|stream| stream.summary()).unwrap_or_default())
    }

    /// From this pod's copy, if that has the stream. It may be behind, but has only what is committed.
    pub(crate) fn own_stream_page(&self, queue: QueueId, query: &Query) -> Option<Page> {
        self.0.core.lock().state.stream(queue).map(|stream| stream.page(query))
    }

    /// With all that was confirmed before the call. `None` if there is no leader within reach.
    pub(crate) async fn leader_stream_page(&self, queue: QueueId, query: &Query) -> Option<Page> {
        if let Some(page) = self.stream_page_if_leading(queue, query) {
            return Some(page);
        }
        match self.ask_leader_in_turn(PeerCall::StreamPage { group: self.id(), queue, query: query.clone() }).await? {
            PeerAnswer::StreamPage(page) => Some(page),
            _ => None,
        }
    }

    /// A stream that the group has yet to hear of has no messages.
    pub(crate) fn stream_page_if_leading(&self, queue: QueueId, query: &Query) -> Option<Page> {
        self.if_leading(|_, state| state.stream(queue).map(|stream| stream.page(query)).unwrap_or_default())
    }

    /// Follows how far the stream has come, for as long as the result is kept.
    pub(crate) fn stream_tail(&self, queue: QueueId) -> Arc<Tail> {
        let mut core = self.0.core.lock();
        let mark = core.state.stream(queue).map(|stream| stream.mark()).unwrap_or_default();
        core.tails.get_or_start(queue, mark, || self.clone().poll_leader())
    }

    /// For another pod: the streams that are beyond what it knows. With `waits`, if there are none yet, it waits a while
    /// for any stream to advance: that pod may have begun to read another since it asked. `None` unless this pod leads.
    pub(crate) async fn streams_beyond(&self, known: &[(QueueId, Mark)], waits: bool) -> Option<Vec<(QueueId, Mark)>> {
        let look = || {
            self.if_leading(|_, state| {
                let newer = |&(queue, known): &(QueueId, Mark)| {
                    let mark = state.stream(queue)?.mark();
                    mark.is_beyond(known).then_some((queue, mark))
                };
                Vec::from_iter(known.iter().filter_map(newer))
            })
        };
        let mut changes = self.0.core.lock().tails.changes();
        let beyond = look()?;
        if !waits || !beyond.is_empty() {
            return Some(beyond);
        }
        drop(timeout(STREAM_POLL_PERIOD, changes.changed()).await);
        look()
    }

    /// The streams that have old messages to drop, and those that are due a compaction. None unless this pod leads.
    pub(crate) fn streams_due(&self, due_runs: usize) -> (Vec<QueueId>, Vec<QueueId>) {
        let due = self.if_leading(|_, state| {
            let unix_ms = unix_ms();
            let trims = state.streams().filter(|(_, stream)| stream.is_trim_due(unix_ms));
            let compactions = state.streams().filter(|(_, stream)| stream.is_compaction_due(due_runs));
            (trims.map(|(id, _)| id).collect(), compactions.map(|(id, _)| id).collect())
        });
        due.unwrap_or_default()
    }

    /// The streams that are due an early compaction, and whether more may be soon. See [`MixedRuns`](super::mixed_runs).
    pub(crate) fn take_mixed_runs(&self) -> (BTreeMap<QueueId, RunCopies>, bool) {
        let mut core = self.0.core.lock();
        let Some(mixed) = core.leading().map(|leading| &mut leading.mixed_runs) else { return Default::default() };
        let was_open = mixed.is_open();
        (mixed.take_due(), was_open)
    }

    pub(crate) fn plan_compaction(&self, queue: QueueId, due_runs: usize) -> Option<CompactionPlan> {
        self.if_leading(|_, state| state.stream(queue)?.plan_compaction(due_runs))?
    }

    /// A pod without a copy learns of new messages only in this way. One with a copy asks now and then, in case that
    /// has fallen behind.
    ///
    /// It is one call for all streams, because calls that wait would otherwise use up those that Raft needs too.
    async fn poll_leader(self) {
        loop {
            let (known, waits) = {
                let core = self.0.core.lock();
                let known = core.tails.marks();
                let lacks_copy = known.iter().any(|&(queue, _)| core.state.stream(queue).is_none());
                (known, lacks_copy)
            };
            let answer = self.ask_leader(PeerCall::StreamsBeyond { group: self.id(), known, waits }).await;
            if let Some(PeerAnswer::StreamMarks(marks)) = &answer {
                let core = self.0.core.lock();
                marks.iter().for_each(|&(queue, mark)| core.tails.raise(queue, mark));
            }
            if !waits {
                sleep(STREAM_POLL_PERIOD).await;
            } else if !matches!(answer, Some(PeerAnswer::StreamMarks(_))) {
                sleep(RETRY).await;
            }
        }
    }

    /// A connection can have thousands of readers, and their calls must not crowd out Raft's.
    async fn ask_leader_in_turn(&self, call: PeerCall) -> Option<PeerAnswer> {
        let _turn = self.0.stream_calls.acquire().await.ok()?;
        self.ask_leader(call).await
    }
}

const _: () = assert!(2 * STREAM_POLL_PERIOD.as_millis() < CALL_TIMEOUT.as_millis());
