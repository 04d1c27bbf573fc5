//! A Broker whose one pod runs a release from before replication, with neither peers nor TLS. It does no I/O.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use moorline_crds::BrokerSpec;

use super::pods::Member;
use super::template::{CONTAINER, PEER_SECRET_ANNOTATION};
use crate::status::{Reason, Verdict};

/// Whether such a pod runs, or is the next to start.
pub fn is_in_place(set: Option<&StatefulSet>, pods: &[Member]) -> bool {
    template(set).is_some() || pods.iter().any(|pod| pod.predates_peers)
}

/// Fails while the spec pins the image that such a pod runs, which would not start with today's arguments. A name that
/// is also the operator's `own_image` is a tag that has moved on.
pub fn may_replace(spec: &BrokerSpec, set: Option<&StatefulSet>, own_image: &str) -> Verdict {
    let runs = || template(set)?.spec.as_ref()?.containers.iter().find(|it| it.name == CONTAINER)?.image.as_deref();
    match spec.image.as_deref().filter(|pinned| *pinned != own_image && Some(*pinned) == runs()) {
        None => Ok(()),
        Some(pinned) => Err(Reason::RollBlocked.because(format!(
            "spec.image {pinned} is from before replication, so the pod, its volume and its Services stay as they are: \
             remove spec.image, or name a newer one"
        ))),
    }
}

fn template(set: Option<&StatefulSet>) -> Option<&PodTemplateSpec> {
    let template = &set?.spec.as_ref()?.template;
    let annotations = template.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
    annotations.is_none_or(|annotations| !annotations.contains_key(PEER_SECRET_ANNOTATION)).then_some(template)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::super::fixtures::{broker, pods};
    use super::*;

    fn set(annotations: Value) -> StatefulSet {
        let pod = json!({"containers": [{"name": CONTAINER, "image": "moorline:1"}]});
        let template = json!({"metadata": {"annotations": annotations}, "spec": pod});
        from_value(json!({"spec": {"selector": {}, "template": template}})).unwrap()
    }

    #[test]
    fn only_a_pinned_image_from_before_replication_is_left_running() {
        let (lone, replicated) = (set(json!({})), set(json!({PEER_SECRET_ANNOTATION: "digest"})));
        let reason = |image: Option<&str>, set, own_image| {
            may_replace(&broker(json!({"image": image})).spec, set, own_image).err().map(|held| held.reason)
        };
        assert_eq!(reason(Some("moorline:1"), Some(&lone), "moorline:2"), Some(Reason::RollBlocked));
        assert_eq!(reason(Some("moorline:1"), Some(&lone), "moorline:1"), None);
        assert_eq!(reason(Some("moorline:1"), Some(&replicated), "moorline:2"), None);
        assert_eq!(reason(Some("moorline:1"), None, "moorline:2"), None);
        assert_eq!(reason(Some("moorline:3"), Some(&lone), "moorline:2"), None);
        assert_eq!(reason(None, Some(&lone), "moorline:2"), None);
    }

    #[test]
    fn it_is_in_place_until_both_the_template_and_the_pod_are_replaced() {
        let (replicated, mut pods) = (set(json!({PEER_SECRET_ANNOTATION: "digest"})), pods(3));
        assert!(is_in_place(Some(&set(json!({}))), &[]) && !is_in_place(Some(&replicated), &pods));
        pods[0].predates_peers = true;
        assert!(is_in_place(Some(&replicated), &pods));
    }
}
