//! Which pods there are, which of them hold each group, and which group a new queue goes to.

use std::collections::{BTreeMap, BTreeSet};

use moorline_model::membership::Zones;
use moorline_model::{GroupId, NodeId, Pod, Policy};
use serde::{Deserialize, Serialize};

use super::zones;
use crate::limits::DEFAULT_MEMBERS;

/// Stored by name, so rename nothing. A new variant or field needs a new cluster version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PlacementCommand {
    /// Notes a pod's present run. Another Raft id than the node had before means that its volume was lost.
    Admit(Pod),
    Resize {
        size: u32,
    },
    /// The group's leader has taken the leaving replicas out. Passed over if the replicas have changed since.
    Vacate {
        group: GroupId,
        revision: u64,
    },
    /// Takes out a pod that lies beyond the size and holds nothing.
    Dismiss {
        node: NodeId,
    },
    /// Ends a group that cannot move for lack of a leader. Passed over if it has a queue by then. Since version 2.
    GiveUp {
        group: GroupId,
    },
    /// Replaces the zones, and moves members to spread over them. Since version 2.
    SetZones(Zones),
}

/// There is at most one group for each pod and member count, so an idle queue costs no heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// In order of node.
    pub pods: Vec<Pod>,
    /// Nodes from this number on are to leave.
    pub size: Option<u32>,
    /// A node may have one before its pod is admitted. Since version 2.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub zones: Zones,
    /// The last run of each pod that was dismissed. Its pipelines are forgotten, so that run cannot come back.
    departed: BTreeMap<NodeId, u64>,
    /// Group 0 holds the topology, so the first of these is group 1.
    groups: Vec<DataGroup>,
    /// Counts the changes to all of this.
    pub revision: u64,
    /// The revision at which a pod last came, went, began to leave or changed its zone.
    pub pods_revision: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataGroup {
    /// How many members it grows to as pods arrive.
    members: u8,
    /// Where its members begin, on the ring of pods.
    slot: u32,
    /// The first is the one that should lead.
    #[serde(rename = "seats")]
    pub replicas: Vec<Replica>,
    /// The members that it began with.
    pub founders: BTreeSet<u64>,
    /// The placement's revision when the replicas last changed.
    pub revision: u64,
    /// Every replica's volume is gone, or it was given up with no queue in it.
    pub lost: bool,
    /// The volumes that held it when it was lost. Should one turn up again, it must not be cleared.
    last_held_by: Vec<u64>,
}

/// A pod's membership of a group. A pod that leaves drops its copy, so it comes back under another id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    pub id: u64,
    /// The pod's Raft id.
    pub pod: u64,
    pub leaving: bool,
}

/// Queues that are alike in this share a group, inside which fan-out and transactions are atomic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Home {
    pub namespace: String,
    pub shard: u32,
    pub members: u8,
}

impl Home {
    pub fn of(namespace: &str, policy: &Policy) -> Self {
        let members = policy.initial_member_count.unwrap_or(DEFAULT_MEMBERS).max(1);
        Self { namespace: namespace.to_owned(), shard: policy.shard.unwrap_or(0), members }
    }
}

impl Placement {
    pub fn apply(&mut self, command: PlacementCommand) {
        self.revision += 1;
        let standings = |of: &Self| {
            let standing = |pod: &Pod| (pod.raft_id, of.is_leaving(pod.node), of.zones.get(&pod.node).cloned());
            of.pods.iter().map(standing).collect::<Vec<_>>()
        };
        let before = standings(self);
        match command {
            PlacementCommand::Admit(pod) => self.admit(pod),
            PlacementCommand::Resize { size } => self.size = Some(size),
            PlacementCommand::SetZones(zones) => self.zones = zones,
            PlacementCommand::Vacate { group, revision } => {
                if let Some(group) = self.groups.get_mut(position_of(group)).filter(|group| group.revision == revision)
                {
                    group.replicas.retain(|replica| !replica.leaving);
                }
            }
            PlacementCommand::Dismiss { node } => {
                if let Some(incarnation) = self.pod(node).filter(|pod| self.is_spare(pod)).map(|pod| pod.incarnation) {
                    self.departed.insert(node, incarnation);
                    self.pods.retain(|pod| pod.node != node);
                }
            }
            PlacementCommand::GiveUp { group } => {
                if self.group(group).is_some_and(|group| !group.lost) {
                    self.give_up(group);
                }
            }
        }
        if standings(self) != before {
            self.pods_revision = self.revision;
        }
        self.seat_all();
    }

    pub fn pod(&self, node: NodeId) -> Option<&Pod> {
        self.pods.iter().find(|pod| pod.node == node)
    }

    pub fn pod_with_id(&self, raft_id: u64) -> Option<&Pod> {
        self.pods.iter().find(|pod| pod.raft_id == raft_id)
    }

    pub fn incarnations(&self) -> Vec<u64> {
        self.pods.iter().map(|pod| pod.incarnation).collect()
    }

    pub fn groups(&self) -> impl Iterator<Item = (GroupId, &DataGroup)> {
        (1..).map(GroupId).zip(&self.groups)
    }

    pub fn group(&self, id: GroupId) -> Option<&DataGroup> {
        self.groups.get(position_of(id))
    }

    pub fn is_leaving(&self, node: NodeId) -> bool {
        self.size.is_some_and(|size| node.0 >= size)
    }

    /// Whether the pod is leaving, and holds no data group any longer.
    pub fn is_spare(&self, pod: &Pod) -> bool {
        let has_replica = |group: &DataGroup| group.replicas.iter().any(|replica| replica.pod == pod.raft_id);
        self.is_leaving(pod.node) && !self.groups.iter().any(has_replica)
    }

    /// The pods that vote on the topology. The others only follow it.
    pub fn topology_voters(&self) -> impl Iterator<Item = &Pod> {
        zones::topology_voters(self.staying().collect(), &self.zones).into_iter()
    }

    /// Why this run of a pod cannot be admitted.
    pub fn objection_to(&self, pod: &Pod) -> Option<String> {
        let node = pod.node;
        if let Some((id, _)) = self.groups().find(|(_, group)| group.last_held_by.contains(&pod.raft_id)) {
            return Some(format!(
                "its data folder holds group {id}, which was given up when an empty folder took this node's place; \
                 keep this folder aside, and start the node on the other"
            ));
        }
        match (self.pod_with_id(pod.raft_id), self.size) {
            (Some(known), _) if known.node != node => {
                Some(format!("its data folder is that of node {}; start it with that --node-id", known.node))
            }
            (None, Some(size)) if self.is_leaving(node) && self.pod(node).is_none() => {
                Some(format!("the cluster's size is {size}, which leaves out node {node}; raise it first"))
            }
            _ if self.departed.get(&node) == Some(&pod.incarnation) => {
                Some("it has left the cluster; restart it".to_owned())
            }
            _ => None,
        }
    }

    /// The group for a home that has none yet.
    pub(super) fn group_for(&mut self, home: &Home) -> GroupId {
        // Every member must compute the same, whatever its version, which rules out the standard hashers.
        let hash = home.namespace.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let pods = self.staying().count().max(1) as u64;
        let (members, slot) = (home.members, ((u64::from(hash) + u64::from(home.shard)) % pods) as u32);
        let alike = |group: &DataGroup| {
            (group.members, group.slot, group.lost) == (members, slot, false) && !self.is_stranded(group)
        };
        let position = self.groups.iter().position(alike).unwrap_or_else(|| {
            self.revision += 1;
            let mut group = DataGroup { members, slot, revision: self.revision, ..DataGroup::default() };
            group.found(group.ring(self.staying().collect(), &self.zones));
            self.groups.push(group);
            self.groups.len() - 1
        });
        GroupId(position as u32 + 1)
    }

    /// Whether so many of its volumes are gone that it can never have a majority again.
    pub fn is_stranded(&self, group: &DataGroup) -> bool {
        let gone = group.replicas.iter().filter(|replica| self.pod_with_id(replica.pod).is_none()).count();
        gone > 0 && 2 * gone >= group.staying().count()
    }

    pub fn give_up(&mut self, id: GroupId) {
        self.revision += 1;
        let group = &mut self.groups[position_of(id)];
        (group.lost, group.replicas, group.revision) = (true, Vec::new(), self.revision);
        group.last_held_by.clear();
    }

    /// For a repair: makes this the only pod, and the only member of every group. It has copies of those in `held`.
    pub fn leave_to(&mut self, pod: Pod, held: &BTreeSet<GroupId>) {
        let groups = self.groups.len().max(held.last().map_or(0, |last| last.0 as usize));
        self.groups.resize(groups, DataGroup { members: DEFAULT_MEMBERS, ..DataGroup::default() });
        self.revision += 1;
        for (_, group) in (1..).map(GroupId).zip(&mut self.groups).filter(|(id, it)| !it.lost || held.contains(id)) {
            (group.lost, group.last_held_by, group.revision) = (false, Vec::new(), self.revision);
            group.found(vec![pod.raft_id]);
        }
        (self.pods, self.size, self.departed, self.pods_revision) = (vec![pod], None, BTreeMap::new(), self.revision);
    }

    fn staying(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| !self.is_leaving(pod.node))
    }

    fn admit(&mut self, pod: Pod) {
        // Format 1 began without replicas, and with one pod that held every group.
        if let [only] = &self.pods[..] {
            let unseated = self.groups.iter_mut().filter(|group| group.founders.is_empty());
            unseated.for_each(|group| group.found(vec![only.raft_id]));
        }
        if self.objection_to(&pod).is_none() {
            match self.pods.binary_search_by_key(&pod.node, |known| known.node) {
                Ok(position) => self.pods[position] = pod,
                Err(position) => self.pods.insert(position, pod),
            }
        }
    }

    fn seat_all(&mut self) {
        let staying: Vec<_> = self.staying().cloned().collect();
        for group in self.groups.iter_mut().filter(|group| !group.lost && !staying.is_empty()) {
            let before = group.replicas.clone();
            group.lost = before.iter().all(|replica| self.pods.iter().all(|pod| pod.raft_id != replica.pod));
            group.replicas.clear();
            if group.lost {
                group.last_held_by = before.iter().map(|replica| replica.pod).collect();
            } else {
                let wanted = group.ring(staying.iter().collect(), &self.zones);
                let replica_of = |&pod: &u64| {
                    let held = before.iter().find(|replica| replica.pod == pod);
                    Replica {
                        id: held.map_or(pod.wrapping_add(self.revision), |replica| replica.id),
                        pod,
                        leaving: false,
                    }
                };
                let unwanted = before.iter().filter(|replica| !wanted.contains(&replica.pod));
                group.replicas.extend(
                    wanted.iter().map(replica_of).chain(unwanted.map(|&replica| Replica { leaving: true, ..replica })),
                );
            }
            if group.replicas != before {
                group.revision = self.revision;
            }
        }
    }
}

impl DataGroup {
    /// It has ended, and no message was lost with it.
    pub fn was_given_up(&self) -> bool {
        self.lost && self.last_held_by.is_empty()
    }

    pub fn staying(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| !replica.leaving)
    }

    pub fn replica_of(&self, pod: u64) -> Option<Replica> {
        self.replicas.iter().copied().find(|replica| replica.pod == pod)
    }

    fn ring(&self, mut pods: Vec<&Pod>, zones: &Zones) -> Vec<u64> {
        let first = self.slot as usize % pods.len().max(1);
        pods.rotate_left(first);
        zones::spread(pods, self.members.into(), zones).into_iter().map(|pod| pod.raft_id).collect()
    }

    fn found(&mut self, pods: Vec<u64>) {
        self.replicas = pods.iter().map(|&pod| Replica { id: pod, pod, leaving: false }).collect();
        self.founders = pods.into_iter().collect();
    }
}

fn position_of(group: GroupId) -> usize {
    (group.0 as usize).wrapping_sub(1)
}
