//! `moorline redrive`.

use anyhow::Context;
use clap::Args;
use moorline_model::QueueId;
use moorline_model::admin::{self, QueueRef, Redriven, SkipReason, Skipped};

use crate::limits::REDRIVE_STEP_MESSAGES;
use crate::named::{self, Named};
use crate::words::messages;
use crate::{Exit, Format, Target, output, progress};

#[derive(Args)]
pub struct Redrive {
    #[command(flatten)]
    named: Named,

    /// Only the messages that this JMS selector matches
    #[arg(short, long)]
    selector: Option<String>,

    /// Only those that last died in this queue or subscription
    #[arg(long, value_name = "NAME")]
    from: Option<String>,

    /// Only those that last died for this reason
    #[arg(long, value_parser = ["rejected", "delivery_limit", "expired", "maxlen"])]
    reason: Option<String>,

    /// The most messages to move
    #[arg(short = 'c', long, alias = "count", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,

    /// Move them to this queue instead, dead letters or not
    #[arg(long, value_name = "QUEUE")]
    to: Option<String>,

    /// The same, for the queue or subscription with this id
    #[arg(long, value_name = "ID", conflicts_with = "to")]
    to_id: Option<u64>,

    /// Say where they would go, and move none
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Redrive {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { named, selector, from, reason, limit, to, to_id, dry_run, format, target } = self;
        let admin = target.admin().await?;
        let source = named.find(&admin, None).await?;
        let to = to.map(|to| QueueRef::Address(to.strip_prefix("queue://").unwrap_or(&to).to_owned()));
        let (to, step) = (to.or(to_id.map(|id| QueueRef::Id(QueueId(id)))), Some(REDRIVE_STEP_MESSAGES));
        let mut asked = admin::Redrive { selector, from, reason, limit, to, dry_run, step, after: None, end: None };
        let (bar, mut all) = (progress::count("Redriving", Some(source.live.messages)), Redriven::default());
        loop {
            let answer = admin.post::<Redriven>(&named::path(&source, "/redrive"), &asked).await;
            let step = match all.moved {
                moved if moved == 0 || dry_run => answer?,
                moved => answer.with_context(|| format!("stopped after at least {}; run it again", messages(moved)))?,
            };
            step.targets.iter().for_each(|target| all.note_moved(target.id, &target.name, target.count));
            step.skipped.iter().for_each(|left| all.note_skipped(left.reason, left.target.as_deref(), left.count));
            (all.examined, all.end) = (all.examined + step.examined, step.end);
            bar.set_position(all.examined);
            (asked.after, asked.end) = (step.next, Some(step.end));
            asked.limit = limit.map(|limit| limit.saturating_sub(all.moved));
            if step.next.is_none() {
                break;
            }
        }
        drop(bar);
        format.show(&all, || print(&all, dry_run))?;
        match all.skipped.iter().map(|left| left.count).sum() {
            0 => Ok(()),
            left => Err(Exit::Incomplete.because(format!("{} could not be moved", messages(left)))),
        }
    }
}

fn print(report: &Redriven, dry_run: bool) -> anyhow::Result<()> {
    let (moved, left) = if dry_run { ("Would move", "Would leave") } else { ("Moved", "Left") };
    if report.targets.is_empty() {
        output::line(format!("{moved} none of {}.", messages(report.examined)))?;
    }
    if report.examined > 0 && report.targets.is_empty() && report.skipped.is_empty() {
        output::note("None matches all of --from, --reason and --selector. `peek` shows where and why each died.");
    }
    for target in &report.targets {
        output::line(format!("{moved} {} to {:?}.", messages(target.count), target.name))?;
    }
    for Skipped { reason, target, count } in &report.skipped {
        let target = target.as_ref().map_or("the target".to_owned(), |name| format!("{name:?}"));
        let why = match reason {
            SkipReason::NotADeadLetter => "no death is on record, so name a queue with --to".to_owned(),
            SkipReason::Unacknowledged => "a consumer holds them".to_owned(),
            SkipReason::TargetMissing => format!("{target} is gone or retained, so name another with --to"),
            SkipReason::TargetAmbiguous => {
                format!("several subscriptions are called {target}, so name one with --to-id")
            }
            SkipReason::TargetIsSource => "they died in the queue that they are in".to_owned(),
            SkipReason::TargetFull => format!("{target} is full"),
            SkipReason::TargetPaused => format!("{target} has paused.ingress set"),
            SkipReason::TargetUnavailable => format!("{target} has no leader"),
            SkipReason::TooLarge => format!("they are too large for {target}"),
        };
        output::line(format!("{left} {}: {why}.", messages(*count)))?;
    }
    Ok(())
}
