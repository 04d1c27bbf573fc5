//! A Broker's own status. Ready says whether clients can attach, and Reconciling or Stalled what is left to do.

use k8s_openapi::jiff::Timestamp;
use moorline_crds::{Broker, BrokerSpec};
use moorline_model::membership::{ClusterView, GroupView};

use super::pods::{self, Member};
use super::{Running, Workload, roll};
use crate::conditions::Report;
use crate::events::Subject;
use crate::status::{self, NotReady, Reason, Verdict};

impl Workload {
    /// `topology` says whether the broker took its topology. False if something is left that no event may come for.
    pub async fn report(&self, broker: &Broker, running: &Running, topology: Verdict) -> bool {
        let verdict = running.admin.as_ref().map(drop).map_err(NotReady::clone).and(topology);
        let current = broker.status.clone().unwrap_or_default();
        let cluster_id = running.view.as_ref().map(|view| &view.cluster_id).or(current.cluster_id.as_ref()).cloned();
        let version = running.view.as_ref().map(|view| view.version.0.into()).or(current.cluster_version);
        let report =
            Report::new(&current.common, broker.metadata.generation.unwrap_or_default(), &verdict, Timestamp::now())
                .with_pending(&running.progress)
                .with_pause(status::is_paused(&broker.metadata))
                .with_field("readyReplicas", &current.ready_replicas, &running.ready_pods.or(current.ready_replicas))
                .with_field("clusterId", &current.cluster_id, &cluster_id)
                .with_field("clusterVersion", &current.cluster_version, &version)
                .with_field("volumeSize", &current.volume_size, &running.volume_size);
        let written = !report.is_due() || report.write(&self.context.client, &Subject::of_broker(broker)).await;
        let passing = |problem: &NotReady| matches!(problem.reason, Reason::ApiError | Reason::BrokerUnavailable);
        written && !running.progress.as_ref().is_err_and(passing)
    }
}

/// That there are no pods says less than why they could not be made.
pub fn root_cause(unserved: NotReady, progress: &Verdict) -> NotReady {
    let is_cause = |problem: &&NotReady| {
        matches!(problem.reason, Reason::Conflict | Reason::SecretNotFound | Reason::Invalid | Reason::ApiError)
    };
    progress.as_ref().err().filter(is_cause).cloned().unwrap_or(unserved)
}

/// What is amiss in a cluster that may still serve. An election among ready pods is not worth a word.
pub fn health(pods: &[Member], view: Option<&ClusterView>) -> Verdict {
    let unreachable = || {
        let peer = view?.pods.iter().find(|peer| !peer.reachable)?;
        Some(format!("its peers cannot reach pod {}", peer.name))
    };
    let Some(away) = pods::describe_unready(pods).or_else(unreachable) else { return Ok(()) };
    let is_ready = |name: &&String| pods.iter().any(|pod| pod.name == **name && pod.is_ready());
    let lacks_majority = |group: &&GroupView| group.members.iter().filter(is_ready).count() * 2 <= group.members.len();
    Err(match roll::groups(view).filter(|group| group.leader.is_none()).find(lacks_majority) {
        Some(group) => Reason::NoQuorum.because(format!("the queues of group {} pause: {away}", group.id)),
        None => Reason::PodNotReady.because(away),
    })
}

/// A hold that came too late promises a way back that there is not.
pub fn version_hold(spec: &BrokerSpec, default: u8, view: Option<&ClusterView>) -> Verdict {
    let (held_at, setting) = match spec.max_cluster_version {
        Some(own) => (own, "maxClusterVersion"),
        None => (default.into(), "the operator's --max-cluster-version (the chart's broker.maxClusterVersion)"),
    };
    match view.map(|view| view.version) {
        Some(version) if i32::from(version.0) > held_at => Err(Reason::Invalid.because(format!(
            "{setting} is {held_at}, but the cluster has version {version} and cannot go back: raise it, or remove it"
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::ClusterVersion;
    use serde_json::json;

    use super::super::fixtures::{broker, pods, view};
    use super::super::pods::State;
    use super::*;

    #[test]
    fn a_hold_below_the_clusters_version_needs_a_person() {
        let view = ClusterView { version: ClusterVersion(2), ..view(3, &[0]) };
        let reason = |spec, default| version_hold(&broker(spec).spec, default, Some(&view)).err().map(|it| it.reason);
        assert_eq!([reason(json!({"maxClusterVersion": 1}), 2), reason(json!({}), 1)], [Some(Reason::Invalid); 2]);
        assert_eq!([reason(json!({"maxClusterVersion": 2}), 1), reason(json!({}), 2)], [None; 2]);
    }

    #[test]
    fn a_missing_pod_is_named_with_the_queues_that_it_pauses() {
        let (mut pods, mut view) = (pods(3), view(3, &[0, 2]));
        view.groups[1].leader = None;
        assert_eq!(health(&pods, Some(&view)), Ok(()));
        pods[2].state = State::Stopping;
        assert_eq!(health(&pods, Some(&view)), Err(Reason::PodNotReady.because("pod main-2 is stopping")));
        view.groups[1].members = vec!["main-2".into()];
        let paused = Reason::NoQuorum.because("the queues of group 1 pause: pod main-2 is stopping");
        assert_eq!(health(&pods, Some(&view)), Err(paused));
    }
}
