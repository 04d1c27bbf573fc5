//! Replication, the cluster version and slow disks, each in a run of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use moorline_model::ClusterVersion;
use moorline_node::limits::VERSION_RISE_DELAY;
use moorline_replication::limits::RETURN_LEADERSHIP_AFTER;

use crate::OLD_VERSION;
use crate::faults::slow_all_disks;
use crate::groups::checkers::check_so_far;
use crate::groups::queues::SHARDS;
use crate::pod::Workload;
use crate::scenario::finish_roll;
use crate::verdict::Verdict;
use crate::world::World;

fn world_at_rest(seed: u64, size: u32, held: bool) -> Result<World, String> {
    fastrand::seed(seed);
    let mut world = World::new(Workload::Groups, size);
    world.pods[..size as usize].iter_mut().for_each(|pod| pod.held = held);
    world.await_rest().map(|()| world)
}

/// What each running pod says of the cluster, and what its folder needs.
fn versions(world: &World) -> Vec<[ClusterVersion; 2]> {
    world.pods.iter().filter_map(|pod| pod.with_cluster(|it| [it.view().version, it.log().version()])).collect()
}

#[test]
fn a_new_cluster_starts_at_the_newest_version() -> Verdict {
    for size in [1, 3] {
        fastrand::seed(0);
        let mut world = World::new(Workload::Groups, size);
        world.run_until("a pod to start", |world| !versions(world).is_empty())?;
        assert_eq!(versions(&world)[0], [ClusterVersion::NEWEST; 2]);
    }
    Ok(())
}

#[test]
fn the_version_rises_only_once_every_pod_runs_and_none_is_held() -> Verdict {
    let mut world = world_at_rest(0, 3, true)?;
    let mut replace = |node, held, paused: Option<u32>| {
        world
            .pods
            .iter_mut()
            .for_each(|pod| pod.process.iter_mut().for_each(|it| it.paused = paused == Some(pod.node)));
        world.pod(node).held = held;
        world.end(node);
        world.run_for(3 * VERSION_RISE_DELAY).map(|()| versions(&world))
    };
    for (node, held) in [(0, false), (1, false), (1, true), (1, false)] {
        assert_eq!(replace(node, held, None)?, [[OLD_VERSION; 2]; 3]);
    }
    // For all that the others know, a pod that does not answer is on its way back to the old release.
    assert_eq!(replace(2, false, Some(1))?, [[OLD_VERSION; 2]; 2]);
    assert_eq!(replace(2, false, None)?, [[ClusterVersion::NEWEST; 2]; 3]);
    assert_eq!(replace(2, true, None)?, [[ClusterVersion::NEWEST; 2]; 3], "a hold lowers nothing, and stops no pod");
    finish_roll(&mut world)?;
    check_so_far(&world.environment.history.lock())
}

#[test]
fn slow_syncs_slow_the_confirms_and_never_stop_them() -> Verdict {
    for (seed, (size, sync_ms)) in (0..).zip([(1, 1500), (3, 400), (3, 1500), (5, 1500)]) {
        let mut world = world_at_rest(seed, size, false)?;
        for kill_leader in [false, true] {
            slow_all_disks(&mut world, Duration::from_millis(sync_ms), kill_leader)?;
        }
        check_so_far(&world.environment.history.lock())?;
    }
    Ok(())
}

#[test]
fn a_cluster_is_founded_on_slow_disks_and_outlives_a_power_cut() -> Verdict {
    fastrand::seed(0);
    let (mut world, sync) = (World::new(Workload::Groups, 3), Duration::from_millis(1500));
    world.pods.iter().for_each(|pod| *pod.sync_delay.lock() = sync..sync);
    for _ in 0..2 {
        let start = world.now;
        world.run_for(10 * sync)?;
        world.run_until("a confirm in each shard", |world| {
            let history = world.environment.history.lock();
            let confirmed = history.sendings.iter().filter(|sending| sending.at > start && sending.is_confirmed());
            confirmed.map(|sending| sending.shard).collect::<BTreeSet<_>>().len() == SHARDS
        })?;
        world.pods.iter_mut().for_each(|pod| pod.cut_power(&world.environment.network));
    }
    Ok(())
}

#[test]
fn a_follower_whose_volume_is_put_back_from_a_copy_catches_up() -> Verdict {
    for victim in 0..3 {
        let mut world = world_at_rest(victim.into(), 3, false)?;
        let copy = world.pod(victim).copy_volume().unwrap();
        world.run_until("the pod to be back", World::is_whole)?;
        // It comes back under the leaders that counted its acknowledgements, before it is given a group to lead.
        world.end(victim);
        world.pod(victim).disk = copy;
        world.await_rest()?;
        check_so_far(&world.environment.history.lock())?;
    }
    Ok(())
}

/// An operator would report that as scaling, after it had said that a roll was over.
#[test]
fn a_new_leader_is_no_change_of_members() -> Verdict {
    fastrand::seed(0);
    let mut world = World::new(Workload::Groups, 3);
    world.run_until("the cluster to be founded", |world| world.is_whole() && world.leaders().len() > 1)?;
    world.environment.producing.send_replace(false);
    for victim in world.nodes() {
        world.end(victim);
        let mut rested = Duration::ZERO;
        while rested < 2 * RETURN_LEADERSHIP_AFTER {
            assert!(world.now < Duration::from_secs(120), "the cluster does not come to rest");
            let step = Duration::from_millis(20);
            world.run_for(step)?;
            rested = if world.is_whole() { rested + step } else { Duration::ZERO };
            // A pod that is replaying the topology passes through earlier placements.
            let others = world.pods.iter().filter(|pod| pod.node != victim);
            for view in others.filter_map(|pod| pod.with_cluster(|cluster| cluster.view())) {
                assert!(view.groups.iter().all(|group| !group.moving), "at {:?}: {view:?}", world.now);
            }
        }
    }
    Ok(())
}
