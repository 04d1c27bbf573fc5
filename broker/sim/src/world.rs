//! The pods and their network on one clock, with what an operator does for them: it restarts pods, and resizes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use moorline_log::Config;
use moorline_model::membership::{ClusterView, GroupView};
use moorline_replication::LogSizes;
use moorline_replication::limits::RETURN_LEADERSHIP_AFTER;
use tokio::sync::watch;

use super::network::{SimulatedNetwork, address};
use super::pod::{Environment, Pod, Workload, paused_runtime};
use super::{Node, hooks, one_in, replicas, up_to, upgrade};
use crate::brokers::clients::Context;
use crate::groups::history::Isolation;
use crate::groups::queues::is_coordinator;
use crate::reach::Reach;
use crate::verdict::Verdict;
use moorline_model::TOPOLOGY_GROUP;
use moorline_node::CoordinatorTerm;
use tokio::runtime::Runtime;
use tokio::time::sleep;

pub const MOST_PODS: u32 = 5;
const TICK: Duration = Duration::from_millis(4);
const RECONCILE: Duration = Duration::from_millis(200);
/// How long each step of a recovery may take once no fault lasts.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(40);
const LONGEST_RESTART: Duration = Duration::from_secs(3);

pub struct World {
    pub now: Duration,
    pub environment: Environment,
    pub pods: Vec<Pod>,
    /// How many pods there should be.
    pub size: u32,
    /// Whether the cluster has to be told the size, or has never been resized.
    pub resized: bool,
    /// Pods that should run. Those beyond the size have yet to leave.
    wanted: BTreeSet<Node>,
    restarts: BTreeMap<Node, Duration>,
    /// Pods whose disk is about to fail, and whether the machine goes with it.
    pub crashing: BTreeMap<Node, Crash>,
    cuts: BTreeSet<(Node, Node)>,
    /// Where in the history each isolation is that still lasts.
    isolated: BTreeMap<Node, usize>,
    /// Every queue has had three voters, so that no pod is a majority by itself.
    replicated: bool,
    /// Some fault has not ended yet.
    pub has_fault: bool,
    /// The leaders, and each pod's coordinator, when they were last looked at.
    seen: (Vec<Node>, Vec<Option<CoordinatorTerm>>),
    /// Runs the AMQP clients, which no fault touches.
    pub outside: Runtime,
    pub timeline: Vec<String>,
    states: replicas::DistinctStates,
    reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Crash {
    Process,
    Machine,
}

impl World {
    pub fn new(workload: Workload, size: u32) -> Self {
        let kibibytes = |choices: [u64; 3]| choices[fastrand::usize(..3)] << 10;
        let environment = Environment {
            workload,
            clients: Context::default(),
            network: SimulatedNetwork::default(),
            history: Arc::default(),
            producing: watch::Sender::new(true),
            log: Config {
                segment_bytes: kibibytes([8, 32, 128]),
                cache_bytes: kibibytes([0, 16, 1024]) as usize,
                indexed_entries: 16,
            },
            log_sizes: LogSizes {
                snapshot_after_bytes: kibibytes([2, 16, 1024]),
                retained_log_bytes: kibibytes([0, 16, 1024]),
            },
            compaction_due_runs: [3, 8, 20][fastrand::usize(..3)],
        };
        Self {
            now: Duration::ZERO,
            environment,
            pods: (0..MOST_PODS).map(Pod::new).collect(),
            size,
            resized: false,
            wanted: BTreeSet::new(),
            restarts: BTreeMap::new(),
            crashing: BTreeMap::new(),
            cuts: BTreeSet::new(),
            isolated: BTreeMap::new(),
            replicated: false,
            has_fault: false,
            seen: Default::default(),
            outside: paused_runtime(),
            timeline: Vec::new(),
            states: BTreeMap::new(),
            reach: Reach::default(),
        }
    }

    pub fn note(&mut self, what: String) {
        tracing::info!("TIMELINE {what}");
        self.timeline.push(format!("{:>7.3} {what}", self.now.as_secs_f64()));
    }

    pub fn pod(&mut self, node: Node) -> &mut Pod {
        &mut self.pods[node as usize]
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.wanted.iter().copied().collect()
    }

    pub fn set_cuts(&mut self, cuts: BTreeSet<(Node, Node)>) {
        self.environment.network.set_cuts(cuts.clone());
        self.cuts = cuts;
    }

    pub fn isolate(&mut self, node: Node) {
        let others = (0..MOST_PODS).filter(|&other| other != node);
        self.set_cuts(others.flat_map(|other| [(node, other), (other, node)]).collect());
    }

    pub fn run_for(&mut self, time: Duration) -> Verdict {
        let end = self.now + time;
        while self.now < end {
            self.tick()?;
        }
        Ok(())
    }

    /// Fails if `done` does not come to hold in time.
    pub fn run_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) -> Verdict {
        let deadline = self.now + RECOVERY_TIMEOUT;
        while !done(self) {
            if self.now > deadline {
                return Err(format!("no progress: waited {RECOVERY_TIMEOUT:?} for {what}\n{}", self.describe()));
            }
            self.run_for(RECONCILE)?;
        }
        Ok(())
    }

    /// Whether every pod runs and says that nothing is missing, behind or moving. Only then may a volume be lost.
    pub fn is_whole(&mut self) -> bool {
        let size = self.size as usize;
        let has_brokers = self.environment.workload == Workload::Brokers;
        let sound = |pod: &mut Pod| !pod.is_damaged() && (has_brokers || pod.context().is_some());
        if self.wanted.len() != size || !self.crashing.is_empty() || !self.pods[..size].iter_mut().all(sound) {
            return false;
        }
        let at_rest = |group: &GroupView| {
            let in_sync = group.members.iter().all(|member| group.in_sync.contains(member));
            let is_unreplicated = has_brokers && group.id != TOPOLOGY_GROUP && group.members.len() == 1;
            let has_members = is_unreplicated || group.members.len() >= size.min(3);
            group.leader.is_some() && !group.moving && in_sync && has_members
        };
        let whole = |view: ClusterView| {
            let all_there = view.pods.len() == size && view.pods.iter().all(|pod| pod.reachable && !pod.leaving);
            all_there
                && view.size == self.resized.then_some(self.size)
                && view.groups.iter().all(|group| (has_brokers && group.lost) || at_rest(group))
        };
        self.pods[..size].iter().all(|pod| pod.with_cluster(|cluster| cluster.view()).is_some_and(whole))
    }

    /// Waits until the cluster has been whole, under the same leaders, for so long that none is still to be moved.
    pub fn await_rest(&mut self) -> Verdict {
        let (mut leaders, mut since) = (Vec::new(), self.now);
        self.run_until("the cluster to come to rest", |world| {
            if !world.is_whole() || world.leaders() != leaders {
                (leaders, since) = (world.leaders(), world.now);
            }
            world.now - since > RETURN_LEADERSHIP_AFTER + Duration::from_secs(2)
        })
    }

    /// The pods that lead something, once for each group.
    pub fn leaders(&self) -> Vec<Node> {
        let view = self.pods.iter().find_map(|pod| pod.with_cluster(|cluster| cluster.view())).unwrap_or_default();
        let leads = |group: &GroupView| (0..MOST_PODS).find(|&node| group.leader == Some(address(node)));
        view.groups.iter().filter_map(leads).collect()
    }

    fn describe(&self) -> String {
        let describe = |pod: &Pod| match pod.with_cluster(|cluster| cluster.view()) {
            Some(ClusterView { size, pods, groups, .. }) => {
                let pods: Vec<_> = pods.iter().map(|pod| (pod.node.0, pod.reachable)).collect();
                let groups: String = groups.iter().map(|group| format!("\n  {group:?}")).collect();
                format!("pod {} sees the size {size:?} and reaches {pods:?}{groups}", pod.node)
            }
            None => format!("pod {} has not joined", pod.node),
        };
        self.pods.iter().filter(|pod| pod.process.is_some()).map(describe).collect::<Vec<_>>().join("\n")
    }

    pub fn tick(&mut self) -> Verdict {
        if self.now.as_millis().is_multiple_of(RECONCILE.as_millis()) {
            self.reconcile();
            upgrade::observe(&self.pods, &mut self.environment.history.lock());
            if self.environment.workload == Workload::Brokers {
                self.note_disturbance();
            }
            self.pods
                .iter()
                .for_each(|pod| replicas::sample(pod, &mut self.states, &mut self.environment.history.lock()));
        }
        self.note_isolations();
        self.environment.network.deliver(self.now);
        self.now += TICK;
        self.environment.history.lock().now = self.now;
        for node in 0..MOST_PODS {
            let start = self.now - TICK;
            hooks::set_place(start, node);
            self.pod(node).step(start, TICK);
            self.notice_exit(node)?;
        }
        if self.environment.workload == Workload::Brokers {
            let absences = &mut self.environment.clients.history.lock().keys.absences;
            self.reach.observe(self.now, &self.pods, &self.environment.network, absences);
        }
        self.environment.clients.history.lock().now = self.now;
        self.outside.block_on(async { sleep(TICK).await });
        hooks::take_panic().map_or(Ok(()), Err)
    }

    fn notice_exit(&mut self, node: Node) -> Verdict {
        let exit = self.pod(node).process.as_ref().and_then(|process| process.state.exit.get().cloned());
        let Some(exit) = exit else { return Ok(()) };
        match exit {
            Ok(()) => self.note(format!("pod {node} has stopped")),
            Err(error) if self.crashing.contains_key(&node) || self.pod(node).is_damaged() || node >= self.size => {
                self.note(format!("pod {node} ends: {}", error.to_string().split(". ").next().unwrap_or_default()));
            }
            Err(error) => return Err(format!("pod {node} failed for no reason: {error}")),
        }
        self.end(node);
        Ok(())
    }

    /// Ends the process, and the machine if that was crashing.
    pub fn end(&mut self, node: Node) {
        self.environment.clients.history.lock().note_disturbance();
        match self.crashing.remove(&node) {
            Some(Crash::Machine) => self.pods[node as usize].cut_power(&self.environment.network),
            _ => self.pod(node).kill(),
        }
    }

    /// Ends the process, and starts no other until then.
    pub fn keep_down(&mut self, node: Node, until: Duration) {
        self.end(node);
        self.restarts.insert(node, until);
    }

    fn reconcile(&mut self) {
        self.replicated = self.replicated || self.size >= 3 && self.is_whole();
        let coordinator =
            |pod: &Pod| pod.with_cluster(|cluster| is_coordinator(cluster).then(|| (pod.node, cluster.view())))?;
        let coordinator = self.pods.iter().find_map(coordinator).filter(|_| self.resized);
        let (size, mut told) = (self.size, !self.resized);
        if let Some((node, view)) = coordinator {
            told = view.size == Some(size);
            if !told {
                self.pod(node).with_cluster(|cluster| {
                    let cluster = cluster.clone();
                    tokio::spawn(async move { cluster.resize(size).await });
                });
            }
            let has_left = |&node: &Node| told && node >= size && view.pods.iter().all(|pod| pod.node.0 != node);
            for node in self.nodes().into_iter().filter(has_left) {
                self.remove(node);
            }
        }
        self.wanted.extend((0..size).filter(|_| told));

        for node in self.nodes() {
            if self.pod(node).process.is_none()
                && *self.restarts.entry(node).or_insert_with(|| self.now + up_to(LONGEST_RESTART)) <= self.now
            {
                self.restarts.remove(&node);
                self.note(format!("pod {node} starts"));
                self.pods[node as usize].start(size, &self.environment, self.now);
            }
        }
    }

    fn remove(&mut self, node: Node) {
        self.wanted.remove(&node);
        self.end(node);
        self.pod(node).held = false;
        let keeps_volume = one_in(2);
        if !keeps_volume {
            self.pod(node).wipe();
        }
        self.note(format!("pod {node} has left, {} its volume", if keeps_volume { "with" } else { "without" }));
    }

    fn note_disturbance(&mut self) {
        let coordinator = |pod: &Pod| pod.with_cluster(|cluster| *cluster.coordinator().borrow()).flatten();
        let seen = (self.leaders(), self.pods.iter().map(coordinator).collect());
        let is_disturbed = self.has_fault || seen != self.seen || !self.is_whole();
        let history = &mut *self.environment.clients.history.lock();
        if is_disturbed {
            history.note_disturbance();
        }
        if seen.1 != self.seen.1 {
            history.coordinator_changes.push(self.now.saturating_sub(RECONCILE)..self.now);
        }
        self.seen = seen;
    }

    fn note_isolations(&mut self) {
        if self.cuts.is_empty() && self.isolated.is_empty() {
            return;
        }
        let isolations = &mut self.environment.history.lock().isolations;
        for node in 0..MOST_PODS {
            let others = || (0..MOST_PODS).filter(|&other| other != node);
            let unheard = others().all(|other| self.cuts.contains(&(node, other)));
            let deaf = others().all(|other| self.cuts.contains(&(other, node)));
            if self.replicated && (unheard || deaf) && self.pods[node as usize].is_running() {
                let position = *self.isolated.entry(node).or_insert_with(|| {
                    isolations.push(Isolation { node, time: self.now..self.now });
                    isolations.len() - 1
                });
                isolations[position].time.end = self.now + TICK;
            } else {
                self.isolated.remove(&node);
            }
        }
    }
}
