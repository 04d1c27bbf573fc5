//! `moorline list` and `moorline describe`.

mod connections;
mod keys;
mod members;
mod queues;
mod streams;
mod topics;

use clap::{Args, Subcommand, ValueEnum};
use moorline_admin_client::with_query;
use moorline_model::admin::QueueKind;

pub(crate) use self::members::print_alarms;
use crate::named::{ADDRESSED, Named};
use crate::{Admin, Format, Table, Target, output};

#[derive(Args)]
pub struct List {
    kind: Kind,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    #[value(alias = "queue")]
    Queues,
    #[value(alias = "stream")]
    Streams,
    #[value(alias = "topic")]
    Topics,
    #[value(alias = "subscription")]
    Subscriptions,
    #[value(alias = "connection")]
    Connections,
    #[value(alias = "member")]
    Members,
}

#[derive(Args)]
pub struct Describe {
    #[command(subcommand)]
    subject: Subject,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Subject {
    /// A queue: its settings, its clients, and why messages wait in it
    Queue(Named),
    /// A stream: its offsets, its retention, and its readers with their lag
    Stream(Named),
    /// A subscription as a queue is shown, and its client's connections
    Subscription(Named),
    /// Who subscribes and publishes to a topic
    Topic {
        /// A Topic's address, or any topic
        name: String,
    },
    /// A connection, its links, and its client's subscriptions
    Connection {
        /// As `list connections` shows it
        id: u64,
    },
    /// One of the broker's pods, and the groups that it holds
    Member {
        /// Its name, or its node number
        name: String,
    },
}

impl List {
    pub async fn run(self) -> anyhow::Result<()> {
        if matches!(self.kind, Kind::Members) {
            self.target.refuse_namespace("members serve every namespace")?;
        }
        let (admin, format) = (&self.target.admin().await?, self.format);
        match self.kind {
            Kind::Queues => queues::list(admin, format).await,
            Kind::Streams => streams::list(admin, format).await,
            Kind::Topics => topics::list(admin, format).await,
            Kind::Subscriptions => queues::list_subscriptions(admin, format).await,
            Kind::Connections => connections::list(admin, format).await,
            Kind::Members => members::list(admin, format).await,
        }
    }
}

impl Describe {
    pub async fn run(self) -> anyhow::Result<()> {
        if matches!(self.subject, Subject::Member { .. }) {
            self.target.refuse_namespace("members serve every namespace")?;
        }
        let (admin, format) = (&self.target.admin().await?, self.format);
        match self.subject {
            Subject::Queue(named) => queues::describe(admin, format, &named, ADDRESSED).await,
            Subject::Stream(named) => queues::describe(admin, format, &named, &[QueueKind::Stream]).await,
            Subject::Subscription(named) => queues::describe(admin, format, &named, &[QueueKind::Subscription]).await,
            Subject::Topic { name } => topics::describe(admin, format, &name).await,
            Subject::Connection { id } => connections::describe(admin, format, id).await,
            Subject::Member { name } => members::describe(admin, format, &name).await,
        }
    }
}

fn within(path: &str, namespace: Option<&str>) -> String {
    with_query(path, &[("namespace", namespace)])
}

/// A table with a row for each item, or a remark that there are none.
fn print_list<T>(admin: &Admin, what: &str, items: &[T], table: impl FnOnce(&[T]) -> Table) -> anyhow::Result<()> {
    if items.is_empty() {
        let scope = admin.namespace().map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default();
        output::note(format!("There are no {what}{scope}."));
        return Ok(());
    }
    table(items).print()
}

/// A part of a description, unless it is empty.
fn print_part<T>(heading: &str, items: &[T], table: impl FnOnce(&[T]) -> Table) -> anyhow::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    output::write(format!("\n{heading}:\n").as_bytes())?;
    table(items).print()
}
