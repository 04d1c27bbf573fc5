//! The broker with no protocol in it.
//!
//! ```text
//! front end ─▶ Login ─▶ Session ─▶ Producer ─▶ routing table ─▶ batch ──▶ group
//!     ▲                    │       Consumer ◀─────────────────────────────┘
//!     └──── FrontEnd ──────┤       Transaction
//!                          └─▶ attach, detach, manage ─▶ registry
//! ```
//!
//! A front end decodes its protocol and calls a [`Session`], which answers through the [`FrontEnd`] trait. Messages are
//! stored in AMQP 1.0's encoding, so this crate uses that codec, and never the connection engine.

mod audit;
mod broker;

mod counters;
mod counts;
mod dead_letter_targets;
mod dead_letters;
mod declare;
mod evaluator;
mod front_end;
mod issuers;
mod labels;
pub mod limits;
mod live;
mod login;
mod login_limits;
mod manage;
mod memory;
mod missed;
mod own_readers;
mod pressure;
mod quota;
mod rate_limit;
mod session;
mod stream_live;
mod stream_view;

pub use audit::{AuditEntry, purge};
pub use broker::{Broker, BrokerSettings};
pub use counters::Counters;
pub use counts::Counts;
pub use dead_letter_targets::DeadLetterTargets;
pub use dead_letters::{forward_dead_letters, with_annotations};
pub use declare::declare;
pub use evaluator::{Evaluator, FilterThreads, Trial};
pub use front_end::{CommitRequest, Confirm, FrontEnd, Overruling, SendError};
pub use issuers::{Issuer, Issuers};
pub use labels::shortened;
pub use live::{QueuePages, client_id_of, is_temporary_topic, kind_of, live_reports, queue_view, queue_views};
pub use login::{Admitted, Credentials, Login, LoginStep, Methods, Origin, random_text};
pub use manage::Requester;
pub use memory::{Account, Allowance, Budgets, Memory, MemoryUse, Permission};
pub use own_readers::FoundReader;
pub use pressure::{no_room, watch_pressure};
pub use session::{
    Addressing, ConsumerOptions, Incoming, Joined, LinkEnd, Opening, Reading, Session, delivery_options_of, join,
    slot_of,
};
pub use stream_view::{reader_views, stream_view};
