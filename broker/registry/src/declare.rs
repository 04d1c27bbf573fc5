//! Turns a declaration into the commands that it takes, given the resources in force.

use std::collections::{BTreeMap, HashSet};

use moorline_metadata::{TopologyCommand, queue_key};
use moorline_model::admin::{Changes, Removal};
use moorline_model::{ClusterVersion, Resource, ResourceKey};

use crate::call::Declare;
use crate::limits::COLLECT_AFTER_REMOVAL_MS;

/// None if nothing would change. `retried` says that an earlier try may have taken effect.
pub fn commands_for(
    declare: &Declare,
    retried: bool,
    in_force: &BTreeMap<ResourceKey, Resource>,
    version: ClusterVersion,
    unix_ms: u64,
) -> Vec<TopologyCommand> {
    let mut changes = declare.changes.clone();
    if let Some((manager, kept)) = &declare.only {
        let missing = in_force.iter().filter(|(key, held)| held.manager == *manager && !kept.contains(key));
        changes.remove.extend(missing.map(|(key, _)| Removal::retaining(key.clone())));
    }
    let is_in_force = |new: &Resource| in_force.get(&new.key()) == Some(new);
    // Removing a second time what the first try put back would destroy the messages that came in between.
    let put_back: HashSet<_> =
        changes.apply.iter().filter(|new| retried && is_in_force(new)).map(Resource::key).collect();
    changes.remove.retain(|removal| in_force.contains_key(&removal.key) && !put_back.contains(&removal.key));
    let removed: HashSet<_> = changes.remove.iter().map(|removal| &removal.key).collect();
    changes.apply.retain(|new| !is_in_force(new) || removed.contains(&new.key()));
    if changes == Changes::default() {
        return Vec::new();
    }
    let collecting =
        if version >= ClusterVersion::SECOND { start_collecting(in_force, &changes, unix_ms) } else { Vec::new() };
    [TopologyCommand::Declare(changes)].into_iter().chain(collecting).collect()
}

/// For the queues that these changes take out of force. A command does nothing where its queue is not left retained.
fn start_collecting(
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
