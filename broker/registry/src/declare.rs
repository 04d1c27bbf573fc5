//! Turns a declaration into the commands that it takes, given the resources in force.

use std::borrow::Cow;
use std::collections::HashSet;

use moorline_metadata::{Admission, Resources, Topology, TopologyCommand, queue_key};
use moorline_model::admin::{Changes, Refusal, Removal};
use moorline_model::{ClusterVersion, Cost, Resource, Spec};

use crate::call::Declare;
use crate::limits::COLLECT_AFTER_REMOVAL_MS;

/// Takes out the resources for which the budget for definitions has no room.
pub fn refuse_excess(declare: &mut Declare, topology: &Topology, budget: Cost) -> Vec<Refusal> {
    let removals = removals(declare, &topology.resources);
    keep_admitted(&mut declare.changes.apply, &removals, Admission::new(topology, budget))
}

/// No commands if nothing would change, and the resources for which `budget` has no room. `retried` says that an
/// earlier try may have taken effect.
pub fn commands_for(
    declare: &Declare,
    retried: bool,
    topology: &Topology,
    budget: Cost,
    version: ClusterVersion,
    unix_ms: u64,
) -> (Vec<TopologyCommand>, Vec<Refusal>) {
    let in_force = &topology.resources;
    let following = |new| following(new, in_force, version, unix_ms);
    let is_in_force = |new| in_force.version_of(new) == Some(&*following(new));
    // Removing a second time what the first try put back would destroy the messages that came in between.
    let put_back: HashSet<_> =
        declare.changes.apply.iter().filter(|new| retried && is_in_force(new)).map(Resource::key).collect();
    let mut remove = removals(declare, in_force);
    remove.retain(|removal| in_force.get(&removal.key).is_some() && !put_back.contains(&removal.key));
    let removed: HashSet<_> = remove.iter().map(|removal| &removal.key).collect();
    let to_apply = |new| match removed.contains(&Resource::key(new)) {
        true => Some(new.clone()),
        false => (!is_in_force(new)).then(|| following(new).into_owned()),
    };
    let mut apply = declare.changes.apply.iter().filter_map(to_apply).collect();
    let refused = keep_admitted(&mut apply, &remove, Admission::new(topology, budget));
    let changes = Changes { remove, apply, namespace_uids: declare.changes.namespace_uids.clone() };
    if changes == Changes::default() {
        return (Vec::new(), refused);
    }
    let collecting =
        if version >= ClusterVersion::SECOND { start_collecting(in_force, &changes, unix_ms) } else { Vec::new() };
    ([TopologyCommand::Declare(changes)].into_iter().chain(collecting).collect(), refused)
}

/// The resource as it is stored. A profile's last password overlaps with its new one, but not with a successor's.
fn following<'a>(new: &'a Resource, in_force: &Resources, version: ClusterVersion, unix_ms: u64) -> Cow<'a, Resource> {
    let earlier = in_force.version_of(new).filter(|old| old.uid == new.uid && version >= ClusterVersion::SECOND);
    let mut stored = Cow::Borrowed(new);
    if let Some(Resource { spec: Spec::ClientProfile(earlier), .. }) = earlier
        && let Spec::ClientProfile(profile) = &mut stored.to_mut().spec
    {
        profile.follow(earlier, unix_ms);
    }
    stored
}

/// Those that it asks for, and those that follow from `only`.
fn removals(declare: &Declare, in_force: &Resources) -> Vec<Removal> {
    let mut removals = declare.changes.remove.clone();
    if let Some((manager, kept)) = &declare.only {
        let managed = in_force.values().filter(|held| held.manager == *manager).map(Resource::key);
        removals.extend(managed.filter(|key| !kept.contains(key)).map(Removal::retaining));
    }
    removals
}

fn keep_admitted(apply: &mut Vec<Resource>, removals: &[Removal], mut admission: Admission) -> Vec<Refusal> {
    removals.iter().for_each(|removal| admission.release(removal));
    let mut refused = Vec::new();
    apply.retain(|resource| admission.admit(resource).map_err(|refusal| refused.push(refusal)).is_ok());
    refused
}

/// For the queues that these changes take out of force. A command does nothing where its queue is not left retained.
fn start_collecting(in_force: &Resources, changes: &Changes, unix_ms: u64) -> Vec<TopologyCommand> {
    let removed = changes.remove.iter().filter_map(|removal| in_force.get(&removal.key));
    let moved = |new: &Resource| in_force.version_of(new).filter(|old| queue_key(old) != queue_key(new));
    let collect = |resource: &Resource| {
        let period_ms = resource.spec.collect_after_removal_ms().unwrap_or(COLLECT_AFTER_REMOVAL_MS);
        Some(TopologyCommand::Collect { key: queue_key(resource)?, until_unix_ms: Some(unix_ms + period_ms) })
    };
    removed.chain(changes.apply.iter().filter_map(moved)).filter_map(collect).collect()
}
