//! HTTP: probes, metrics, the admin API, the console, backups, and the upgrade to AMQP over WebSocket.

mod access;
mod backup;
mod explain;
mod http;
pub mod limits;
mod messages;
mod names;
mod readers;
mod send;

pub use http::{Readiness, Tokens, serve_admin, serve_websocket};
