//! Says where dead letters go, and records their deaths in them. The cluster does the forwarding.

mod default_queue;
mod flush;
mod route;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use moorline_model::QueueId;
use moorline_node::{DeadLetterRoute, DeadLetterRouter, DeadMessage};
use moorline_queue::Batch;
use moorline_queue::Drops;
use moorline_runtime::{blocking, now};

use self::default_queue::QueueMaker;
pub(crate) use self::flush::{flush_letters, flush_letters_of_ending};
pub use self::route::with_annotations;
use crate::broker::Broker;

/// Also does a leader's other work: it finishes the redrives that were interrupted, and maintains streams. Runs until it is dropped.
pub async fn forward_dead_letters(broker: Arc<Broker>) {
    let router = LetterRouter { maker: QueueMaker::new(broker.clone()), broker };
    let cluster = &router.broker.node.cluster;
    let forwarding = cluster.forward_dead_letters(&router);
    let (never, ..) = tokio::join!(biased; forwarding, cluster.finish_abandoned_moves(), cluster.maintain_streams());
    match never {}
}

#[derive(Clone)]
struct LetterRouter {
    broker: Arc<Broker>,
    maker: QueueMaker,
}

impl DeadLetterRouter for LetterRouter {
    async fn address(&self, source: QueueId, messages: Vec<DeadMessage>) -> Vec<DeadLetterRoute> {
        let messages = Arc::new(messages);
        loop {
            self.broker.node.await_lease().await;
            let (router, messages) = (self.clone(), messages.clone());
            // Filters can be costly, and so can a thousand messages.
            match blocking(move || router.routes(source, &messages)).await {
                Ok(routes) => return routes,
                Err(unmeasured) => self.broker.quotas.measure(&self.broker.node, unmeasured).await,
            }
        }
    }

    fn read_keys(&self, batch: &mut Batch) {
        self.broker.node.read_keys(batch, true);
    }

    fn namespace_of(&self, source: QueueId) -> Option<Arc<str>> {
        Some(self.broker.node.table.read().entry(source)?.record.key.namespace.as_str().into())
    }

    fn note(&self, source: QueueId, forwarded: u64, dropped: u64) {
        let counters = &self.broker.counters;
        counters.letters_forwarded.fetch_add(forwarded, Ordering::Relaxed);
        if dropped > 0 {
            self.broker.drops.note(
                &self.broker.node,
                source,
                Drops { dead_letters: dropped, ..Drops::default() },
                now(),
            );
        }
        let before = counters.letters_dropped.fetch_add(dropped, Ordering::Relaxed);
        // Ever rarer, so that a consumer cannot flood the log.
        if (before + dropped).checked_ilog2() > before.checked_ilog2() {
            let key = self.broker.node.table.read().entry(source).map(|entry| entry.record.key.clone());
            let (namespace, queue) = key.map(|key| (key.namespace, key.name.to_string())).unwrap_or_default();
            tracing::warn!(namespace, ?queue, total = before + dropped, "dropped dead letters that no queue took");
        }
    }
}
