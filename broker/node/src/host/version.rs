//! Decides when the cluster version rises. It does no I/O.
//!
//! The version rises only on what the pods say now, and never on what the topology remembers of them: a pod that is
//! down may come back as the release before.

use std::sync::Arc;

use moorline_model::{ClusterVersion, Pod};
use tokio::time::Instant;

use crate::limits::{REPORT_LIFETIME, VERSION_RISE_DELAY};
use crate::protocol::Report;

/// The highest version that all of these Raft members allow. `None` unless each has reported.
pub(super) fn allowed_by(members: impl IntoIterator<Item = u64>, reports: &[Arc<Report>]) -> Option<ClusterVersion> {
    let allowed = |id| reports.iter().find(|report| report.hello.pod.raft_id == id).map(|report| report.max_version);
    // `None` is the least.
    members.into_iter().map(allowed).min()?
}

/// Watches for every pod to be ready for a version.
#[derive(Default)]
pub(super) struct VersionRise {
    /// Since when these runs of the pods have all been ready for this version.
    agreed: Option<(Instant, ClusterVersion, Vec<Pod>)>,
}

impl VersionRise {
    /// The version that the cluster may have now. `voters` are the topology's, which may include a founder that has not
    /// been admitted.
    pub fn observe(
        &mut self,
        now: Instant,
        pods: &[Pod],
        voters: impl IntoIterator<Item = u64>,
        reports: &[Arc<Report>],
    ) -> Option<ClusterVersion> {
        let serves =
            |pod: &Pod| reports.iter().any(|report| report.hello.pod == *pod && report.ready && !report.stopping);
        let allowed = allowed_by(pods.iter().map(|pod| pod.raft_id).chain(voters), reports);
        let allowed = allowed.filter(|_| pods.iter().all(serves));
        self.agreed.take_if(|(_, version, runs)| Some(*version) != allowed || runs != pods);
        let version = allowed?;
        let (since, ..) = self.agreed.get_or_insert_with(|| (now, version, pods.to_vec()));
        // A report may be this old, and its pod may have hung since.
        (now - *since >= VERSION_RISE_DELAY + REPORT_LIFETIME).then_some(version)
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::NodeId;

    use super::*;
    use moorline_replication::Hello;

    const NEW: ClusterVersion = ClusterVersion::NEWEST;

    fn pods() -> Vec<Pod> {
        (0..3).map(|n| Pod { node: NodeId(n), raft_id: n.into(), name: n.to_string(), incarnation: 1 }).collect()
    }

    fn reports(pods: &[Pod]) -> Vec<Report> {
        let report = |pod: &Pod| Report {
            hello: Hello {
                version: ClusterVersion::FIRST,
                newest_version: NEW,
                cluster: Some(7),
                pod: pod.clone(),
                address: String::new(),
            },
            empty: false,
            ready: true,
            stopping: false,
            max_version: NEW,
            topology_version: 1,
            placement_revision: 1,
            knows_caller: true,
            objection: None,
            disk_room_bytes: 0,
            disk_is_low: false,
            disk_reserve_bytes: 0,
            disk_reserve_left_bytes: 0,
            pressure: None,
            members: Vec::new(),
            alarms: Vec::new(),
        };
        pods.iter().map(report).collect()
    }

    /// What is allowed after each of these looks, which are one whole wait apart.
    fn rises(looks: impl IntoIterator<Item = (Vec<Pod>, Vec<Report>)>) -> Vec<Option<ClusterVersion>> {
        let (mut rise, start) = (VersionRise::default(), Instant::now());
        let look = |(number, (pods, reports)): (u32, (Vec<Pod>, Vec<Report>))| {
            let reports: Vec<_> = reports.into_iter().map(Arc::new).collect();
            rise.observe(start + number * (VERSION_RISE_DELAY + REPORT_LIFETIME), &pods, 0..3, &reports)
        };
        (0..).zip(looks).map(look).collect()
    }

    fn whole() -> (Vec<Pod>, Vec<Report>) {
        (pods(), reports(&pods()))
    }

    #[test]
    fn it_rises_once_every_pod_has_been_ready_for_a_while() {
        assert_eq!(rises([whole(), whole()]), [None, Some(NEW)]);
    }

    #[test]
    fn reports_that_may_date_from_within_the_delay_do_not_end_it() {
        let (mut rise, start) = (VersionRise::default(), Instant::now());
        let reports: Vec<_> = reports(&pods()).into_iter().map(Arc::new).collect();
        for now in [start, start + VERSION_RISE_DELAY + REPORT_LIFETIME / 2] {
            assert_eq!(rise.observe(now, &pods(), 0..3, &reports), None);
        }
    }

    #[test]
    fn one_pod_that_is_old_away_unready_or_stopping_holds_it_and_the_wait_begins_again() {
        let harms: [fn(&mut Vec<Report>); 5] = [
            |reports| reports[2].max_version = ClusterVersion::FIRST,
            |reports| drop(reports.pop()),
            |reports| reports[2].ready = false,
            |reports| reports[2].stopping = true,
            |reports| reports[2].hello.pod.incarnation += 1,
        ];
        for harm in harms {
            let mut harmed = whole();
            harm(&mut harmed.1);
            let seen = rises([whole(), harmed.clone(), harmed, whole(), whole()]);
            assert!(seen[..4].iter().all(|version| *version < Some(NEW)) && seen[4] == Some(NEW), "{seen:?}");
        }
    }

    #[test]
    fn a_pod_that_keeps_restarting_holds_it() {
        let run = |incarnation| {
            let mut pods = pods();
            pods[2].incarnation = incarnation;
            (pods.clone(), reports(&pods))
        };
        assert_eq!(rises((1..4).map(run)), [None; 3]);
    }

    #[test]
    fn a_founder_that_was_never_heard_holds_it() {
        let two = || (pods()[..2].to_vec(), reports(&pods()[..2]));
        assert_eq!(rises([two(), two()]), [None; 2]);
    }
}
