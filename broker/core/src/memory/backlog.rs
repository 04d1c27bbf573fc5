//! Stops a backlog whose index would outgrow the memory. Bodies stay on disk, but every run of them has a record here.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use moorline_model::is_memory;
use moorline_node::Cluster;

use super::Memory;
use crate::limits::BACKLOG_CHECK_PERIOD;

/// Runs until it is dropped.
pub async fn watch_backlog(memory: Arc<Memory>, cluster: Arc<Cluster>) {
    while let Some(resident_bytes) = resident_bytes() {
        let is_full = is_full(&memory, &cluster, resident_bytes);
        match (memory.backlog_full.swap(is_full, Relaxed), is_full) {
            (false, true) => {
                tracing::warn!("the backlog fills the memory, so publishers are held back until it shrinks")
            }
            (true, false) => tracing::info!("the backlog has shrunk, so publishers may go on"),
            _ => {}
        }
        tokio::time::sleep(BACKLOG_CHECK_PERIOD).await;
    }
}

/// The groups' estimate alone is too high for messages of one size. Resident memory alone may never fall again.
fn is_full(memory: &Memory, cluster: &Cluster, resident_bytes: u64) -> bool {
    let durable = || cluster.groups().into_iter().filter(|group| !is_memory(group.id()));
    resident_bytes >= memory.budgets.resident_bytes
        && durable().map(|group| group.footprint_bytes()).sum::<u64>() >= memory.budgets.backlog_bytes
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}
