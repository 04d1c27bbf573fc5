//! Runs one state machine under openraft, on the shared log.

mod format;
mod log_store;
mod machine;
mod network;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use moorline_log::Log;
use moorline_model::admin::Refusal;
use moorline_model::{Bodies, GroupId};
use openraft::{BasicNode, Config, Raft, ServerState, SnapshotPolicy};
use tokio::time::{Instant, MissedTickBehavior};

pub(crate) use self::format::{decode, encode};
pub(crate) use self::log_store::LogStore;
pub(crate) use self::machine::{Machine, StateMachine};
use self::network::NoPeers;
use crate::ClusterError;
use crate::limits::{
    HOUSEKEEPING_PERIOD, PINNED_BYTES, QUIET_SNAPSHOT_BYTES_PER_SECOND, SNAPSHOT_AFTER_BYTES, SNAPSHOT_SPACING,
};

openraft::declare_raft_types!(pub(crate) Types: D = Payload, R = Vec<Refusal>);

/// A machine's encoded commands, and the bodies that they name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Payload {
    pub commands: Bytes,
    pub batches: Vec<Bodies>,
}

impl Payload {
    fn bytes(&self) -> u64 {
        (self.commands.len() + self.batches.iter().map(|batch| batch.data().len()).sum::<usize>()) as u64
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes())
    }
}

/// What the snapshot policy goes by.
#[derive(Debug, Default)]
struct Backlog {
    /// Applied since the last snapshot was taken.
    log_bytes: AtomicU64,
    snapshot_bytes: AtomicU64,
}

/// This pod's member of one group.
pub(crate) struct Member {
    raft: Raft<Types, StateMachine>,
    machine: Arc<dyn Machine>,
    backlog: Arc<Backlog>,
    log: Log,
    group: GroupId,
}

impl Member {
    /// Founds the group if the log does not have it. Returns once this pod leads it and has applied every entry.
    pub async fn lead(log: &Log, group: GroupId, name: &str, machine: Arc<dyn Machine>) -> Result<Self, ClusterError> {
        let store = LogStore::new(log.clone(), group);
        let state_machine = StateMachine::new(store.clone(), machine.clone());
        let backlog = state_machine.backlog();
        let config = Arc::new(config().validate().map_err(ClusterError::raft)?);
        let raft = Raft::new(log.node_id(), config, NoPeers, store, state_machine).await.map_err(ClusterError::raft)?;
        if raft.is_initialized().await.map_err(ClusterError::raft)? {
            raft.trigger().elect(false).await.map_err(ClusterError::raft)?;
        } else {
            let members = BTreeMap::from([(log.node_id(), BasicNode::new(name))]);
            raft.initialize(members).await.map_err(ClusterError::raft)?;
        }
        raft.wait(None).state(ServerState::Leader, "leading").await.map_err(ClusterError::raft)?;
        raft.write_blank().await.map_err(ClusterError::raft)?;
        Ok(Self { raft, machine, backlog, log: log.clone(), group })
    }

    /// Returns once the entry is committed and applied.
    pub async fn write(&self, payload: Payload) -> Result<Vec<Refusal>, ClusterError> {
        let response = self.raft.client_write(payload).await.map_err(ClusterError::raft)?;
        let due = SNAPSHOT_AFTER_BYTES.max(SNAPSHOT_SPACING * self.backlog.snapshot_bytes.load(Ordering::Relaxed));
        if self.backlog.log_bytes.load(Ordering::Relaxed) >= due {
            self.snapshot().await?;
        }
        Ok(response.data)
    }

    /// Takes the snapshots that traffic alone would not bring about. Runs until the group fails.
    pub async fn keep_house(&self) -> ClusterError {
        let mut ticks = tokio::time::interval_at(Instant::now() + HOUSEKEEPING_PERIOD, HOUSEKEEPING_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut allowance_bytes = 0;
        loop {
            ticks.tick().await;
            allowance_bytes += QUIET_SNAPSHOT_BYTES_PER_SECOND * HOUSEKEEPING_PERIOD.as_secs();
            let worthwhile = || {
                let cost_bytes = self.machine.footprint_bytes();
                cost_bytes <= allowance_bytes
                    || self.log.pinned_bytes(self.group) >= PINNED_BYTES.max(SNAPSHOT_SPACING * cost_bytes)
            };
            if self.backlog.log_bytes.load(Ordering::Relaxed) > 0 && worthwhile() {
                allowance_bytes = 0;
                if let Err(error) = self.snapshot().await {
                    return error;
                }
            }
        }
    }

    pub async fn stop(&self) -> Result<(), ClusterError> {
        self.raft.shutdown().await.map_err(ClusterError::raft)
    }

    /// Starts a snapshot, after which the entries that it covers are purged.
    pub async fn snapshot(&self) -> Result<(), ClusterError> {
        self.raft.trigger().snapshot().await.map_err(ClusterError::raft)
    }
}

fn config() -> Config {
    Config {
        heartbeat_interval: 250,
        election_timeout_min: 750,
        election_timeout_max: 1500,
        // Snapshots go by bytes, which openraft does not count.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        // A leader replicates before its own sync. One that lost its tail and resumed its term would reuse log ids.
        enable_leader_restore: Some(false),
        ..Config::default()
    }
}
