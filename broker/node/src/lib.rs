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
//! The `host` joins this pod to the others. A lone broker runs each group with one member, on the same path.

mod cluster;
mod dead_letters;
mod error;
mod group;
mod host;
pub mod limits;
mod moves;
mod peer;
mod raft;
pub mod repair;
mod runtime;
mod settings;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod topology;

pub use cluster::{Changed, Cluster};
pub use dead_letters::{Courier, DeadMessage, Fate};
pub use error::ClusterError;
pub use group::{Cut, Group, MEMORY_GROUP, Page, Stream, is_memory, memory_group, memory_home};
pub use host::{Reign, open_log};
pub use peer::{Channel, Network, Pipe, Receiver, Sender};
pub use runtime::unix_ms;
pub use settings::Settings;
pub use topology::{
    Creation, Declaration, Ending, Exchange, ExchangeBinding, ExchangeKind, Holder, Lifetime, Managed,
    PlacementCommand, Pod, QueueKey, QueueName, QueueRecord, SaltSeed, Source, TopicRecord, TopologyCommand, Update,
    queue_key,
};
