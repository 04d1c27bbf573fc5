//! Lets dead letters leave a queue that is about to end or be purged, so that its client finds them in their target.

use std::sync::Arc;

use moorline_metadata::QueueRecord;
use moorline_model::QueueId;
use moorline_node::Node;
use tokio::time::{sleep, timeout};

use crate::limits::{LETTER_FLUSH_POLL, LETTER_FLUSH_TIMEOUT};

/// A connection that is leaving waits for this, and not the coordinator, which forwarding may need.
pub async fn flush_letters_of_ending(node: &Node, queues: Vec<QueueId>) {
    let find = |id| node.table.read().record(id);
    flush_letters(node, queues.into_iter().filter_map(find).filter(|record| may_end(record)).collect()).await;
}

/// Gives up after [`LETTER_FLUSH_TIMEOUT`], and the letters then go on waiting.
pub async fn flush_letters(node: &Node, mut records: Vec<Arc<QueueRecord>>) {
    records.retain(|record| record.settings().forwards_letters());
    let drained = async {
        while !records.is_empty() {
            let depths = node.cluster.depths(&records).await;
            records.retain(|record| depths.get(&record.id).is_some_and(|depth| depth.dead_letters > 0));
            if !records.is_empty() {
                sleep(LETTER_FLUSH_POLL).await;
            }
        }
    };
    let _ = timeout(LETTER_FLUSH_TIMEOUT, drained).await;
}

/// Whether it can end because a link or a connection does.
fn may_end(record: &QueueRecord) -> bool {
    record.creation().is_some() && (record.lifetime().ends_by_itself() || !record.is_queue())
}
