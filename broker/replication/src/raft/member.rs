//! This pod's member of one group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use moorline_log::Log;
use moorline_model::admin::Refusal;
use moorline_model::{EntryIndex, GroupId};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::impls::leader_id_adv::LeaderId;
use openraft::{BasicNode, Config, EntryPayload, LogId, Membership, Raft, RaftMetrics, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::machine::StateMachine;
use super::membership::FollowerProgress;
use super::network::RaftClients;
use super::{LogStore, Machine, Payload, Progress, Types, format};
use crate::error::ClusterError;
use crate::limits::{CAMPAIGN_TRIES, ELECTION_TIMEOUT, HEARTBEAT, LEADER_LEASE, RETRY};
use crate::rpc::Peers;

/// A term, and the member that won it.
pub type Term = LeaderId<u64, u64>;

#[derive(Clone, Copy, Debug)]
pub struct LogSizes {
    /// A group takes a snapshot after this much log.
    pub snapshot_after_bytes: u64,
    /// A member keeps this much log for another that is behind.
    pub retained_log_bytes: u64,
}

pub struct Member {
    pub id: u64,
    pub(super) raft: Raft<Types, StateMachine>,
    pub(super) store: LogStore,
    pub machine: Arc<dyn Machine>,
    pub(super) progress: Arc<Progress>,
    pub(super) installing: tokio::sync::Mutex<()>,
    pub(super) followers: Mutex<FollowerProgress>,
    pub(super) retained_log_bytes: u64,
    /// The last term that it has transferred on.
    pub(super) transferred: watch::Sender<Option<Term>>,
}

impl Member {
    /// Writes a group's first entry, which names its members, unless the log has one. Each founder writes the same.
    pub async fn found(log: &Log, group: GroupId, founders: &BTreeSet<u64>) -> Result<(), ClusterError> {
        if !has_entries(log, group) {
            let nodes: BTreeMap<_, _> = founders.iter().map(|&id| (id, BasicNode::default())).collect();
            let members = Membership::new(vec![founders.clone()], nodes).map_err(ClusterError::raft)?;
            let log_id = LogId::new(Term { term: 0, node_id: 0 }, 0);
            let entry = format::encode_entry(openraft::Entry { log_id, payload: EntryPayload::Membership(members) });
            let store = LogStore::new(log.clone(), group);
            store.synced(|log, group, done| log.append(group, vec![entry], done)).await.map_err(ClusterError::raft)?;
        }
        Ok(())
    }

    pub async fn start(
        store: LogStore,
        id: u64,
        machine: Arc<dyn Machine>,
        peers: Arc<Peers>,
        sizes: LogSizes,
    ) -> Result<Arc<Self>, ClusterError> {
        // The candidate may have won, and hold a lease from this member, though that was not synced.
        if store.vote().map_err(ClusterError::raft)?.is_some_and(|vote| !vote.committed && vote.leader_id.node_id != id)
        {
            sleep(LEADER_LEASE).await;
        }
        let progress = Arc::new(Progress { snapshot_after_bytes: sizes.snapshot_after_bytes, ..Progress::default() });
        let state_machine = StateMachine::with_progress(store.clone(), machine.clone(), progress.clone());
        let clients = RaftClients { peers, store: store.clone(), progress: progress.clone() };
        let config = Arc::new(config().validate().map_err(ClusterError::raft)?);
        let raft = Raft::new(id, config, clients, store.clone(), state_machine).await.map_err(ClusterError::raft)?;
        Ok(Arc::new(Self {
            id,
            raft,
            store,
            machine,
            progress,
            installing: Default::default(),
            followers: Mutex::default(),
            retained_log_bytes: sizes.retained_log_bytes,
            transferred: watch::Sender::default(),
        }))
    }

    /// Asks for votes now, unless the others have a leader. A new group's other members may need a moment to start.
    pub async fn campaign(&self) -> Result<(), ClusterError> {
        let voters = self.voters().await?;
        for _ in (0..CAMPAIGN_TRIES).take_while(|_| voters.contains(&self.id)) {
            self.raft.trigger().elect(voters.len() > 1).await.map_err(ClusterError::raft)?;
            drop(timeout(RETRY, self.leader_changed(None)).await);
            if self.leader().is_some() || self.is_candidate_or_leader() {
                break;
            }
        }
        Ok(())
    }

    pub async fn voters(&self) -> Result<BTreeSet<u64>, ClusterError> {
        let voters = self.raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect());
        voters.await.map_err(ClusterError::raft)
    }

    /// Returns once this member leads, and has applied every entry from before that.
    pub async fn elected(&self) -> Result<Term, ClusterError> {
        loop {
            let mut changes = self.raft.server_metrics();
            while changes.borrow_watched().state != ServerState::Leader {
                changes.changed().await.map_err(ClusterError::raft)?;
            }
            match self.raft.write_blank().await.map_err(refusal) {
                Ok(written) if self.lease(written.log_id.leader_id).is_some() => return Ok(written.log_id.leader_id),
                // No majority has answered lately, or the leadership is being transferred on.
                Ok(_) | Err(ClusterError::NotLeading) => sleep(RETRY / 10).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns once the term is over, or its majority has been silent for so long that it might be.
    pub async fn stepped_down(&self, term: Term) {
        let mut transferred = self.transferred.subscribe();
        while let Some(until) = self.lease(term) {
            tokio::select! {
                biased;
                _ = transferred.changed() => {}
                _ = timeout_at(until, self.leader_changed(Some(term))) => {}
            }
        }
    }

    /// Until when no other member can be elected without this one's leave. `None` if that time has passed.
    pub fn lease(&self, term: Term) -> Option<Instant> {
        let is_own = self.leader() == Some(term) && *self.transferred.borrow() != Some(term);
        self.look(|metrics| lease_in(metrics).filter(|_| is_own && metrics.vote.leader_id == term))
    }

    /// The member that leads, as far as this one knows.
    pub fn leader(&self) -> Option<Term> {
        self.look(|metrics| metrics.current_leader.map(|_| metrics.vote.leader_id))
    }

    /// Returns once [`Self::leader`] may be other than `known`.
    pub async fn leader_changed(&self, known: Option<Term>) {
        let mut changes = self.raft.metrics();
        let mut rare_changes = self.raft.server_metrics();
        loop {
            let current = {
                let metrics = rare_changes.borrow_and_update();
                metrics.current_leader.map(|_| metrics.vote.leader_id)
            };
            // The two kinds of metrics are not published at one instant.
            let closed = match (current == known, self.leader() == known) {
                (_, false) => return,
                (true, true) => rare_changes.changed().await,
                (false, true) => changes.changed().await,
            };
            if closed.is_err() {
                return sleep(RETRY).await;
            }
        }
    }

    /// Returns once the entry is committed and applied. After `NotLeading` it may yet be.
    pub async fn write(&self, payload: Payload) -> Result<Vec<Refusal>, ClusterError> {
        Ok(self.raft.client_write(payload).await.map_err(refusal)?.data)
    }

    pub fn applied(&self) -> u64 {
        *self.progress.applied.borrow()
    }

    /// Changes after the machine has.
    pub fn applications(&self) -> watch::Receiver<u64> {
        self.progress.applied.subscribe()
    }

    pub async fn has_applied(&self, entry: EntryIndex) {
        drop(self.applications().wait_for(|&applied| applied > entry.0).await);
    }

    /// From now on it stands in no election.
    pub fn retire(&self) {
        self.raft.runtime_config().elect(false);
    }

    /// Whether it leads, or is asking to.
    pub fn is_candidate_or_leader(&self) -> bool {
        self.look(|metrics| matches!(metrics.state, ServerState::Leader | ServerState::Candidate))
    }

    pub fn last_index(&self) -> u64 {
        self.look(|metrics| metrics.last_log_index.unwrap_or(0))
    }

    /// Waits for Raft to stop by itself, as it does when the log fails.
    pub async fn failed(&self) -> ClusterError {
        let mut changes = self.raft.server_metrics();
        while changes.changed().await.is_ok() {}
        let cause = self.look(|metrics| metrics.running_state.clone().err());
        cause.map_or_else(|| ClusterError::raft("it gave no reason"), ClusterError::raft)
    }

    pub async fn stop(&self) -> Result<(), ClusterError> {
        // A snapshot that is still being built must not reach a log from which the group has been removed.
        *self.progress.saved.lock() = u64::MAX;
        self.raft.shutdown().await.map_err(ClusterError::raft)
    }

    pub(super) fn look<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }
}

pub fn has_entries(log: &Log, group: GroupId) -> bool {
    let state = log.group(group);
    state.last.is_some() || state.purged.is_some()
}

pub(super) fn lease_in(metrics: &RaftMetrics<Types>) -> Option<Instant> {
    let now = Instant::now();
    let alone = metrics.membership_config.voter_ids().eq([metrics.id]);
    let silence =
        if alone { Duration::ZERO } else { openraft::Instant::elapsed(metrics.last_quorum_acked.as_deref()?) };
    (silence < LEADER_LEASE && metrics.state == ServerState::Leader).then(|| now + (LEADER_LEASE - silence))
}

pub(super) fn refusal(error: RaftError<Types, ClientWriteError<Types>>) -> ClusterError {
    match error {
        RaftError::APIError(_) => ClusterError::NotLeading,
        RaftError::Fatal(error) => ClusterError::raft(error),
    }
}

fn config() -> Config {
    let election_timeout_max = LEADER_LEASE.as_millis() as u64;
    Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: ELECTION_TIMEOUT.as_millis() as u64,
        election_timeout_max,
        enable_pre_vote: Some(true),
        // A leader that is heard but cannot hear has to fall silent, or no one would replace it.
        quorum_loss_probe_interval: Some(3 * election_timeout_max),
        backoff: Some("20ms 40ms ...200ms".to_owned()),
        // Snapshots and purges go by bytes, which openraft does not count.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A leader that restarts waits for its turn like any member. `campaign` is for the one that should lead.
        enable_leader_restore: Some(false),
        ..Config::default()
    }
}
