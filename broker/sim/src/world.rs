//! The pods and their wires on one clock, with what an operator does for them: it restarts pods, and resizes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use moorline_log::Config;
use moorline_model::membership::{ClusterView, GroupView};
use moorline_replication::LogSizes;
use moorline_replication::limits::RETURN_LEADERSHIP_AFTER;
use tokio::sync::watch;

use super::network::{Wires, address};
use super::pod::{Pod, Surroundings};
use super::{Node, hooks, one_in, replicas, up_to, upgrade};
use crate::groups::checkers::Verdict;
use crate::groups::history::Isolation;
use crate::groups::queues::is_coordinator;

pub const MOST_PODS: u32 = 5;
const TICK: Duration = Duration::from_millis(4);
const RECONCILE: Duration = Duration::from_millis(200);
/// How long each step of a recovery may take once no fault lasts.
const PATIENCE: Duration = Duration::from_secs(40);
const LONGEST_RESTART: Duration = Duration::from_secs(3);

pub struct World {
    pub now: Duration,
    pub surroundings: Surroundings,
    pub pods: Vec<Pod>,
    /// How many pods there should be.
    pub size: u32,
    /// Whether the cluster has to be told the size, or has never been resized.
    pub resized: bool,
    /// Pods that should run. Those beyond the size have yet to leave.
    wanted: BTreeSet<Node>,
    restarts: BTreeMap<Node, Duration>,
    /// Pods whose disk is about to fail, and whether the machine goes with it.
    pub doomed: BTreeMap<Node, Doom>,
    cuts: BTreeSet<(Node, Node)>,
    /// Where in the history each isolation is that still lasts.
    isolated: BTreeMap<Node, usize>,
    /// Every queue has had three voters, so that no pod is a majority by itself.
    replicated: bool,
    pub story: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Doom {
    Process,
    Machine,
}

impl World {
    pub fn new(size: u32) -> Self {
        let kibibytes = |choices: [u64; 3]| choices[fastrand::usize(..3)] << 10;
        let surroundings = Surroundings {
            wires: Wires::default(),
            history: Arc::default(),
            producing: watch::Sender::new(true),
            log: Config { segment_bytes: kibibytes([8, 32, 128]), cache_bytes: kibibytes([0, 16, 1024]) as usize },
            log_sizes: LogSizes {
                snapshot_after_bytes: kibibytes([2, 16, 1024]),
                retained_log_bytes: kibibytes([0, 16, 1024]),
            },
        };
        Self {
            now: Duration::ZERO,
            surroundings,
            pods: (0..MOST_PODS).map(Pod::new).collect(),
            size,
            resized: false,
            wanted: BTreeSet::new(),
            restarts: BTreeMap::new(),
            doomed: BTreeMap::new(),
            cuts: BTreeSet::new(),
            isolated: BTreeMap::new(),
            replicated: false,
            story: Vec::new(),
        }
    }

    pub fn tell(&mut self, what: String) {
        tracing::info!("STORY {what}");
        self.story.push(format!("{:>7.3} {what}", self.now.as_secs_f64()));
    }

    pub fn pod(&mut self, node: Node) -> &mut Pod {
        &mut self.pods[node as usize]
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.wanted.iter().copied().collect()
    }

    pub fn set_cuts(&mut self, cuts: BTreeSet<(Node, Node)>) {
        self.surroundings.wires.set_cuts(cuts.clone());
        self.cuts = cuts;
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
        let deadline = self.now + PATIENCE;
        while !done(self) {
            if self.now > deadline {
                return Err(format!("no progress: waited {PATIENCE:?} for {what}\n{}", self.describe()));
            }
            self.run_for(RECONCILE)?;
        }
        Ok(())
    }

    /// Whether every pod runs and says that nothing is missing, behind or moving. Only then may a volume be lost.
    pub fn is_whole(&mut self) -> bool {
        let size = self.size as usize;
        let sound = |pod: &mut Pod| !pod.is_damaged() && pod.site().is_some();
        if self.wanted.len() != size || !self.doomed.is_empty() || !self.pods[..size].iter_mut().all(sound) {
            return false;
        }
        let at_rest = |group: &GroupView| {
            let in_sync = group.members.iter().all(|member| group.in_sync.contains(member));
            group.leader.is_some() && !group.moving && in_sync && group.members.len() >= size.min(3)
        };
        let whole = |view: ClusterView| {
            let all_there = view.pods.len() == size && view.pods.iter().all(|pod| pod.reachable && !pod.leaving);
            all_there && view.size == self.resized.then_some(self.size) && view.groups.iter().all(at_rest)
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

    fn tick(&mut self) -> Verdict {
        if self.now.as_millis().is_multiple_of(RECONCILE.as_millis()) {
            self.reconcile();
            upgrade::observe(self);
            self.pods.iter().for_each(|pod| replicas::sample(pod, &mut self.surroundings.history.lock()));
        }
        self.note_isolations();
        self.surroundings.wires.deliver(self.now);
        self.now += TICK;
        self.surroundings.history.lock().now = self.now;
        for node in 0..MOST_PODS {
            let start = self.now - TICK;
            hooks::set_place(start, node);
            self.pod(node).step(start, TICK);
            self.notice_exit(node)?;
        }
        hooks::take_panic().map_or(Ok(()), Err)
    }

    fn notice_exit(&mut self, node: Node) -> Verdict {
        let exit = self.pod(node).process.as_ref().and_then(|process| process.inside.exit.get().cloned());
        let Some(exit) = exit else { return Ok(()) };
        match exit {
            Ok(()) => self.tell(format!("pod {node} has stopped")),
            Err(error) if self.doomed.contains_key(&node) || self.pod(node).is_damaged() || node >= self.size => {
                self.tell(format!("pod {node} ends: {}", error.to_string().split(". ").next().unwrap_or_default()));
            }
            Err(error) => return Err(format!("pod {node} failed for no reason: {error}")),
        }
        self.end(node);
        Ok(())
    }

    /// Ends the process, and the machine if that was doomed.
    pub fn end(&mut self, node: Node) {
        match self.doomed.remove(&node) {
            Some(Doom::Machine) => self.pods[node as usize].cut_power(&self.surroundings.wires),
            _ => self.pod(node).kill(),
        }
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
                self.tell(format!("pod {node} starts"));
                self.pods[node as usize].start(size, &self.surroundings, self.now);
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
        self.tell(format!("pod {node} has left, {} its volume", if keeps_volume { "with" } else { "without" }));
    }

    fn note_isolations(&mut self) {
        if self.cuts.is_empty() && self.isolated.is_empty() {
            return;
        }
        let isolations = &mut self.surroundings.history.lock().isolations;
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
