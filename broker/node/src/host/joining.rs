//! How a pod starts: it founds a cluster, or waits to be admitted to one.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_model::{ClusterVersion, NodeId, Pod, TOPOLOGY_GROUP};
use moorline_replication::limits::CALL_TIMEOUT;
use moorline_replication::{ClusterError, LogStore, Member, Peers, has_entries};
use moorline_runtime::Tasks;
use tokio::time::{Instant, interval_at, sleep, timeout};

use super::Host;
use super::polling::poll_all;
use super::publishing::publish_changes;
use super::rebuild::finish_rebuild;
use super::serving::accept_peers;
use super::topology_leader::{coordinate, watch_coordinator};
use super::view::reports;
use crate::limits::{CALLERS_WAIT, REBUILD_WAIT, REMINDER_PERIOD, REPORT_PERIOD};
use crate::protocol::{PeerAnswer, PeerCall, Rebuild};
use crate::settings::Settings;

/// Returns once the topology has this run of the pod, which shows that it is up to date.
pub(crate) async fn join(host: &Arc<Host>) -> Result<(), ClusterError> {
    let mut reminders = interval_at(Instant::now() + REMINDER_PERIOD, REMINDER_PERIOD);
    let remind = async {
        loop {
            reminders.tick().await;
            tracing::warn!(reason = ?reason_to_wait(host), "waiting to join the cluster");
        }
    };
    tokio::select! {
        biased;
        joined = be_admitted(host) => joined,
        never = remind => never,
    }
}

async fn be_admitted(host: &Arc<Host>) -> Result<(), ClusterError> {
    let own = &host.pod.peers.own;
    if let Some(network) = host.pod.settings.network.clone() {
        host.pod.tasks.spawn(accept_peers(host.clone(), network));
        host.pod.tasks.spawn(poll_all(host.clone()));
    }
    if own.node == NodeId(0)
        && !has_entries(&host.pod.log, TOPOLOGY_GROUP)
        && let Some(founders) = founders(host).await
    {
        Member::found(&host.pod.log, TOPOLOGY_GROUP, &founders).await?;
    }
    let store = LogStore::new(host.pod.log.clone(), TOPOLOGY_GROUP);
    let member = Member::start(
        store,
        own.raft_id,
        host.pod.topology.clone(),
        host.pod.peers.clone(),
        host.pod.settings.log_sizes,
    )
    .await?;
    let member = host.topology_member.get_or_init(|| member).clone();
    let voters = member.voters().await?;
    if host.pod.settings.network.is_none() && !voters.iter().eq([&own.raft_id]) {
        let reason = "its data folder belongs to a cluster of several pods; start it with --node-id and --peers";
        return Err(ClusterError::Misplaced(reason.to_owned()));
    }

    host.pod.tasks.spawn(publish_changes(host.clone(), member.clone()));
    host.pod.tasks.spawn(watch_coordinator(host.clone(), member.clone()));
    host.pod.supervise(coordinate(host.clone(), member.clone()));
    let (pod, maintained) = (host.pod.clone(), member.clone());
    host.pod.supervise(async move {
        tokio::select! {
            biased;
            error = maintained.failed() => Err(error),
            error = maintained.run_upkeep(|other| pod.peer_status.needs_log_from(TOPOLOGY_GROUP, other)) => Err(error),
        }
    });
    if own.node == NodeId(0) {
        member.campaign().await?;
    }

    let mut versions = host.pod.published.subscribe();
    loop {
        let published = versions.borrow_and_update().clone();
        let placement = &published.placement;
        if placement.pod_with_id(own.raft_id).is_some_and(|known| known.node != own.node) {
            return Err(ClusterError::Misplaced(placement.objection_to(own).unwrap_or_default()));
        }
        if published.admitted_at.is_some() {
            drop(host.versions.subscribe().wait_for(|&version| version >= published.version).await);
            let (version, held_at) = (published.cluster_version, host.pod.settings.max_version);
            if version > held_at {
                tracing::warn!(%version, %held_at, "the cluster is past this pod's --max-cluster-version, and cannot go back");
            } else if held_at < ClusterVersion::NEWEST {
                let newest = ClusterVersion::NEWEST;
                tracing::info!(%held_at, %newest, "this pod's --max-cluster-version holds the cluster version back");
            }
            host.pod.supervise(finish_rebuild(host.clone()));
            return Ok(());
        }
        drop(versions.changed().await);
    }
}

/// The Raft ids of all the known peers, once each has said that it is empty. `None` if any pod is not.
async fn founders(host: &Host) -> Option<BTreeSet<u64>> {
    // A list of one may date from before the cluster grew. The later pods then call within moments.
    if host.pod.settings.peers.len() == 1 {
        sleep(CALLERS_WAIT).await;
    }
    loop {
        let change = host.pod.peer_status.changed.notified();
        let reports = reports(host, None);
        if reports.iter().any(|report| !report.empty) {
            return None;
        }
        let known: BTreeSet<_> = host.pod.peers.addresses.borrow().keys().map(|node| node.0).chain([0]).collect();
        let id_of =
            |node| reports.iter().map(|report| &report.hello.pod).find(|pod| pod.node.0 == node).map(|pod| pod.raft_id);
        if let Some(founders) = known.into_iter().map(id_of).collect() {
            return Some(founders);
        }
        drop(timeout(REPORT_PERIOD, change).await);
    }
}

fn reason_to_wait(host: &Host) -> String {
    let (reports, troubles) = (reports(host, None), host.pod.peer_status.troubles());
    let objection = host.pod.peer_status.reports(None).iter().find_map(|report| report.objection.clone());
    objection.unwrap_or_else(|| {
        let need = match reports.iter().all(|report| report.empty) {
            true => "a new cluster is founded once all its peers answer",
            false => "a majority of the pods has to be up",
        };
        [need.to_owned()].into_iter().chain(troubles).collect::<Vec<_>>().join("; ")
    })
}

/// Asks the peers whether they can do without this pod's data folder, and says why not.
pub(crate) async fn can_rebuild(settings: &Settings) -> Result<(), String> {
    let others: Vec<_> = (0..settings.peers.len() as u32).map(NodeId).filter(|&node| node != settings.node).collect();
    if others.is_empty() {
        return Err("it has no peers to rebuild from".to_owned());
    }
    let visitor = Pod { node: settings.node, raft_id: 0, name: settings.name.clone(), incarnation: 0 };
    let peers = Arc::new(Peers::new(visitor, &settings.peers, settings.network.clone(), None, Tasks::default()));
    let (deadline, mut reason) = (Instant::now() + REBUILD_WAIT, "no peer answers".to_owned());
    for &node in others.iter().cycle().take_while(|_| Instant::now() < deadline) {
        match peers.call(node, PeerCall::Rebuild, CALL_TIMEOUT).await {
            Ok(PeerAnswer::Rebuild(Rebuild::Safe)) => return Ok(()),
            Ok(PeerAnswer::Rebuild(Rebuild::Never(why))) => return Err(why),
            Ok(PeerAnswer::Rebuild(Rebuild::NotYet(why))) => reason = why,
            _ => {}
        }
        sleep(REPORT_PERIOD).await;
    }
    Err(reason)
}
