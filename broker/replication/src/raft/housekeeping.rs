//! Decides when a member takes a snapshot, and how much of its log it lets go.

use std::sync::atomic::Ordering;

use moorline_log::Space;
use tokio::time::{Instant, MissedTickBehavior};

use super::Member;
use crate::error::ClusterError;
use crate::limits::{
    HOUSEKEEPING_PERIOD, PINNED_BYTES, QUIET_SNAPSHOT_BYTES_PER_SECOND, RETAINED_ENTRIES, SNAPSHOT_SPACING,
};

impl Member {
    /// Runs until the group fails. `applied_by` says how many entries another member is known to have.
    pub async fn run_upkeep(&self, applied_by: impl Fn(u64) -> u64) -> ClusterError {
        let mut ticks = tokio::time::interval_at(Instant::now() + HOUSEKEEPING_PERIOD, HOUSEKEEPING_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut allowance_bytes, mut reversions) = (0, self.progress.reversions.found.subscribe());
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => allowance_bytes += QUIET_SNAPSHOT_BYTES_PER_SECOND * HOUSEKEEPING_PERIOD.as_secs(),
                () = self.progress.snapshot_due.notified() => {}
                Ok(()) = reversions.changed() => {
                    if let Err(error) = self.step_down_after_reversion().await {
                        return error;
                    }
                }
            }
            let has_space = self.store.log.status().space == Space::Plenty;
            if has_space && self.progress.held_until.lock().is_some_and(|until| until > Instant::now()) {
                continue;
            }
            if self.wants_snapshot(allowance_bytes) {
                allowance_bytes = 0;
                if let Err(error) = self.snapshot().await {
                    return error;
                }
            }
            if let Err(error) = self.purge(has_space, &applied_by).await {
                return error;
            }
        }
    }

    /// Takes a snapshot, and waits a moment for it, so that the purge can follow at once.
    pub async fn snapshot(&self) -> Result<(), ClusterError> {
        let applied = self.applied();
        self.raft.trigger().snapshot().await.map_err(ClusterError::raft)?;
        let wait = self.raft.wait(Some(HOUSEKEEPING_PERIOD));
        drop(wait.metrics(|metrics| metrics.snapshot.is_some_and(|id| id.index + 1 >= applied), "a snapshot").await);
        Ok(())
    }

    /// Entries that another member still needs are kept, until sending it a snapshot would cost less than they do.
    pub async fn purge(&self, has_space: bool, applied_by: impl Fn(u64) -> u64) -> Result<(), ClusterError> {
        let (covered, purged, others) = self.look(|metrics| {
            let others = metrics.membership_config.nodes().map(|(&id, _)| id).filter(|&id| id != self.id);
            let count = |last: Option<openraft::LogId<_>>| last.map_or(0, |id| id.index + 1);
            (count(metrics.snapshot), count(metrics.purged), others.collect::<Vec<_>>())
        });
        let affordable = || {
            let most = self.retained_log_bytes.max(self.store.log.status().disk_bytes / 2);
            has_space && self.store.log.pinned_bytes(self.store.group) < most
        };
        let needed_from = others
            .into_iter()
            .map(applied_by)
            .min()
            .filter(|&from| from < covered && covered - from <= RETAINED_ENTRIES && affordable());
        let end = needed_from.unwrap_or(covered);
        if end > purged {
            self.raft.trigger().purge_log(end - 1).await.map_err(ClusterError::raft)?;
        }
        Ok(())
    }

    /// Bodies are no longer needed, though no entry says so. Only a snapshot tells the log.
    pub fn note_freed_bodies(&self) {
        self.progress.log_bytes.fetch_add(1, Ordering::Relaxed);
    }

    /// A quiet group also takes snapshots, so that its few entries pin no segment.
    fn wants_snapshot(&self, allowance_bytes: u64) -> bool {
        let worthwhile = || {
            let cost_bytes = self.machine.footprint_bytes();
            cost_bytes <= allowance_bytes
                || self.store.log.pinned_bytes(self.store.group) >= PINNED_BYTES.max(SNAPSHOT_SPACING * cost_bytes)
        };
        self.progress.is_snapshot_due() || (self.progress.log_bytes.load(Ordering::Relaxed) > 0 && worthwhile())
    }
}
