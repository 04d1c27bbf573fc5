//! The end of a run of the groups' workload.

use std::collections::BTreeSet;

use crate::groups::auditor::{audit, await_drained};
use crate::groups::history::History;
use crate::groups::queues::{PodContext, SHARDS};
use crate::pod::Pod;
use crate::verdict::Verdict;
use crate::world::World;

pub fn summary(history: &History) -> String {
    let confirmed = || history.sendings.iter().filter(|sending| sending.is_confirmed());
    format!(
        "{} messages and {} transactions confirmed, {} deliveries, {} dead letters, {} redrives",
        confirmed().map(|sending| sending.numbers.len()).sum::<usize>(),
        confirmed().filter(|sending| sending.acknowledges.is_some()).count(),
        history.receipts.len(),
        history.dead_letters.values().map(Vec::len).sum::<usize>(),
        history.redrives,
    )
}

pub fn finish(world: &mut World, expects_redrive: bool) -> Verdict {
    let calm_since = world.now;
    world.run_until("a confirm for each shard on each pod", |world| {
        let history = world.environment.history.lock();
        let recent = history.sendings.iter().rev().take_while(|sending| sending.at >= calm_since);
        let served: BTreeSet<_> = recent.filter(|it| it.is_confirmed()).map(|it| (it.node, it.shard)).collect();
        served.len() == world.size as usize * SHARDS
    })?;
    if expects_redrive {
        world.run_until("a redrive", |world| world.environment.history.lock().redrives > 0)?;
    }
    world.environment.producing.send_replace(false);
    world.run_until("every producer's last confirms", |world| world.pods.iter().all(producers_are_done))?;
    on_every_pod(world, "the queues to drain", await_drained)?;
    on_every_pod(world, "the archives to be read", audit)
}

fn producers_are_done(pod: &Pod) -> bool {
    pod.process.iter().all(|process| {
        let mut producers = process.state.producers.lock();
        while producers.try_join_next().is_some() {}
        producers.is_empty()
    })
}

fn on_every_pod<F: Future<Output = ()> + Send + 'static>(
    world: &mut World,
    what: &str,
    work: fn(PodContext) -> F,
) -> Verdict {
    world.run_until("the cluster to stay whole", World::is_whole)?;
    let start = |pod: &Pod| pod.with_cluster(|_| pod.context().map(|context| tokio::spawn(work(context.clone()))))?;
    let tasks: Vec<_> = world.pods.iter().filter_map(start).collect();
    world.run_until(what, |_| tasks.iter().all(|task| task.is_finished()))
}
