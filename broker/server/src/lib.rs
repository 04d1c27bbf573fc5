//! Puts a broker together from its [`Config`]: the ports, the log, the node, the core and its front ends.

mod config;
mod error;
mod front_ends;
#[cfg(test)]
#[path = "../../../fuzz/src/lib.rs"]
mod fuzzing;
mod issuer_keys;
pub mod limits;
mod listeners;
mod server;

pub use config::{Admission, Config};
pub use error::ServerError;
pub use front_ends::serve_client;
pub use listeners::Addresses;
pub use moorline_core::Budgets;
pub use moorline_net::TlsFiles;
pub use server::{Handle, Server};
