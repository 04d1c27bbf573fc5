//! Takes in queues from a backup.

use super::{Declaration, Holder, QueueName, QueueRecord, Topology};

impl Topology {
    /// The record's id and group are those of another broker, and are not used.
    pub(super) fn restore_queue(&mut self, saved: QueueRecord) {
        let Some(present) = self.queues.get(&saved.key).cloned() else { return self.create_saved(saved) };
        if present.is_stream() != saved.is_stream() {
            return;
        }
        for (binding, subscription) in saved.bindings() {
            self.bind(&saved.key, binding, subscription);
        }
        // A TopicEndpoint that leaves its topic to a client, and to which none has come yet.
        if let (Some(Declaration { chosen: None, retained: false, .. }), true) =
            (present.declaration(), present.subscriptions.is_empty() && !present.is_queue())
            && let Some(chosen) = saved.declaration().map_or(saved.subscriptions.first(), |it| it.chosen.as_deref())
        {
            self.choose(saved.key.clone(), chosen.clone(), saved.client_id().to_owned(), false);
        }
    }

    fn create_saved(&mut self, QueueRecord { key, subscriptions, holder, .. }: QueueRecord) {
        match (holder, &key.name) {
            (_, QueueName::Shared { .. } | QueueName::Link { .. }) => {}
            (Holder::Client(_), QueueName::Queue(address))
                if self.topic_in_the_way(&key.namespace, address).is_some() => {}
            (holder @ Holder::Client(_), _) => self.put_queue(key, subscriptions, holder),
            // Resources are restored first, so this one's is gone or was refused. Its messages can wait for it.
            (Holder::Declared(declaration), _) => {
                self.put_queue(key, subscriptions, Holder::Declared(Declaration { retained: true, ..declaration }));
            }
        }
    }
}
