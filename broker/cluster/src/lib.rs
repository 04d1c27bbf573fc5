//! A pod's Raft groups, all on one log.
//!
//! ```text
//! Cluster::change ─▶ topology group ─▶ Update (for the routing table)
//!                         │ Configure
//!                         ▼
//! Stream::send ───▶ data groups ─▶ Event          the memory group: the same queues, without Raft or a log
//!                         │
//!                        log
//! ```
//!
//! A lone broker runs each group with one member, on the path that more members would use.

mod cluster;
mod error;
mod group;
pub mod limits;
mod raft;
#[cfg(test)]
mod tests;
mod topology;

pub use cluster::{Changed, Cluster};
pub use error::ClusterError;
pub use group::{Group, MEMORY_GROUP, Stream, unix_ms};
pub use topology::{
    Creation, Declaration, Ending, Holder, Lifetime, QueueKey, QueueName, QueueRecord, Source, TopicRecord,
    TopologyCommand, Update,
};
