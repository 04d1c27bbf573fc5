//! `moorline purge` and `moorline delete`.

use clap::{Args, Subcommand};
use moorline_admin_client::{encode, with_query};
use moorline_model::admin::{QueueKind, QueueView, TOPICS_PATH, TopicView};
use serde_json::json;

use super::readers::DeleteReader;
use crate::named::{self, Named};
use crate::words::{counted, joined, messages};
use crate::{Admin, Exit, Format, Target, output};

#[derive(Args)]
pub struct Purge {
    #[command(flatten)]
    named: Named,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct Delete {
    #[command(subcommand)]
    subject: Subject,
    /// Do not ask first
    #[arg(short, long, global = true)]
    yes: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Subject {
    /// A queue, with its messages
    Queue(Named),
    /// A stream, with its messages and its named readers
    Stream(Named),
    /// A stream's named reader. A link that has it is ended
    Reader(DeleteReader),
    /// A subscription, with its messages
    Subscription(Named),
    /// A Topic, or an exchange
    Topic { address: String },
}

impl Purge {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.target.admin().await?;
        let before = self.named.find(&admin, None).await?;
        let (title, doomed) = (named::title(&before), with_letters(before.ready() + before.delayed, &before));
        // The broker refuses a stream, and says what to do instead.
        let needs_no_answer = self.yes || before.kind == QueueKind::Stream;
        output::confirm(format!("Destroy {doomed} in {title}, on {}?", admin.place()), needs_no_answer)?;
        let after: QueueView = admin.delete(&named::path(&before, "/messages")).await?;
        self.format.show(&after, || match after.live.messages {
            0 => output::line(format!("Purged {title}, which had {doomed}.")),
            left => output::line(format!("Purged {title}, which had {doomed}. Held by consumers, or new: {left}.")),
        })
    }
}

impl Delete {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.target.admin().await?;
        let (named, kind) = match &self.subject {
            Subject::Queue(named) => (named, QueueKind::Queue),
            Subject::Stream(named) => (named, QueueKind::Stream),
            Subject::Reader(reader) => return reader.run(&admin, self.format, self.yes).await,
            Subject::Subscription(named) => (named, QueueKind::Subscription),
            Subject::Topic { address } => return self.delete_topic(&admin, address).await,
        };
        let node = named.find(&admin, Some(kind)).await?;
        let (title, doomed) = (named::title(&node), with_letters(node.live.messages, &node));
        refuse_if_declared(node.declared, &title)?;
        output::confirm(format!("Delete {title} with its {doomed}, on {}?", admin.place()), self.yes)?;
        admin.delete::<()>(&named::path(&node, "")).await?;
        self.format.show(&json!({"deleted": node}), || output::line(format!("Deleted {title} with its {doomed}.")))
    }

    async fn delete_topic(&self, admin: &Admin, address: &str) -> anyhow::Result<()> {
        let mut topics: Vec<TopicView> =
            admin.get(&with_query(TOPICS_PATH, &[("namespace", admin.namespace())])).await?;
        topics.retain(|topic| topic.address == address);
        let topic = match &topics[..] {
            [topic] => topic,
            [] => return Err(Exit::NotFound.because(format!("no Topic has the address {address:?}"))),
            _ => {
                let namespaces = joined(topics.iter().map(|topic| &topic.namespace));
                return Err(Exit::Usage.because(format!("several namespaces have it; choose with -n: {namespaces}")));
            }
        };
        let title = format!("the Topic {address:?} in the namespace {}", topic.namespace);
        refuse_if_declared(topic.declared, &title)?;
        output::confirm(format!("Delete {title}, on {}?", admin.place()), self.yes)?;
        admin.delete::<()>(&format!("{TOPICS_PATH}/{}/{}", encode(&topic.namespace), encode(address))).await?;
        self.format.show(&json!({"deleted": topic}), || output::line(format!("Deleted {title}.")))
    }
}

fn with_letters(count: u64, queue: &QueueView) -> String {
    match queue.live.dead_letters {
        0 => messages(count),
        letters => format!("{} and {}", messages(count), counted(letters, "waiting dead letter")),
    }
}

/// The broker would refuse too, but only after the user had been asked.
fn refuse_if_declared(declared: bool, title: &str) -> anyhow::Result<()> {
    match declared {
        true => Err(Exit::Refused.because(format!("a resource declares {title}; remove the resource instead"))),
        false => Ok(()),
    }
}
