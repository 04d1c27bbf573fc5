//! The AMQP 1.0 front end.
//!
//! ```text
//! socket ◀─▶ Transport ◀─▶ engine ─▶ connection ─▶ Session
//!                             ▲                       │
//!                             └──────── Peer ◀────────┘
//! ```
//!
//! What particular clients do or expect is in `compat`, and reaches no crate below this one.

mod attach;
mod compat;
mod connection;
mod handshake;
pub mod limits;
mod management;
mod node_properties;
mod outcome;
mod peer;
mod unsubscribing;

pub use attach::version1_attach;
pub use handshake::serve;

type Transport = moorline_transport::Transport<moorline_amqp::Connection>;
