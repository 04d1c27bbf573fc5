//! What a leader does for its streams unasked: it drops old messages, and compacts small runs.

use std::convert::Infallible;

use futures_util::future::join_all;
use moorline_model::{BodiesBuilder, QueueId};
use moorline_queue::{Batch, Command, Purpose};
use moorline_replication::ClusterError;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::group::{BodyReader, Group};
use crate::limits::{GROUP_WAIT, STREAM_UPKEEP_PERIOD};

impl Cluster {
    /// Looks after the groups that this pod leads. Runs until it is dropped.
    pub async fn maintain_streams(&self) -> Infallible {
        loop {
            let groups = self.groups();
            // A group that loses its leader midway must not hold up the others for long.
            let rounds = join_all(groups.iter().map(|group| timeout(GROUP_WAIT, self.maintain(group)))).await;
            if !rounds.contains(&Ok(true)) {
                sleep(STREAM_UPKEEP_PERIOD).await;
            }
        }
    }

    /// Returns whether it compacted anything, and so may have more to do.
    async fn maintain(&self, group: &Group) -> bool {
        let (trims, compactions) = group.streams_due(self.compaction_due_runs());
        join_all(trims.into_iter().map(|queue| group.execute(self.new_pipeline(), Some(Command::Trim { queue }))))
            .await;
        let mut has_compacted = false;
        for queue in compactions {
            // A read that fails stops the broker.
            has_compacted |= self.compact(group, queue).await.unwrap_or(false);
        }
        has_compacted
    }

    async fn compact(&self, group: &Group, queue: QueueId) -> Result<bool, ClusterError> {
        let Some(plan) = group.plan_compaction(queue, self.compaction_due_runs()) else { return Ok(false) };
        // The copies take room until the originals are freed.
        if plan.sources().map(|run| u64::from(run.bytes)).sum::<u64>() > self.rooms().replacement_bytes(group.id()) {
            return Ok(false);
        }
        let (mut messages, mut bodies) = (BodiesBuilder::default(), BodyReader::default());
        for run in Vec::from_iter(plan.sources().copied()) {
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
