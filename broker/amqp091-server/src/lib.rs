//! The AMQP 0-9-1 front end.
//!
//! ```text
//! socket ◀─▶ Transport ◀─▶ engine ─▶ connection ─▶ publishing, consuming, settling ─▶ Session
//!                             ▲           └─────▶ topology ─▶ registry                  │
//!                             └───────────────────── Peer ◀─────────────────────────────┘
//! ```
//!
//! A channel is a scope. It has one producer link, whose messages each name their address, and a link for each consumer.

mod attaching;
mod channel;
mod connection;
mod consuming;
mod faults;
mod handshake;
mod limits;
mod links;
mod methods;
mod peer;
mod prefetch;
mod publishing;
mod settling;
mod streams;
mod topology;
mod transaction;
mod window;

pub use handshake::serve;

type Transport = moorline_transport::Transport<moorline_amqp091::Connection>;
