//! How a pod starts: it founds a cluster, or waits to be admitted to one.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_log::Log;
use moorline_model::{ClusterVersion, NodeId};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep, timeout};

use super::{Host, TOPOLOGY_GROUP, Visit};
use crate::error::Alarm;
use crate::limits::{CALL_TIMEOUT, CALLERS_WAIT, REBUILD_WAIT, REMINDER_PERIOD, SURVEY_PERIOD};
use crate::peer::Peers;
use crate::peer::protocol::{Answer, Call, Rebuild};
use crate::raft::{LogStore, Member, has_entries};
use crate::runtime::{Tasks, random};
use crate::{ClusterError, Pod, Settings};

impl Host {
    pub fn new(log: Log, settings: Settings, visits: mpsc::Sender<Visit>) -> Result<Arc<Self>, ClusterError> {
        let (alarm, tasks) = (Alarm::default(), Tasks::default());
        let log_alarm = alarm.clone();
        log.on_failure(move |error| log_alarm.raise(error.into()));
        let own = Pod { node: settings.node, raft_id: log.node_id(), name: settings.name.clone(), boot: random()? };
        Ok(Arc::new(Self {
            peers: Arc::new(Peers::new(own, &settings, Some(log.clone()), tasks.clone())),
            settings,
            log,
            survey: Default::default(),
            topology: Default::default(),
            topology_member: Default::default(),
            published: Default::default(),
            versions: Default::default(),
            reign: Default::default(),
            outgoing: Default::default(),
            groups: Default::default(),
            visits,
            ready: Default::default(),
            stopping: Default::default(),
            tasks,
            alarm,
        }))
    }

    /// Returns once the topology has this run of the pod, which shows that it is up to date.
    pub async fn join(self: &Arc<Self>) -> Result<(), ClusterError> {
        let mut reminders = interval_at(Instant::now() + REMINDER_PERIOD, REMINDER_PERIOD);
        let remind = async {
            loop {
                reminders.tick().await;
                tracing::warn!(reason = ?self.reason_to_wait(), "waiting to join the cluster");
            }
        };
        tokio::select! {
            biased;
            joined = self.be_admitted() => joined,
            never = remind => never,
        }
    }

    async fn be_admitted(self: &Arc<Self>) -> Result<(), ClusterError> {
        let own = &self.peers.own;
        if let Some(network) = self.settings.network.clone() {
            self.tasks.spawn(self.clone().accept_peers(network));
            self.tasks.spawn(self.clone().survey_all());
        }
        if own.node == NodeId(0)
            && !has_entries(&self.log, TOPOLOGY_GROUP)
            && let Some(founders) = self.founders().await
        {
            Member::found(&self.log, TOPOLOGY_GROUP, &founders).await?;
        }
        let store = LogStore::new(self.log.clone(), TOPOLOGY_GROUP);
        let member =
            Member::start(store, own.raft_id, self.topology.clone(), self.peers.clone(), &self.settings).await?;
        let member = self.topology_member.get_or_init(|| member).clone();
        let voters = member.voters().await?;
        if self.settings.network.is_none() && !voters.iter().eq([&own.raft_id]) {
            let reason = "its data folder belongs to a cluster of several pods; start it with --node-id and --peers";
            return Err(ClusterError::Misplaced(reason.to_owned()));
        }

        self.tasks.spawn(self.clone().publish_changes(member.clone()));
        self.tasks.spawn(self.clone().watch_coordinator(member.clone()));
        self.supervise(self.clone().coordinate(member.clone()));
        let (host, housekeeper) = (self.clone(), member.clone());
        self.supervise(async move {
            tokio::select! {
                biased;
                error = housekeeper.failed() => Err(error),
                error = housekeeper.keep_house(|other| host.survey.applied_by(TOPOLOGY_GROUP, other)) => Err(error),
            }
        });
        if own.node == NodeId(0) {
            member.campaign().await?;
        }

        let mut versions = self.published.subscribe();
        loop {
            let published = versions.borrow_and_update().clone();
            let placement = &published.placement;
            if placement.pod_with_id(own.raft_id).is_some_and(|known| known.node != own.node) {
                return Err(ClusterError::Misplaced(placement.objection_to(own).unwrap_or_default()));
            }
            if published.admitted_at.is_some() {
                drop(self.versions.subscribe().wait_for(|&version| version >= published.version).await);
                let (version, held_at) = (published.cluster_version, self.settings.max_version);
                if version > held_at {
                    tracing::warn!(%version, %held_at, "the cluster is past this pod's --max-cluster-version, and cannot go back");
                } else if held_at < ClusterVersion::NEWEST {
                    let newest = ClusterVersion::NEWEST;
                    tracing::info!(%held_at, %newest, "this pod's --max-cluster-version holds the cluster version back");
                }
                self.supervise(self.clone().finish_rebuild());
                return Ok(());
            }
            drop(versions.changed().await);
        }
    }

    /// The Raft ids of all the known peers, once each has said that it is empty. `None` if any pod is not.
    async fn founders(&self) -> Option<BTreeSet<u64>> {
        // A list of one may date from before the cluster grew. The later pods then call within moments.
        if self.settings.peers.len() == 1 {
            sleep(CALLERS_WAIT).await;
        }
        loop {
            let news = self.survey.news.notified();
            let reports = self.reports(None);
            if reports.iter().any(|report| !report.empty) {
                return None;
            }
            let known: BTreeSet<_> = self.peers.addresses.borrow().keys().map(|node| node.0).chain([0]).collect();
            let id_of = |node| {
                reports.iter().map(|report| &report.hello.pod).find(|pod| pod.node.0 == node).map(|pod| pod.raft_id)
            };
            if let Some(founders) = known.into_iter().map(id_of).collect() {
                return Some(founders);
            }
            drop(timeout(SURVEY_PERIOD, news).await);
        }
    }

    fn reason_to_wait(&self) -> String {
        let (reports, troubles) = (self.reports(None), self.survey.troubles());
        let objection = self.survey.reports(None).iter().find_map(|report| report.objection.clone());
        objection.unwrap_or_else(|| {
            let need = match reports.iter().all(|report| report.empty) {
                true => "a new cluster is founded once all its peers answer",
                false => "a majority of the pods has to be up",
            };
            [need.to_owned()].into_iter().chain(troubles).collect::<Vec<_>>().join("; ")
        })
    }
}

/// Asks the peers whether they can do without this pod's data folder, and says why not.
pub(crate) async fn can_rebuild(settings: &Settings) -> Result<(), String> {
    let others: Vec<_> = (0..settings.peers.len() as u32).map(NodeId).filter(|&node| node != settings.node).collect();
    if others.is_empty() {
        return Err("it has no peers to rebuild from".to_owned());
    }
    let visitor = Pod { node: settings.node, raft_id: 0, name: settings.name.clone(), boot: 0 };
    let peers = Arc::new(Peers::new(visitor, settings, None, Tasks::default()));
    let (deadline, mut reason) = (Instant::now() + REBUILD_WAIT, "no peer answers".to_owned());
    for &node in others.iter().cycle().take_while(|_| Instant::now() < deadline) {
        match peers.call(node, Call::Rebuild, CALL_TIMEOUT).await {
            Ok(Answer::Rebuild(Rebuild::Safe)) => return Ok(()),
            Ok(Answer::Rebuild(Rebuild::Never(why))) => return Err(why),
            Ok(Answer::Rebuild(Rebuild::NotYet(why))) => reason = why,
            _ => {}
        }
        sleep(SURVEY_PERIOD).await;
    }
    Err(reason)
}
