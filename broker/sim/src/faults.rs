//! Chooses the faults, and ends each after a while.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::world::{Doom, MOST_PODS, World};
use super::{Node, one_in, up_to};
use crate::groups::checkers::Verdict;
use crate::groups::history::Slowness;
use crate::groups::producer::LONGEST_PAUSE;

const BETWEEN_FAULTS: Duration = Duration::from_millis(3000);
const LONGEST_FAULT: Duration = Duration::from_secs(6);
const LONGEST_DELAY: Duration = Duration::from_millis(700);
/// A doomed disk fails within this many writes and syncs, so that some are torn.
const DOOMED_OPERATIONS: u64 = 8;
const SLOW_SYNC_MS: RangeInclusive<u64> = 300..=1500;
/// How many slow syncs may pass between two confirms of a lane: one that is under way, the entry's own and one to spare.
const SYNCS_BETWEEN_CONFIRMS: u32 = 3;
/// The same across an election, which adds two votes that may be contested and two empty entries.
const SYNCS_ACROSS_ELECTION: u32 = 14;
/// What an election and the hand-over of the clients take on any disk.
const ELECTION_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    Terminate,
    FailDisk,
    CutPower,
    CutAllPower,
    Pause,
    Isolate,
    Mute,
    Deafen,
    Split,
    CutOneWire,
    ResetConnections,
    SlowNetwork,
    SlowDisk,
    SlowAllDisks,
    Wipe,
    Damage,
    Resize,
    /// Replaces a pod that is held at the old version by one that is not.
    Upgrade,
    /// The reverse, for as long as any pod is held.
    RollBack,
}

impl Fault {
    #[rustfmt::skip]
    pub const ALL: [Self; 20] = [
        Self::Kill, Self::Terminate, Self::FailDisk, Self::CutPower, Self::CutAllPower, Self::Pause, Self::Isolate,
        Self::Mute, Self::Deafen, Self::Split, Self::CutOneWire, Self::ResetConnections, Self::SlowNetwork,
        Self::SlowDisk, Self::SlowAllDisks, Self::Wipe, Self::Damage, Self::Resize, Self::Upgrade, Self::RollBack,
    ];

    /// No replication survives the loss of several copies at once, so these wait until the cluster is whole.
    fn needs_whole_cluster(self) -> bool {
        matches!(self, Self::Wipe | Self::Damage | Self::Resize)
    }
}

/// What lasts until it is ended.
enum Lasting {
    Cuts(Vec<(Node, Node)>),
    Pause(Node),
    SlowNetwork(Node),
    SlowDisk(Node),
    Doom(Node),
}

#[derive(Default)]
pub struct Nemesis {
    lasting: Vec<(Duration, Lasting)>,
}

impl Nemesis {
    /// Inflicts the faults in order, and then ends all that last.
    pub fn rage(&mut self, world: &mut World, faults: &[Fault]) -> Verdict {
        for &fault in faults {
            // Faults in quick succession meet the recovery from the one before.
            self.wait(world, up_to(if one_in(3) { BETWEEN_FAULTS / 10 } else { BETWEEN_FAULTS }))?;
            if fault.needs_whole_cluster() {
                while !self.lasting.is_empty() && !world.is_whole() {
                    self.wait(world, BETWEEN_FAULTS / 10)?;
                }
                world.run_until("the cluster to be whole", World::is_whole)?;
            }
            if fault == Fault::SlowAllDisks {
                self.end_those_due(world, Duration::MAX);
                slow_all_disks(world, Duration::from_millis(fastrand::u64(SLOW_SYNC_MS)), one_in(2))?;
                continue;
            }
            let leaders = world.leaders();
            let victim = fastrand::choice(if leaders.is_empty() || one_in(2) { world.nodes() } else { leaders });
            self.inflict(world, fault, victim.unwrap_or_default());
        }
        self.wait(world, BETWEEN_FAULTS)?;
        self.end_those_due(world, Duration::MAX);
        Ok(())
    }

    fn wait(&mut self, world: &mut World, time: Duration) -> Verdict {
        let end = world.now + time;
        while world.now < end {
            let next = self.lasting.iter().map(|&(until, _)| until).fold(end, Duration::min);
            world.run_for(next.saturating_sub(world.now))?;
            self.end_those_due(world, world.now);
        }
        Ok(())
    }

    fn inflict(&mut self, world: &mut World, fault: Fault, victim: Node) {
        // A lone pod has the only copy.
        if world.size == 1 && matches!(fault, Fault::Wipe | Fault::Damage) {
            return;
        }
        let (until, wires) = (world.now + up_to(LONGEST_FAULT), world.surroundings.wires.clone());
        let outbound = (0..MOST_PODS).filter(|&other| other != victim).map(|other| (victim, other));
        let inbound = outbound.clone().map(|(one, other)| (other, one));
        let mut detail = String::new();
        let mut last = |lasting| self.lasting.push((until, lasting));
        match fault {
            Fault::Kill => world.end(victim),
            Fault::Terminate => {
                world.pod(victim).process.iter().for_each(|process| process.inside.sigterm.notify_one())
            }
            Fault::FailDisk | Fault::CutPower => {
                world.pod(victim).disk.cut_power_after(fastrand::u64(..DOOMED_OPERATIONS));
                world.doomed.insert(victim, if fault == Fault::CutPower { Doom::Machine } else { Doom::Process });
                last(Lasting::Doom(victim));
            }
            Fault::CutAllPower => {
                for node in world.nodes() {
                    world.doomed.insert(node, Doom::Machine);
                    world.end(node);
                }
            }
            Fault::Pause => {
                world.pod(victim).process.iter_mut().for_each(|process| process.paused = true);
                last(Lasting::Pause(victim));
            }
            Fault::Isolate => last(Lasting::Cuts(outbound.chain(inbound).collect())),
            Fault::Mute => last(Lasting::Cuts(outbound.collect())),
            Fault::Deafen => last(Lasting::Cuts(inbound.collect())),
            Fault::Split | Fault::CutOneWire => {
                let others: Vec<_> = world.nodes().into_iter().filter(|&node| node != victim).collect();
                let other = fastrand::choice(others).unwrap_or(victim + 1);
                let side = |node| node == victim || node == other;
                let pairs = (0..MOST_PODS).flat_map(|one| (0..MOST_PODS).map(move |other| (one, other)));
                last(Lasting::Cuts(match fault {
                    Fault::Split => pairs.filter(|&(one, other)| side(one) != side(other)).collect(),
                    _ => [(victim, other), (other, victim)][..fastrand::usize(1..=2)].to_vec(),
                }));
                detail = format!(" and pod {other}");
            }
            Fault::ResetConnections => wires.reset(victim),
            Fault::SlowNetwork => {
                wires.delay(victim, up_to(LONGEST_DELAY));
                last(Lasting::SlowNetwork(victim));
            }
            Fault::SlowDisk => {
                delay_syncs(world, victim, up_to(2 * LONGEST_DELAY));
                last(Lasting::SlowDisk(victim));
            }
            Fault::SlowAllDisks => unreachable!("it has the cluster to itself"),
            Fault::Upgrade => {
                world.pod(victim).held = false;
                world.end(victim);
            }
            Fault::RollBack => {
                let is_rolling = world.surroundings.history.lock().rolled_at.is_none();
                world.pod(victim).held |= is_rolling;
                world.end(victim);
            }
            Fault::Wipe => world.pod(victim).wipe(),
            Fault::Damage => {
                detail = format!(", in {:?}", world.pod(victim).damage());
            }
            Fault::Resize => {
                let size = fastrand::choice((3..=MOST_PODS).filter(|&size| size != world.size).collect::<Vec<_>>());
                world.size = size.expect("there are several sizes");
                world.resized |= world.size < world.nodes().len() as u32;
                detail = format!(", to {} pods", world.size);
            }
        }
        world.tell(format!("{fault:?}: pod {victim}{detail}"));
        self.apply_cuts(world);
    }

    fn end_those_due(&mut self, world: &mut World, now: Duration) {
        for (_, lasting) in self.lasting.extract_if(.., |(until, _)| *until <= now).collect::<Vec<_>>() {
            match lasting {
                Lasting::Cuts(cuts) => {
                    self.apply_cuts(world);
                    world.tell(format!("healed: {cuts:?}"));
                }
                Lasting::Pause(node) => {
                    world.pod(node).process.iter_mut().for_each(|process| process.paused = false);
                    world.tell(format!("pod {node} is resumed"));
                }
                Lasting::SlowNetwork(node) => world.surroundings.wires.delay(node, Duration::ZERO),
                Lasting::SlowDisk(node) => delay_syncs(world, node, Duration::ZERO),
                Lasting::Doom(node) if world.doomed.contains_key(&node) => world.end(node),
                Lasting::Doom(_) => {}
            }
        }
    }

    fn apply_cuts(&self, world: &mut World) {
        let cuts = self.lasting.iter().flat_map(|(_, lasting)| match lasting {
            Lasting::Cuts(cuts) => &cuts[..],
            _ => &[],
        });
        world.set_cuts(cuts.copied().collect());
    }
}

fn delay_syncs(world: &mut World, node: Node, most: Duration) {
    *world.pod(node).sync_delay.lock() = Duration::ZERO..most;
}

/// Has every sync of a cluster at rest take `sync`, for long enough to show whether confirms go on. With `kill_leader`,
/// a pod that leads is killed meanwhile, and comes back.
pub fn slow_all_disks(world: &mut World, sync: Duration, kill_leader: bool) -> Verdict {
    world.await_rest()?;
    let victim = fastrand::choice(world.leaders()).filter(|_| kill_leader && world.size >= 3);
    world.tell(format!("every sync takes {sync:?}, and {victim:?} is killed"));
    world.pods.iter().for_each(|pod| *pod.sync_delay.lock() = sync..sync);
    let longest_wait = match victim {
        Some(_) => SYNCS_ACROSS_ELECTION * sync + ELECTION_TIME,
        None => SYNCS_BETWEEN_CONFIRMS * sync + LONGEST_PAUSE,
    };
    let start = world.now;
    world.run_for(2 * sync)?;
    victim.into_iter().for_each(|victim| world.end(victim));
    world.run_for(longest_wait + LONGEST_FAULT)?;
    world.surroundings.history.lock().slownesses.push(Slowness { time: start..world.now, longest_wait });
    (0..MOST_PODS).for_each(|node| delay_syncs(world, node, Duration::ZERO));
    Ok(())
}
