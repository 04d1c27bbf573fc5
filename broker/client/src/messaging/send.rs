//! `moorline send`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fe2o3_amqp::Sender;
use fe2o3_amqp::link::SendError;
use fe2o3_amqp::types::definitions::ErrorCondition;
use fe2o3_amqp::types::messaging::{Outcome, Rejected};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use moorline_amqp::Value;
use moorline_model::extensions::CREATED_QUEUE;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::input::{Bodies, read_lines, read_whole};
use super::{AmqpClient, ErrorContext, Fields, interruption, note_if_created, refusal};
use crate::limits::{READ_AHEAD_MESSAGES, UNCONFIRMED_BYTES, UNCONFIRMED_MESSAGES};
use crate::progress::{self, ProgressBar};
use crate::target::Login;
use crate::words::{messages, parse_duration};
use crate::{Exit, Format, Target, output};

#[derive(Args)]
pub struct Send {
    /// A queue, or a topic as topic://orders/eu
    address: String,

    /// One message for each. With none, all of standard input is one message
    #[arg(value_name = "BODY")]
    bodies: Vec<OsString>,

    /// Read a file in place of standard input
    #[arg(short, long, conflicts_with = "bodies")]
    file: Option<PathBuf>,

    /// Send each line as a message
    #[arg(short, long, conflicts_with = "bodies")]
    lines: bool,

    /// Send each message this many times
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,

    /// How long to wait for the broker to take or confirm the next message
    #[arg(short, long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fields: Fields,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    target: Target,
}

/// With the size of its message's body.
type Confirmation = BoxFuture<'static, (Result<Outcome, SendError>, usize)>;

#[derive(Default, Serialize)]
struct Counts {
    accepted: u64,
    refused: u64,
    /// These may or may not have been stored.
    unconfirmed: u64,
}

impl Send {
    pub async fn run(mut self) -> anyhow::Result<()> {
        let (bodies, total) = self.bodies()?;
        let mut client = AmqpClient::open(&self.target, &self.login, None).await?;
        let link = Sender::builder().name("send").target(self.address.as_str()).add_desired_capabilities(CREATED_QUEUE);
        let mut sender = client.errors.hear(link.attach(&mut client.session)).await?;
        sender.properties(|link| note_if_created(link, &self.address));
        let (mut counts, interrupted) = (Counts::default(), interruption()?);
        // A bar would draw over what is being typed.
        let is_typed = total.is_none() && self.file.is_none() && std::io::stdin().is_terminal();
        let bar = if is_typed { ProgressBar::hidden() } else { progress::count("Sent", total) };
        let outcome = tokio::select! {
            outcome = self.transfer(bodies, &mut sender, &client.errors, &mut counts, &bar) => outcome,
            interrupted = interrupted => Err(interrupted),
        };
        drop(bar);
        if outcome.is_ok() {
            let _ = client.errors.hear(sender.close()).await;
            client.close().await;
        }
        let shown = self.format.show(&counts, || match (counts.refused, counts.unconfirmed) {
            (0, 0) => output::line(format!("Sent {}.", messages(counts.accepted))),
            (refused, unconfirmed) => output::line(format!(
                "Sent {}. Refused: {refused}. Unconfirmed: {unconfirmed}.",
                messages(counts.accepted)
            )),
        });
        outcome.and(shown)
    }

    /// With their number, where that is known.
    fn bodies(&mut self) -> anyhow::Result<(Bodies, Option<u64>)> {
        let path = self.file.clone().unwrap_or_else(|| "-".into());
        if self.bodies.is_empty() && self.file.is_none() && std::io::stdin().is_terminal() {
            output::note(format!("Type the message{}, and end with Ctrl-D.", if self.lines { "s" } else { "" }));
        }
        if self.lines {
            return Ok((read_lines(&path)?, None));
        }
        let mut bodies: Vec<_> = self.bodies.drain(..).map(OsString::into_vec).collect();
        if bodies.is_empty() {
            bodies.push(read_whole(&path)?);
        }
        let total = bodies.len() as u64 * u64::from(self.count);
        Ok((Box::new(bodies.into_iter().map(Ok)), Some(total)))
    }

    /// Sends nothing more after the first failure, but hears the outcomes of what is under way.
    async fn transfer(
        &self,
        bodies: Bodies,
        sender: &mut Sender,
        errors: &ErrorContext,
        counts: &mut Counts,
        bar: &ProgressBar,
    ) -> anyhow::Result<()> {
        let (mut input, mut under_way) = (read_ahead(bodies, self.count), FuturesOrdered::<Confirmation>::new());
        let (mut failure, mut has_input, mut bytes) = (None::<anyhow::Error>, true, 0_usize);
        let late = |what| Exit::Unavailable.because(format!("in {:?}, {} has {what}", self.timeout, errors.place));
        loop {
            let has_room = under_way.len() < UNCONFIRMED_MESSAGES && bytes < UNCONFIRMED_BYTES;
            let body: Vec<u8> = tokio::select! {
                biased;
                answer = timeout(self.timeout, under_way.next()), if !under_way.is_empty() => {
                    let Ok(Some((outcome, size))) = answer else {
                        return Err(failure.unwrap_or_else(|| late("confirmed nothing")));
                    };
                    bytes -= size;
                    failure = failure.or(record_outcome(outcome, errors, counts).err());
                    bar.set_position(counts.accepted);
                    continue;
                }
                body = input.recv(), if has_input && has_room && failure.is_none() => match body {
                    Some(Ok(body)) => body,
                    end => {
                        (has_input, failure) = (false, end.and_then(Result::err));
                        continue;
                    }
                },
                else => return failure.map_or(Ok(()), Err),
            };
            let size = body.len();
            match timeout(self.timeout, sender.send_batchable(self.fields.message(body))).await {
                Ok(Ok(outcome)) => {
                    (counts.unconfirmed, bytes) = (counts.unconfirmed + 1, bytes + size);
                    under_way.push_back(outcome.map(move |outcome| (outcome, size)).boxed());
                }
                Ok(Err(error)) => failure = Some(unsent(error, errors)),
                Err(_) => failure = Some(late("taken nothing: the queue may be paused, or a disk full")),
            }
        }
    }
}

/// On a thread of its own, since standard input may be silent while outcomes arrive.
fn read_ahead(bodies: Bodies, count: u32) -> mpsc::Receiver<anyhow::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD_MESSAGES);
    std::thread::spawn(move || {
        for body in bodies {
            match body {
                Ok(body) => {
                    std::iter::repeat_n(body, count as usize).try_for_each(|it| sender.blocking_send(Ok(it)))?
                }
                Err(error) => return sender.blocking_send(Err(error)),
            }
        }
        Ok(())
    });
    receiver
}

fn record_outcome(
    outcome: Result<Outcome, SendError>,
    errors: &ErrorContext,
    counts: &mut Counts,
) -> anyhow::Result<()> {
    let outcome = outcome.map_err(|error| errors.explain(error))?;
    counts.unconfirmed -= 1;
    if outcome.is_accepted() {
        counts.accepted += 1;
        return Ok(());
    }
    counts.refused += 1;
    let number = counts.accepted + counts.refused;
    let error = match outcome {
        Outcome::Rejected(Rejected { error: Some(error) }) => {
            refusal(&symbol_of(&error.condition), &error.description.unwrap_or_default())
        }
        Outcome::Released(_) => Exit::Refused.because("it reached no queue"),
        _ => Exit::Refused.because("the broker gave no reason"),
    };
    Err(error.context(format!("message {number} was refused")))
}

fn unsent(error: SendError, errors: &ErrorContext) -> anyhow::Error {
    match error {
        SendError::MessageSizeExceeded(sizes) => Exit::Refused
            .because(format!("a message has {} bytes, and the broker takes at most {}", sizes.size, sizes.max_size)),
        error => errors.explain(error),
    }
}

fn symbol_of(condition: &ErrorCondition) -> String {
    let encoded = serde_amqp::to_vec(condition).unwrap_or_default();
    Value::split(&encoded).and_then(|(value, _)| value.as_text()).unwrap_or_default().to_owned()
}
