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
    /// One of its own, to open a named reader on.
    pub pipeline: PipelineId,
    pub attached_unix_ms: u64,
    /// How far this pod knew the stream to have come at the attach. It is 0 if the pod knew nothing.
    pub known_end: Offset,
}

impl Opening {
    pub(super) async fn run(self, job: Arc<ReadJob>, was_answered_early: Arc<AtomicBool>) {
        if let Err(error) = self.open(&job, &was_answered_early).await {
            job.tell(StreamNotice::Failed(error));
        }
    }

    async fn open(self, job: &ReadJob, was_answered_early: &AtomicBool) -> Result<(), Error> {
        let Reading { start, name } = self.reading;
        let (mut position, mut first) = job.source.seek(start).await?;
        // The client may have published since it was answered, and must not miss that.
        if start == Start::Next && was_answered_early.load(Ordering::SeqCst) {
            let since = self.attached_unix_ms.saturating_sub(CLOCK_SKEW_MS);
            (position, first) = job.source.seek(Start::Time(since)).await?;
            // If retention has dropped some of what followed the known end, the reader has to be told.
            if self.known_end > position || (self.known_end > 0 && position == first) {
                position = self.known_end;
            }
        }
        let from_oldest = means_oldest(start, position, first);
        let Some(name) = name else {
            job.tell(StreamNotice::Positioned { position, epoch: None, from_oldest });
            return Ok(());
        };
        let (token, reader) = job.source.open_reader(self.pipeline, &name, (position, from_oldest)).await?;
        match watch(job, &name, token, reader).await? {}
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
