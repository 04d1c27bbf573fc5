use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A Raft group.
    GroupId(u32)
}

number! {
    /// A pod's place among its peers, counted from 0.
    NodeId(u32)
}

number! {
    /// A position in one group's Raft log.
    EntryIndex(u64)
}

number! {
    /// A queue or a subscription's queue. Ids are never reused.
    QueueId(u64)
}

/// One run of a broker process, as the topology lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    #[serde(default)]
    pub node: NodeId,
    /// Random, and lives on the volume.
    pub raft_id: u64,
    pub name: String,
    /// Random for each run.
    #[serde(default)]
    #[serde(rename = "boot")]
    pub incarnation: u64,
}

/// Node numbers lie below this.
pub const MAX_NODES: u32 = 1 << 16;

/// The Raft group that holds the topology.
pub const TOPOLOGY_GROUP: GroupId = GroupId(0);

/// The group for a pod's temporary queues and non-durable subscriptions. It is on that pod alone, and is not stored.
pub fn memory_group(node: NodeId) -> GroupId {
    GroupId(u32::MAX - node.0)
}

/// The pod that has the group, if it is a memory group.
#[inline]
pub fn memory_home(group: GroupId) -> Option<NodeId> {
    Some(NodeId(u32::MAX - group.0)).filter(|node| node.0 < MAX_NODES)
}

#[inline]
pub fn is_memory(group: GroupId) -> bool {
    memory_home(group).is_some()
}
