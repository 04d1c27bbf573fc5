//! Ends a queue without losing the dead letters that wait in it.
//!
//! Such a queue gives up its name, its links and its messages at once. Its record stays, as [`QueueName::Ended`], until
//! the letters have left. Only an administrator's deletion, or `deletionPolicy: Delete`, destroys them.
//!
//! [`QueueName::Ended`]: moorline_cluster::QueueName::Ended

use std::sync::Arc;

use moorline_metadata::{QueueRecord, TopologyCommand};
use moorline_model::{ClusterVersion, QueueId, is_memory};
use moorline_node::ClusterError;

use super::Registry;

impl Registry<'_> {
    /// Deletes nodes with their messages, unless a resource in force declares them.
    pub async fn end(&mut self, mut ids: Vec<QueueId>) -> Result<(), ClusterError> {
        let kept = self.with_waiting_letters(ids.iter().filter_map(|&id| self.record(id)).collect()).await;
        ids.retain(|&id| kept.iter().all(|record| record.id != id));
        self.delete(ids).await?;
        kept.iter().for_each(|record| self.disown(record));
        let (in_memory, durable): (Vec<_>, Vec<_>) = kept.iter().partition(|record| is_memory(record.group));
        if !in_memory.is_empty() {
            self.put_in_memory(in_memory.into_iter().map(|it| QueueRecord::clone(it).into_ended()).collect()).await;
        }
        if !durable.is_empty() {
            self.change(durable.iter().map(|it| TopologyCommand::EndQueue { key: it.key.clone() }).collect()).await?;
        }
        kept.iter().for_each(|record| self.review_soon(record.id));
        Ok(())
    }

    /// Those that have to be kept for their dead letters. One whose leader is out of reach may have some.
    pub(super) async fn with_waiting_letters(&self, mut records: Vec<Arc<QueueRecord>>) -> Vec<Arc<QueueRecord>> {
        let can_keep = self.broker.cluster.version() >= ClusterVersion::SECOND;
        records.retain(|record| can_keep && !record.has_ended() && record.settings().forwards_letters());
        let depths = self.broker.depths(&records).await;
        records.retain(|record| depths.get(&record.id).is_none_or(|depth| depth.dead_letters > 0));
        records
    }
}
