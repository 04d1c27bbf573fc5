//! Which group a new queue goes to.

use moorline_model::GroupId;
use serde::{Deserialize, Serialize};

use crate::limits::DEFAULT_MEMBERS;

/// There is at most one group for each pod and member count, so an idle queue costs no heartbeat.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Placement {
    /// By node number.
    pods: Vec<Pod>,
    /// Group 0 holds the topology, so the first of these is group 1.
    groups: Vec<DataGroup>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Pod {
    raft_id: u64,
    name: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct DataGroup {
    /// How many members it grows to as pods arrive.
    members: u8,
    /// The node number of its first member.
    slot: u32,
}

impl Placement {
    pub fn add_pod(&mut self, raft_id: u64, name: String) {
        self.pods.push(Pod { raft_id, name });
    }

    pub fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        (1..=self.groups.len() as u32).map(GroupId)
    }

    /// A namespace's queues share a group, inside which a message for several of them is stored once.
    pub fn group_for(&mut self, namespace: &str) -> GroupId {
        // Every member must compute the same, whatever its version, which rules out the standard hashers.
        let hash = namespace.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let wanted = DataGroup { members: DEFAULT_MEMBERS, slot: hash % self.pods.len().max(1) as u32 };
        let position = self.groups.iter().position(|group| *group == wanted).unwrap_or_else(|| {
            self.groups.push(wanted);
            self.groups.len() - 1
        });
        GroupId(position as u32 + 1)
    }
}
