//! What the topology's leader does for the cluster: admits pods, lets them go once they hold nothing, and raises the
//! cluster version.

use std::convert::Infallible;
use std::sync::Arc;

use moorline_model::NodeId;
use moorline_model::admin::Refusal;
use tokio::time::{Instant, timeout};

use super::survey::leader_among;
use super::version::{VersionRise, allowed_by};
use super::{Host, Published, TOPOLOGY_GROUP};
use crate::limits::{FOUNDERS_WAIT, SURVEY_PERIOD};
use crate::peer::protocol::Report;
use crate::raft::{Member, Payload, Seating, Term, encode};
use crate::runtime::random;
use crate::topology::Placement;
use crate::topology::SaltSeed;
use crate::{ClusterError, PlacementCommand, TopologyCommand};

/// One pod's time as the topology's leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reign {
    pub node: NodeId,
    pub term: u64,
}

impl Host {
    /// Returns once the commands are committed, and published on this pod.
    pub async fn write(self: &Arc<Self>, commands: &[TopologyCommand]) -> Result<Vec<Refusal>, ClusterError> {
        let member = self.topology_member.get().ok_or(ClusterError::NotLeading)?;
        let term = member.leader().ok_or(ClusterError::NotLeading)?;
        let commands = encode(self.topology.lock().cluster_version_after(commands), &commands);
        let refused = tokio::select! {
            biased;
            () = member.deposed(term) => return Err(ClusterError::NotLeading),
            written = member.write(Payload { commands, batches: Vec::new() }) => written?,
        };
        self.publish();
        Ok(refused)
    }

    pub(super) async fn coordinate(self: Arc<Self>, member: Arc<Member>) -> Result<Infallible, ClusterError> {
        loop {
            let term = member.elected().await?;
            let outcome = tokio::select! {
                biased;
                () = member.deposed(term) => Ok(()),
                outcome = self.preside(&member, term) => outcome,
            };
            self.reign.send_if_modified(|reign| reign.take_if(|reign| reign.node == self.peers.own.node).is_some());
            outcome.or_else(ClusterError::unless_deposed)?;
        }
    }

    /// Follows the other pods' reigns.
    pub(super) async fn watch_coordinator(self: Arc<Self>, member: Arc<Member>) {
        loop {
            let (known, own) = (member.leader(), self.peers.own.node);
            let other = known.and_then(|term| Some(Reign { node: self.peers.node_of(term.node_id)?, term: term.term }));
            let other = other.filter(|reign| reign.node != own);
            self.reign.send_if_modified(|reign| {
                let changes = *reign != other && (other.is_some() || reign.is_some_and(|reign| reign.node != own));
                changes.then(|| *reign = other).is_some()
            });
            drop(timeout(SURVEY_PERIOD, member.leader_changed(known)).await);
        }
    }

    /// Returns once it has handed the leadership on.
    async fn preside(self: &Arc<Self>, member: &Member, term: Term) -> Result<(), ClusterError> {
        // An older report may be of a run that has ended, and whose successor an earlier coordinator admitted.
        let since = Instant::now();
        self.publish();
        self.survey.hurry.notify_waiters();
        let mut rise = VersionRise::default();
        loop {
            let news = self.survey.news.notified();
            let Published { placement, cluster_version, .. } = self.published();
            let mut reports = self.reports(Some(since));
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
            // A pod that is about to be admitted has a say too.
            let mut allowed = rise
                .observe(Instant::now(), &placement.pods, voters.iter().copied(), &reports)
                .filter(|_| commands.is_empty());
            if self.peers.cluster.get().is_none() {
                if commands.len() < voters.len() && since.elapsed() < FOUNDERS_WAIT {
                    drop(timeout(SURVEY_PERIOD, news).await);
                    continue;
                }
                let heard = reports.iter().map(|report| report.hello.pod.raft_id);
                allowed = allowed_by(heard.chain(voters.iter().copied()), &reports);
                let own = self.peers.own.clone();
                commands.insert(
                    0,
                    TopologyCommand::Found {
                        cluster_id: random()?,
                        raft_id: own.raft_id,
                        pod: own.name,
                        node: own.node,
                    },
                );
            }
            if let Some(to) = allowed.filter(|&to| to > cluster_version) {
                let seed = SaltSeed([random()?, random()?]);
                commands.extend([TopologyCommand::RaiseVersion { to }, TopologyCommand::SetSaltSeed(seed)]);
            }
            if !commands.is_empty() {
                tracing::debug!(?commands, "changing the placement");
                self.write(&commands).await?;
            }
            let reign = Some(Reign { node: self.peers.own.node, term: term.term });
            self.reign.send_if_modified(|known| std::mem::replace(known, reign) != reign);

            let seating = Seating::of_topology(&self.published().placement);
            if member.arrange(&seating, |other| self.is_stopping(other)).await? {
                return Ok(());
            }
            drop(timeout(SURVEY_PERIOD, news).await);
        }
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
    let vacated = placement
        .groups()
        .filter(move |&(id, group)| group.seats.iter().any(|seat| seat.leaving) && is_settled(id, group.revision));
    let spare = placement
        .pods
        .iter()
        .filter(move |pod| placement.is_spare(pod) && is_settled(TOPOLOGY_GROUP, placement.pods_revision));
    (newcomers.cloned().map(PlacementCommand::Admit))
        .chain(vacated.map(|(group, plan)| PlacementCommand::Vacate { group, revision: plan.revision }))
        .chain(spare.map(|pod| PlacementCommand::Dismiss { node: pod.node }))
}
