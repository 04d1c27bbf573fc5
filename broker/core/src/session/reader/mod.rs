//! The part of a consumer that reads a stream.
//!
//! No leader dispatches to it. It looks its next messages up by offset, and its consumer sends them as it would a
//! queue's. A lookup yields only references, so one can be abandoned and made again at no cost but time.

mod lookup;
mod opening;

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use moorline_model::{Error, ErrorKind, Offset, ReaderName, Start};
use moorline_node::{Client, Notice, StreamNotice, StreamSource};
use moorline_queue::{ConsumerId, PipelineId, Settlement};
use moorline_routing::Filter;
use moorline_runtime::Bug;
use moorline_stream::{Progress, ReaderCommand};
use tokio::task::AbortHandle;

use self::lookup::Lookup;
pub(super) use self::opening::Opening;
use super::unsent::Unsent;
use crate::evaluator::Evaluator;
use crate::memory::Memory;

/// What a client asks of a link to a stream.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// A named reader's stored position wins over this.
    pub start: Start,
    pub name: Option<ReaderName>,
}

/// Creates a named reader. It waits for as long as the stream has no leader.
pub(super) type Creation = BoxFuture<'static, Result<(), Error>>;

/// What a reader's tasks need.
pub(super) struct ReadJob {
    pub source: StreamSource,
    pub filter: Option<Arc<Filter>>,
    pub consumer: ConsumerId,
    pub client: Arc<Client>,
    pub memory: Arc<Memory>,
    pub evaluator: Evaluator,
}

impl ReadJob {
    fn tell(&self, notice: StreamNotice) {
        self.client.tell(Notice::Stream(self.consumer, Box::new(notice)));
    }
}

/// Ends its task when it is dropped.
struct Task(AbortHandle);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) struct Reader {
    job: Arc<ReadJob>,
    /// Until it is stopped.
    opener: Option<Task>,
    /// Until it knows where it starts, or has failed.
    opening: Option<Arc<Opening>>,
    /// From when it knows where it starts.
    progress: Option<Progress>,
    /// For a named reader: its epoch, and the position that was last sent to be stored.
    stored: Option<(u64, Offset)>,
    /// It has yet to send anything, and starts with whichever message is the oldest by then.
    from_oldest: bool,
    /// Its stream has yet to hear of that.
    was_overtaken: bool,
    lookup: Option<Task>,
    lookups_made: u64,
    /// How far the lookup went that found what is unsent.
    through: Offset,
    /// This pod's copy has named a body that is gone.
    asks_leader: bool,
    drain: Drain,
}

/// A drain is answered only on the leader's word, since this pod's copy may lack a message that is confirmed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    NotAsked,
    Asked,
    Answered,
}

impl Reader {
    /// `pipeline` is a new one.
    pub fn open(job: ReadJob, opening: Opening, pipeline: PipelineId) -> Self {
        let (job, opening) = (Arc::new(job), Arc::new(opening));
        Self {
            opener: Some(Task::spawn(opening.clone().run(job.clone(), pipeline))),
            opening: Some(opening),
            job,
            progress: None,
            stored: None,
            from_oldest: false,
            was_overtaken: false,
            lookup: None,
            lookups_made: 0,
            through: 0,
            asks_leader: false,
            drain: Drain::NotAsked,
        }
    }

    /// Whether it has yet to learn where it starts.
    pub fn is_opening(&self) -> bool {
        self.opening.is_some()
    }

    /// Call it before the client hears that the link is attached.
    pub fn note_answer(&self) {
        self.opening.iter().for_each(|opening| opening.was_answered_early.store(true, Ordering::SeqCst));
    }

    /// Call it as the link ends. A named reader that is not open yet still has to be created, or its next link would
    /// start later than this one. `pipeline` gives a new one.
    pub fn take_creation(&mut self, pipeline: impl FnOnce() -> PipelineId) -> Option<Creation> {
        let opening = self.opening.take().filter(|opening| opening.reading.name.is_some())?;
        Some(Box::pin(opening.create_reader(self.job.clone(), pipeline())))
    }

    pub fn is_named(&self) -> bool {
        self.stored.is_some()
    }

    /// An error ends the link.
    pub fn hear(&mut self, notice: StreamNotice, unsent: &mut Unsent) -> Result<(), Error> {
        match notice {
            _ if self.opener.is_none() => {}
            StreamNotice::Positioned { position, epoch, from_oldest } => {
                (self.progress, self.from_oldest) = (Some(Progress::new(position)), from_oldest);
                self.opening = None;
                self.stored = epoch.map(|epoch| (epoch, position));
                self.restart(unsent);
            }
            StreamNotice::Found { lookup, .. } | StreamNotice::Overtaken { lookup, .. }
                if lookup != self.lookups_made || self.lookup.is_none() => {}
            StreamNotice::Found { deliveries, through, is_complete, .. } => {
                unsent.extend(deliveries);
                (self.lookup, self.through) = (None, through);
                self.drain = if is_complete && self.drain == Drain::Asked { Drain::Answered } else { Drain::NotAsked };
            }
            StreamNotice::Overtaken { first, .. } => {
                self.restart(unsent);
                if !self.from_oldest {
                    self.stop();
                    self.was_overtaken = true;
                    let due = self.progress.as_ref().map_or(first..first, |progress| progress.due().0);
                    return Err(overtaken(due.start..first.min(due.end), first));
                }
                self.progress = Some(Progress::new(first));
            }
            StreamNotice::Failed(error) => {
                self.opening = None;
                self.stop();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Looks nothing more up. Outcomes still count.
    pub fn stop(&mut self) {
        (self.opener, self.lookup) = (None, None);
    }

    /// The client has sent a flow, which an earlier drain's answer says nothing about.
    pub fn note_flow(&mut self) {
        self.drain = Drain::NotAsked;
    }

    #[inline]
    pub fn note_sent(&mut self, offsets: Range<Offset>, awaits_outcome: bool) {
        let Some(progress) = &mut self.progress else { return };
        progress.pass(offsets.end);
        self.from_oldest = false;
        if awaits_outcome && self.stored.is_some() && !Bug::ReaderAwaitsNoOutcome.is_injected() {
            progress.await_outcome(offsets);
        }
    }

    /// Retention has dropped the next message, or a compaction has moved it.
    pub fn note_missing_body(&mut self, unsent: &mut Unsent) {
        self.restart(unsent);
        self.asks_leader = true;
    }

    /// Only a named reader's outcomes have an effect.
    #[inline]
    pub fn settle(&mut self, offsets: Range<Offset>, settlement: &Settlement, unsent: &mut Unsent) {
        let Some(progress) = self.progress.as_mut().filter(|_| self.stored.is_some()) else { return };
        if !matches!(settlement, Settlement::Requeued(_)) {
            progress.acknowledge(offsets);
        } else if progress.give_back(offsets) {
            self.restart(unsent);
        }
    }

    /// Call it once nothing is unsent. Returns whether a drain can be answered.
    pub fn look_further(&mut self, credit: u32, is_draining: bool) -> bool {
        let Some(progress) = self.progress.as_mut().filter(|_| self.opener.is_some()) else { return false };
        progress.pass(mem::take(&mut self.through));
        if is_draining && self.drain == Drain::Answered {
            self.drain = Drain::NotAsked;
            return true;
        }
        if credit > 0 && (self.lookup.is_none() || (is_draining && self.drain == Drain::NotAsked)) {
            self.drain = if is_draining { Drain::Asked } else { Drain::NotAsked };
            self.lookups_made += 1;
            let ((offsets, is_repeat), is_retry) = (progress.due(), mem::take(&mut self.asks_leader));
            let lookup = Lookup { number: self.lookups_made, offsets, is_repeat, is_retry, is_draining, credit };
            self.lookup = Some(Task::spawn(lookup.run(self.job.clone())));
        }
        false
    }

    /// The command that stores a named reader's position, if that has changed since the last.
    #[inline]
    pub fn take_position(&mut self) -> Option<ReaderCommand> {
        let (epoch, stored) = self.stored.as_mut()?;
        if mem::take(&mut self.was_overtaken) {
            return Some(ReaderCommand::Overtaken { epoch: *epoch });
        }
        let position = self.progress.as_ref()?.position();
        (position > *stored).then(|| {
            *stored = position;
            ReaderCommand::Store { epoch: *epoch, position }
        })
    }

    /// Forgets what was looked up and not sent.
    fn restart(&mut self, unsent: &mut Unsent) {
        (*unsent, self.lookup, self.through, self.drain) = (Unsent::default(), None, 0, Drain::NotAsked);
    }
}

fn overtaken(missed: Range<Offset>, first: Offset) -> Error {
    let (from, to) = (missed.start, missed.end.saturating_sub(1));
    let description = format!(
        "the stream's retention dropped offsets {from} to {to} before this reader got them: attach again to go on with the \
         oldest message, now offset {first}, and read faster or keep more"
    );
    Error::new(ErrorKind::Deleted, description)
}
