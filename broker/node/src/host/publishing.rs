//! Passes the topology's changes on: first to the groups that this pod leads, then to its server.
//!
//! In that order, a group hears of a queue before any message for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_metadata::{Placement, Update};
use moorline_model::{GroupId, is_memory, memory_group};
use moorline_replication::Member;

use super::Host;
use crate::group::QueueChanges;
use crate::pod_state::Published;

#[derive(Default)]
pub(crate) struct Outgoing {
    /// What the server has yet to take, and the version that it leads up to.
    pub updates: Vec<Update>,
    pub version: u64,
    /// The version at which each group's queues last changed.
    pub changed_at: BTreeMap<GroupId, u64>,
}

pub(super) async fn publish_changes(host: Arc<Host>, member: Arc<Member>) {
    let mut applications = member.applications();
    applications.mark_changed();
    while applications.changed().await.is_ok() {
        publish(&host);
    }
}

pub(crate) fn publish(host: &Arc<Host>) {
    let mut topology = host.pod.topology.lock();
    let before = host.pod.published();
    if topology.version == before.version {
        return;
    }
    topology.cluster_id.map(|id| host.pod.peers.cluster.set(id));
    let mut now = Published { version: topology.version, cluster_version: topology.cluster_version, ..before.clone() };
    now.salt_seed = topology.salt_seed;
    if topology.placement != *before.placement {
        now.placement = Arc::new(topology.placement.clone());
        note_members(host, &now.placement);
    }
    if now.admitted_at.is_none() && now.placement.pods.contains(&host.pod.peers.own) {
        now.admitted_at = Some(now.version);
        topology.touch_all();
    }
    let (updates, deleted) = topology.take_updates();
    if now.admitted_at.is_none() {
        return drop(host.pod.published.send_replace(now));
    }

    let mut changes = BTreeMap::<GroupId, QueueChanges>::new();
    for update in &updates {
        if let Update::Queue { record: Some(record), .. } = update {
            changes
                .entry(record.group)
                .or_default()
                .push((record.id, Some(record.settings().for_version(now.cluster_version))));
        }
    }
    deleted.into_iter().for_each(|(group, queue)| changes.entry(group).or_default().push((queue, None)));
    let changed: Vec<_> = changes.keys().map(|&group| (group, now.version)).collect();
    let incarnations =
        Some(now.placement.incarnations()).filter(|incarnations| *incarnations != before.placement.incarnations());
    let has_risen = now.cluster_version > before.cluster_version;
    if has_risen {
        tracing::info!("the cluster version is {}", now.cluster_version);
    }
    for group in host.groups.read().values().cloned().collect::<Vec<_>>() {
        if has_risen && !is_memory(group.id()) {
            group.raise_version(now.cluster_version);
        }
        match (changes.remove(&group.id()), &incarnations) {
            (None, None) => {}
            (_, Some(incarnations)) if is_memory(group.id()) => group.set_incarnations(incarnations),
            (queues, incarnations) => group.configure(now.version, queues.unwrap_or_default(), incarnations.as_deref()),
        }
    }
    host.pod.published.send_replace(now.clone());
    if !Arc::ptr_eq(&now.placement, &before.placement) {
        open_groups(host, &now.placement, &before);
    }

    let mut outgoing = host.outgoing.lock();
    outgoing.updates.extend(updates);
    outgoing.changed_at.extend(changed);
    outgoing.version = now.version;
    host.versions.send_replace(now.version);
}

fn note_members(host: &Host, placement: &Placement) {
    placement.pods.iter().for_each(|pod| host.pod.peers.note_member(pod.raft_id, pod.node));
    for replica in placement.groups().flat_map(|(_, group)| &group.replicas) {
        placement.pod_with_id(replica.pod).into_iter().for_each(|pod| host.pod.peers.note_member(replica.id, pod.node));
    }
}

fn open_groups(host: &Arc<Host>, placement: &Placement, before: &Published) {
    for (id, group) in placement.groups() {
        host.open_group(id);
        let has_lost_data = group.lost && !group.was_given_up();
        if has_lost_data && before.admitted_at.is_some() && before.placement.group(id).is_some_and(|was| !was.lost) {
            tracing::error!(group = %id, "the group has lost its volumes; any queues that it had begin again, empty");
        }
    }
    for pod in &placement.pods {
        let group = host.open_group(memory_group(pod.node));
        if !before.placement.pods.contains(pod) {
            group.expect_home();
        }
    }
}
