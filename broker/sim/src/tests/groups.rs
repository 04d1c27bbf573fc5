use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use moorline_model::{ClusterVersion, DeadLetterStrategy};
use moorline_node::limits::VERSION_RISE_DELAY;
use moorline_replication::limits::RETURN_LEADERSHIP_AFTER;
use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use super::nemesis::{Fault, slow_all_disks};
use super::scenario::{Outcome, QUICK_SEEDS, Sabotage, Scenario};
use super::upgrade::OLD_VERSION;
use super::world::World;
use super::{hooks, upgrade};
use crate::groups::checkers::{Verdict, check_so_far};
use crate::groups::queues::LANES;

/// `MOORLINE_SEEDS` is a range, or one seed to replay with what the pods log.
#[test]
fn seeds_keep_every_promise() {
    let chosen = std::env::var("MOORLINE_SEEDS").ok();
    let number = |text: &str| text.parse::<u64>().expect("MOORLINE_SEEDS is FIRST..END or one seed");
    let outcomes = match chosen.as_deref().map(|chosen| chosen.split_once("..").ok_or(chosen)) {
        None => run_all(QUICK_SEEDS),
        Some(Ok((first, end))) => run_all(number(first)..number(end)),
        Some(Err(seed)) => vec![replay(number(seed))],
    };
    let failed: Vec<_> =
        outcomes.iter().filter(|(_, outcome)| outcome.verdict.is_err()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}. Replay one with tests/simulate SEED");
}

fn run(seed: u64) -> (u64, Outcome) {
    let outcome = Scenario::of(seed).run();
    println!("{outcome}");
    (seed, outcome)
}

fn run_all(seeds: Range<u64>) -> Vec<(u64, Outcome)> {
    let (seeds, outcomes) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().next();
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(|| std::iter::from_fn(next).map(run).for_each(|outcome| outcomes.lock().push(outcome)));
        }
    });
    outcomes.into_inner()
}

fn replay(seed: u64) -> (u64, Outcome) {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| "moorline_node=info,moorline_replication=info,moorline_log=info".into());
    let place: fn(&mut Writer) -> std::fmt::Result = |out| out.write_str(&hooks::place());
    let subscriber = tracing_subscriber::fmt().with_env_filter(filter).with_timer(place).with_ansi(false).finish();
    tracing::subscriber::with_default(subscriber, || run(seed))
}

/// Returns the complaint of the first seed that has one, among those that `telling` picks out.
fn sabotaged(sabotage: Sabotage, fault: Fault, telling: &[&str]) -> Option<String> {
    let scenario = |seed| Scenario {
        seed,
        size: 3,
        faults: vec![fault; 2],
        starts_calm: true,
        starts_held: false,
        strategy: DeadLetterStrategy::default(),
        sabotage: Some(sabotage),
    };
    let complaints = (0..6).filter_map(|seed| scenario(seed).run().verdict.err());
    complaints.inspect(|found| println!("{found}")).find(|found| telling.iter().any(|words| found.contains(words)))
}

#[test]
fn the_checkers_trip_when_syncs_store_nothing() {
    assert!(sabotaged(Sabotage::SyncsStoreNothing, Fault::CutAllPower, &["confirmed, and lost"]).is_some());
}

#[test]
fn the_checkers_trip_when_leaders_wait_for_no_majority() {
    assert!(sabotaged(Sabotage::NoMajorityWait, Fault::Isolate, &["confirmed while cut off"]).is_some());
}

#[test]
fn the_checkers_trip_when_one_replica_diverges() {
    assert!(sabotaged(Sabotage::OneReplicaDiverges, Fault::ResetConnections, &["the replicas of group"]).is_some());
}

#[test]
fn the_checkers_trip_when_dead_letters_are_dropped() {
    assert!(sabotaged(Sabotage::DeadLettersAreDropped, Fault::ResetConnections, &["lost from its queue"]).is_some());
}

fn world_at_rest(seed: u64, size: u32, held: bool) -> Result<World, String> {
    fastrand::seed(seed);
    let mut world = World::new(size);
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
        let mut world = World::new(size);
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
    upgrade::finish(&mut world)?;
    check_so_far(&world.surroundings.history.lock())
}

#[test]
fn slow_syncs_slow_the_confirms_and_never_stop_them() -> Verdict {
    for (seed, (size, sync_ms)) in (0..).zip([(1, 1500), (3, 400), (3, 1500), (5, 1500)]) {
        let mut world = world_at_rest(seed, size, false)?;
        for kill_leader in [false, true] {
            slow_all_disks(&mut world, Duration::from_millis(sync_ms), kill_leader)?;
        }
        check_so_far(&world.surroundings.history.lock())?;
    }
    Ok(())
}

#[test]
fn a_cluster_is_founded_on_slow_disks_and_outlives_a_power_cut() -> Verdict {
    fastrand::seed(0);
    let (mut world, sync) = (World::new(3), Duration::from_millis(1500));
    world.pods.iter().for_each(|pod| *pod.sync_delay.lock() = sync..sync);
    for _ in 0..2 {
        let start = world.now;
        world.run_for(10 * sync)?;
        world.run_until("a confirm in each lane", |world| {
            let history = world.surroundings.history.lock();
            let confirmed = history.sendings.iter().filter(|sending| sending.at > start && sending.is_confirmed());
            confirmed.map(|sending| sending.lane).collect::<BTreeSet<_>>().len() == LANES
        })?;
        world.pods.iter_mut().for_each(|pod| pod.cut_power(&world.surroundings.wires));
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
        check_so_far(&world.surroundings.history.lock())?;
    }
    Ok(())
}

/// An operator would report that as scaling, after it had said that a roll was over.
#[test]
fn a_new_leader_is_no_change_of_members() -> Verdict {
    fastrand::seed(0);
    let mut world = World::new(3);
    world.run_until("the cluster to be founded", |world| world.is_whole() && world.leaders().len() > 1)?;
    world.surroundings.producing.send_replace(false);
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
