//! One stream, as its readers on this pod reach it.
//!
//! The leader says where a reader starts, since only it knows the end. From there a pod reads its own copy, and turns
//! to the leader only for what that lacks.

use std::sync::Arc;
use std::time::Duration;

use moorline_model::{Bodies, BodiesBuilder, EntryIndex, Error, Offset, QueueId, ReaderName, Start};
use moorline_queue::{Command, PipelineId};
use moorline_replication::ClusterError;
use moorline_replication::limits::RETRY;
use moorline_runtime::random;
use moorline_stream::limits::{NAMED_READERS, RUN_BYTES, RUN_MESSAGES};
use moorline_stream::{Mark, NamedReader, Page, Query, ReaderCommand, Run, Seek};
use tokio::time::sleep;

use crate::group::{BodyReader, Group, Tail};
use crate::limits::GROUP_WAIT;

/// Every method that waits goes on for as long as there is no leader, and is safe to drop.
#[derive(Clone)]
pub struct StreamSource {
    group: Group,
    queue: QueueId,
    tail: Arc<Tail>,
}

/// Some of a stream's messages, with consecutive offsets.
#[derive(Debug, Default)]
pub struct StreamChunk {
    /// It is above the offset that was asked for if retention has dropped that.
    pub first: Offset,
    pub messages: Bodies,
    /// When each arrived.
    pub unix_ms: Vec<u64>,
}

impl StreamSource {
    pub fn new(group: Group, queue: QueueId) -> Self {
        Self { tail: group.stream_tail(queue), group, queue }
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The stream has come at least this far.
    pub fn known_end(&self) -> Offset {
        self.tail.mark().end
    }

    /// The runs from `from` on, or none if this pod knows of no message there yet.
    pub async fn page(&self, from: Offset) -> Page {
        match self.own_page(from) {
            Some(page) => page,
            None => self.leader_page(Seek::Offset(from), None).await,
        }
    }

    /// As [`Self::page`], if this pod's copy can answer.
    fn own_page(&self, from: Offset) -> Option<Page> {
        let known = self.tail.mark();
        let page = self.group.own_stream_page(self.queue, &Query { seek: Seek::Offset(from), reader: None })?;
        (page.mark.end > from || page.mark.end >= known.end).then_some(page)
    }

    /// As the leader has it, and so with all that was confirmed before the call.
    pub async fn leader_page(&self, seek: Seek, reader: Option<&ReaderName>) -> Page {
        let query = Query { seek, reader: reader.cloned() };
        loop {
            if let Some(page) = self.group.leader_stream_page(self.queue, &query).await {
                self.tail.raise(page.mark);
                // The stream has been deleted. Its readers are about to be ended, and must not spin until then.
                if page.mark == Mark::default() && self.tail.mark() != page.mark {
                    sleep(RETRY).await;
                }
                return page;
            }
            sleep(RETRY).await;
        }
    }

    /// Returns once there is a message at `offset`, or has been.
    pub async fn await_message(&self, offset: Offset) {
        self.tail.passes(Mark { end: offset, revision: u64::MAX }).await;
    }

    /// Waits for a revision after `known`. Returns it, and what it has of the reader.
    pub async fn await_revision(&self, known: u64, name: &ReaderName) -> (u64, Option<NamedReader>) {
        self.tail.passes(Mark { end: Offset::MAX, revision: known }).await;
        let query = Query { seek: Seek::Nothing, reader: Some(name.clone()) };
        let page = match self.group.own_stream_page(self.queue, &query).filter(|page| page.mark.revision > known) {
            Some(page) => page,
            None => self.leader_page(Seek::Nothing, Some(name)).await,
        };
        (page.mark.revision, page.reader)
    }

    /// The offset that `start` means now. Also returns the oldest offset that is kept.
    pub async fn seek(&self, start: Start) -> Result<(Offset, Offset), ClusterError> {
        let seek = if let Start::Time(unix_ms) = start { Seek::Time(unix_ms) } else { Seek::Nothing };
        loop {
            let Page { first, mark: Mark { end, .. }, runs, .. } = self.leader_page(seek, None).await;
            let offset = match (start, runs.first()) {
                (Start::First, _) => first,
                (Start::Last, _) => end.saturating_sub(1),
                (Start::Offset(offset), _) => offset,
                (Start::Next, _) | (Start::Time(_), None) => end,
                (Start::Time(unix_ms), Some(run)) if run.first_unix_ms >= unix_ms => run.first,
                (Start::Time(unix_ms), Some(run)) => match self.times(run, &mut BodyReader::default()).await? {
                    Some(times) => run.first + times.partition_point(|&time| time < unix_ms) as Offset,
                    None => {
                        sleep(RETRY).await;
                        continue;
                    }
                },
            };
            return Ok((offset.clamp(first, end), first));
        }
    }

    /// Copies up to about a run's worth of messages from `from` on. It is empty at the end of the stream, as the leader
    /// has it.
    pub async fn read(&self, from: Offset) -> Result<StreamChunk, ClusterError> {
        loop {
            if let Some(chunk) = self.copy(from, self.leader_page(Seek::Offset(from), None).await).await? {
                return Ok(chunk);
            }
            sleep(RETRY).await;
        }
    }

    /// Hands a name to a new link, which starts at `position` unless the stream knows the name. Returns the link's
    /// token, and the reader, which a later link may have taken over already. See [`NamedReader::from_oldest`].
    pub async fn open_reader(
        &self,
        pipeline: PipelineId,
        name: &ReaderName,
        (position, from_oldest): (Offset, bool),
    ) -> Result<(u64, NamedReader), Error> {
        let token = random();
        let reader = self.change_reader(
            pipeline,
            name,
            ReaderCommand::Open { name: name.clone(), token, position, from_oldest },
        );
        Ok((token, reader.await?))
    }

    /// Adds a reader at `position`, unless the stream knows the name.
    pub async fn create_reader(&self, pipeline: PipelineId, name: &ReaderName, position: Offset) -> Result<(), Error> {
        self.change_reader(pipeline, name, ReaderCommand::Create { name: name.clone(), position }).await.map(drop)
    }

    /// Sets a reader's position, and creates the reader if need be. A link that has it goes on from there.
    pub async fn move_reader(
        &self,
        pipeline: PipelineId,
        name: &ReaderName,
        (position, from_oldest): (Offset, bool),
    ) -> Result<NamedReader, Error> {
        let command = ReaderCommand::Move { name: name.clone(), token: random(), position, from_oldest };
        self.change_reader(pipeline, name, command).await
    }

    /// A link that has the reader is ended.
    pub async fn delete_reader(&self, pipeline: PipelineId, name: &ReaderName) {
        self.execute(pipeline, ReaderCommand::Delete { name: name.clone() }).await;
    }

    async fn change_reader(
        &self,
        pipeline: PipelineId,
        name: &ReaderName,
        command: ReaderCommand,
    ) -> Result<NamedReader, Error> {
        // The group may hear of a new stream a moment after its clients do, and would ignore the command until then.
        let mut unknown_for = Duration::ZERO;
        loop {
            match self.group.depths(vec![self.queue]).await.as_deref() {
                Some([Some(_)]) => break,
                Some(_) if unknown_for >= GROUP_WAIT => return Err(Error::not_found("the stream has been deleted")),
                Some(_) => unknown_for += RETRY,
                None => {}
            }
            sleep(RETRY).await;
        }
        self.execute(pipeline, command).await;
        self.leader_page(Seek::Nothing, Some(name)).await.reader.ok_or_else(|| {
            Error::over_limit(format!("a stream can have {NAMED_READERS} named readers: delete one that is not in use"))
        })
    }

    async fn execute(&self, pipeline: PipelineId, command: ReaderCommand) {
        self.group.execute(pipeline, Some(Command::Reader { queue: self.queue, command })).await;
    }

    /// `None` if a body has gone since the page was made.
    async fn copy(&self, from: Offset, page: Page) -> Result<Option<StreamChunk>, ClusterError> {
        let first = page.runs.first().map_or(page.mark.end, |run| run.first).max(from);
        let (mut messages, mut unix_ms, mut bodies) = (BodiesBuilder::default(), Vec::new(), BodyReader::default());
        for (place, run) in page.runs.iter().enumerate() {
            let next = first + unix_ms.len() as Offset;
            if run.first > next || messages.bytes() >= RUN_BYTES as usize || unix_ms.len() >= RUN_MESSAGES as usize {
                break;
            }
            for ordinal in (next..run.end()).map(|offset| run.ordinal_of(offset)) {
                if bodies.held(run.entry, ordinal).is_none() {
                    bodies.hold(self.group.bodies_ahead(run.entry, ordinal, starts(&page.runs[place + 1..])).await?);
                }
                let Some((batch, position)) = bodies.held(run.entry, ordinal) else { return Ok(None) };
                messages.push(batch.get(position));
            }
            let Some(times) = self.times(run, &mut bodies).await? else { return Ok(None) };
            unix_ms.extend(&times[(next - run.first) as usize..]);
        }
        Ok(Some(StreamChunk { first, messages: messages.finish(), unix_ms }))
    }

    /// `None` if the run's time table has gone.
    async fn times(&self, run: &Run, bodies: &mut BodyReader) -> Result<Option<Vec<u64>>, ClusterError> {
        let Some(ordinal) = run.time_table() else { return Ok(Some(run.times(None).collect())) };
        Ok(bodies.read(&self.group, run.entry, ordinal).await?.map(|table| run.times(Some(table)).collect()))
    }
}

fn starts(runs: &[Run]) -> Vec<(EntryIndex, u32)> {
    runs.iter().map(|run| (run.entry, run.ordinal)).collect()
}
