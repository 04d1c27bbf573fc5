//! Gives each new queue its group, and makes queues again whose group is lost.

use moorline_model::{ClusterVersion, GroupId};

use super::placement::{Home, PlacementCommand};
use super::{QueueRecord, Topology};
use crate::limits::DEFAULT_MEMBERS;

impl Topology {
    /// A home keeps its group when pods come and go, so that its new queues are atomic with its old ones.
    pub(super) fn group_for(&mut self, record: &QueueRecord) -> GroupId {
        let (namespace, mut policy) = (&record.key.namespace, record.policy());
        if let Some(least) = self.quotas.of(namespace).min_member_count {
            policy.initial_member_count = Some(policy.initial_member_count.unwrap_or(DEFAULT_MEMBERS).max(least));
        }
        let home = Home::of(namespace, &policy);
        *self.homes.entry(home).or_insert_with_key(|home| self.placement.group_for(home))
    }

    /// Says how a declared queue differs from what its `initialMemberCount` and `shard` would give a new one.
    pub fn misplacement(&self, record: &QueueRecord) -> Option<String> {
        let (policy, namespace) = (&record.declaration()?.policy, &record.key.namespace);
        let wanted = Home::of(namespace, policy);
        let of_namespace = self.homes.range(Home { shard: 0, members: 0, ..wanted.clone() }..);
        let of_namespace = of_namespace.take_while(|(home, _)| home.namespace == *namespace);
        // Several shards may share a group. None is left once the group has lost its majority.
        let mut homes = of_namespace.filter(|(_, group)| **group == record.group).map(|(home, _)| home).peekable();
        let first = *homes.peek()?;
        // A quota's minMemberCount may have raised the default.
        let has_members =
            first.members == wanted.members || policy.initial_member_count.is_none() && first.members > wanted.members;
        let (field, actual) = match has_members {
            false => ("initialMemberCount", first.members.into()),
            true if homes.any(|home| home.shard == wanted.shard) => return None,
            true => ("shard", first.shard),
        };
        let (noun, first) =
            if record.is_stream() { ("stream", "give up its messages") } else { ("queue", "drain the queue") };
        Some(format!(
            "the {noun} was created with {field} {actual}, and keeps that: set it to {actual}, or {first}, \
             delete it with deletionPolicy: Delete and create it again. The rest of the spec is in force"
        ))
    }

    pub(super) fn place(&mut self, command: PlacementCommand) {
        // Format 1 began without homes, and with one pod that had no incarnation.
        if matches!(&self.placement.pods[..], [only] if only.incarnation == 0) {
            let home = |record: &QueueRecord| (Home::of(&record.key.namespace, &record.policy()), record.group);
            self.homes = self.queues.values().map(|record| home(record)).collect();
        }
        if matches!(command, PlacementCommand::GiveUp { group } if !self.is_empty_group(group)) {
            return;
        }
        let lost_before = self.lost_groups();
        self.placement.apply(command);

        let stranded = self.placement.groups().filter(|(_, group)| self.placement.is_stranded(group));
        for id in stranded.map(|(id, _)| id).collect::<Vec<_>>() {
            self.homes.retain(|_, group| *group != id);
            self.give_up_if_stranded_and_empty(id);
        }
        let lost = self.lost_groups();
        if self.cluster_version >= ClusterVersion::SECOND {
            // Nothing is lost with an empty group, so nothing has to be reported, nor its volumes kept out.
            for &id in lost.iter().filter(|id| !lost_before.contains(id)) {
                if self.is_empty_group(id) {
                    self.placement.give_up(id);
                }
            }
        }
        if !lost.is_empty() {
            self.homes.retain(|_, group| !lost.contains(group));
            let orphans: Vec<_> = self.queues.values().filter(|record| lost.contains(&record.group)).cloned().collect();
            for record in orphans {
                self.delete_queue(&record.key);
                self.put_queue(record.key.clone(), record.subscriptions.clone(), record.holder.clone());
            }
        }
    }

    /// What survives of such a group is kept for as long as one of its queues is.
    pub(super) fn give_up_if_stranded_and_empty(&mut self, id: GroupId) {
        let is_stranded = self.placement.group(id).is_some_and(|group| self.placement.is_stranded(group));
        if is_stranded && self.is_empty_group(id) {
            self.placement.give_up(id);
        }
    }

    fn is_empty_group(&self, id: GroupId) -> bool {
        self.queues.values().all(|record| record.group != id)
    }

    fn lost_groups(&self) -> Vec<GroupId> {
        self.placement.groups().filter(|(_, group)| group.lost).map(|(id, _)| id).collect()
    }
}
