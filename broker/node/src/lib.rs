//! One pod: its Raft groups on one log, its routing table, and its part in coordinating the pods.
//!
//! ```text
//! Cluster::change ─▶ topology group ─▶ Update ─▶ routing table
//!                         │ Configure
//!                         ▼
//! GroupPipeline::send ───▶ data groups ─▶ Event
//!                         │
//!                        log
//! ```
//!
//! The memory group has the same queues, without Raft or a log.
//!
//! The `host` joins this pod to the others. A lone broker runs each group with one member, on the same path.

mod admission;
mod alarms;
mod audit;
mod batch_sender;
mod bursts;
mod cluster;
mod connections;
mod coordination;
mod dead_letters;
mod failure;
#[cfg(test)]
mod format_tests;
mod group;
pub mod history;
mod host;
pub mod limits;
mod local_table;
mod membership;
mod moves;
mod node;
mod peer_status;
mod pod_state;
mod protocol;
pub mod repair;
mod room;
mod sampling;
mod settings;
mod streams;
#[cfg(test)]
mod tests;

pub use audit::Audit;
pub use batch_sender::BatchSender;
pub use bursts::Bursts;
pub use cluster::Cluster;
pub use connections::{Client, Connections, Notice, StreamNotice};
pub use coordination::RegistrySettings;
pub use dead_letters::{DeadLetterRoute, DeadLetterRouter, DeadMessage};
pub use group::{BodyReader, Found, Group, GroupPipeline, ReadSnapshot};
pub use host::{CoordinatorTerm, open_log};
pub use moorline_replication::ClusterError;
pub use node::Node;
pub use protocol::Page;
pub use room::{Pressure, Room, Rooms, Shortage};
pub use sampling::{read_history, record_history};
pub use settings::Settings;
pub use streams::{StreamChunk, StreamSource};
