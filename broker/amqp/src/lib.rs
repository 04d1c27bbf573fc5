//! The server side of AMQP 1.0. It does no I/O and is told the time.
//!
//! ```text
//! socket ─▶ input ─▶ frame ─▶ connection ─▶ session ─▶ link ─▶ poll_event ─▶ application
//!                      │                                                         │
//!                    value ◀── message                        answers, send, settle, credit
//!                                                                                │
//! socket ◀─ output ◀─────────────────────────────────────────────────────────────┘
//! ```

mod config;
mod connection;
mod error;
mod event;
mod frame;
pub mod limits;
pub mod message;
mod terminus;
mod transaction;
mod value;

pub use config::{Config, Mechanism};
pub use connection::{Connection, ConnectionMemory, Input, Output, SharedBudget};
pub use error::{Error, condition};
pub use event::{Credentials, DetachCause, Event, LinkId, Outcome, RemoteOpen, SendError, SessionId};
pub use message::{Envelope, Sections, Stamp};
pub use terminus::{
    Attach, AttachReply, Durability, ExpiryPolicy, ReceiverSettleMode, Role, SenderSettleMode, Terminus,
};
pub use transaction::{Control, TransactionId};
pub use value::{Data, Descriptor, Encoded, Entries, Items, Value, code};
