//! Says where dead letters go, and records their deaths in them. The cluster does the forwarding.

mod default_queue;
mod fate;
mod parting;
mod target;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use moorline_model::QueueId;
use moorline_node::{DeadLetterRoute, DeadLetterRouter, DeadMessage};

pub(crate) use self::default_queue::MakeDeadMessageQueue;
use self::default_queue::Maker;
pub(crate) use self::fate::with_annotations;
pub(crate) use self::target::check_target;
use crate::broker::Broker;

/// Also finishes the redrives that were interrupted. Runs until it is dropped.
pub(crate) async fn forward(broker: Arc<Broker>) {
    let office = Office { maker: Maker::new(broker.clone()), broker };
    let cluster = &office.broker.cluster;
    let (never, _) = tokio::join!(cluster.forward_dead_letters(&office), cluster.finish_abandoned_moves());
    match never {}
}

#[derive(Clone)]
struct Office {
    broker: Arc<Broker>,
    maker: Maker,
}

impl DeadLetterRouter for Office {
    async fn address(&self, source: QueueId, messages: Vec<DeadMessage>) -> Vec<DeadLetterRoute> {
        let messages = Arc::new(messages);
        loop {
            self.broker.await_lease().await;
            let (office, messages) = (self.clone(), messages.clone());
            // Filters can be costly, and so can a thousand messages.
            match tokio::task::spawn_blocking(move || office.fates(source, &messages)).await {
                Ok(Ok(fates)) => return fates,
                Ok(Err(unmeasured)) => self.broker.measure(unmeasured).await,
                // The runtime is shutting down, and takes this task with it.
                Err(_) => return std::future::pending().await,
            }
        }
    }

    fn note(&self, source: QueueId, forwarded: u64, dropped: u64) {
        let counters = &self.broker.counters;
        counters.letters_forwarded.fetch_add(forwarded, Ordering::Relaxed);
        let before = counters.letters_dropped.fetch_add(dropped, Ordering::Relaxed);
        // Ever rarer, so that a consumer cannot flood the log.
        if (before + dropped).checked_ilog2() > before.checked_ilog2() {
            let key = self.broker.directory.read().node(source).map(|node| node.record.key.clone());
            let (namespace, queue) = key.map(|key| (key.namespace, key.name.to_string())).unwrap_or_default();
            tracing::warn!(namespace, ?queue, total = before + dropped, "dropped dead letters that no queue took");
        }
    }
}
