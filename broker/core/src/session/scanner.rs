//! Tries a queue's messages against one consumer's filter, in a task of its own so that it holds nothing else up.

use std::ops::Range;
use std::sync::Arc;

use moorline_model::Bodies;
use moorline_node::{ClusterError, Group};
use moorline_queue::{ConsumerId, Delivery, Seq};
use moorline_routing::Filter;
use tokio::task::AbortHandle;

use crate::clients::{Client, Notice};
use crate::evaluator::Evaluator;
use crate::memory::Memory;

pub(super) struct Scanner {
    sieve: Arc<Sieve>,
    task: Option<AbortHandle>,
}

pub(super) struct Sieve {
    pub filter: Arc<Filter>,
    pub no_local: bool,
    pub group: Group,
    pub memory: Arc<Memory>,
    pub client: Arc<Client>,
    pub evaluator: Evaluator,
}

impl Scanner {
    pub fn new(sieve: Sieve) -> Self {
        Self { sieve: Arc::new(sieve), task: None }
    }

    /// The group asks for one scan at a time.
    pub fn start(&mut self, consumer: ConsumerId, candidates: Vec<Delivery>) {
        let sieve = self.sieve.clone();
        let scan = async move {
            // A read that fails stops the broker.
            if let Ok(wanted) = sieve.sift(candidates).await {
                sieve.client.tell(Notice::Scanned(consumer, wanted));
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

impl Sieve {
    async fn sift(&self, candidates: Vec<Delivery>) -> Result<Vec<Range<Seq>>, ClusterError> {
        let mut wanted: Vec<Range<Seq>> = Vec::new();
        for candidate in
            candidates.iter().filter(|found| !(self.no_local && found.origin == self.client.stream.origin()))
        {
            let mut batch: Option<(u32, Bodies)> = None;
            for (seq, ordinal) in candidate.messages.clone().zip(candidate.ordinal..) {
                if batch.as_ref().is_none_or(|(first, bodies)| ordinal >= first + bodies.len()) {
                    batch = self.memory.loading(&self.group, self.group.bodies(candidate.entry, ordinal)).await?;
                }
                let Some((first, bodies)) = &batch else { continue };
                if self.evaluator.passes(&self.filter, bodies, ordinal - first).await {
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
