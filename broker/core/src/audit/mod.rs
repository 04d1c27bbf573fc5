//! Audit records for what a pod does on a caller's behalf, and for what queues destroy by their own settings.
//!
//! The coordinator records changes of the topology, whichever pod was asked for them.

mod drops;
mod entry;

use std::sync::Arc;

use moorline_metadata::QueueRecord;
use moorline_model::Error;
use moorline_node::Node;
use moorline_queue::Depth;

pub(crate) use self::drops::DropLog;
pub use self::entry::AuditEntry;

/// Removes the messages that no consumer holds, and with `letters` the dead letters that wait.
pub async fn purge(node: &Node, queue: &Arc<QueueRecord>, letters: bool, entry: &AuditEntry) -> Result<(), Error> {
    let depth = async || node.cluster.depths(std::slice::from_ref(queue)).await.remove(&queue.id);
    let (group, before) = (node.group(queue.group), depth().await);
    entry.affects(queue);
    match letters {
        true => node.cluster.purge(&group, queue.id).await?,
        false => node.cluster.purge_messages(&group, queue.id).await?,
    }
    before.zip(depth().await).into_iter().for_each(|(before, after)| entry.count(purged(before, after)));
    Ok(())
}

/// A leader counts what is purged. If another has taken over in between, the fall in depth has to do.
fn purged(before: Depth, after: Depth) -> u64 {
    let [total_before, total_after] = [before, after].map(|depth| depth.totals.discarded - depth.totals.dropped);
    let [held_before, held_after] = [before, after].map(|depth| depth.messages + depth.dead_letters);
    match total_after.saturating_sub(total_before) {
        0 => held_before.saturating_sub(held_after),
        counted => counted,
    }
}
