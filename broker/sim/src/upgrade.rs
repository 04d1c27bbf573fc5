//! Watches a roll from the version before the newest.

use super::pod::Pod;
use crate::OLD_VERSION;
use crate::groups::history::{History, Stored};
use crate::groups::queues::is_coordinator;

/// Notes when the last held pod is replaced or has left, and when a pod's folder first needs the new version.
pub fn observe(pods: &[Pod], history: &mut History) {
    let is_held = |node: u32| pods[node as usize].held;
    let lists_none_held = |pod: &Pod| {
        let listed = pod.with_cluster(|cluster| is_coordinator(cluster).then(|| cluster.pods())).flatten();
        listed.is_some_and(|listed| !listed.iter().any(|pod| is_held(pod.node.0)))
    };
    if !pods.iter().any(|pod| pod.held) || pods.iter().any(lists_none_held) {
        history.rolled_at.get_or_insert(history.now);
    }
    for pod in pods {
        if pod.with_cluster(|cluster| cluster.log().version() > OLD_VERSION) == Some(true) {
            history.first_stored_new.get_or_insert(Stored { node: pod.node, at: history.now });
        }
    }
}
