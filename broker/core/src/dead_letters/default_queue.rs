//! A namespace's `#DEAD_MSG_QUEUE`, which is made when it is first needed.

use std::collections::HashSet;
use std::sync::Arc;

use moorline_registry::MakeDeadMessageQueue;
use parking_lot::Mutex;

use crate::broker::Broker;

/// Asks for the queue without waiting for it, and once at a time.
#[derive(Clone)]
pub(super) struct QueueMaker {
    broker: Arc<Broker>,
    runtime: tokio::runtime::Handle,
    asked: Arc<Mutex<HashSet<String>>>,
}

impl QueueMaker {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, runtime: tokio::runtime::Handle::current(), asked: Arc::default() }
    }

    pub fn make(&self, namespace: &str) {
        if self.asked.lock().insert(namespace.to_owned()) {
            let (this, namespace) = (self.clone(), namespace.to_owned());
            self.runtime.spawn(async move {
                // If it fails, the letters that wait will ask again.
                let _ = this.broker.node.call(MakeDeadMessageQueue { namespace: namespace.clone() }).await;
                this.asked.lock().remove(&namespace);
            });
        }
    }
}
