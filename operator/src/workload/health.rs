//! Reads a pod and its StatefulSet, and says in a user's terms what is holding them up. It does no I/O.

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, PodCondition, PodStatus};

use crate::cache::{Part, Version};
use crate::names::{self, Name};
use crate::status::{NotReady, Reason, Verdict};

/// Where the pod serves. Its IP is known the moment it is ready, while DNS may deny its name for half a minute more.
pub fn address(broker: &Name, pod: Option<&Pod>) -> Result<IpAddr, NotReady> {
    let not_ready = |state: &str| Reason::PodNotReady.because(format!("pod {} {state}", names::pod(broker).name));
    let Some(pod) = pod else {
        return Err(not_ready(&format!("does not exist; if that lasts, see the events of StatefulSet {broker}")));
    };
    if pod.metadata.deletion_timestamp.is_some() {
        return Err(not_ready("is stopping"));
    }
    let Some(status) = &pod.status else { return Err(not_ready("is starting")) };
    let ready = condition(status, "Ready").is_some_and(|ready| ready.status == "True");
    let ip = status.pod_ip.as_ref().and_then(|ip| ip.parse().ok());
    ip.filter(|_| ready).ok_or_else(|| not_ready(&obstacle(status)))
}

fn condition<'a>(status: &'a PodStatus, type_: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

/// The kubelet's messages are left out. They change with each retry, and each change rewrites every resource's status.
fn obstacle(status: &PodStatus) -> String {
    if let Some(scheduled) = condition(status, "PodScheduled").filter(|scheduled| scheduled.status == "False") {
        return format!("cannot be scheduled: {}", scheduled.message.as_deref().unwrap_or_default());
    }
    let container = status.container_statuses.iter().flatten().find(|container| container.name == "broker");
    let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
    match (state.waiting.and_then(|waiting| waiting.reason).as_deref(), state.terminated) {
        (Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName"), _) => {
            format!("cannot get its image {}", container.map_or("", |container| &container.image))
        }
        (Some("CrashLoopBackOff"), _) | (_, Some(_)) => "has exited; see its log".into(),
        (Some("ContainerCreating") | None, _) => "is not ready yet".into(),
        (Some(reason), _) => format!("cannot start: {reason}"),
    }
}

/// Whether the pod runs the `applied` version of its StatefulSet.
pub fn rollout(applied: &Version, set: Option<&StatefulSet>, pod: Option<&Pod>) -> Verdict {
    let revision = set
        .filter(|set| Version::of(Part::StatefulSet, &set.metadata) == *applied)
        .and_then(|set| set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation))
        .and_then(|status| status.update_revision.as_deref());
    if revision.is_some() && revision == pod.and_then(|pod| names::label(&pod.metadata, "controller-revision-hash")) {
        Ok(())
    } else {
        Err(Reason::Updating.because("the pod does not run the current settings yet"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn address_of(pod: Value) -> Result<String, String> {
        let address = address(&Name::new("infra", "main"), Some(&from_value(pod).unwrap()));
        address.map(|ip| ip.to_string()).map_err(|problem| problem.message)
    }

    #[test]
    fn only_a_ready_pod_that_is_staying_has_an_address() {
        let status = |ready| json!({"podIP": "10.0.0.7", "conditions": [{"type": "Ready", "status": ready}]});
        assert_eq!(address_of(json!({"status": status("True")})).unwrap(), "10.0.0.7");
        assert_eq!(address_of(json!({"status": status("False")})).unwrap_err(), "pod main-0 is not ready yet");
        let stopping = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "status": status("True")});
        assert_eq!(address_of(stopping).unwrap_err(), "pod main-0 is stopping");
    }

    #[test]
    fn the_schedulers_reason_reaches_the_user() {
        let pod =
            json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no volume"}]}});
        assert_eq!(address_of(pod).unwrap_err(), "pod main-0 cannot be scheduled: no volume");
    }

    #[test]
    fn a_rollout_ends_when_the_pod_has_the_revision_of_the_applied_generation() {
        let set = |generation: i64, observed: i64| -> StatefulSet {
            let status =
                json!({"replicas": 1, "observedGeneration": observed, "updateRevision": format!("r{observed}")});
            from_value(json!({"metadata": {"uid": "u", "generation": generation}, "status": status})).unwrap()
        };
        let applied = Version::of(Part::StatefulSet, &set(2, 2).metadata);
        let done = |set, revision: &str| {
            let pod = from_value(json!({"metadata": {"labels": {"controller-revision-hash": revision}}})).unwrap();
            rollout(&applied, Some(&set), Some(&pod)).is_ok()
        };
        assert!(!done(set(1, 1), "r1") && !done(set(2, 1), "r1") && !done(set(2, 2), "r1"));
        assert!(done(set(2, 2), "r2"));
    }
}
