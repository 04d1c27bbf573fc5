//! Finds the queue or the subscription that a dead letter came from.

use std::collections::HashMap;
use std::sync::Arc;

use moorline_amqp::message::LastDeath;
use moorline_core::client_id_of;
use moorline_metadata::{QueueRecord, RoutingTable};
use moorline_model::admin::SkipReason;

type ByName = HashMap<String, Vec<Arc<QueueRecord>>>;

/// Looks in one namespace only, whatever a letter says.
pub(super) struct Origins<'a> {
    namespace: &'a str,
    /// Made when it is first needed.
    subscriptions: Option<ByName>,
}

impl<'a> Origins<'a> {
    pub fn new(namespace: &'a str) -> Self {
        Self { namespace, subscriptions: None }
    }

    pub fn find(&mut self, table: &RoutingTable, death: &LastDeath) -> Result<Arc<QueueRecord>, SkipReason> {
        let namespace = self.namespace;
        let Some(client_id) = death.subscriber else {
            let queue = table.queue(namespace, death.queue);
            return queue.map(|entry| entry.record.clone()).ok_or(SkipReason::TargetMissing);
        };
        let by_name = self.subscriptions.get_or_insert_with(|| {
            let mut by_name = ByName::new();
            for entry in
                table.entries_in(namespace).filter(|entry| !entry.record.is_queue() && !entry.record.has_ended())
            {
                by_name.entry(entry.record.key.name.to_string()).or_default().push(entry.record.clone());
            }
            by_name
        });
        let is_meant = |record: &&Arc<QueueRecord>| client_id == client_id_of(record).unwrap_or_default();
        let mut meant = by_name.get(death.queue).into_iter().flatten().filter(is_meant);
        match (meant.next(), meant.next()) {
            (Some(record), None) => Ok(record.clone()),
            (Some(_), Some(_)) => Err(SkipReason::TargetAmbiguous),
            (None, _) => Err(SkipReason::TargetMissing),
        }
    }
}
