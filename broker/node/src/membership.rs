//! The members that the placement asks of each group.

use moorline_metadata::{DataGroup, Placement};
use moorline_replication::DesiredMembership;

/// Every pod follows the topology, a leaving one too: it needs that to hand its groups over.
pub(crate) fn topology_members(placement: &Placement) -> DesiredMembership {
    let mut desired = DesiredMembership { revision: placement.pods_revision, ..DesiredMembership::default() };
    desired.voters.extend(placement.topology_voters().map(|pod| pod.raft_id));
    desired.learners.extend(placement.pods.iter().map(|pod| pod.raft_id).filter(|id| !desired.voters.contains(id)));
    desired
}

pub(crate) fn group_members(plan: &DataGroup) -> DesiredMembership {
    let replicas = || plan.staying().map(|replica| replica.id);
    DesiredMembership {
        voters: replicas().collect(),
        preferred: replicas().next(),
        revision: plan.revision,
        ..DesiredMembership::default()
    }
}
