//! Knows every connection and link of the cluster, and creates and ends the queues that they ask for.
//!
//! ```text
//!  any pod                                  the coordinator
//!  PodClient ── registration, calls ──────▶ Registry::handle ─▶ Work: change the topology, or measure queues
//!      ▲                                       │      ▲                          │
//!      └── table updates, answers, leases ─────┘      └────────── Done ◀─────────┘
//! ```
//!
//! Nothing here does I/O or reads a clock. `docs/architecture.md` states the invariants of the lease protocol.

mod attach_request;
mod call;
mod decide;
mod declare;
mod definition;
mod effect;
mod equivalence;
mod holdings;
mod ledger;
pub mod limits;
mod locks;
mod pod_client;
mod pods;
mod protocol;
mod quota;
mod registration;
mod registry;
mod rescue;
mod state;
mod step;
#[cfg(test)]
mod tests;

pub use attach_request::{
    Addressed, AttachRequest, Attached, Created, Found, Grant, IfMissing, Purpose, QueueOptions, StreamHints,
    SubscriptionKind, SubscriptionRequest, Target, Version1Attach,
};
pub use call::{
    Call, CatchUp, Change, CountConsumers, CountLink, CreateOnPublish, Declare, Delete, EncodedAttach, EndScope, Join,
    Leave, ListClients, ListLinks, MakeDeadMessageQueue, Manage, Management, Release, Resize,
};
pub use declare::{commands_for, refuse_excess};
pub use definition::{QueueDefinition, QueueProperties};
pub use effect::{Depths, Done, Effect, Input, Now, TaskId, Work};
pub use equivalence::{Detail, Difference, EXCLUSIVE, exchange_difference, queue_difference};
pub use holdings::{Anchor, Claim, Sharing};
pub use pod_client::PodClient;
pub use protocol::{
    Absence, ChannelId, ClientCommand, Kind, Registration, TableUpdate, ToCoordinator, ToPod, decode, encode,
};
pub use quota::{IN_EXCLUSIVE_USE, OWNER_IS_MISSING};
pub use registry::{Registry, Start};
