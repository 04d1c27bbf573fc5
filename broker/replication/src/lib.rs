//! Replicates a state machine with openraft on the shared log, and carries every exchange between pods.
//!
//! ```text
//! Member ─▶ openraft ─▶ LogStore ─▶ log
//!              │  └───▶ Machine, which the caller provides
//!              └─▶ Peers ─▶ Channel ─▶ Network
//! ```
//!
//! [`Peers`] knows none of its users: each names its own services, calls and answers.

mod error;
pub mod limits;
mod raft;
mod rpc;

pub use error::ClusterError;
pub use raft::{
    DesiredMembership, Encoder, LeaderReport, LogSizes, LogStore, Machine, Member, MemberCall, MemberReport, Payload,
    RaftAnswer, Term, decode, encode, has_entries, offline, receive_snapshot,
};
pub use rpc::{BatchReceiver, Channel, Hello, Network, Peers, Pipe, Receiver, Sender, send_batches};
