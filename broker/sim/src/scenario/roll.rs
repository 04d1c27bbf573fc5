//! Ends a roll from the version before the newest.

use moorline_model::ClusterVersion;
use moorline_replication::Member;

use crate::pod::Pod;
use crate::verdict::Verdict;
use crate::world::World;

/// Replaces the pods that are still held, one at a time, and waits for every pod and every group to rise.
pub fn finish_roll(world: &mut World) -> Verdict {
    for node in world.nodes() {
        if std::mem::take(&mut world.pod(node).held) {
            world.note(format!("pod {node} is upgraded"));
            world.end(node);
            world.run_until("the upgraded pod to catch up", World::is_whole)?;
        }
    }
    let newest = ClusterVersion::NEWEST;
    let has_risen = |pod: &Pod| {
        let risen = pod.with_cluster(|cluster| {
            let stored_as = |member: &std::sync::Arc<Member>| member.machine.capture()().0[0];
            cluster.view().version == newest && cluster.members().iter().all(|member| stored_as(member) == newest.0)
        });
        risen == Some(true)
    };
    world.run_until("the cluster version to rise", |world| world.pods[..world.size as usize].iter().all(has_risen))
}
