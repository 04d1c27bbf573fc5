//! Passes the topology's changes on: first to the groups that this pod leads, then to its server.
//!
//! In that order, a group hears of a queue before any message for it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::admin::Refusal;
use moorline_model::{BodyRange, ClusterVersion, EntryIndex, GroupId, QueueId};
use moorline_queue::QueueSettings;
use parking_lot::Mutex;

use super::{Host, Published};
use crate::group::Intent;
use crate::raft::{Machine, Member, Payload, Term, decode, encode};
use crate::topology::{Placement, Topology};
use crate::{TopologyCommand, Update, is_memory, memory_group};

/// About what a record and a subscription take in a snapshot.
const RECORD_BYTES: u64 = 300;
const SUBSCRIPTION_BYTES: u64 = 100;

#[derive(Default)]
pub(crate) struct Outgoing {
    /// What the server has yet to take, and the version that it leads up to.
    pub updates: Vec<Update>,
    pub version: u64,
    /// The version at which each group's queues last changed.
    pub changed_at: BTreeMap<GroupId, u64>,
}

impl Host {
    pub(super) async fn publish_changes(self: Arc<Self>, member: Arc<Member>) {
        let mut applications = member.applications();
        applications.mark_changed();
        while applications.changed().await.is_ok() {
            self.publish();
        }
    }

    pub fn publish(self: &Arc<Self>) {
        let mut topology = self.topology.lock();
        let before = self.published();
        if topology.version == before.version {
            return;
        }
        topology.cluster_id.map(|id| self.peers.cluster.set(id));
        let mut now =
            Published { version: topology.version, cluster_version: topology.cluster_version, ..before.clone() };
        if topology.placement != *before.placement {
            now.placement = Arc::new(topology.placement.clone());
            self.note_members(&now.placement);
        }
        if now.admitted_at.is_none() && now.placement.pods.contains(&self.peers.own) {
            now.admitted_at = Some(now.version);
            topology.touch_all();
        }
        let (updates, deleted) = topology.take_updates();
        if now.admitted_at.is_none() {
            return drop(self.published.send_replace(now));
        }

        let mut intent = BTreeMap::<GroupId, Intent>::new();
        for update in &updates {
            if let Update::Queue { record: Some(record), .. } = update {
                intent
                    .entry(record.group)
                    .or_default()
                    .push((record.id, Some(record.settings().for_version(now.cluster_version))));
            }
        }
        deleted.into_iter().for_each(|(group, queue)| intent.entry(group).or_default().push((queue, None)));
        let changed: Vec<_> = intent.keys().map(|&group| (group, now.version)).collect();
        let boots = Some(now.placement.boots()).filter(|boots| *boots != before.placement.boots());
        let has_risen = now.cluster_version > before.cluster_version;
        if has_risen {
            tracing::info!("the cluster version is {}", now.cluster_version);
        }
        for group in self.groups.read().values().cloned().collect::<Vec<_>>() {
            if has_risen && !is_memory(group.id()) {
                group.raise_version(now.cluster_version);
            }
            match (intent.remove(&group.id()), &boots) {
                (None, None) => {}
                (_, Some(boots)) if is_memory(group.id()) => group.set_boots(boots),
                (queues, boots) => group.configure(now.version, queues.unwrap_or_default(), boots.as_deref()),
            }
        }
        self.published.send_replace(now.clone());
        if !Arc::ptr_eq(&now.placement, &before.placement) {
            self.open_groups(&now.placement, &before);
        }

        let mut outgoing = self.outgoing.lock();
        outgoing.updates.extend(updates);
        outgoing.changed_at.extend(changed);
        outgoing.version = now.version;
        self.versions.send_replace(now.version);
    }

    /// Shows a group's new leader the topology's version and the cluster's, all of its queues and every pod's run. No
    /// change is published meanwhile.
    pub fn with_intent(
        &self,
        group: GroupId,
        take: impl FnOnce(u64, ClusterVersion, BTreeMap<QueueId, QueueSettings>, &[u64]),
    ) {
        let topology = self.topology.lock();
        let records = topology.queues.values().filter(|record| record.group == group);
        take(
            topology.version,
            topology.cluster_version,
            records.map(|record| (record.id, record.settings().for_version(topology.cluster_version))).collect(),
            &topology.placement.boots(),
        );
    }

    fn note_members(&self, placement: &Placement) {
        placement.pods.iter().for_each(|pod| self.peers.note_member(pod.raft_id, pod.node));
        for seat in placement.groups().flat_map(|(_, group)| &group.seats) {
            placement.pod_with_id(seat.pod).into_iter().for_each(|pod| self.peers.note_member(seat.id, pod.node));
        }
    }

    fn open_groups(self: &Arc<Self>, placement: &Placement, before: &Published) {
        for (id, group) in placement.groups() {
            self.open_group(id);
            if group.lost && before.admitted_at.is_some() && before.placement.group(id).is_some_and(|was| !was.lost) {
                tracing::error!(group = %id, "the group has lost its volumes; any queues that it had begin again, empty");
            }
        }
        for pod in &placement.pods {
            let group = self.open_group(memory_group(pod.node));
            if !before.placement.pods.contains(pod) {
                group.expect_home();
            }
        }
    }
}

impl Machine for Mutex<Topology> {
    fn apply(&self, _: EntryIndex, _: Term, payload: &Payload) -> io::Result<Vec<Refusal>> {
        let commands: Vec<TopologyCommand> = decode(&payload.commands)?;
        let mut topology = self.lock();
        Ok(commands.into_iter().flat_map(|command| topology.apply(command)).collect())
    }

    fn capture(&self) -> (Bytes, Vec<BodyRange>) {
        let topology = self.lock();
        (encode(topology.cluster_version, &*topology), Vec::new())
    }

    fn restore(&self, state: &[u8]) -> io::Result<()> {
        let restored = decode(state)?;
        self.lock().replace_with(restored);
        Ok(())
    }

    fn footprint_bytes(&self) -> u64 {
        let topology = self.lock();
        let subscriptions: usize = topology.queues.values().map(|record| record.subscriptions.len()).sum();
        (topology.resources.len() + topology.queues.len()) as u64 * RECORD_BYTES
            + subscriptions as u64 * SUBSCRIPTION_BYTES
    }
}
