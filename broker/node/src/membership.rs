//! The members that the placement asks of each group.

use crate::raft::Seating;
use crate::topology::{DataGroup, Placement};

impl Seating {
    /// Every pod follows the topology, a leaving one too: it needs that to hand its groups over.
    pub fn of_topology(placement: &Placement) -> Self {
        let mut seating = Self { revision: placement.pods_revision, ..Self::default() };
        seating.voters.extend(placement.topology_voters().map(|pod| pod.raft_id));
        seating.learners.extend(placement.pods.iter().map(|pod| pod.raft_id).filter(|id| !seating.voters.contains(id)));
        seating
    }

    pub fn of_group(plan: &DataGroup) -> Self {
        let seats = || plan.staying().map(|seat| seat.id);
        Self { voters: seats().collect(), preferred: seats().next(), revision: plan.revision, ..Self::default() }
    }
}
