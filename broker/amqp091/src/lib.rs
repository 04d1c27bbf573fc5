//! The server side of AMQP 0-9-1, as RabbitMQ speaks it. It does no I/O and is told the time.
//!
//! ```text
//! socket ─▶ input ─▶ frame ─▶ method ──────────────────▶ poll_event ─▶ application
//!                      └────▶ content ─▶ message::store ──▲                 │
//! socket ◀─ output ◀─ reply, or message::load ◀─────────────────────────────┘
//! ```

mod confirms;
mod connection;
mod fault;
pub mod limits;
pub mod message;
mod method;
mod reply;
mod table;
mod unacknowledged;
mod wire;

pub use confirms::Confirms;
pub use connection::{
    Config, Connection, Credentials, DIRECT_REPLY_TO, Delivery, Event, Hello, Mechanism, PUBLISH, Publish, Reason,
};
pub use fault::{Code, Fault, MethodId};
pub use method::{Acknowledgement, Binding, Consume, DeclareExchange, DeclareQueue, Method, Topology, Verdict};
pub use reply::Reply;
pub use table::{Entries, Field, Items, Table};
pub use unacknowledged::{Run, Unacknowledged};
pub use wire::PROTOCOL_HEADERS;
