//! What a group tells the admin API and monitoring. What only the leader knows is `None` if there is no leader within reach.

use std::ops::Range;

use moorline_model::QueueId;
use moorline_model::admin::ConsumerStats;
use moorline_model::metrics::Latencies;
use moorline_queue::{
    BlockingKey, ConsumerId, Depth, Dispatcher, GroupState, Listing, PipelineId, QueueSection, QueueStats,
    RestoreBatch, Seq, UnfinishedMove,
};
use moorline_replication::limits::{CALL_TIMEOUT, RETRY};
use tokio::time::{Instant, sleep};

use super::Group;
use super::role::{Basis, Role};
use crate::limits::{GROUP_WAIT, STATS_PER_LOCK};
use crate::protocol::{PeerAnswer, PeerCall};

type Consumers = Vec<(PipelineId, ConsumerId, ConsumerStats)>;

impl Group {
    pub async fn listing(
        &self,
        queue: QueueId,
        section: QueueSection,
        among: Range<Seq>,
        most: u64,
    ) -> Option<Listing> {
        if let Some(listing) = self.listing_if_leading(queue, section, among.clone(), most) {
            return Some(listing);
        }
        match self.ask_leader(PeerCall::Listing { group: self.id(), queue, section, among, most }).await? {
            // A leader of version 1 knows no shelves, and lists the messages.
            PeerAnswer::Listing(listing)
                if listing.messages.iter().any(|it| it.reason.is_some() != (section == QueueSection::DeadLetters)) =>
            {
                None
            }
            PeerAnswer::Listing(listing) => Some(listing),
            _ => None,
        }
    }

    pub async fn consumers(&self, queue: QueueId) -> Option<Consumers> {
        if let Some(consumers) = self.consumers_if_leading(queue) {
            return Some(consumers);
        }
        match self.ask_leader(PeerCall::Consumers { group: self.id(), queue }).await? {
            PeerAnswer::Consumers(consumers) => Some(consumers),
            _ => None,
        }
    }

    /// It needs cluster version 2, unless this pod leads.
    pub async fn blocking_keys(&self, queue: QueueId) -> Option<Vec<BlockingKey>> {
        if let Some(keys) = self.blocking_keys_if_leading(queue) {
            return Some(keys);
        }
        match self.ask_leader(PeerCall::BlockingKeys { group: self.id(), queue }).await? {
            PeerAnswer::BlockingKeys(keys) => Some(keys),
            _ => None,
        }
    }

    /// How many messages a consumer could be given now. It waits out an election, and needs cluster version 2.
    pub async fn ready_messages(&self, queue: QueueId) -> Option<u64> {
        let deadline = self.leaderless_since().unwrap_or_else(Instant::now) + GROUP_WAIT;
        loop {
            if let Some(ready) = self.ready_messages_if_leading(queue) {
                return Some(ready);
            }
            match self.ask_leader(PeerCall::ReadyMessages { group: self.id(), queue }).await {
                Some(PeerAnswer::ReadyMessages(ready)) => return Some(ready),
                _ if Instant::now() >= deadline => return None,
                _ => sleep(RETRY).await,
            }
        }
    }

    /// How many messages of each lot a restore would pass over. It needs cluster version 2, unless this pod leads.
    pub async fn repeats(&self, restore_batches: Vec<RestoreBatch>) -> Option<Vec<u64>> {
        if let Some(repeats) = self.repeats_if_leading(&restore_batches) {
            return Some(repeats);
        }
        match self.ask_leader(PeerCall::Repeats { group: self.id(), restore_batches }).await? {
            PeerAnswer::Repeats(repeats) => Some(repeats),
            _ => None,
        }
    }

    /// None unless this pod leads.
    pub(crate) fn unfinished_moves(&self) -> Vec<UnfinishedMove> {
        self.if_leading(|_, state| state.unfinished_moves().collect()).unwrap_or_default()
    }

    pub(crate) fn repeats_if_leading(&self, restore_batches: &[RestoreBatch]) -> Option<Vec<u64>> {
        self.if_leading(|_, state| state.count_repeats(restore_batches))
    }

    pub(crate) fn listing_if_leading(
        &self,
        queue: QueueId,
        section: QueueSection,
        among: Range<Seq>,
        most: u64,
    ) -> Option<Listing> {
        self.if_leading(|_, state| state.list(queue, section, among, most))
    }

    pub(crate) fn consumers_if_leading(&self, queue: QueueId) -> Option<Consumers> {
        self.if_leading(|dispatcher, state| dispatcher.consumers(state, queue))
    }

    pub(crate) fn blocking_keys_if_leading(&self, queue: QueueId) -> Option<Vec<BlockingKey>> {
        self.if_leading(|dispatcher, state| dispatcher.blocking_keys(state, queue))
    }

    pub(crate) fn ready_messages_if_leading(&self, queue: QueueId) -> Option<u64> {
        self.if_leading(|dispatcher, state| match state.stream(queue) {
            Some(stream) => stream.messages(),
            None => dispatcher.ready_messages(state, queue),
        })
    }

    pub(super) fn if_leading<T>(&self, look: impl FnOnce(&mut Dispatcher, &GroupState) -> T) -> Option<T> {
        let mut seen = None;
        self.0.core.lock().direct(|leading, state| {
            seen = (!matches!(leading.basis, Basis::StandIn)).then(|| look(&mut leading.dispatcher, state));
        });
        seen
    }

    pub(super) async fn ask_leader(&self, call: PeerCall) -> Option<PeerAnswer> {
        let Role::Following { leader, .. } = self.0.core.lock().role else { return None };
        self.0.peers.call(leader, call, CALL_TIMEOUT).await.ok()
    }

    /// The next few queues, in order of id. There are none unless this pod leads, so no two pods report one queue.
    pub fn queue_stats(&self, after: Option<QueueId>) -> Vec<QueueStats> {
        let mut queue_stats = Vec::new();
        self.0.core.lock().direct(|leading, state| {
            queue_stats.extend(leading.dispatcher.queue_stats(state, after).take(STATS_PER_LOCK));
        });
        queue_stats
    }

    /// From proposing an entry to applying it, while this pod led the group.
    pub fn commit_latencies(&self) -> Latencies {
        *self.0.commits.lock()
    }

    pub(super) fn depth_with_totals(&self, queue: QueueId) -> Option<Depth> {
        let mut core = self.0.core.lock();
        let known = core.leading().map(|it| (it.dispatcher.totals_of(queue), it.dispatcher.held_since_unix_ms(queue)));
        let (totals, held_since_unix_ms) = known.unwrap_or_default();
        Some(Depth { totals, held_since_unix_ms, ..core.state.depth(queue)? })
    }
}
