//! Runs one state machine under openraft, on the shared log.

mod election;
mod format;
mod housekeeping;
mod log_store;
mod machine;
mod member;
mod membership;
mod network;
pub mod offline;
mod receiving;
mod reversion;
mod room;
#[cfg(feature = "simulation")]
mod seeded;
#[cfg(test)]
mod tests;
mod transfer;
mod wire;

use std::fmt;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use moorline_model::Bodies;
use moorline_model::admin::Refusal;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub use self::format::{decode, encode};
pub use self::log_store::LogStore;
use self::machine::Staged;
pub use self::machine::{Encoder, Machine};
pub use self::member::{LogSizes, Member, Term, has_entries};
pub use self::membership::{DesiredMembership, LeaderReport, MemberReport};
pub use self::receiving::receive_snapshot;
use self::reversion::Reversions;
use self::room::RoomState;
pub use self::wire::{MemberCall, RaftAnswer};

#[cfg(not(feature = "simulation"))]
openraft::declare_raft_types!(pub Types: D = Payload, R = Vec<Refusal>);
#[cfg(feature = "simulation")]
openraft::declare_raft_types!(pub Types: D = Payload, R = Vec<Refusal>, AsyncRuntime = seeded::SeededRuntime);

/// A machine's encoded commands, and the bodies that they name.
#[derive(Clone, Debug, Default)]
pub struct Payload {
    pub commands: Bytes,
    pub batches: Vec<Bodies>,
}

impl Payload {
    /// Stands for the entries up to its own, which are still to be read from the log.
    const UNREAD: Self = Self { commands: Bytes::new(), batches: Vec::new() };

    /// Real commands begin with their version.
    fn is_unread(&self) -> bool {
        self.commands.is_empty()
    }

    fn bytes(&self) -> u64 {
        (self.commands.len() + self.batches.iter().map(|batch| batch.data().len()).sum::<usize>()) as u64
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes())
    }
}

/// What a member's state machine, its housekeeping and its transfers share.
#[derive(Default)]
struct Progress {
    /// How many entries are applied.
    applied: watch::Sender<u64>,
    /// Applied since the last snapshot was taken.
    log_bytes: AtomicU64,
    snapshot_bytes: AtomicU64,
    snapshot_after_bytes: u64,
    snapshot_due: Notify,
    /// How many entries the snapshot covers that was last transferred to the log.
    saved: Mutex<u64>,
    staged: Mutex<Option<Staged>>,
    /// A member is being sent the snapshot, or is catching up from it.
    held_until: Mutex<Option<Instant>>,
    reversions: Reversions,
    room: RoomState,
}
