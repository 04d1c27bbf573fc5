//! `moorline explain`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use moorline_model::admin::{self, EXPLAIN_PATH, Explanation, Miss, PassedOn};

use crate::browse::print_alarms;
use crate::limits::UNRELATED_QUEUES_SHOWN;
use crate::messaging::{Fields, read_whole};
use crate::{Exit, Format, Table, Target, output};

#[derive(Args)]
pub struct Explain {
    /// Where the message would be sent, such as orders or topic://orders/eu
    address: String,

    /// Its body, which only XPath filters and size limits look at
    body: Option<OsString>,

    /// Take the body from a file, or with - from standard input
    #[arg(short, long, conflicts_with = "body")]
    file: Option<PathBuf>,

    /// Check the rights of this ClientProfile too
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,

    /// List every queue, however many have nothing to do with the message
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fields: Fields,
    #[command(flatten)]
    target: Target,
}

impl Explain {
    pub async fn run(self) -> anyhow::Result<()> {
        self.target.refuse_all_namespaces("a message is sent in one namespace")?;
        let body = match &self.file {
            Some(file) => read_whole(file)?,
            None => self.body.unwrap_or_default().into_vec(),
        };
        let message = Some(STANDARD.encode(self.fields.encode(body)?));
        let admin = self.target.admin().await?;
        let (namespace, address, profile) = (admin.namespace().map(str::to_owned), self.address, self.profile);
        let question = admin::Explain::<()> { namespace, address, profile, message, ..Default::default() };
        let explanation: Explanation = admin.post(EXPLAIN_PATH, &question).await?;
        self.format.show(&explanation, || print(&explanation, self.all))?;
        match explanation.refusal {
            Some(refusal) => Err(Exit::Refused.because(format!("the sender would be refused: {refusal}"))),
            None if explanation.creates_queue => {
                Err(Exit::NotFound.because("no queue has that address, so sending would make one"))
            }
            None if explanation.reached.is_empty() => Err(Exit::NotFound.because("the message would reach no queue")),
            None if explanation.missed.iter().any(|it| {
                matches!(it.reason, Some(Miss::Quota | Miss::HeldBack | Miss::Full | Miss::TooLarge | Miss::Paused))
            }) =>
            {
                Err(Exit::Incomplete
                    .because("the sender would be confirmed, but some subscribers could miss the message"))
            }
            None => Ok(()),
        }
    }
}

fn print(
    Explanation { namespace, topic, passed_on, missing_alternates, reached, missed, alarms, .. }: &Explanation,
    all: bool,
) -> anyhow::Result<()> {
    if let Some(topic) = topic {
        output::line(format!("It would be published to the topic {topic:?} in the namespace {namespace}."))?;
    }
    for PassedOn { from, to, alternate } in passed_on {
        let how = if *alternate { "is its alternate" } else { "subscribes to it" };
        output::line(format!("From {from:?} it would go on to the Topic {to:?}, which {how}."))?;
    }
    for alternate in missing_alternates {
        let why = "is missing, or the ClientProfile that named it may not publish there";
        output::line(format!("It would go on to the alternate {alternate:?}, but that {why}."))?;
    }
    let near = missed.partition_point(|verdict| verdict.reason < Some(Miss::OtherTopic));
    let shown = if all { missed.len() } else { missed.len().min(near + UNRELATED_QUEUES_SHOWN) };
    let mut table = Table::new(&["REACHED", "NAMESPACE", "NAME", "KIND", "WHY"]);
    for verdict in reached.iter().chain(&missed[..shown]) {
        let answer = if verdict.reason.is_none() { "yes" } else { "no" };
        table.row(&[&answer, &verdict.namespace, &verdict.name, &verdict.kind.as_str(), &verdict.why]);
    }
    if reached.len() + shown > 0 {
        table.print()?;
    }
    if shown < missed.len() {
        output::note(format!("{} more have nothing to do with it. --all lists them.", missed.len() - shown));
    }
    print_alarms(alarms)
}
