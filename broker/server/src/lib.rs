//! The broker: listeners, logins, links to queues, and the admin API.
//!
//! ```text
//! TCP, WebSocket ─▶ connection ─▶ publishing ─▶ directory (read) ─▶ group
//!                       │  ▲ consuming ◀──────────────────────────────┘
//!                attach │  │ notices
//!                       ▼  │
//! admin API, files ─▶ registry ─▶ topology group ─▶ directory (write)
//! ```
//!
//! Messages take the top row, a batch at a time. Whatever creates, deletes or attaches goes through the registry, one
//! change at a time.

mod access;
mod broker;
mod clients;
mod config;
mod connection;
mod declare;
mod destination;
mod directory;
mod evaluator;
mod http;
pub mod limits;
mod listen;
mod live;
mod refusal;
mod registry;
mod server;

pub use config::{Admission, Config};
pub use server::{Addresses, Handle, Server, ServerError};
