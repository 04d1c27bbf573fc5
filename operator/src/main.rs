//! Moorline's Kubernetes operator.
//!
//! ```text
//!                            ┌─▶ workload ─────▶ StatefulSet, Services, RoleBindings
//! watch ─▶ cache ─▶ worker ──┼─▶ credentials ──▶ Secrets
//!            (one per Broker)├─▶ topology ─────▶ the broker's admin API
//!                            └─▶ status ───────▶ the Ready conditions
//! ```
//!
//! A worker compares all that its Broker should have with all that it has, so the order of events does not matter, and
//! no Broker waits for another.

mod admin;
mod bounds;
mod cache;
mod commands;
mod credentials;
mod names;
mod probes;
mod secrets;
mod status;
mod topology;
mod tracked;
mod watch;
mod worker;
mod workload;

use clap::Parser;
use tracing_subscriber::EnvFilter;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let command = commands::Command::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(false).init();
    command.run().await
}
