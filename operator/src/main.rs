//! Moorline's Kubernetes operator.
//!
//! ```text
//!                            ┌─▶ workload ─────▶ StatefulSet, pods, certificates, Services, RoleBindings
//! watch ─▶ cache ─▶ worker ──┼─▶ credentials ──▶ Secrets
//!            (one per Broker)├─▶ topology ─────▶ the broker's admin API
//!                            └─▶ status ───────▶ conditions and Events
//! ```
//!
//! A worker compares all that its Broker should have with all that it has, so the order of events does not matter, and
//! no Broker waits for another.

mod admin;
mod alarms;
mod bounds;
mod cache;
mod certificates;
mod commands;
mod conditions;
mod context;
mod credentials;
mod election;
mod events;
mod metrics;
mod names;
mod probes;
mod release;
mod secrets;
mod spec_budget;
mod status;
mod topology;
mod tracked;
mod watch;
mod worker;
mod workload;

use std::process::ExitCode;

use clap::Parser;
use moorline_admin_client::logs::LogFormat;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let commands::Arguments { log_format, command } = commands::Arguments::parse();
    log_format.init("info", true);
    if let LogFormat::Json = log_format {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
    let Err(error) = command.run().await else { return ExitCode::SUCCESS };
    log_format.report_fatal(format_args!("{error:#}"), || eprintln!("Error: {error:?}"));
    ExitCode::FAILURE
}
