//! Starts and ends the time for which a retained queue goes on collecting.

use std::collections::BTreeMap;
use std::time::Duration;

use moorline_metadata::{TopologyCommand, queue_key};
use moorline_model::admin::Changes;
use moorline_model::{Resource, ResourceKey};
use moorline_node::ClusterError;
use moorline_runtime::unix_ms;
use tokio::time::Instant;

use super::Registry;
use crate::limits::COLLECT_AFTER_REMOVAL_MS;

/// The wall clock may be set, so no sleep that follows it is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// For the queues that these changes take out of force. A command does nothing where its queue is not left retained.
pub(crate) fn start_collecting(
    in_force: &BTreeMap<ResourceKey, Resource>,
    changes: &Changes,
    unix_ms: u64,
) -> Vec<TopologyCommand> {
    let removed = changes.remove.iter().filter_map(|removal| in_force.get(&removal.key));
    let moved = |new: &Resource| in_force.get(&new.key()).filter(|old| queue_key(old) != queue_key(new));
    let collect = |resource: &Resource| {
        let period_ms = resource.spec.collect_after_removal_ms().unwrap_or(COLLECT_AFTER_REMOVAL_MS);
        Some(TopologyCommand::Collect { key: queue_key(resource)?, until_unix_ms: Some(unix_ms + period_ms) })
    };
    removed.chain(changes.apply.iter().filter_map(moved)).filter_map(collect).collect()
}

impl Registry<'_> {
    /// Ends it where the time is over, and says when to look again.
    pub(super) async fn stop_collecting(&mut self) -> Result<Option<Instant>, ClusterError> {
        let (now, mut commands, mut next) = (unix_ms(), Vec::new(), None);
        for (until_unix_ms, record) in self.broker.directory.read().collectors() {
            if until_unix_ms > now {
                next = Some(Instant::now() + Duration::from_millis(until_unix_ms - now).min(LONGEST_SLEEP));
                break;
            }
            let (namespace, queue) = (&record.key.namespace, record.key.name.to_string());
            tracing::info!(namespace, ?queue, "a retained queue has stopped collecting from its topics");
            commands.push(TopologyCommand::Collect { key: record.key.clone(), until_unix_ms: None });
        }
        if !commands.is_empty() {
            self.change(commands).await?;
        }
        Ok(next)
    }
}
