//! A namespace's `#DEAD_MSG_QUEUE`, which is made when it is first needed.

use std::collections::HashSet;
use std::sync::Arc;

use moorline_amqp::Error;
use moorline_metadata::{Creation, QueueKey, QueueName, QueueRecord, TopologyCommand};
use moorline_model::{AccessType, ClusterVersion, DEAD_MESSAGE_QUEUE};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::refusal::{not_found, storage_failed};
use crate::registry::{Call, Registry};

/// Asks for the queue without waiting for it, and once at a time.
#[derive(Clone)]
pub(super) struct Maker {
    broker: Arc<Broker>,
    runtime: tokio::runtime::Handle,
    asked: Arc<Mutex<HashSet<String>>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MakeDeadMessageQueue {
    namespace: String,
}

impl Maker {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, runtime: tokio::runtime::Handle::current(), asked: Arc::default() }
    }

    pub fn make(&self, namespace: &str) {
        if self.asked.lock().insert(namespace.to_owned()) {
            let (this, namespace) = (self.clone(), namespace.to_owned());
            self.runtime.spawn(async move {
                // If it fails, the letters that wait will ask again.
                let _ = this.broker.call(MakeDeadMessageQueue { namespace: namespace.clone() }).await;
                this.asked.lock().remove(&namespace);
            });
        }
    }
}

impl Call for MakeDeadMessageQueue {
    type Answer = ();

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        registry.dead_message_queue(&self.namespace).await.map(drop)
    }
}

impl Registry<'_> {
    /// Creates it, or takes it back from a Queue that was removed. It is the broker's own, so no profile's template or limit applies.
    pub async fn dead_message_queue(&mut self, namespace: &str) -> Result<Arc<QueueRecord>, Error> {
        let key = QueueKey { namespace: namespace.to_owned(), name: QueueName::Queue(DEAD_MESSAGE_QUEUE.to_owned()) };
        let can_revive = self.broker.cluster.version() >= ClusterVersion::SECOND;
        if self.named(&key).is_none_or(|record| can_revive && record.is_retained()) {
            let creation = Box::new(Creation { default_access: AccessType::NonExclusive, ..Creation::default() });
            let create = TopologyCommand::CreateQueue { key: key.clone(), subscriptions: Vec::new(), creation };
            self.change(vec![create]).await.map_err(storage_failed)?;
        }
        self.named(&key).ok_or_else(|| not_found(format!("a Topic has the address {DEAD_MESSAGE_QUEUE}")))
    }
}
