//! `moorline replay`.

use anyhow::Context;
use clap::{ArgGroup, Args};
use moorline_model::admin::{self, QueueKind, QueueRef, ReplayProgress, ReplayRequest, Replayed, StartingPoint};
use moorline_model::{Offset, QueueId, Start};
use tokio::time::{Instant, sleep};

use crate::limits::{REPLAY_RETRY, REPLAY_RETRY_FOR, REPLAY_STEP_MESSAGES};
use crate::named::{self, Named};
use crate::words::{counted, messages, time};
use crate::{Admin, Exit, Format, Target, output, progress};

const STEP: Option<u64> = Some(REPLAY_STEP_MESSAGES);

#[derive(Args)]
#[command(
    mut_arg("name", |name| name.value_name("STREAM").help("The stream's address")),
    group(ArgGroup::new("destination").required(true).args(["to", "to_id"])),
    group(ArgGroup::new("task").required(true).args(["since", "resume", "abandon"])),
)]
pub struct Replay {
    #[command(flatten)]
    named: Named,

    /// The queue or durable subscription that gets the copies, in the stream's namespace
    #[arg(long, value_name = "QUEUE")]
    to: Option<String>,

    /// The same, by its id
    #[arg(long, value_name = "ID")]
    to_id: Option<u64>,

    /// Where to start: first, an offset, a time such as 2027-01-04T09:30:00Z, or an age such as 2h
    #[arg(long, value_name = "POINT")]
    since: Option<StartingPoint>,

    /// Stop before this offset, time or age [default: the stream's end when the replay begins]
    #[arg(long, value_name = "POINT", conflicts_with_all = ["resume", "abandon"])]
    until: Option<StartingPoint>,

    /// Only the messages that this JMS selector matches
    #[arg(short, long, conflicts_with_all = ["resume", "abandon"])]
    selector: Option<String>,

    /// Count what would be copied, and copy nothing
    #[arg(long, conflicts_with_all = ["resume", "abandon"])]
    dry_run: bool,

    /// Finish the replay to this queue that was cut short. The broker knows its range and selector
    #[arg(long)]
    resume: bool,

    /// Give that replay up, so that another can begin. What it has copied stays
    #[arg(long)]
    abandon: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

/// One stream's replay route.
struct Steps<'a> {
    admin: &'a Admin,
    path: String,
}

impl Replay {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { named, to, to_id, since, until, selector, dry_run, resume: _, abandon, format, target } = self;
        let admin = target.admin().await?;
        let stream = named.find(&admin, Some(QueueKind::Stream)).await?;
        let to = match to {
            Some(to) => QueueRef::Address(to.strip_prefix("queue://").unwrap_or(&to).to_owned()),
            None => QueueRef::Id(QueueId(to_id.context("name the target with --to")?)),
        };
        let to_flag = match &to {
            QueueRef::Address(name) => format!("--to {}", shell_word(name)),
            QueueRef::Id(id) => format!("--to-id {id}"),
        };
        let command = format!("moorline replay {} -n {} {to_flag}", shell_word(&stream.name), stream.namespace);
        let steps = Steps { admin: &admin, path: named::path(&stream, "/replay") };

        let first = match since {
            Some(since) if dry_run => {
                let report = steps.count(to, since, until, selector).await?;
                return format.show(&report, || print_dry_run(&report, &command));
            }
            Some(since) => {
                let begun = steps.post(&ReplayRequest::Begin { to, since, until, selector }).await;
                let begun = begun.map_err(|error| match Exit::of(&error) {
                    Exit::Refused => {
                        Exit::Refused.because(format!("{error}:\n{command} --resume\n{command} --abandon"))
                    }
                    _ => error,
                })?;
                if !begun.replay.is_finished() {
                    output::note(format!("If this is cut short, finish it with: {command} --resume"));
                }
                begun
            }
            None if abandon => {
                let report = steps.post(&ReplayRequest::Abandon { to, id: None }).await?;
                let text = format!("Abandoned {}. {}", in_words(&report.replay), so_far(&report.replay));
                return format.show(&report, || output::line(text));
            }
            None => {
                let resumed = steps.post(&ReplayRequest::Resume { to, id: None, step: STEP }).await?;
                output::note(format!("This is {}. The counts are of all its runs.", in_words(&resumed.replay)));
                resumed
            }
        };
        let report = steps.finish(first, &command).await?;
        format.show(&report, || print(&report, false))?;
        match (&report.obstacle, report.replay.progress) {
            (Some(obstacle), ReplayProgress { next, .. }) => Err(Exit::Incomplete
                .because(format!("stopped at offset {next}: {obstacle}. Finish it with:\n{command} --resume"))),
            (None, ReplayProgress { missed: 0, .. }) => Ok(()),
            (None, _) => Err(Exit::Incomplete.because("the stream no longer had all that was asked for")),
        }
    }
}

impl Steps<'_> {
    async fn post(&self, asked: &ReplayRequest) -> anyhow::Result<Replayed> {
        self.admin.post(&self.path, asked).await
    }

    /// For a step that is safe to repeat. It waits out an election or a restart.
    async fn post_with_retries(&self, asked: &ReplayRequest) -> anyhow::Result<Replayed> {
        let since = Instant::now();
        loop {
            match self.post(asked).await {
                Err(error) if Exit::of(&error) == Exit::Unavailable && since.elapsed() < REPLAY_RETRY_FOR => {
                    sleep(REPLAY_RETRY).await;
                }
                answer => return answer,
            }
        }
    }

    async fn count(
        &self,
        to: QueueRef,
        since: StartingPoint,
        until: Option<StartingPoint>,
        selector: Option<String>,
    ) -> anyhow::Result<Replayed> {
        let asked =
            |to, since, until| ReplayRequest::DryRun { to, since, until, selector: selector.clone(), step: STEP };
        let at = |offset: Offset| StartingPoint::At(Start::Offset(offset));
        let mut all = self.post(&asked(to, since, until)).await?;
        let admin::Replay { start, end, .. } = all.replay;
        let bar = progress::count("Counting", Some(end - start));
        while !all.replay.is_finished() {
            let next = all.replay.progress.next;
            bar.set_position(next - start);
            let step = self.post_with_retries(&asked(QueueRef::Id(all.target), at(next), Some(at(end)))).await?;
            anyhow::ensure!(step.replay.progress.next > next, "the stream no longer reaches offset {next}");
            all.replay.progress.add(step.replay.progress);
            all.obstacle = all.obstacle.or(step.obstacle);
        }
        Ok(all)
    }

    /// Goes on until the replay is finished or meets an obstacle.
    async fn finish(&self, mut report: Replayed, command: &str) -> anyhow::Result<Replayed> {
        let admin::Replay { id, start, end, .. } = report.replay;
        let asked = ReplayRequest::Resume { to: QueueRef::Id(report.target), id: Some(id), step: STEP };
        let bar = progress::count("Replaying", Some(end - start));
        while !report.replay.is_finished() && report.obstacle.is_none() {
            let ReplayProgress { next, copied, .. } = report.replay.progress;
            bar.set_position(next - start);
            let step = self.post_with_retries(&asked).await.map_err(|error| {
                let stopped = match copied {
                    0 => format!("stopped: {error:#}"),
                    _ => format!("stopped after copying at least {}: {error:#}", messages(copied)),
                };
                match Exit::of(&error) {
                    Exit::NotFound => Exit::NotFound.because(stopped),
                    exit => exit.because(format!("{stopped}. Finish it with:\n{command} --resume")),
                }
            })?;
            report = Replayed { starts_late: report.starts_late, ..step };
        }
        Ok(report)
    }
}

fn print(report: &Replayed, dry_run: bool) -> anyhow::Result<()> {
    let Replayed { target_name, replay: admin::Replay { start, progress, .. }, .. } = report;
    let ReplayProgress { next, copied, bytes, expired, missed } = *progress;
    let (copy, leave) = if dry_run { ("Would copy", "Would leave") } else { ("Copied", "Left") };
    let (copies, bytes, among) = (messages(copied), counted(bytes, "byte"), offsets(*start, next));
    output::line(format!("{copy} {copies} ({bytes}) to {target_name:?}, of {among}."))?;
    if expired > 0 {
        output::line(format!("{leave} out {} whose absolute expiry time has passed.", messages(expired)))?;
    }
    if missed > 0 {
        output::line(format!("Retention dropped {} of this range before they were read.", messages(missed)))?;
    }
    if report.starts_late {
        output::line(format!("Retention has dropped all before offset {start}, which may include some of that time."))?;
    }
    Ok(())
}

fn print_dry_run(report: &Replayed, command: &str) -> anyhow::Result<()> {
    print(report, true)?;
    let (name, ReplayProgress { copied, bytes, .. }) = (&report.target_name, report.replay.progress);
    let too_many = report.room_messages.filter(|&room| room < copied).map(messages);
    let too_large = report.room_bytes.filter(|&room| room < bytes).map(|room| counted(room, "byte"));
    if let Some(room) = too_many.or(too_large) {
        output::line(format!("{name:?} has room for only {room} now, so the replay would stop when it is full."))?;
    }
    if let Some(obstacle) = &report.obstacle {
        output::line(format!("The replay would stop: {obstacle}."))?;
    }
    if let Some(earlier) = &report.unfinished {
        output::line(format!("First resume or abandon {}. {}", in_words(earlier), so_far(earlier)))?;
        output::line(format!("  {command} --resume"))?;
    }
    Ok(())
}

fn in_words(replay: &admin::Replay) -> String {
    let selector = replay.selector.as_ref().map(|text| format!(" with the selector {text:?}")).unwrap_or_default();
    format!(
        "the replay of {}{selector} that began at {}",
        offsets(replay.start, replay.end),
        time(replay.begun_unix_ms)
    )
}

fn so_far(replay: &admin::Replay) -> String {
    let ReplayProgress { next, copied, .. } = replay.progress;
    format!("It has copied {}, of {}.", messages(copied), offsets(replay.start, next))
}

fn offsets(start: Offset, end: Offset) -> String {
    match end.saturating_sub(start) {
        0 => "no offsets".to_owned(),
        1 => format!("offset {start}"),
        _ => format!("offsets {start} to {}", end - 1),
    }
}

/// A client chooses a name, and the user may paste it into a shell.
fn shell_word(text: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-/".contains(it);
    if text.chars().all(is_plain) { text.to_owned() } else { format!("'{}'", text.replace('\'', r#"'"'"'"#)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_a_suggested_command_stays_one_word() {
        assert_eq!(
            ["eu/orders.v1", "#DEAD", "a'; $(b)"].map(shell_word),
            ["eu/orders.v1", "'#DEAD'", r#"'a'"'"'; $(b)'"#]
        );
    }
}
