//! Notes when the leader of the grouped queue may take messages back from a pod's consumers.
//!
//! That is once it has led for the grace period without a working link from the pod. Time without a leader does not
//! count, so an election excuses nothing on a pod that finds the new leader in time.

use std::collections::BTreeMap;
use std::time::Duration;

use moorline_model::GroupId;
use moorline_queue::limits::GRACE_MS;

use crate::Node;
use crate::brokers::history::Period;
use crate::brokers::keys::history::{Absence, Feature};
use crate::brokers::keys::resources::address;
use crate::brokers::resources::group_of;
use crate::network::SimulatedNetwork;
use crate::pod::Pod;

/// The pods are looked at only between ticks, and the leader sees a link a few ticks apart from its pod.
const MARGIN: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Reach {
    group: Option<GroupId>,
    /// By leader, and then by the other pod. For a moment, two pods may think that they lead.
    links: BTreeMap<Node, BTreeMap<Node, LinkToLeader>>,
}

struct LinkToLeader {
    /// When the pod last had no link. Until there is such a time, its link is to an earlier leader.
    missing_at: Option<Duration>,
    worked_at: Duration,
}

impl Reach {
    /// Call it after every tick.
    pub fn observe(&mut self, now: Duration, pods: &[Pod], network: &SimulatedNetwork, absences: &mut Vec<Absence>) {
        // The group may be older than the queue, with its links made.
        let missing_at = self.group.is_none().then_some(Duration::ZERO);
        let look_up = |pod: &Pod| pod.with_cluster(|cluster| group_of(cluster, address(Feature::Groups)))?;
        self.group = self.group.or_else(|| pods.iter().find_map(look_up));
        let Some(id) = self.group else { return };
        let group = |pod: &Pod| pod.with_cluster(|cluster| cluster.group(id)).flatten();
        let leads = |pod: &&Pod| group(pod).is_some_and(|group| *group.leading().borrow());
        let mut leaders: Vec<_> = pods.iter().filter(leads).map(|pod| pod.node).collect();
        let is_leaderless = leaders.is_empty();
        // A pod can lead before it has started, and cannot be asked until then.
        let is_starting = |pod: &&Pod| pod.is_running() && pod.with_cluster(|_| ()).is_none();
        leaders.extend(pods.iter().filter(is_starting).map(|pod| pod.node).filter(|_| is_leaderless));
        // A paused leader's grace periods run on, unless it gets a successor.
        let is_paused = |node: Node| pods[node as usize].process.as_ref().is_some_and(|process| process.paused);
        self.links.retain(|&node, _| leaders.contains(&node) || (is_leaderless && is_paused(node)));

        for leader in leaders {
            let links = self.links.entry(leader).or_default();
            links.retain(|&node, _| pods[node as usize].process.is_some());
            for pod in pods.iter().filter(|pod| pod.node != leader && pod.process.is_some()) {
                let link = links.entry(pod.node).or_insert(LinkToLeader { missing_at, worked_at: now });
                if pod.is_running() && group(pod).is_none_or(|group| group.leaderless_since().is_some()) {
                    link.missing_at = Some(now);
                }
                // What the pod says first on a new link is what its consumers hold.
                let has_resumed = link.missing_at.is_some_and(|at| now > at + network.delay_of(pod.node));
                if has_resumed && pod.is_running() && !network.is_cut(pod.node, leader) {
                    link.worked_at = now;
                }
                note_absence(absences, pod.node, link.worked_at + Duration::from_millis(GRACE_MS) - MARGIN..now);
            }
        }
    }
}

fn note_absence(absences: &mut Vec<Absence>, node: Node, time: Period) {
    match absences.iter_mut().rfind(|known| known.node == node && known.time.start == time.start) {
        Some(known) => known.time = time,
        None => absences.extend((!time.is_empty()).then_some(Absence { node, time })),
    }
}
