//! Tries a queue's messages against one consumer's filter, in a task of its own so that it holds nothing else up.

use std::ops::Range;
use std::sync::Arc;

use moorline_node::{BodyReader, Client, ClusterError, Group, Notice};
use moorline_queue::{ConsumerId, Delivery, Seq};
use moorline_routing::Filter;
use tokio::task::AbortHandle;

use crate::evaluator::Evaluator;
use crate::memory::Memory;

pub(super) struct Scanner {
    job: Arc<ScanJob>,
    task: Option<AbortHandle>,
}

pub(super) struct ScanJob {
    pub filter: Arc<Filter>,
    pub no_local: bool,
    pub group: Group,
    pub memory: Arc<Memory>,
    pub client: Arc<Client>,
    pub evaluator: Evaluator,
}

impl Scanner {
    pub fn new(job: ScanJob) -> Self {
        Self { job: Arc::new(job), task: None }
    }

    /// The group asks for one scan at a time.
    pub fn start(&mut self, consumer: ConsumerId, candidates: Vec<Delivery>) {
        let job = self.job.clone();
        let scan = async move {
            // A read that fails stops the broker.
            if let Ok(wanted) = job.scan(candidates).await {
                job.client.tell(Notice::Scanned(consumer, wanted));
            }
        };
        self.task = Some(tokio::spawn(scan).abort_handle());
    }
}

impl Drop for Scanner {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

impl ScanJob {
    async fn scan(&self, mut candidates: Vec<Delivery>) -> Result<Vec<Range<Seq>>, ClusterError> {
        let (mut wanted, mut reader) = (Vec::<Range<Seq>>::new(), BodyReader::default());
        candidates.retain(|found| !(self.no_local && found.origin == self.client.pipeline.origin()));
        for (place, candidate) in candidates.iter().enumerate() {
            for (seq, ordinal) in candidate.messages.clone().zip(candidate.ordinal..) {
                if reader.held(candidate.entry, ordinal).is_none() {
                    let later = candidates[place + 1..].iter().map(|later| (later.entry, later.ordinal)).collect();
                    let found = self.group.bodies_ahead(candidate.entry, ordinal, later);
                    reader.hold(self.memory.loading(&self.group, found).await?);
                }
                let Some((bodies, position)) = reader.held(candidate.entry, ordinal) else { continue };
                if self.evaluator.passes(&self.filter, bodies, position).await {
                    match wanted.last_mut() {
                        Some(last) if last.end == seq => last.end += 1,
                        _ => wanted.push(seq..seq + 1),
                    }
                }
                tokio::task::consume_budget().await;
            }
        }
        Ok(wanted)
    }
}
