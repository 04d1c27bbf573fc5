//! One run: faults under traffic, then calm, then the verdict.

mod brokers;
mod groups;
mod roll;

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use moorline_model::DeadLetterStrategy;
use moorline_runtime::Bug;
use moorline_runtime::simulation::BUG;
use serde_json::json;

#[cfg(test)]
pub use self::groups::finish as finish_groups;
pub use self::roll::finish_roll;
use crate::brokers::keys::history::Feature;
use crate::brokers::keys::resources::keyed_queues;
use crate::brokers::resources::{workload_quotas, workload_resources};
use crate::brokers::streams::resources::{WrongRetention, streams_and_queue};
use crate::brokers::{checkers, mixed};
use crate::faults::{Fault, FaultInjector};
use crate::groups::checkers::{check_at_end, check_so_far, replicas_agree};
use crate::pod::{Pod, Workload};
use crate::verdict::{Verdict, all_of};
use crate::world::{MOST_PODS, World};
use crate::{hooks, replicas};

/// One seed in this many runs the groups' workload.
const SEEDS_FOR_ONE_OF_GROUPS: u64 = 20;
/// Each of these has every fault of its workload once.
pub const QUICK_SEEDS: [u64; 5] = [0, 1, 19, 39, 59];
const GROUP_FAULTS: usize = 20;
const BROKER_FAULTS: usize = 5;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub workload: Workload,
    pub size: u32,
    pub faults: Vec<Fault>,
    /// Otherwise the faults begin while the cluster is being founded.
    pub starts_calm: bool,
    /// The founders are held at the old version, and are upgraded during the faults or after them.
    pub starts_held: bool,
    /// Of the groups' queue that has a `deadLetter`.
    pub strategy: DeadLetterStrategy,
    pub sabotage: Option<Sabotage>,
}

/// Breaks what the promises rest on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    Bug(Bug),
    SyncsStoreNothing,
    OneReplicaDiverges,
    DeadLettersAreDropped,
    NothingIsExclusive,
    NoQuotas,
    FeatureIsOff(Feature),
    MixedQueueDrops,
    Retention(WrongRetention),
}

pub struct Outcome {
    pub verdict: Verdict,
    /// A hash of all that the clients saw, and when.
    fingerprint: u64,
    summary: String,
    timeline: Vec<String>,
}

impl Scenario {
    /// Most seeds have only some kinds of fault, so that those come often enough to meet.
    pub fn of(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (workload, mut faults, count, number, sizes) = match (seed + 1).is_multiple_of(SEEDS_FOR_ONE_OF_GROUPS) {
            true => (
                Workload::Groups,
                Fault::FOR_GROUPS.to_vec(),
                GROUP_FAULTS,
                seed / SEEDS_FOR_ONE_OF_GROUPS,
                &[3, 1, 5, 3, 3, 3][..],
            ),
            false => (Workload::Brokers, Fault::FOR_BROKERS.to_vec(), BROKER_FAULTS, seed, &[3, 3, 3, 3, 3, 3, 5][..]),
        };
        rng.shuffle(&mut faults);
        if !QUICK_SEEDS.contains(&seed) {
            let kinds = rng.usize(2..=faults.len());
            faults = (0..count).map(|_| faults[rng.usize(..kinds)]).collect();
        }
        let size = sizes[number as usize % sizes.len()];
        if size == 1 {
            faults.insert(rng.usize(..3), Fault::Resize);
        }
        let starts_calm = rng.u8(..4) < if workload == Workload::Groups { 2 } else { 3 };
        let starts_held = number.is_multiple_of(if workload == Workload::Groups { 2 } else { 4 });
        let strategy = match number % 5 {
            // A broker refuses it while the cluster is held.
            1 if !starts_held => DeadLetterStrategy::Discard,
            2 | 3 => DeadLetterStrategy::AtMostOnce,
            _ => DeadLetterStrategy::AtLeastOnce,
        };
        Self { seed, workload, size, faults, starts_calm, starts_held, strategy, sabotage: None }
    }

    pub fn run(&self) -> Outcome {
        fastrand::seed(self.seed);
        drop(hooks::take_panic());
        let mut world = World::new(self.workload, self.size);
        world.environment.history.lock().strategy = self.strategy;
        world.pods[..self.size as usize].iter_mut().for_each(|pod| pod.held = self.starts_held);
        let verdict = self.play(&mut world);
        BUG.set(None);
        hooks::DROP_DEAD_LETTERS.set(false);

        let history = world.environment.history.lock().clone();
        let clients = world.environment.clients.history.lock().clone();
        let (verdict, summary) = match self.workload {
            Workload::Groups => {
                // A broken promise says more than the stall that may follow from it.
                (check_so_far(&history).and(verdict).and_then(|()| check_at_end(&history)), groups::summary(&history))
            }
            Workload::Brokers => {
                let found = [verdict, checkers::check(&clients), check_so_far(&history), replicas_agree(&history)];
                (all_of(found), brokers::summary(&clients))
            }
        };
        Outcome {
            verdict,
            fingerprint: BuildHasherDefault::<DefaultHasher>::default().hash_one((history, clients)),
            summary: format!("seed {}, {:?}: {:.0?}, {summary}", self.seed, self.workload, world.now),
            timeline: std::mem::take(&mut world.timeline),
        }
    }

    fn play(&self, world: &mut World) -> Verdict {
        let clients = (self.workload == Workload::Brokers).then(|| {
            let access = if self.sabotage == Some(Sabotage::NothingIsExclusive) { "NonExclusive" } else { "Exclusive" };
            let quotas = if self.sabotage == Some(Sabotage::NoQuotas) { json!({}) } else { workload_quotas() };
            let off = Feature::ALL.into_iter().find(|&feature| self.sabotage == Some(Sabotage::FeatureIsOff(feature)));
            let mut later = keyed_queues(off);
            later.push(mixed::full_queue(self.sabotage == Some(Sabotage::MixedQueueDrops)));
            later.extend(streams_and_queue(match self.sabotage {
                Some(Sabotage::Retention(wrong)) => Some(wrong),
                _ => None,
            }));
            brokers::start(world, workload_resources(MOST_PODS, access), later, quotas)
        });
        if self.starts_calm {
            let has_begun =
                |world: &World| clients.is_none() || !world.environment.clients.history.lock().rounds.is_empty();
            world.run_until("the cluster to be founded", |world| world.is_whole() && has_begun(world))?;
        }
        match self.sabotage {
            Some(Sabotage::Bug(bug)) => BUG.set(Some(bug)),
            Some(Sabotage::SyncsStoreNothing) => world.pods.iter_mut().for_each(Pod::ignore_syncs),
            Some(Sabotage::OneReplicaDiverges) => {
                world.await_rest()?;
                replicas::make_diverge(&world.pods[0]);
            }
            Some(Sabotage::DeadLettersAreDropped) => hooks::DROP_DEAD_LETTERS.set(true),
            Some(
                Sabotage::NothingIsExclusive
                | Sabotage::NoQuotas
                | Sabotage::FeatureIsOff(_)
                | Sabotage::MixedQueueDrops
                | Sabotage::Retention(_),
            )
            | None => {}
        }
        FaultInjector::default().inject_all(world, &self.faults)?;
        world.note("the faults are over".into());

        world.run_until("the cluster to be whole", World::is_whole)?;
        finish_roll(world)?;
        match clients {
            Some(clients) => brokers::finish(world, &clients),
            None => groups::finish(world, self.sabotage.is_none()),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, fingerprint {:016x}", self.summary, self.fingerprint)?;
        match &self.verdict {
            Ok(()) => Ok(()),
            Err(fault) => write!(f, "\n{}\nFAILED: {fault}", self.timeline.join("\n")),
        }
    }
}
