//! Finds where a reader starts. For a named reader it then watches for a move, or for another link taking the name.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use moorline_model::{Error, ErrorKind, Offset, ReaderName, Start};
use moorline_node::StreamNotice;
use moorline_queue::PipelineId;
use moorline_stream::{NamedReader, means_oldest};

use super::{ReadJob, Reading};
use crate::limits::CLOCK_SKEW_MS;

pub(in crate::session) struct Opening {
    pub reading: Reading,
    pub attached_unix_ms: u64,
    /// How far this pod knew the stream to have come at the attach. It is 0 if the pod knew nothing.
    pub known_end: Offset,
    /// The client was answered before the leader had said where the reader starts.
    pub was_answered_early: AtomicBool,
}

impl Opening {
    /// `pipeline` is a new one, as for [`Self::create_reader`].
    pub(super) async fn run(self: Arc<Self>, job: Arc<ReadJob>, pipeline: PipelineId) {
        if let Err(error) = self.open(&job, pipeline).await {
            job.tell(StreamNotice::Failed(error));
        }
    }

    /// For a named reader whose link has ended before it was open. Its client was told that it exists.
    pub(super) async fn create_reader(self: Arc<Self>, job: Arc<ReadJob>, pipeline: PipelineId) -> Result<(), Error> {
        let Some(name) = &self.reading.name else { return Ok(()) };
        job.source.create_reader(pipeline, name, self.seek(&job).await?.0).await
    }

    async fn open(&self, job: &ReadJob, pipeline: PipelineId) -> Result<(), Error> {
        let (position, first) = self.seek(job).await?;
        let from_oldest = means_oldest(self.reading.start, position, first);
        let Some(name) = &self.reading.name else {
            job.tell(StreamNotice::Positioned { position, epoch: None, from_oldest });
            return Ok(());
        };
        let (token, reader) = job.source.open_reader(pipeline, name, (position, from_oldest)).await?;
        match watch(job, name, token, reader).await? {}
    }

    /// Where the reader starts, and the oldest offset that is kept.
    async fn seek(&self, job: &ReadJob) -> Result<(Offset, Offset), Error> {
        let found = job.source.seek(self.reading.start).await?;
        if self.reading.start != Start::Next || !self.was_answered_early.load(Ordering::SeqCst) {
            return Ok(found);
        }
        // The client may have published since it was answered, and must not miss that.
        let since = self.attached_unix_ms.saturating_sub(CLOCK_SKEW_MS);
        let (position, first) = job.source.seek(Start::Time(since)).await?;
        // If retention has dropped some of what followed the known end, the reader has to be told.
        let is_known = self.known_end > position || (self.known_end > 0 && position == first);
        Ok((if is_known { self.known_end } else { position }, first))
    }
}

async fn watch(job: &ReadJob, name: &ReaderName, token: u64, opened: NamedReader) -> Result<Infallible, Error> {
    let (mut revision, mut found, mut told) = (opened.epoch, Some(opened), None);
    loop {
        let deleted = || Error::new(ErrorKind::Deleted, format!("the reader {name} has been deleted"));
        let NamedReader { position, epoch, holder, from_oldest, .. } = found.ok_or_else(deleted)?;
        if holder != token {
            let description =
                format!("another link has taken over the reader {name}: a name serves one link at a time");
            return Err(Error::new(ErrorKind::Stolen, description));
        }
        if told.replace(epoch) != Some(epoch) {
            job.tell(StreamNotice::Positioned { position, epoch: Some(epoch), from_oldest });
        }
        (revision, found) = job.source.await_revision(revision, name).await;
    }
}
