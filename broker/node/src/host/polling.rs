//! Asks every other pod for its report, several times a second.

use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::time::Instant;

use moorline_model::NodeId;
use moorline_replication::ClusterError;
use tokio::time::timeout;

use super::Host;
use crate::limits::{REMINDER_PERIOD, REPORT_LIFETIME, REPORT_PERIOD};
use crate::peer_status::Sample;
use crate::protocol::{PeerAnswer, PeerCall, Report};

pub(super) async fn poll_all(host: Arc<Host>) {
    let (mut addresses, mut watched) =
        (host.pod.peers.addresses.subscribe(), BTreeSet::from([host.pod.peers.own.node]));
    loop {
        for &node in addresses.borrow_and_update().keys().filter(|&&node| watched.insert(node)) {
            host.pod.tasks.spawn(poll_one(host.clone(), node));
        }
        if addresses.changed().await.is_err() {
            return;
        }
    }
}

async fn poll_one(host: Arc<Host>, node: NodeId) {
    loop {
        let hurried = host.pod.peer_status.hurry.notified();
        let (asked_at, spent_bytes) = (Instant::now(), host.pod.log.status().once_synced().spent_bytes);
        let answer = match host.pod.peers.call(node, PeerCall::Report, REPORT_LIFETIME).await {
            Ok(PeerAnswer::Report(report)) if is_foreign(&host, &report) => {
                Err("it belongs to another cluster".to_owned())
            }
            Ok(PeerAnswer::Report(report)) => Ok(Sample { report: report.into(), asked_at, spent_bytes }),
            Ok(_) => Err("it gave no report".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        let published = host.pod.published();
        let is_member = published.placement.pod(node).is_some();
        if let (Ok(Sample { report, .. }), Some(admitted_at)) = (&answer, published.admitted_at)
            && report.topology_version > admitted_at
            && !report.knows_caller
        {
            host.pod.failure.raise(ClusterError::Left);
        }
        let is_gone = answer.is_err() && !is_member && published.admitted_at.is_some();
        host.pod.peer_status.note(node, answer, is_member);
        drop(timeout(if is_gone { REMINDER_PERIOD } else { REPORT_PERIOD }, hurried).await);
    }
}

fn is_foreign(host: &Host, report: &Report) -> bool {
    host.pod.peers.cluster.get().zip(report.hello.cluster).is_some_and(|(&own, other)| own != other)
}
