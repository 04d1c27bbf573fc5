//! Lets dead letters leave a queue that is about to end or be purged, so that its client finds them in their target.

use std::sync::Arc;

use moorline_metadata::QueueRecord;
use moorline_model::{QueueId, is_memory};
use tokio::time::{sleep, timeout};

use crate::broker::Broker;
use crate::limits::{LAST_LETTERS_PATIENCE, LAST_LETTERS_POLL};

impl Broker {
    /// The parting connection waits for this, and not the coordinator, which forwarding may need.
    pub async fn await_last_letters(&self, queues: Vec<QueueId>) {
        let find = |id| self.directory.read().node(id).map(|node| node.record.clone());
        self.await_letters(queues.into_iter().filter_map(find).filter(|record| may_end(record)).collect()).await;
    }

    /// Gives up after [`LAST_LETTERS_PATIENCE`], and the letters then go on waiting.
    pub async fn await_letters(&self, mut records: Vec<Arc<QueueRecord>>) {
        records.retain(|record| record.settings().forwards_letters());
        let drained = async {
            while !records.is_empty() {
                let depths = self.depths(&records).await;
                records.retain(|record| depths.get(&record.id).is_some_and(|depth| depth.dead_letters > 0));
                if !records.is_empty() {
                    sleep(LAST_LETTERS_POLL).await;
                }
            }
        };
        let _ = timeout(LAST_LETTERS_PATIENCE, drained).await;
    }
}

/// Whether the parting of a link or a connection can end it.
fn may_end(record: &QueueRecord) -> bool {
    let by_argument = record.managed().is_some_and(|managed| managed.auto_delete || managed.owner.is_some());
    let by_kind = !record.is_queue() || is_memory(record.group);
    record.creation().is_some_and(|made| made.lifetime.is_some() || by_kind || by_argument)
}
