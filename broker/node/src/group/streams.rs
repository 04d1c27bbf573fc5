//! What a group says of its streams: from this pod's copy, or from the leader's.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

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
        match self.ask_leader(PeerCall::StreamSummary { group: self.id(), queue }).await? {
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
        match self.ask_leader(PeerCall::StreamPage { group: self.id(), queue, query: query.clone() }).await? {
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
        core.tails.get_or_start(queue, mark, |tail| self.clone().poll_leader(queue, tail))
    }

    /// For another pod: waits a while for the stream to pass `known`. `None` unless this pod leads.
    pub(crate) async fn await_stream(&self, queue: QueueId, known: Mark) -> Option<Mark> {
        self.if_leading(|_, _| ())?;
        let tail = self.stream_tail(queue);
        drop(timeout(STREAM_POLL_PERIOD, tail.passes(known)).await);
        Some(tail.mark())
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
    async fn poll_leader(self, queue: QueueId, tail: Weak<Tail>) {
        loop {
            // The group's lock is held while a tail is made, so once this task has had it the tail is there.
            let has_copy = self.0.core.lock().state.stream(queue).is_some();
            if has_copy {
                sleep(STREAM_POLL_PERIOD).await;
            }
            let Some(known) = tail.upgrade().map(|tail| tail.mark()) else { return };
            let call = self.ask_leader(PeerCall::AwaitStream { group: self.id(), queue, known });
            match (call.await, tail.upgrade()) {
                (Some(PeerAnswer::StreamMark(mark)), Some(tail)) => tail.raise(mark),
                _ => sleep(RETRY).await,
            }
        }
    }
}

const _: () = assert!(2 * STREAM_POLL_PERIOD.as_millis() < CALL_TIMEOUT.as_millis());
