use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use super::checkers::Verdict;
use super::hooks;
use super::nemesis::Fault;
use super::scenario::{Outcome, QUICK_SEEDS, Sabotage, Scenario};
use super::world::World;
use crate::limits::RETURN_LEADERSHIP_AFTER;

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
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "moorline_cluster=info,moorline_log=info".into());
    let place: fn(&mut Writer) -> std::fmt::Result = |out| out.write_str(&hooks::place());
    let subscriber = tracing_subscriber::fmt().with_env_filter(filter).with_timer(place).with_ansi(false).finish();
    tracing::subscriber::with_default(subscriber, || run(seed))
}

/// Returns the complaint of the first seed that has one, among those that `telling` picks out.
fn sabotaged(sabotage: Sabotage, fault: Fault, telling: &[&str]) -> Option<String> {
    let scenario =
        |seed| Scenario { seed, size: 3, faults: vec![fault; 2], starts_calm: true, sabotage: Some(sabotage) };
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
