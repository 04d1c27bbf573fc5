//! Copies a stream's messages into a queue, a step for each request.
//!
//! Nothing is kept here between requests. The target has the replay's range and progress, and takes each step once: see
//! `broker/queue/src/replays.rs`. So any pod can serve any step, and holds one chunk of the stream at a time.

mod choosing;
mod target;

use std::sync::Arc;

use moorline_core::{AuditEntry, Broker, no_room};
use moorline_metadata::{QueueRecord, check_version};
use moorline_model::admin::{Replay, ReplayProgress, ReplayRequest, Replayed, StartingPoint};
use moorline_model::{Error, Offset, Start};
use moorline_node::StreamSource;
use moorline_queue::{Batch, Refusal, Refused, ReplayChange};
use moorline_runtime::{random, unix_ms};
use tokio::time::{Instant, timeout};

use self::choosing::Chosen;
use self::target::Target;
use super::Selector;
use crate::limits::{LEADER_TIMEOUT, REPLAY_STEP, STORAGE_TIMEOUT};

/// Ids stay below 2^53, where every JSON reader keeps them exact.
const ID_BITS: u32 = 48;

struct Run<'a> {
    broker: &'a Arc<Broker>,
    source: StreamSource,
    target: Target<'a>,
    entry: &'a AuditEntry,
    deadline: Instant,
}

/// If this is dropped, the step is finished all the same, so that its audit record has the true count.
pub(crate) async fn replay(
    broker: Arc<Broker>,
    stream: Arc<QueueRecord>,
    asked: ReplayRequest,
    entry: AuditEntry,
) -> Result<Replayed, Error> {
    let step = tokio::spawn(async move {
        let outcome = serve(&broker, &stream, asked, &entry).await;
        entry.end(&outcome);
        outcome
    });
    step.await.unwrap_or_else(|_| Err(Error::unavailable("the broker is stopping")))
}

async fn serve(
    broker: &Arc<Broker>,
    stream: &QueueRecord,
    asked: ReplayRequest,
    entry: &AuditEntry,
) -> Result<Replayed, Error> {
    use ReplayRequest::{Abandon, Begin, DryRun, Resume};
    entry.count(0);
    if !stream.is_stream() {
        return Err(Error::conflict("only a stream can be replayed. A redrive moves a queue's messages"));
    }
    check_version(broker.node.cluster.version(), Some("a replay"))?;
    let (DryRun { to, .. } | Begin { to, .. } | Resume { to, .. } | Abandon { to, .. }) = &asked;
    let target = Target::find(broker, stream, to)?;
    let source = StreamSource::new(broker.node.group(stream.group), stream.id);
    let run = Run { broker, source, target, entry, deadline: Instant::now() + REPLAY_STEP };
    run.audit("");
    match asked {
        DryRun { since, until, selector, step, .. } => run.count(run.plan(since, until, selector).await?, step).await,
        Begin { since, until, selector, .. } => run.begin(run.plan(since, until, selector).await?).await,
        Resume { id, step, .. } => run.copy(run.known(id).await?, step).await,
        Abandon { id, .. } => run.abandon(run.known(id).await?).await,
    }
}

impl Run<'_> {
    async fn plan(
        &self,
        since: StartingPoint,
        until: Option<StartingPoint>,
        selector: Option<String>,
    ) -> Result<Replayed, Error> {
        Selector::compile(self.broker, selector.as_deref())?;
        let begun_unix_ms = unix_ms();
        let (since, until) = (since.resolve(begun_unix_ms), until.map(|until| until.resolve(begun_unix_ms)));
        let (start, oldest) = self.seek(since).await?;
        let (end, _) = self.seek(until.unwrap_or(Start::Next)).await?;
        let is_reversed = match (since, until) {
            (Start::Offset(since), Some(Start::Offset(until))) | (Start::Time(since), Some(Start::Time(until))) => {
                until < since
            }
            _ => end < start,
        };
        if is_reversed {
            return Err(Error::invalid("the replay would end before it starts"));
        }
        let progress = ReplayProgress { next: start, ..ReplayProgress::default() };
        let replay = Replay { id: 0, begun_unix_ms, selector, start, end, progress };
        let starts_late = matches!(since, Start::Time(_)) && start == oldest && oldest > 0;
        Ok(Replayed { starts_late, ..self.report(replay) })
    }

    /// An offset that retention has dropped stays as it is, so that what is missing is counted. Also returns the oldest
    /// offset that is kept.
    async fn seek(&self, start: Start) -> Result<(Offset, Offset), Error> {
        let (offset, oldest) = timeout(LEADER_TIMEOUT, self.source.seek(start)).await.map_err(|_| no_leader())??;
        Ok((if let Start::Offset(asked) = start { asked.min(offset) } else { offset }, oldest))
    }

    async fn count(&self, mut report: Replayed, step: Option<u64>) -> Result<Replayed, Error> {
        self.audit(": a dry run");
        report.unfinished = self.target.latest_replay().await?.filter(|latest| !latest.is_finished());
        (report.room_messages, report.room_bytes) = self.target.room().await;
        let selector = Selector::compile(self.broker, report.replay.selector.as_deref())?;
        let (end, mut progress) = (step_end(&report.replay, step), report.replay.progress);
        while progress.next < end {
            let mut chosen = self.choose(progress, end, &selector).await?;
            progress = chosen.progress;
            report.obstacle = report.obstacle.or(self.cut_at_foreseen_obstacle(&mut chosen).await?);
            if Instant::now() >= self.deadline {
                break;
            }
        }
        report.replay.progress = progress;
        Ok(report)
    }

    async fn begin(&self, mut report: Replayed) -> Result<Replayed, Error> {
        report.replay.id = (random() >> (u64::BITS - ID_BITS)).max(1);
        let Replay { id, start, end, .. } = report.replay;
        self.audit(&format!(": replay {id} begins, from offset {start} until {end}"));
        // Without this, a target that has no leader could still get the step long after the caller was told that it failed.
        self.target.latest_replay().await?;
        match self.target.apply(ReplayChange::Begin(report.replay.clone()), Batch::default()).await? {
            None => Ok(report),
            Some(Refused { reason: Refusal::Repeat, .. }) => Err(Error::conflict(format!(
                "an earlier replay of this stream to {:?} is unfinished: resume it, or abandon it",
                report.target_name
            ))),
            Some(Refused { reason, .. }) => Err(self.target.failure(reason)),
        }
    }

    async fn copy(&self, mut replay: Replay, step: Option<u64>) -> Result<Replayed, Error> {
        let selector = Selector::compile(self.broker, replay.selector.as_deref())?;
        let (end, first, mut obstacle) = (step_end(&replay, step), replay.progress.next, None);
        // It is ahead of the stored progress while nothing is chosen, which spares the target a sync for each chunk.
        let mut progress = replay.progress;
        let mut is_last = progress.next >= end;
        while !is_last {
            let mut chosen = self.choose(progress, end, &selector).await?;
            obstacle = self.cut_at_foreseen_obstacle(&mut chosen).await?;
            progress = chosen.progress;
            is_last = obstacle.is_some() || progress.next >= end || Instant::now() >= self.deadline;
            if is_last || !chosen.copies.is_empty() {
                obstacle = self.store(&mut replay, chosen).await?.or(obstacle);
                self.audit(&format!(": replay {}, from offset {first} until {}", replay.id, replay.progress.next));
                is_last |= obstacle.is_some() || replay.progress != progress;
            }
        }
        Ok(Replayed { obstacle, ..self.report(replay) })
    }

    /// Stores as many of the copies as the target takes, and brings `replay` up to date. Returns what stops the others.
    async fn store(&self, replay: &mut Replay, mut chosen: Chosen) -> Result<Option<String>, Error> {
        let (id, before, mut obstacle) = (replay.id, replay.progress, None);
        while chosen.progress.next > before.next {
            let change = ReplayChange::Advance { id, from: before.next, to: chosen.progress };
            match self.target.apply(change, chosen.batch(self.target.record.id)).await? {
                None => {
                    replay.progress = chosen.progress;
                    self.entry.count(chosen.copies.len() as u64);
                    self.entry.affects(&self.target.record);
                    break;
                }
                // Someone else has made this step.
                Some(Refused { reason: Refusal::Repeat, .. }) => {
                    *replay = self.known(Some(id)).await?;
                    return Ok(None);
                }
                Some(Refused { reason, positions, .. }) => {
                    let position = positions.start as usize;
                    let refused = chosen.copies.get(position).ok_or_else(|| self.target.failure(reason))?;
                    obstacle = Some(self.target.obstacle(reason, refused.progress_before.next)?);
                    chosen.truncate(position);
                }
            }
        }
        Ok(obstacle)
    }

    async fn abandon(&self, replay: Replay) -> Result<Replayed, Error> {
        self.audit(&format!(": replay {} is abandoned at offset {}", replay.id, replay.progress.next));
        match self.target.apply(ReplayChange::Abandon { id: replay.id }, Batch::default()).await? {
            None | Some(Refused { reason: Refusal::Repeat, .. }) => Ok(self.report(replay)),
            Some(Refused { reason, .. }) => Err(self.target.failure(reason)),
        }
    }

    async fn known(&self, id: Option<u64>) -> Result<Replay, Error> {
        let latest = self.target.latest_replay().await?.filter(|latest| id.is_none_or(|id| id == latest.id));
        latest.ok_or_else(|| {
            let name = self.target.name();
            Error::not_found(match id {
                Some(_) => format!("this replay to {name:?} has been abandoned, or has finished and another has begun"),
                None => format!("{name:?} knows of no replay of this stream"),
            })
        })
    }

    async fn choose(&self, progress: ReplayProgress, end: Offset, selector: &Selector) -> Result<Chosen, Error> {
        let read = self.broker.memory.loading(self.source.group(), self.source.read(progress.next));
        let chunk = timeout(STORAGE_TIMEOUT, read).await.map_err(|_| no_leader())??;
        if chunk.first == progress.next && chunk.unix_ms.is_empty() {
            return Err(Error::not_found(format!("the stream no longer reaches offset {}", progress.next)));
        }
        Ok(Chosen::among(&chunk, progress, end, selector, self.deadline).await)
    }

    /// Leaves out the first copy that is sure to be refused and all after it, and says why.
    async fn cut_at_foreseen_obstacle(&self, chosen: &mut Chosen) -> Result<Option<String>, Error> {
        let refusal = self.target.foreseen_refusal();
        let mut copies = chosen.copies.iter().enumerate();
        let mut obstacle = None;
        if let Some((position, reason)) = copies.find_map(|(at, copy)| Some((at, refusal(copy.bytes.len())?))) {
            chosen.truncate(position);
            obstacle = Some(self.target.obstacle(reason, chosen.progress.next)?);
        }
        if !chosen.copies.is_empty()
            && let Some((mut room_bytes, why_full)) = self.target.quota_room().await
        {
            let mut fits = |bytes| room_bytes.checked_sub(bytes).map(|left| room_bytes = left).is_some();
            if let Some(position) = chosen.copies.iter().position(|copy| !fits(copy.bytes.len() as u64)) {
                chosen.truncate(position);
                obstacle = Some(why_full);
            }
        }
        let bytes = chosen.copies.iter().map(|copy| copy.bytes.len() as u64).sum();
        if let Some(shortage) = (bytes > 0).then(|| self.target.shortage(bytes)).flatten() {
            chosen.truncate(0);
            obstacle = Some(no_room(shortage).description);
        }
        Ok(obstacle)
    }

    fn report(&self, replay: Replay) -> Replayed {
        let (target, target_name) = (self.target.record.id, self.target.name());
        let (obstacle, starts_late, room_messages, room_bytes, unfinished) = Default::default();
        Replayed { target, target_name, replay, obstacle, starts_late, room_messages, room_bytes, unfinished }
    }

    fn audit(&self, more: &str) {
        self.entry.edit(|record| record.detail = format!("to {}{more}", self.target.name()));
    }
}

/// Every step looks at one message at least.
fn step_end(replay: &Replay, step: Option<u64>) -> Offset {
    replay.end.min(replay.progress.next.saturating_add(step.unwrap_or(u64::MAX).max(1)))
}

fn no_leader() -> Error {
    Error::unavailable("the stream's leader did not answer in time")
}
