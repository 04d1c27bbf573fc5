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
mod backup;
mod broker;
mod clients;
mod config;
mod connection;
mod coordination;
mod dead_letters;
mod declare;
mod destination;
mod directory;
mod evaluator;
mod explain;
#[cfg(test)]
#[path = "../../../fuzz/src/lib.rs"]
mod fuzzing;
mod http;
pub mod limits;
mod listen;
mod listeners;
mod live;
mod login;
mod management;
mod memory;
mod messages;
mod peers;
mod quota;
mod refusal;
mod registry;
mod route;
mod server;
mod tls;

pub use config::{Admission, Config, TlsFiles};
pub use listeners::Addresses;
pub use memory::Budgets;
pub use server::{Handle, Server, ServerError};
