//! Chooses the faults, and ends each after a while.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use moorline_node::Cluster;

use super::world::{Crash, MOST_PODS, World};
use super::{Node, one_in, up_to};
use crate::brokers::history::Outage;
use crate::brokers::resources::{EXCLUSIVE_QUEUE, group_of};
use crate::groups::history::Slowness;
use crate::groups::producer::LONGEST_PAUSE;
use crate::verdict::Verdict;

const BETWEEN_FAULTS: Duration = Duration::from_millis(3000);
const LONGEST_FAULT: Duration = Duration::from_secs(6);
const LONGEST_DELAY: Duration = Duration::from_millis(700);
/// The disk of a crashing pod fails within this many writes and syncs, so that some are torn.
const OPERATIONS_BEFORE_CRASH: u64 = 8;
const SLOW_SYNC_MS: RangeInclusive<u64> = 300..=1500;
/// How many slow syncs may pass between two confirms of a shard: one that is under way, the entry's own and one to spare.
const SYNCS_BETWEEN_CONFIRMS: u32 = 3;
/// The same across an election, which adds two votes that may be contested and two empty entries.
const SYNCS_ACROSS_ELECTION: u32 = 14;
/// What an election and the hand-over of the clients take on any disk.
const ELECTION_TIME: Duration = Duration::from_secs(4);
/// An election, the lease of the pod that is away, and a client's round that had begun before.
const OUTAGE_RECOVERY: Duration = Duration::from_secs(7);
/// A small disk's reserve is 4 MiB, and publishers are held back from twice that.
const FULL_DISK_FREE_BYTES: u64 = 2 << 20;
const NEARLY_FULL_DISK_FREE_BYTES: u64 = (8 << 20) + (256 << 10);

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
    CutOnePair,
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
    /// Leaves a disk anything from less than its reserve to a little more than what holds publishers back.
    FillDisk,
    /// Leaves a disk less than its reserve, with no other fault, for long enough to show what is confirmed.
    FullDisk,
    /// Takes one pod away, with no other fault, for long enough to show whether the others' clients go on.
    Outage,
}

impl Fault {
    #[rustfmt::skip]
    pub const FOR_GROUPS: [Self; 20] = [
        Self::Kill, Self::Terminate, Self::FailDisk, Self::CutPower, Self::CutAllPower, Self::Pause, Self::Isolate,
        Self::Mute, Self::Deafen, Self::Split, Self::CutOnePair, Self::ResetConnections, Self::SlowNetwork,
        Self::SlowDisk, Self::SlowAllDisks, Self::Wipe, Self::Damage, Self::Resize, Self::Upgrade, Self::RollBack,
    ];

    /// Damage is left out: a queue with one member would keep its pod down, as it should.
    #[rustfmt::skip]
    pub const FOR_BROKERS: [Self; 21] = [
        Self::Kill, Self::Terminate, Self::FailDisk, Self::CutPower, Self::CutAllPower, Self::Pause, Self::Isolate,
        Self::Mute, Self::Deafen, Self::Split, Self::CutOnePair, Self::ResetConnections, Self::SlowNetwork,
        Self::SlowDisk, Self::Wipe, Self::Resize, Self::Upgrade, Self::RollBack, Self::FillDisk, Self::FullDisk,
        Self::Outage,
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
    Crash(Node),
    FillDisk(Node),
}

#[derive(Default)]
pub struct FaultInjector {
    lasting: Vec<(Duration, Lasting)>,
}

impl FaultInjector {
    /// Injects the faults in order, and then ends all that last.
    pub fn inject_all(&mut self, world: &mut World, faults: &[Fault]) -> Verdict {
        for &fault in faults {
            // Faults in quick succession meet the recovery from the one before.
            self.wait(world, up_to(if one_in(3) { BETWEEN_FAULTS / 10 } else { BETWEEN_FAULTS }))?;
            if fault.needs_whole_cluster() {
                while !self.lasting.is_empty() && !world.is_whole() {
                    self.wait(world, BETWEEN_FAULTS / 10)?;
                }
                world.run_until("the cluster to be whole", World::is_whole)?;
            }
            if matches!(fault, Fault::SlowAllDisks | Fault::FullDisk | Fault::Outage) {
                self.end_those_due(world, Duration::MAX);
            }
            match fault {
                Fault::SlowAllDisks => {
                    slow_all_disks(world, Duration::from_millis(fastrand::u64(SLOW_SYNC_MS)), one_in(2))?
                }
                Fault::FullDisk => full_disk(world)?,
                Fault::Outage => outage(world)?,
                _ => self.inject(world, fault, choose_victim(world)),
            }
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

    fn inject(&mut self, world: &mut World, fault: Fault, victim: Node) {
        // A lone pod has the only copy.
        if world.size == 1 && matches!(fault, Fault::Wipe | Fault::Damage) {
            return;
        }
        let (until, network) = (world.now + up_to(LONGEST_FAULT), world.environment.network.clone());
        let outbound = (0..MOST_PODS).filter(|&other| other != victim).map(|other| (victim, other));
        let inbound = outbound.clone().map(|(one, other)| (other, one));
        let mut detail = String::new();
        let mut last = |lasting| self.lasting.push((until, lasting));
        match fault {
            Fault::Kill => world.end(victim),
            Fault::Terminate => world.pod(victim).process.iter().for_each(|process| process.state.sigterm.notify_one()),
            Fault::FailDisk | Fault::CutPower => {
                world.pod(victim).disk.cut_power_after(fastrand::u64(..OPERATIONS_BEFORE_CRASH));
                world.crashing.insert(victim, if fault == Fault::CutPower { Crash::Machine } else { Crash::Process });
                last(Lasting::Crash(victim));
            }
            Fault::CutAllPower => {
                for node in world.nodes() {
                    world.crashing.insert(node, Crash::Machine);
                    world.end(node);
                }
            }
            Fault::Pause => {
                world.pod(victim).set_paused(true);
                last(Lasting::Pause(victim));
            }
            Fault::Isolate => last(Lasting::Cuts(outbound.chain(inbound).collect())),
            Fault::Mute => last(Lasting::Cuts(outbound.collect())),
            Fault::Deafen => last(Lasting::Cuts(inbound.collect())),
            Fault::Split | Fault::CutOnePair => {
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
            Fault::ResetConnections => network.reset(victim),
            Fault::SlowNetwork => {
                network.delay(victim, up_to(LONGEST_DELAY));
                last(Lasting::SlowNetwork(victim));
            }
            Fault::SlowDisk => {
                delay_syncs(world, victim, up_to(2 * LONGEST_DELAY));
                last(Lasting::SlowDisk(victim));
            }
            Fault::FillDisk => {
                world.pod(victim).limit_disk(Some(fastrand::u64(FULL_DISK_FREE_BYTES..NEARLY_FULL_DISK_FREE_BYTES)));
                last(Lasting::FillDisk(victim));
            }
            Fault::SlowAllDisks | Fault::FullDisk | Fault::Outage => unreachable!("it has the cluster to itself"),
            Fault::Upgrade => {
                world.pod(victim).held = false;
                world.end(victim);
            }
            Fault::RollBack => {
                let is_rolling = world.environment.history.lock().rolled_at.is_none();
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
        world.note(format!("{fault:?}: pod {victim}{detail}"));
        world.environment.clients.history.lock().note_disturbance();
        world.has_fault = !self.lasting.is_empty();
        self.apply_cuts(world);
    }

    fn end_those_due(&mut self, world: &mut World, now: Duration) {
        for (_, lasting) in self.lasting.extract_if(.., |(until, _)| *until <= now).collect::<Vec<_>>() {
            match lasting {
                Lasting::Cuts(cuts) => {
                    self.apply_cuts(world);
                    world.note(format!("healed: {cuts:?}"));
                }
                Lasting::Pause(node) => {
                    world.pod(node).set_paused(false);
                    world.note(format!("pod {node} is resumed"));
                }
                Lasting::SlowNetwork(node) => world.environment.network.delay(node, Duration::ZERO),
                Lasting::SlowDisk(node) => delay_syncs(world, node, Duration::ZERO),
                Lasting::Crash(node) if world.crashing.contains_key(&node) => world.end(node),
                Lasting::Crash(_) => {}
                Lasting::FillDisk(node) => world.pod(node).limit_disk(None),
            }
        }
        world.has_fault = !self.lasting.is_empty();
    }

    fn apply_cuts(&self, world: &mut World) {
        let cuts = self.lasting.iter().flat_map(|(_, lasting)| match lasting {
            Lasting::Cuts(cuts) => &cuts[..],
            _ => &[],
        });
        world.set_cuts(cuts.copied().collect());
    }
}

/// Pods that lead are chosen more often.
fn choose_victim(world: &World) -> Node {
    let leaders = world.leaders();
    fastrand::choice(if leaders.is_empty() || one_in(2) { world.nodes() } else { leaders }).unwrap_or_default()
}

fn full_disk(world: &mut World) -> Verdict {
    world.run_until("the cluster to be whole", World::is_whole)?;
    let (victim, start) = (choose_victim(world), world.now);
    world.note(format!("FullDisk: pod {victim}"));
    world.pod(victim).limit_disk(Some(FULL_DISK_FREE_BYTES));
    let was_alone = run_with_fault(world, LONGEST_FAULT, &world.nodes())?;
    world.pod(victim).limit_disk(None);
    let holds_back = was_alone && world.pod(victim).with_cluster(|cluster| stores_news(cluster)) == Some(true);
    world.environment.clients.history.lock().full_disks.extend(holds_back.then_some(start..world.now));
    Ok(())
}

/// A full disk holds back only the publishers of the queues that it has a copy of.
fn stores_news(cluster: &Cluster) -> bool {
    let group = group_of(cluster, EXCLUSIVE_QUEUE);
    let view = cluster.view();
    let own = view.pods.iter().find(|pod| pod.node == cluster.node());
    let found = view.groups.iter().find(|it| Some(it.id) == group);
    found.zip(own).is_some_and(|(found, own)| found.members.contains(&own.name))
}

fn outage(world: &mut World) -> Verdict {
    world.run_until("the cluster to be whole", World::is_whole)?;
    let (victim, start, length) = (choose_victim(world), world.now, OUTAGE_RECOVERY + LONGEST_FAULT);
    let others: Vec<_> = world.nodes().into_iter().filter(|&node| node != victim).collect();
    let how = [Fault::Kill, Fault::Pause, Fault::Isolate][fastrand::usize(..3)];
    world.note(format!("Outage: pod {victim}, by {how:?}"));
    match how {
        Fault::Kill => world.keep_down(victim, start + length),
        Fault::Pause => world.pod(victim).set_paused(true),
        _ => world.isolate(victim),
    }
    let was_alone = run_with_fault(world, length, &others)?;
    world.pod(victim).set_paused(false);
    world.set_cuts(BTreeSet::new());
    let outage = Outage { time: start + OUTAGE_RECOVERY..world.now, others };
    world.environment.clients.history.lock().outages.extend(was_alone.then_some(outage));
    Ok(())
}

/// Returns whether the `sound` pods ran throughout. One may have been stopping already, after an earlier SIGTERM.
fn run_with_fault(world: &mut World, time: Duration, sound: &[Node]) -> Result<bool, String> {
    let incarnations = |world: &World| -> Vec<_> {
        sound.iter().map(|&node| world.pods[node as usize].with_cluster(|it| it.incarnation())).collect()
    };
    let before = incarnations(world);
    world.environment.clients.history.lock().note_disturbance();
    world.has_fault = true;
    world.run_for(time)?;
    world.has_fault = false;
    Ok(incarnations(world) == before)
}

fn delay_syncs(world: &mut World, node: Node, most: Duration) {
    *world.pod(node).sync_delay.lock() = Duration::ZERO..most;
}

/// Has every sync of a cluster at rest take `sync`, for long enough to show whether confirms go on. With `kill_leader`,
/// a pod that leads is killed meanwhile, and comes back.
pub fn slow_all_disks(world: &mut World, sync: Duration, kill_leader: bool) -> Verdict {
    world.await_rest()?;
    let victim = fastrand::choice(world.leaders()).filter(|_| kill_leader && world.size >= 3);
    world.note(format!("every sync takes {sync:?}, and {victim:?} is killed"));
    world.pods.iter().for_each(|pod| *pod.sync_delay.lock() = sync..sync);
    let longest_wait = match victim {
        Some(_) => SYNCS_ACROSS_ELECTION * sync + ELECTION_TIME,
        None => SYNCS_BETWEEN_CONFIRMS * sync + LONGEST_PAUSE,
    };
    let start = world.now;
    world.run_for(2 * sync)?;
    victim.into_iter().for_each(|victim| world.end(victim));
    world.run_for(longest_wait + LONGEST_FAULT)?;
    world.environment.history.lock().slownesses.push(Slowness { time: start..world.now, longest_wait });
    (0..MOST_PODS).for_each(|node| delay_syncs(world, node, Duration::ZERO));
    Ok(())
}
