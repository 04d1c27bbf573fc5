//! What a leader does for its streams unasked: it drops old messages, and compacts small runs.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use moorline_model::{BodiesBuilder, QueueId};
use moorline_queue::{Batch, Command, Purpose};
use moorline_replication::ClusterError;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::group::{BodyReader, Group, RunCopies};
use crate::limits::{GROUP_WAIT, MIXED_RUNS, MIXED_UPKEEP_PERIOD, STREAM_UPKEEP_PERIOD};

impl Cluster {
    /// Looks after the groups that this pod leads. Runs until it is dropped.
    pub async fn maintain_streams(&self) -> Infallible {
        loop {
            let groups = self.groups();
            // A group that loses its leader midway must not hold up the others for long.
            let rounds = join_all(groups.iter().map(|group| timeout(GROUP_WAIT, self.maintain(group)))).await;
            sleep(rounds.into_iter().flatten().min().unwrap_or(STREAM_UPKEEP_PERIOD)).await;
        }
    }

    /// Returns how soon the group may have more to do.
    async fn maintain(&self, group: &Group) -> Duration {
        let (trims, compactions) = group.streams_due(self.compaction_due_runs());
        join_all(trims.into_iter().map(|queue| group.execute(self.new_pipeline(), Some(Command::Trim { queue }))))
            .await;
        let (mixed, is_busy) = group.take_mixed_runs();
        for (queue, copies) in mixed {
            // A read that fails stops the broker.
            drop(self.compact(group, queue, MIXED_RUNS, &copies).await);
        }
        let mut has_compacted = false;
        for queue in compactions {
            has_compacted |=
                self.compact(group, queue, self.compaction_due_runs(), &RunCopies::new()).await.unwrap_or(false);
        }
        match (has_compacted, is_busy) {
            (true, _) => Duration::ZERO,
            (false, true) => MIXED_UPKEEP_PERIOD,
            (false, false) => STREAM_UPKEEP_PERIOD,
        }
    }

    /// Returns whether it compacted anything. It reads from the log only the runs that `copies` lacks.
    async fn compact(
        &self,
        group: &Group,
        queue: QueueId,
        due_runs: usize,
        copies: &RunCopies,
    ) -> Result<bool, ClusterError> {
        let Some(plan) = group.plan_compaction(queue, due_runs) else { return Ok(false) };
        // The new runs take room until the originals are freed.
        if plan.sources().map(|run| u64::from(run.bytes)).sum::<u64>() > self.rooms().replacement_bytes(group.id()) {
            return Ok(false);
        }
        let (mut messages, mut bodies) = (BodiesBuilder::default(), BodyReader::default());
        for run in Vec::from_iter(plan.sources().copied()) {
            if let Some(copy) = copies.get(&run.first).filter(|copy| copy.len() == run.count) {
                copy.iter().for_each(|message| _ = messages.push(message));
                continue;
            }
            for ordinal in run.bodies().ordinals {
                let Some(message) = bodies.read(group, run.entry, ordinal).await? else { return Ok(false) };
                messages.push(message);
            }
            tokio::task::consume_budget().await;
        }
        let (compaction, bodies) = plan.finish(&messages.finish());
        let mut batch = Batch::new(0, bodies, Vec::new());
        batch.purpose = Purpose::Compact(queue, compaction);
        Ok(group.store(self.new_pipeline(), batch).await.is_empty())
    }
}
