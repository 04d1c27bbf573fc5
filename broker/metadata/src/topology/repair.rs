//! What a repair changes in the topology.

use std::sync::Arc;

use moorline_model::{GroupId, QueueId};

use super::{Declaration, Holder, QueueKey, QueueName, QueueRecord, Topology};

impl Topology {
    pub fn has_allotted(&self, id: QueueId) -> bool {
        id.0 <= self.last_queue_id
    }

    /// Has later queues get ids above this one.
    pub fn skip_ids_through(&mut self, id: QueueId) {
        self.last_queue_id = self.last_queue_id.max(id.0);
    }

    pub fn allot_id(&mut self) -> QueueId {
        self.last_queue_id += 1;
        QueueId(self.last_queue_id)
    }

    /// Names messages whose own queue is not known. It is retained, so no client gets them until an administrator
    /// says whose they are.
    pub fn shelter(&mut self, id: QueueId, group: GroupId, namespace: &str, is_stream: bool) {
        let mut address = format!("recovered-{id}");
        let key =
            |address: &str| QueueKey { namespace: namespace.to_owned(), name: QueueName::Queue(address.to_owned()) };
        while self.queues.contains_key(&key(&address)) {
            address.push('0');
        }
        let (key, declaration) = (
            key(&address),
            Declaration {
                resource: address,
                retained: true,
                stream: is_stream.then(Box::default),
                ..Declaration::default()
            },
        );
        let record = QueueRecord { key, id, group, subscriptions: Vec::new(), holder: Holder::Declared(declaration) };
        self.queues.insert(Arc::new(record));
        self.skip_ids_through(id);
    }
}
