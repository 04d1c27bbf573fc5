//! Samples each replica's state, so that a checker can compare those that have applied the same entries.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use moorline_model::{ClusterVersion, EntryIndex, GroupId, QueueId, TOPOLOGY_GROUP};
use moorline_queue::{Command, GroupState, Head, QueueSettings};
use moorline_replication::{Member, Payload, Term, decode, encode};

use super::pod::Pod;
use crate::groups::history::History;

/// By group and number of applied entries. A sample of a data group is its state's position here.
pub type DistinctStates = BTreeMap<(GroupId, u64), Vec<GroupState>>;

/// A pod runs only within its tick, so between ticks no entry is half applied.
pub fn sample(pod: &Pod, states: &mut DistinctStates, history: &mut History) {
    pod.with_cluster(|cluster| {
        for member in cluster.members() {
            let samples = history.replicas.entry((member.group(), member.applied())).or_default();
            samples.entry((pod.node, cluster.incarnation())).or_insert_with(|| {
                let (state, _) = member.machine.capture()();
                if member.group() == TOPOLOGY_GROUP {
                    return BuildHasherDefault::<DefaultHasher>::default().hash_one(state);
                }
                // Equal states may have packed their pages differently.
                let state: GroupState = decode(&state).expect("it is a state");
                let distinct = states.entry((member.group(), member.applied())).or_default();
                distinct.iter().position(|known| *known == state).unwrap_or_else(|| {
                    distinct.push(state);
                    distinct.len() - 1
                }) as u64
            });
        }
    });
}

/// Has this pod's followers apply a command that is in no log, and that no client will notice.
pub fn make_diverge(pod: &Pod) {
    pod.with_cluster(|cluster| {
        let follows = |member: &Member| member.leader().is_some_and(|term| term.node_id != member.id);
        for member in cluster.members().iter().filter(|it| it.group() != TOPOLOGY_GROUP && follows(it)) {
            let version =
                decode::<GroupState>(&member.machine.capture()().0).expect("it is a state").topology_version();
            let queues = vec![(QueueId(u64::MAX), Some(QueueSettings::default()))];
            let head = Head { unix_ms: 0, commands: vec![Command::Configure { version, queues }] };
            let payload = Payload { commands: encode(ClusterVersion::FIRST, &head), batches: Vec::new() };
            member.machine.apply(EntryIndex(0), Term { term: 0, node_id: 0 }, &payload).expect("it is a sound entry");
        }
    });
}
