//! A roll from the version before the newest. A pod that is held at that version stands in for one of the last release.

use moorline_model::ClusterVersion;
use moorline_replication::Member;

use super::pod::Pod;
use super::world::World;
use crate::groups::checkers::Verdict;
use crate::groups::history::Stored;
use crate::groups::queues::is_coordinator;

pub const OLD_VERSION: ClusterVersion = ClusterVersion(ClusterVersion::NEWEST.0 - 1);

/// Notes when the last held pod is replaced or has left, and when a pod's folder first needs the new version.
pub fn observe(world: &World) {
    let is_held = |node: u32| world.pods[node as usize].held;
    let lists_none_held = |pod: &Pod| {
        let listed = pod.with_cluster(|cluster| is_coordinator(cluster).then(|| cluster.pods())).flatten();
        listed.is_some_and(|pods| !pods.iter().any(|pod| is_held(pod.node.0)))
    };
    let mut history = world.surroundings.history.lock();
    if !world.pods.iter().any(|pod| pod.held) || world.pods.iter().any(lists_none_held) {
        history.rolled_at.get_or_insert(world.now);
    }
    for pod in &world.pods {
        if pod.with_cluster(|cluster| cluster.log().version() > OLD_VERSION) == Some(true) {
            history.first_stored_new.get_or_insert(Stored { node: pod.node, at: world.now });
        }
    }
}

/// Replaces the pods that are still held, one at a time, and waits for every pod and every group to rise.
pub fn finish(world: &mut World) -> Verdict {
    for node in world.nodes() {
        if std::mem::take(&mut world.pod(node).held) {
            world.tell(format!("pod {node} is upgraded"));
            world.end(node);
            world.run_until("the upgraded pod to catch up", World::is_whole)?;
        }
    }
    let newest = ClusterVersion::NEWEST;
    let has_risen = |pod: &Pod| {
        let risen = pod.with_cluster(|cluster| {
            let stored_as = |member: &std::sync::Arc<Member>| member.machine.capture().0[0];
            cluster.view().version == newest && cluster.members().iter().all(|member| stored_as(member) == newest.0)
        });
        risen == Some(true)
    };
    world.run_until("the cluster version to rise", |world| world.pods[..world.size as usize].iter().all(has_risen))
}
