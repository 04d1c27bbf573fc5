//! One run: faults under traffic, then calm, then the verdict.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use moorline_model::DeadLetterStrategy;
use moorline_runtime::Bug;
use moorline_runtime::simulation::BUG;

use super::nemesis::{Fault, Nemesis};
use super::pod::Pod;
use super::world::World;
use super::{hooks, replicas, upgrade};
use crate::groups::auditor::{audit, await_drained};
use crate::groups::checkers::{Verdict, check_at_end, check_so_far};
use crate::groups::queues::{LANES, Site};

/// Each of these seeds has every fault once, with another number of pods to begin with.
pub const QUICK_SEEDS: Range<u64> = 0..3;
const FAULTS: usize = 20;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub size: u32,
    pub faults: Vec<Fault>,
    /// Otherwise the faults begin while the cluster is being founded.
    pub starts_calm: bool,
    /// The founders are held at the old version, and are upgraded during the faults or after them.
    pub starts_held: bool,
    /// Of the lane that has a `deadLetter`.
    pub strategy: DeadLetterStrategy,
    pub sabotage: Option<Sabotage>,
}

/// Breaks what the promises rest on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    SyncsStoreNothing,
    NoMajorityWait,
    OneReplicaDiverges,
    DeadLettersAreDropped,
}

pub struct Outcome {
    pub verdict: Verdict,
    /// A hash of all that the clients saw, and when.
    fingerprint: u64,
    summary: String,
    story: Vec<String>,
}

impl Scenario {
    /// Most seeds have only some kinds of fault, so that those come often enough to meet.
    pub fn of(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut faults = Fault::ALL.to_vec();
        rng.shuffle(&mut faults);
        if !QUICK_SEEDS.contains(&seed) {
            let kinds = rng.usize(2..=faults.len());
            faults = (0..FAULTS).map(|_| faults[rng.usize(..kinds)]).collect();
        }
        let size = [3, 1, 5, 3, 3, 3][seed as usize % 6];
        if size == 1 {
            faults.insert(rng.usize(..3), Fault::Resize);
        }
        let (starts_calm, starts_held) = (rng.bool(), seed.is_multiple_of(2));
        let strategy = match seed % 5 {
            // A broker refuses it while the cluster is held.
            1 if !starts_held => DeadLetterStrategy::Discard,
            2 | 3 => DeadLetterStrategy::AtMostOnce,
            _ => DeadLetterStrategy::AtLeastOnce,
        };
        Self { seed, size, faults, starts_calm, starts_held, strategy, sabotage: None }
    }

    pub fn run(&self) -> Outcome {
        fastrand::seed(self.seed);
        drop(hooks::take_panic());
        BUG.set(None);
        hooks::DROP_DEAD_LETTERS.set(false);
        let mut world = World::new(self.size);
        world.surroundings.history.lock().strategy = self.strategy;
        world.pods[..self.size as usize].iter_mut().for_each(|pod| pod.held = self.starts_held);
        let verdict = self.play(&mut world);

        let history = world.surroundings.history.lock().clone();
        // A broken promise says more than the stall that may follow from it.
        let verdict = check_so_far(&history).and(verdict).and_then(|()| check_at_end(&history));
        let confirmed = || history.sendings.iter().filter(|sending| sending.is_confirmed());
        let summary = format!(
            "seed {}: {:.0?}, {} messages and {} transactions confirmed, {} deliveries, {} dead letters, {} redrives",
            self.seed,
            world.now,
            confirmed().map(|sending| sending.numbers.len()).sum::<usize>(),
            confirmed().filter(|sending| sending.acknowledges.is_some()).count(),
            history.receipts.len(),
            history.dead_letters.values().map(Vec::len).sum::<usize>(),
            history.redrives,
        );
        let fingerprint = BuildHasherDefault::<DefaultHasher>::default().hash_one(&history);
        Outcome { verdict, fingerprint, summary, story: std::mem::take(&mut world.story) }
    }

    fn play(&self, world: &mut World) -> Verdict {
        if self.starts_calm {
            world.run_until("the cluster to be founded", World::is_whole)?;
        }
        match self.sabotage {
            Some(Sabotage::SyncsStoreNothing) => world.pods.iter_mut().for_each(Pod::ignore_syncs),
            Some(Sabotage::NoMajorityWait) => BUG.set(Some(Bug::NoMajorityWait)),
            Some(Sabotage::OneReplicaDiverges) => {
                world.await_rest()?;
                replicas::make_diverge(&world.pods[0]);
            }
            Some(Sabotage::DeadLettersAreDropped) => hooks::DROP_DEAD_LETTERS.set(true),
            None => {}
        }
        Nemesis::default().rage(world, &self.faults)?;
        world.tell("the faults are over".into());

        world.run_until("the cluster to be whole", World::is_whole)?;
        upgrade::finish(world)?;
        let calm_since = world.now;
        world.run_until("a confirm for each lane on each pod", |world| {
            let history = world.surroundings.history.lock();
            let recent = history.sendings.iter().rev().take_while(|sending| sending.at >= calm_since);
            let served: BTreeSet<_> = recent.filter(|it| it.is_confirmed()).map(|it| (it.node, it.lane)).collect();
            served.len() == world.size as usize * LANES
        })?;
        if self.sabotage.is_none() {
            world.run_until("a redrive", |world| world.surroundings.history.lock().redrives > 0)?;
        }
        world.surroundings.producing.send_replace(false);
        world.run_until("every producer's last confirms", |world| world.pods.iter().all(producers_are_done))?;
        on_every_pod(world, "the queues to drain", await_drained)?;
        on_every_pod(world, "the archives to be read", audit)
    }
}

fn producers_are_done(pod: &Pod) -> bool {
    pod.process.iter().all(|process| {
        let mut producers = process.inside.producers.lock();
        while producers.try_join_next().is_some() {}
        producers.is_empty()
    })
}

fn on_every_pod<F: Future<Output = ()> + Send + 'static>(
    world: &mut World,
    what: &str,
    work: fn(Site) -> F,
) -> Verdict {
    world.run_until("the cluster to stay whole", World::is_whole)?;
    let start = |pod: &Pod| pod.with_cluster(|_| pod.site().map(|site| tokio::spawn(work(site.clone()))))?;
    let tasks: Vec<_> = world.pods.iter().filter_map(start).collect();
    world.run_until(what, |_| tasks.iter().all(|task| task.is_finished()))
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, fingerprint {:016x}", self.summary, self.fingerprint)?;
        match &self.verdict {
            Ok(()) => Ok(()),
            Err(fault) => write!(f, "\n{}\nFAILED: {fault}", self.story.join("\n")),
        }
    }
}
