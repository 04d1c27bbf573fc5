//! What the topology's leader does for the cluster: admits pods, lets them go once they hold nothing, and raises the
//! cluster version.

use std::convert::Infallible;
use std::sync::Arc;

use moorline_metadata::{Placement, PlacementCommand, SaltSeed, TopologyCommand};
use moorline_model::admin::Refusal;
use moorline_model::{NodeId, TOPOLOGY_GROUP};
use moorline_replication::{ClusterError, Member, Payload, Term, encode};
use moorline_runtime::random;
use tokio::time::{Instant, timeout};

use super::Host;
use super::publishing::publish;
use super::version::{VersionRise, allowed_by};
use super::view::{groups_to_give_up, reports};
use crate::limits::{FOUNDERS_WAIT, REPORT_PERIOD};
use crate::membership::topology_members;
use crate::peer_status::leader_among;
use crate::pod_state::Published;
use crate::protocol::Report;

/// One pod's time as the topology's leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoordinatorTerm {
    pub node: NodeId,
    pub term: u64,
}

/// Returns once the commands are committed, and published on this pod.
pub(crate) async fn write_topology(
    host: &Arc<Host>,
    commands: &[TopologyCommand],
) -> Result<Vec<Refusal>, ClusterError> {
    let member = host.topology_member.get().ok_or(ClusterError::NotLeading)?;
    let term = member.leader().ok_or(ClusterError::NotLeading)?;
    let commands = encode(host.pod.topology.lock().cluster_version_after(commands), &commands);
    let refused = tokio::select! {
        biased;
        () = member.stepped_down(term) => return Err(ClusterError::NotLeading),
        written = member.write(Payload { commands, batches: Vec::new() }) => written?,
    };
    publish(host);
    Ok(refused)
}

pub(super) async fn coordinate(host: Arc<Host>, member: Arc<Member>) -> Result<Infallible, ClusterError> {
    loop {
        let term = member.elected().await?;
        let outcome = tokio::select! {
            biased;
            () = member.stepped_down(term) => Ok(()),
            outcome = lead_topology(&host, &member, term) => outcome,
        };
        host.coordinator.send_if_modified(|coordinator| {
            coordinator.take_if(|coordinator| coordinator.node == host.pod.peers.own.node).is_some()
        });
        outcome.or_else(ClusterError::unless_stepped_down)?;
    }
}

/// Follows the other pods' terms.
pub(super) async fn watch_coordinator(host: Arc<Host>, member: Arc<Member>) {
    loop {
        let (known, own) = (member.leader(), host.pod.peers.own.node);
        let other = known
            .and_then(|term| Some(CoordinatorTerm { node: host.pod.peers.node_of(term.node_id)?, term: term.term }));
        let other = other.filter(|coordinator| coordinator.node != own);
        host.coordinator.send_if_modified(|coordinator| {
            let changes = *coordinator != other
                && (other.is_some() || coordinator.is_some_and(|coordinator| coordinator.node != own));
            changes.then(|| *coordinator = other).is_some()
        });
        drop(timeout(REPORT_PERIOD, member.leader_changed(known)).await);
    }
}

/// Returns once it has transferred the leadership on.
async fn lead_topology(host: &Arc<Host>, member: &Member, term: Term) -> Result<(), ClusterError> {
    // An older report may be of a run that has ended, and whose successor an earlier coordinator admitted.
    let since = Instant::now();
    publish(host);
    host.pod.peer_status.hurry.notify_waiters();
    let mut rise = VersionRise::default();
    loop {
        let change = host.pod.peer_status.changed.notified();
        let Published { placement, cluster_version, .. } = host.pod.published();
        let mut reports = reports(host, Some(since));
        // A connection from before the version rose may still bring reports from a pod that cannot run it.
        reports.retain(|report| report.hello.newest_version >= cluster_version);
        let voters = member.voters().await?;
        let is_ours = |report: &Report| {
            let id = report.hello.pod.raft_id;
            report.empty
                || report.hello.cluster.is_some()
                || voters.contains(&id)
                || placement.pod_with_id(id).is_some()
        };
        let mut commands: Vec<_> = plan(&placement, &reports, is_ours).map(TopologyCommand::Place).collect();
        let give_up = |group| TopologyCommand::Place(PlacementCommand::GiveUp { group });
        commands.extend(groups_to_give_up(host).into_iter().map(give_up));
        // A pod that is about to be admitted has a say too.
        let mut allowed = rise
            .observe(Instant::now(), &placement.pods, voters.iter().copied(), &reports)
            .filter(|_| commands.is_empty());
        if host.pod.peers.cluster.get().is_none() {
            if commands.len() < voters.len() && since.elapsed() < FOUNDERS_WAIT {
                drop(timeout(REPORT_PERIOD, change).await);
                continue;
            }
            let heard = reports.iter().map(|report| report.hello.pod.raft_id);
            allowed = allowed_by(heard.chain(voters.iter().copied()), &reports);
            let own = host.pod.peers.own.clone();
            commands.insert(
                0,
                TopologyCommand::Found { cluster_id: random(), raft_id: own.raft_id, pod: own.name, node: own.node },
            );
        }
        if let Some(to) = allowed.filter(|&to| to > cluster_version) {
            let seed = SaltSeed([random(), random()]);
            commands.extend([TopologyCommand::RaiseVersion { to }, TopologyCommand::SetSaltSeed(seed)]);
        }
        if !commands.is_empty() {
            tracing::debug!(?commands, "changing the placement");
            write_topology(host, &commands).await?;
        }
        let coordinator = Some(CoordinatorTerm { node: host.pod.peers.own.node, term: term.term });
        host.coordinator.send_if_modified(|known| std::mem::replace(known, coordinator) != coordinator);

        let desired = topology_members(&host.pod.published().placement);
        if member.arrange(&desired, |other| host.pod.is_stopping(other)).await? {
            return Ok(());
        }
        drop(timeout(REPORT_PERIOD, change).await);
    }
}

fn plan<'a>(
    placement: &'a Placement,
    reports: &'a [Arc<Report>],
    is_ours: impl Fn(&Report) -> bool + 'a,
) -> impl Iterator<Item = PlacementCommand> + 'a {
    let newcomers = reports.iter().filter(move |report| is_ours(report)).map(|report| &report.hello.pod);
    let newcomers = newcomers.filter(|pod| !placement.pods.contains(pod) && placement.objection_to(pod).is_none());
    let is_settled =
        |id, revision| leader_among(reports, id).is_some_and(|(_, led)| led.settled_revision == Some(revision));
    let vacated = placement.groups().filter(move |&(id, group)| {
        group.replicas.iter().any(|replica| replica.leaving) && is_settled(id, group.revision)
    });
    let spare = placement
        .pods
        .iter()
        .filter(move |pod| placement.is_spare(pod) && is_settled(TOPOLOGY_GROUP, placement.pods_revision));
    (newcomers.cloned().map(PlacementCommand::Admit))
        .chain(vacated.map(|(group, plan)| PlacementCommand::Vacate { group, revision: plan.revision }))
        .chain(spare.map(|pod| PlacementCommand::Dismiss { node: pod.node }))
}
