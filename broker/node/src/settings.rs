use std::sync::Arc;

use moorline_model::{ClusterVersion, NodeId};
use moorline_replication::{LogSizes, Network};
use moorline_stream::limits::COMPACTION_DUE_RUNS;

use crate::limits::{MEMORY_GROUP_BYTES, RETAINED_LOG_BYTES, SNAPSHOT_AFTER_BYTES};

/// Who this pod is, and how it finds the others. The default is a broker on its own.
#[derive(Clone)]

pub struct Settings {
    pub node: NodeId,
    pub name: String,
    /// Each node's address, this one's included. Later nodes make themselves known.
    pub peers: Vec<String>,
    pub network: Option<Arc<dyn Network>>,
    /// What this pod's temporary queues and non-durable subscriptions may hold together.
    pub memory_group_bytes: u64,
    /// The cluster does not rise beyond this while this pod is one of it.
    pub max_version: ClusterVersion,
    pub log_sizes: LogSizes,
    /// How many small runs a stream that this pod leads may have before they are compacted.
    pub compaction_due_runs: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            node: NodeId(0),
            name: String::new(),
            peers: Vec::new(),
            network: None,
            memory_group_bytes: MEMORY_GROUP_BYTES,
            max_version: ClusterVersion::NEWEST,
            log_sizes: LogSizes { snapshot_after_bytes: SNAPSHOT_AFTER_BYTES, retained_log_bytes: RETAINED_LOG_BYTES },
            compaction_due_runs: COMPACTION_DUE_RUNS,
        }
    }
}
