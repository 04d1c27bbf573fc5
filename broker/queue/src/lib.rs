//! A group's queues, without I/O or a clock.
//!
//! ```text
//! Request ─▶ Dispatcher ─▶ Proposal ─▶ (Raft) ─▶ GroupState::apply ─▶ Effect ─▶ Dispatcher ─▶ Event
//!            leader only                         every member
//! ```
//!
//! [`GroupState`] is what the log replicates: which messages each queue has, and what has happened to them. It names
//! bodies by log entry and ordinal, and never reads them. The [`Dispatcher`] knows the consumers, their credit and what
//! they hold, and is built afresh by each leader.

mod backlog;
mod command;
mod dispatch;
mod effect;
pub mod limits;
mod queue;
mod state;
#[cfg(test)]
mod tests;

pub use command::{Command, Head, QueueSettings, Requeue, Route, Seq, StreamId};
pub use dispatch::{ConsumerId, Delivery, Dispatcher, Event, Proposal, Reading, Request, Settlement, Totals, Urgency};
pub use effect::{Effect, Refusal, Refused};
pub use queue::Depth;
pub use state::GroupState;
