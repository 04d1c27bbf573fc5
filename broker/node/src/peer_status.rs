//! The latest report of every other pod, and whether it is within reach.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use moorline_model::{GroupId, NodeId, Pod};
use moorline_replication::{LeaderReport, MemberReport};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::limits::{LEAST_ESTIMATE_PARTS, REPORT_LIFETIME};
use crate::protocol::Report;

#[derive(Default)]
pub(crate) struct PeerStatus {
    nodes: Mutex<BTreeMap<NodeId, Seen>>,
    /// Asks every pod again at once.
    pub hurry: Notify,
    /// Says that a report has come.
    pub changed: Notify,
}

#[derive(Default)]
struct Seen {
    latest: Option<Sample>,
    /// Why the last call failed.
    trouble: Option<String>,
    /// The run that last called this pod.
    caller: u64,
}

pub(crate) struct Sample {
    pub report: Arc<Report>,
    pub asked_at: Instant,
    /// What this pod's own log had been given to write by then.
    pub spent_bytes: u64,
}

impl Seen {
    fn fresh(&self) -> Option<&Sample> {
        self.latest.as_ref().filter(|sample| self.trouble.is_none() && sample.asked_at.elapsed() < REPORT_LIFETIME)
    }
}

impl PeerStatus {
    /// `None` while the pod is out of reach.
    pub fn report_of(&self, node: NodeId) -> Option<Arc<Report>> {
        Some(self.nodes.lock().get(&node)?.fresh()?.report.clone())
    }

    /// Of the pods within reach. With `since`, only what was asked for from then on.
    pub fn reports(&self, since: Option<Instant>) -> Vec<Arc<Report>> {
        let nodes = self.nodes.lock();
        let samples = nodes.values().filter_map(Seen::fresh).filter(|sample| Some(sample.asked_at) >= since);
        samples.map(|sample| sample.report.clone()).collect()
    }

    /// A pod that has just started waits to be noticed.
    pub fn note_caller(&self, pod: &Pod) {
        if mem::replace(&mut self.nodes.lock().entry(pod.node).or_default().caller, pod.incarnation) != pod.incarnation
        {
            self.hurry.notify_waiters();
        }
    }

    pub fn troubles(&self) -> Vec<String> {
        let nodes = self.nodes.lock();
        nodes.iter().filter_map(|(node, seen)| Some(format!("node {node}: {}", seen.trouble.as_ref()?))).collect()
    }

    /// Among the other pods.
    pub fn leader_of(&self, group: GroupId) -> Option<(NodeId, LeaderReport)> {
        leader_among(&self.reports(None), group)
    }

    /// As last heard, however long ago.
    pub fn applied_by(&self, group: GroupId, member: u64) -> u64 {
        let nodes = self.nodes.lock();
        let mut members = nodes.values().flat_map(|seen| &seen.latest).flat_map(|sample| &sample.report.members);
        members.find(|found| (found.group, found.id) == (group, member)).map_or(0, |found| found.applied)
    }

    /// The first entry to keep for a member. None is kept for one that has no room for them: a snapshot lets it drop
    /// what has been consumed.
    pub fn needs_log_from(&self, group: GroupId, member: u64) -> u64 {
        let is_stuck = |found: &MemberReport| (found.group, found.id) == (group, member) && found.lacks_room;
        let lacks_room = self.reports(None).iter().any(|report| report.members.iter().any(is_stuck));
        if lacks_room { u64::MAX } else { self.applied_by(group, member) }
    }

    /// Shows each pod within reach, with the room on its disk. They are taken to have written as much since their reports
    /// as this one has. That is too much while this one catches up, so only a report can say that a disk is full.
    pub fn for_each_room(&self, own_spent_bytes: u64, mut look: impl FnMut(&Arc<Report>, u64)) {
        for Sample { report, spent_bytes, .. } in self.nodes.lock().values().filter_map(Seen::fresh) {
            if report.knows_caller {
                let estimate = report.disk_room_bytes.saturating_sub(own_spent_bytes.saturating_sub(*spent_bytes));
                let least = report.disk_room_bytes.min(report.disk_reserve_bytes / LEAST_ESTIMATE_PARTS);
                look(report, estimate.max(least));
            }
        }
    }

    pub fn knows_placement_after(&self, revision: u64) -> bool {
        self.reports(None).iter().any(|report| report.placement_revision > revision)
    }

    pub fn note(&self, node: NodeId, answer: Result<Sample, String>, is_member: bool) {
        let mut nodes = self.nodes.lock();
        let seen = nodes.entry(node).or_default();
        match answer {
            Ok(sample) => {
                if seen.trouble.take().is_some() {
                    tracing::info!(%node, "reached a peer");
                }
                seen.latest = Some(sample);
                self.changed.notify_waiters();
            }
            Err(trouble) => {
                if seen.trouble.is_none() && is_member {
                    tracing::warn!(%node, reason = ?trouble, "cannot reach a peer");
                }
                seen.trouble = Some(trouble);
            }
        }
    }
}

pub(crate) fn leader_among(reports: &[Arc<Report>], group: GroupId) -> Option<(NodeId, LeaderReport)> {
    let claim = |report: &Arc<Report>| {
        Some((report.hello.pod.node, report.members.iter().find(|member| member.group == group)?.leading.clone()?))
    };
    reports.iter().filter_map(claim).max_by_key(|(_, leading)| leading.term)
}
