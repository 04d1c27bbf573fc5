//! What the admin API says of a cluster's pods and groups, as JSON.

use serde::{Deserialize, Serialize};

use crate::{ClusterVersion, GroupId, NodeId};

/// `GET` answers a [`ClusterView`]. `PUT` takes a [`Resize`], and answers the same or 409 with the reason.
pub const CLUSTER_PATH: &str = "/api/v1/cluster";

/// Keeps the first `size` nodes. The others move what they hold, and leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Resize {
    pub size: u32,
}

/// The cluster as the answering pod sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterView {
    pub cluster_id: String,
    #[serde(default)]
    pub version: ClusterVersion,
    /// The last [`Resize`]. Without one, any node may join.
    pub size: Option<u32>,
    /// A pod that has left is not listed.
    pub pods: Vec<PodView>,
    /// Group 0 holds the topology.
    pub groups: Vec<GroupView>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodView {
    pub node: NodeId,
    pub name: String,
    pub reachable: bool,
    /// The pod is beyond the cluster's size, and still has replicas to move.
    pub leaving: bool,
    /// The highest cluster version that the pod can run, or the one that it is held at. Unset while it is out of reach.
    #[serde(default)]
    pub max_version: Option<ClusterVersion>,
}

/// Pods are given by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupView {
    pub id: GroupId,
    /// Unset while no pod has a majority behind it.
    pub leader: Option<String>,
    /// The pods that should have a replica of the group.
    pub members: Vec<String>,
    /// The voters that keep up with the leader, itself included.
    pub in_sync: Vec<String>,
    /// The group is gaining or losing a member.
    pub moving: bool,
    /// Every member lost its volume. The group's queues were created again, empty, in another group.
    pub lost: bool,
}
