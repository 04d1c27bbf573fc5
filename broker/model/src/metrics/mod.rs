//! The metrics of the broker and the operator, and their Prometheus format.

mod latencies;
mod page;

use serde::{Deserialize, Serialize};

pub use self::latencies::Latencies;
pub use self::page::{CONTENT_TYPE, Labels, MetricType, Page};

/// How many queues on a pod get series of their own by default, and the highest value that can be configured.
pub const DEFAULT_LABELLED_QUEUES: u32 = 1000;
pub const MAX_LABELLED_QUEUES: u32 = 10_000;

/// A queue's messages since its leader took over. The next leader starts from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueTotals {
    pub stored: u64,
    pub acknowledged: u64,
    /// Counted as they come back from a consumer, to be delivered again.
    pub redelivered: u64,
    pub dead_lettered: u64,
}
