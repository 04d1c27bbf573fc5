//! An audit record in the making.

use std::sync::Arc;

use moorline_metadata::QueueRecord;
use moorline_metadata::audit::resource_for;
use moorline_model::Error;
use moorline_model::audit::{Action, Caller, Outcome, Record};
use moorline_node::{Cluster, Node};
use parking_lot::Mutex;

/// The record is written when the last copy is dropped. So work that is cancelled, or that outlives its request, still
/// leaves exactly one.
#[derive(Clone)]
pub struct AuditEntry(Arc<Draft>);

struct Draft {
    cluster: Arc<Cluster>,
    record: Mutex<Option<Record>>,
}

impl AuditEntry {
    pub fn new(node: &Node, action: Action, caller: Caller) -> Self {
        Self(Arc::new(Draft { cluster: node.cluster.clone(), record: Mutex::new(Some(Record::new(action, caller))) }))
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Record)) {
        self.0.record.lock().as_mut().map(edit);
    }

    pub fn about(&self, namespace: Option<&str>, object: String) {
        self.edit(|record| (record.namespace, record.object) = (namespace.map(str::to_owned), object));
    }

    pub fn about_queue(&self, queue: &QueueRecord) {
        let name = &queue.key.name;
        self.about(
            Some(&queue.key.namespace),
            if queue.is_stream() { format!("stream {name}") } else { name.in_words() },
        );
    }

    /// Says that the queue's messages are destroyed or moved, so that its resource gets an Event.
    pub fn affects(&self, queue: &QueueRecord) {
        let resource = self.0.cluster.with_topology(|topology| resource_for(topology, queue));
        self.edit(|record| record.resources.extend((!record.resources.contains(&resource)).then_some(resource)));
    }

    pub fn count(&self, messages: u64) {
        self.edit(|record| *record.messages.get_or_insert(0) += messages);
    }

    pub fn end<T>(&self, outcome: &Result<T, Error>) {
        self.edit(|record| match outcome {
            Ok(_) => record.outcome = Outcome::Done,
            Err(error) => record.end(error.into(), error),
        });
    }

    /// For an action that has been recorded elsewhere.
    pub fn discard(&self) {
        self.0.record.lock().take();
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.record.get_mut().take().into_iter().for_each(|record| self.cluster.audit.write(record));
    }
}
