//! A group's queues, without I/O or a clock.
//!
//! ```text
//! Request ─▶ Relay ─▶ Dispatcher ─▶ Proposal ─▶ (Raft) ─▶ GroupState ─▶ Effect ─▶ Dispatcher ─▶ Relay ─▶ Event
//!      client's pod   leader only                         every member
//! ```
//!
//! [`GroupState`] is what the log replicates: which messages each queue has, and what has happened to them. It names
//! bodies by log entry and ordinal, and never reads them. The [`Dispatcher`] knows the consumers, their credit and what
//! they hold, and is built afresh by each leader. A pipeline's [`Relay`] remembers what the next leader has to be told.
//!
//! | Term | Meaning |
//! |---|---|
//! | pipeline | The ordered requests and events between one connection and one group |
//! | dispatch | The leader's assigning of a waiting message to a consumer |
//! | held | Dispatched to a consumer, and not yet settled |
//! | round | How often a message has been requeued |
//! | claim | A settlement together with the round that it applies to, which makes it safe to repeat |
//! | scan | Asking a filtered consumer which of some waiting messages it wants |
//! | excused | Of a failure: it raises the delivery count, but does not count against the delivery limit |
//! | ring | A queue that drops its oldest messages when it is full |
//! | letter, outbox | A dead letter, and where a queue keeps those until their target has them |
//! | key | A message's group key, last-value key or id. A *selector key* is another thing: see [`Consumption::key`] |
//! | tie | A group key's staying with one consumer |
//! | move | Taking messages from one queue to another, as a redrive does |
//! | replay | Copying a stream's messages into a queue |

mod amount;
mod backlog;
mod command;
mod counts;
mod dispatch;
mod effect;
mod export;
mod keys;
mod letters;
pub mod limits;
mod merger;
mod moves;
mod packed;
mod protocol;
mod queue;
mod ranges;
mod relay;
mod replays;
mod resume;
mod schedule;
mod seq_map;
mod seq_set;
mod settings;
mod state;
mod stats;
#[cfg(test)]
mod tests;
mod validity;

pub use backlog::Usage;
pub use command::{Ceiling, Command, Commit, DeliveryOptions, Head, PipelineId, Requeue, Route, Seq, Settlement};
pub use dispatch::{Admission, Candidate, Dispatcher, Proposal, Urgency};
pub use effect::{Effect, Refusal, Refused};
pub use export::{Cursor, ExportedRange, MessageRange, QueueSection, RestoreBatch, RestoreSource, SavedStream};
pub use keys::{KeyColumn, KeySettings, TieChange, key_bytes_of};
pub use letters::{Letter, LetterNumbers, LetterSource, Letters, Reason};
pub use moves::{MoveId, MoveStep, UnfinishedMove};
pub use protocol::{
    Acknowledgement, Batch, ConsumerId, Consumption, Delivery, Event, Purpose, Request, RoomNeed, RoomUse, Transaction,
};
pub use queue::{Listed, Listing};
pub use relay::Relay;
pub use replays::{ReplayChange, ReplayStep};
pub use resume::{Resume, Seniority};
pub use seq_map::SeqMap;
pub use settings::{DeadLettering, QueueSettings};
pub use state::GroupState;
pub use stats::{BlockingKey, Depth, Drops, QueueStats, Totals};

/// Keeps a stored field out of the log while it is not in use.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
