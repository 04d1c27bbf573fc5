//! A group's queues, without I/O or a clock.
//!
//! ```text
//! Request ─▶ Relay ─▶ Dispatcher ─▶ Proposal ─▶ (Raft) ─▶ GroupState ─▶ Effect ─▶ Dispatcher ─▶ Relay ─▶ Event
//!      client's pod   leader only                         every member
//! ```
//!
//! [`GroupState`] is what the log replicates: which messages each queue has, and what has happened to them. It names
//! bodies by log entry and ordinal, and never reads them. The [`Dispatcher`] knows the consumers, their credit and what
//! they hold, and is built afresh by each leader. A stream's [`Relay`] remembers what the next leader has to be told.

mod amount;
mod backlog;
mod command;
mod dispatch;
mod effect;
mod figures;
mod letters;
pub mod limits;
mod moves;
mod packed;
mod protocol;
mod queue;
mod ranges;
mod relay;
mod resume;
mod schedule;
mod settings;
mod state;
mod stock;
#[cfg(test)]
mod tests;

pub use command::{Command, Commit, Head, Requeue, Route, Seq, Settlement, StreamId, Terms};
pub use dispatch::{Dispatcher, Proposal, Urgency};
pub use effect::{Effect, Refusal, Refused};
pub use figures::{Depth, Figures, Totals};
pub use letters::{Letter, LetterSource, Letters, Provenance, Reason};
pub use moves::{MoveId, MoveStep, UnfinishedMove};
pub use protocol::{Acknowledgement, Batch, ConsumerId, Delivery, Event, Purpose, Reading, Request, Transaction};
pub use queue::{Listed, Listing};
pub use relay::Relay;
pub use resume::{Resume, Standing};
pub use settings::{DeadLettering, QueueSettings};
pub use state::GroupState;
pub use stock::{Cursor, Holding, Lot, Series, Shelf, Stretch};

/// Keeps a stored field out of the log while it is not in use.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
