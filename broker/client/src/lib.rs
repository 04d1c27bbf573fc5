//! The commands that talk to a broker, or work on manifests.
//!
//! ```text
//! flags ─▶ Target ─▶ Endpoint: TCP, or a port-forward; TLS ─┬─▶ Admin ─▶ command ─▶ output, progress ─▶ Exit
//!                                                           └─▶ AMQP ──────┘
//! ```

mod admin;
mod backlog;
mod backup;
mod browse;
mod exit;
mod limits;
mod manifests;
mod messaging;
mod named;
pub mod output;
pub mod progress;
mod stdout;
mod target;
mod words;

use clap::Subcommand;

pub use self::admin::Admin;
pub use self::exit::{EXIT_CODES, Exit, run};
pub use self::output::{Format, Table};
pub use self::target::{Target, with_command_first};

#[derive(Subcommand)]
pub enum Command {
    /// Send messages, from arguments, a file or standard input
    Send(messaging::Send),
    /// Consume messages, and write them to standard output
    Receive(messaging::Receive),
    /// List queues, streams, topics, subscriptions, connections or members
    #[command(visible_alias = "get")]
    List(browse::List),
    /// Show one of those in full, and why messages wait in it
    Describe(browse::Describe),
    /// Show the messages of a queue, a stream or a subscription, and leave them as they are
    Peek(backlog::Peek),
    /// Move dead letters back to the queue or subscription where they died
    Redrive(backlog::Redrive),
    /// Copy a stream's messages into a queue or a durable subscription, each exactly once
    Replay(backlog::Replay),
    /// Move a stream's named reader back or forwards
    Rewind(backlog::Rewind),
    /// Destroy the messages of a queue or a subscription, but for those that consumers hold
    Purge(backlog::Purge),
    /// Delete something that is retained, or that a client made
    Delete(backlog::Delete),
    /// Say which queues a message would reach, and why the others would not get it
    Explain(backlog::Explain),
    /// Write the topology and durable messages of a broker, or of one namespace, to a file, without consuming them
    Backup(backup::Backup),
    /// Add a backup, or one namespace or queue of it, to a broker, leaving what it has as it is
    Restore(backup::Restore),
    /// Check manifests, without a broker
    Validate(manifests::Validate),
    /// Write the live topology as manifests
    Export(manifests::Export),
    /// Turn a RabbitMQ definitions file into manifests
    Import(manifests::Import),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Send(command) => command.run().await,
            Self::Receive(command) => command.run().await,
            Self::List(command) => command.run().await,
            Self::Describe(command) => command.run().await,
            Self::Peek(command) => command.run().await,
            Self::Redrive(command) => command.run().await,
            Self::Replay(command) => command.run().await,
            Self::Rewind(command) => command.run().await,
            Self::Purge(command) => command.run().await,
            Self::Delete(command) => command.run().await,
            Self::Explain(command) => command.run().await,
            Self::Backup(command) => command.run().await,
            Self::Restore(command) => command.run().await,
            Self::Validate(command) => command.run(),
            Self::Export(command) => command.run().await,
            Self::Import(command) => command.run(),
        }
    }
}
