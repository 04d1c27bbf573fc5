//! Finds a reader's next messages, in a task of its own so that a wait or a filter holds nothing else up.

use std::ops::Range;
use std::sync::Arc;

use moorline_model::Offset;
use moorline_node::{BodyReader, ClusterError, StreamNotice};
use moorline_queue::Delivery;
use moorline_routing::Filter;
use moorline_runtime::Bug;
use moorline_stream::{Page, Run, Seek};
use tokio::time::sleep;

use super::ReadJob;
use crate::limits::{LOOKUP_DELIVERIES, LOOKUP_RETRY, LOOKUP_SCAN_BYTES};

pub(super) struct Lookup {
    pub number: u64,
    pub offsets: Range<Offset>,
    /// The reader has been sent these before.
    pub is_repeat: bool,
    /// The last lookup named a body that is gone, so this pod's copy is out of date.
    pub is_retry: bool,
    /// It answers at once if there is nothing, and does not wait for a message.
    pub is_draining: bool,
    pub credit: u32,
}

impl Lookup {
    pub async fn run(mut self, job: Arc<ReadJob>) {
        loop {
            match self.try_once(&job).await {
                Ok(Some(notice)) => return job.tell(notice),
                Ok(None) => self.is_retry = true,
                Err(error) => return job.tell(StreamNotice::Failed(error.into())),
            }
        }
    }

    /// `None` if a body has gone since the page was made.
    async fn try_once(&self, job: &ReadJob) -> Result<Option<StreamNotice>, ClusterError> {
        let (from, lookup) = (self.offsets.start, self.number);
        let Page { first, mark, runs, .. } = self.page(job).await;
        if first > from {
            return Ok(Some(StreamNotice::Overtaken { lookup, first }));
        }
        let all = Vec::from_iter(runs.iter().filter_map(|run| self.delivery(run)));
        let found = match &job.filter {
            Some(filter) if !all.is_empty() => self.scan(job, filter, &all).await?,
            _ => Some(self.within_credit(all, mark.end)),
        };
        Ok(found.map(|(deliveries, through)| {
            let is_complete = self.is_draining && !self.is_repeat && through >= mark.end;
            StreamNotice::Found { lookup, deliveries, through, is_complete }
        }))
    }

    async fn page(&self, job: &ReadJob) -> Page {
        let from = self.offsets.start;
        if self.is_retry {
            sleep(LOOKUP_RETRY).await;
        }
        if !self.is_draining {
            job.source.await_message(from).await;
        }
        if (self.is_draining && !Bug::DrainTrustsOwnCopy.is_injected()) || self.is_retry {
            return job.source.leader_page(Seek::Offset(from), None).await;
        }
        job.source.page(from).await
    }

    /// The part of a run that is due, if any.
    fn delivery(&self, run: &Run) -> Option<Delivery> {
        let messages = run.first.max(self.offsets.start)..run.end().min(self.offsets.end);
        (!messages.is_empty()).then(|| Delivery {
            entry: run.entry,
            ordinal: run.ordinal_of(messages.start),
            messages,
            delivery_count: self.is_repeat.into(),
            first_acquirer: !self.is_repeat,
            from_stream: true,
            ..Delivery::default()
        })
    }

    /// The deliveries, and the offset that they reach. Without any, that passes over a gap which a repair left.
    fn within_credit(&self, mut deliveries: Vec<Delivery>, end: Offset) -> (Vec<Delivery>, Offset) {
        deliveries.truncate(self.most_deliveries());
        let through = deliveries.last().map_or(end.clamp(self.offsets.start, self.offsets.end), |it| it.messages.end);
        (deliveries, through)
    }

    /// The same of the messages that pass the filter. It reads a bounded amount, so that a named reader's position
    /// advances during a long search.
    async fn scan(
        &self,
        job: &ReadJob,
        filter: &Arc<Filter>,
        candidates: &[Delivery],
    ) -> Result<Option<(Vec<Delivery>, Offset)>, ClusterError> {
        let (mut wanted, mut reader) = (Vec::<Delivery>::new(), BodyReader::default());
        let (group, mut through, mut bytes) = (job.source.group(), self.offsets.start, 0);
        for (place, candidate) in candidates.iter().enumerate() {
            for (offset, ordinal) in candidate.messages.clone().zip(candidate.ordinal..) {
                if bytes >= LOOKUP_SCAN_BYTES || wanted.len() >= self.most_deliveries() {
                    return Ok(Some((wanted, through)));
                }
                if reader.cached(group, candidate.entry, ordinal).is_none() {
                    let later = candidates[place + 1..].iter().map(|later| (later.entry, later.ordinal)).collect();
                    reader.hold(job.memory.loading(group, group.bodies_ahead(candidate.entry, ordinal, later)).await?);
                }
                let Some((bodies, position)) = reader.held(candidate.entry, ordinal) else { return Ok(None) };
                (through, bytes) = (offset + 1, bytes + bodies.get(position).len());
                if job.evaluator.passes(filter, bodies, position).await {
                    match wanted.last_mut().filter(|last| last.messages.end == offset && ordinal > candidate.ordinal) {
                        Some(last) => last.messages.end += 1,
                        None => wanted.push(Delivery { messages: offset..through, ordinal, ..candidate.clone() }),
                    }
                }
                tokio::task::consume_budget().await;
            }
        }
        Ok(Some((wanted, through)))
    }

    fn most_deliveries(&self) -> usize {
        LOOKUP_DELIVERIES.min(self.credit as usize)
    }
}
