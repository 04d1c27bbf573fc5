//! Runs this pod's replica of a data group. As leader, it proposes the pending commands.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use moorline_log::LiveSet;
use moorline_metadata::{Placement, Replica};
use moorline_model::admin::Refusal;
use moorline_model::{ClusterVersion, EntryIndex, GroupId, QueueId};
use moorline_queue::{Command, GroupState, Head, PipelineId, Proposal, QueueSettings, Request, Urgency};
use moorline_replication::{ClusterError, Encoder, LogStore, Machine, Member, Payload, Term, decode, encode};
use moorline_runtime::{now, unix_ms};
use tokio::time::{Instant, sleep};

use super::Group;
use super::role::{Basis, Leading};
use crate::limits::{LAZY_DELAY, REPORT_PERIOD};
use crate::membership::group_members;
use crate::pod_state::PodState;

/// Stands for the leader, in requests that it makes itself.
const LEADER_PIPELINE: PipelineId = PipelineId { incarnation: 0, number: 0 };

/// Settings for queues, or `None` to delete one.
pub(crate) type QueueChanges = Vec<(QueueId, Option<QueueSettings>)>;

/// The group as one run of a Raft member sees it.
struct ReplicaMachine {
    group: Group,
    generation: u64,
}

/// Follows the placement: takes a replica, gives one up and drops the copy. Runs until the storage fails.
pub(crate) async fn run_replica(group: &Group, pod: &PodState) -> Result<Infallible, ClusterError> {
    let (id, mut published) = (group.id(), pod.published.subscribe());
    let place_in = |placement: &Placement| {
        placement.group(id).map(|plan| (plan.replica_of(pod.peers.own.raft_id).map(|replica| replica.id), plan.lost))
    };
    loop {
        let placement = published.borrow().placement.clone();
        let plan = placement.group(id).expect("a group is tended once it is placed");
        let moved = async { drop(published.wait_for(|now| place_in(&now.placement) != place_in(&placement)).await) };
        let generation = begin_afresh(group);
        let store = LogStore::new(pod.log.clone(), id);
        let Some(Replica { id: replica, .. }) = plan.replica_of(pod.peers.own.raft_id) else {
            if pod.log.groups().contains(&id) {
                store.synced(|log, group, done| log.remove_group(group, done)).await.map_err(ClusterError::raft)?;
                tracing::info!(group = %id, "dropped the copy of a group that has moved to other pods");
            }
            if plan.lost {
                group.stand_in();
            }
            moved.await;
            continue;
        };
        if plan.founders.contains(&replica) {
            Member::found(&pod.log, id, &plan.founders).await?;
        }
        let machine = Arc::new(ReplicaMachine { group: group.clone(), generation });
        let member = Member::start(store, replica, machine, pod.peers.clone(), pod.settings.log_sizes).await?;
        *group.0.member.write() = Some(member.clone());
        tokio::select! {
            biased;
            () = moved => {}
            error = member.failed() => return Err(error),
            error = member.run_upkeep(|other| pod.peer_status.needs_log_from(id, other)) => return Err(error),
            failed = lead_when_elected(group, pod, &member, plan.replicas[0].id == replica) => return failed,
        }
        group.release_member();
        member.stop().await?;
    }
}

fn begin_afresh(group: &Group) -> u64 {
    let mut core = group.0.core.lock();
    (core.state, core.generation) = (GroupState::default(), core.generation + 1);
    core.snapshots.clear();
    core.generation
}

/// Leads the group whenever Raft elects this member.
async fn lead_when_elected(
    group: &Group,
    pod: &PodState,
    member: &Arc<Member>,
    first: bool,
) -> Result<Infallible, ClusterError> {
    if first {
        member.campaign().await?;
    }
    loop {
        let term = member.elected().await?;
        let outcome = tokio::select! {
            biased;
            () = member.stepped_down(term) => Ok(()),
            outcome = lead(group, pod, member, term) => outcome,
            outcome = arrange(group, pod, member) => outcome,
        };
        let mut core = group.0.core.lock();
        if core.term().is_some() {
            core.resign();
        }
        outcome.or_else(ClusterError::unless_stepped_down)?;
    }
}

async fn lead(group: &Group, pod: &PodState, member: &Arc<Member>, term: Term) -> Result<(), ClusterError> {
    // An earlier leader may have known a later topology, and this one must not undo what that one did.
    let known = group.0.core.lock().state.topology_version();
    pod.reach_version(known).await;
    pod.with_queues(group.id(), |version, cluster_version, mut wanted, incarnations| {
        let mut core = group.0.core.lock();
        let mut changes: QueueChanges = Vec::new();
        for (queue, settings) in core.state.settings() {
            let desired = wanted.remove(&queue);
            changes.extend((desired.as_ref() != Some(&settings)).then_some((queue, desired)));
        }
        changes.extend(wanted.into_iter().map(|(queue, settings)| (queue, Some(settings))));
        let basis = Basis::Raft { member: member.clone(), term, lease: Instant::now() };
        core.lead(basis, incarnations, |leading, state| {
            leading.raise_version(state, cluster_version);
            leading.configure(state, version, changes, Some(incarnations));
        });
    });
    tracing::debug!(group = %group.id(), term = term.term, "leading");
    propose(group, pod, member).await
}

/// Proposes one entry at a time, so that what arrives during a sync is the next batch. Returns once it has stepped down.
async fn propose(group: &Group, pod: &PodState, member: &Member) -> Result<(), ClusterError> {
    let mut lazy_until = None;
    loop {
        let (proposal, wake_at, version) = {
            let mut core = group.0.core.lock();
            core.direct(|_, _| {});
            let version = core.state.version();
            let Some(Leading { dispatcher, .. }) = core.leading() else { return Ok(()) };
            let now = Instant::now();
            let due_at = match dispatcher.urgency() {
                Urgency::Idle => None,
                Urgency::Lazy => Some(*lazy_until.get_or_insert(now + LAZY_DELAY)),
                Urgency::Now => Some(now),
            };
            let wake_at = due_at.into_iter().chain(dispatcher.next_deadline().map(instant_at)).min();
            (due_at.filter(|&at| at <= now).map(|_| dispatcher.take_proposal()), wake_at, version)
        };
        let Some(mut proposal) = proposal else {
            group.await_work(wake_at).await;
            continue;
        };
        lazy_until = None;
        if !proposal.batches.is_empty() && !version.is_first() {
            refuse_without_room(&mut proposal, group.id(), pod);
        }
        if !proposal.commands.is_empty() {
            let head = Head { unix_ms: unix_ms(), commands: proposal.commands };
            let proposed_at = Instant::now();
            let commands = encode(head.version_after(version), &head);
            member.write(Payload { commands, batches: proposal.batches }).await?;
            group.0.commits.lock().record(proposed_at.elapsed());
        }
        if !proposal.syncs.is_empty() {
            group.0.core.lock().post_syncs(proposal.syncs);
        }
    }
}

fn refuse_without_room(proposal: &mut Proposal, group: GroupId, pod: &PodState) {
    // Followers can commit an entry before the leader's own disk has it.
    let own = pod.log.status().once_synced();
    if proposal.body_bytes() <= pod.ample_bytes(&own) {
        return;
    }
    let rooms = pod.rooms(&own, Vec::new());
    proposal.admit(|candidate| pod.admissions.judge(&rooms, group, candidate, now()));
}

/// Changes the Raft membership to match the wanted replicas. Returns once it has transferred leadership.
async fn arrange(group: &Group, pod: &PodState, member: &Member) -> Result<(), ClusterError> {
    loop {
        sleep(REPORT_PERIOD).await;
        let published = pod.published();
        let Some(plan) = published.placement.group(group.id()) else { continue };
        // An outdated plan might bring back a member that is about to drop its copy.
        if pod.peer_status.knows_placement_after(published.placement.revision) {
            continue;
        }
        if member.arrange(&group_members(plan), |other| pod.is_stopping(other)).await? {
            return Ok(());
        }
    }
}

/// A wall clock may be set, so no sleep that follows it is long.
pub(super) fn instant_at(deadline_unix_ms: u64) -> Instant {
    Instant::now() + Duration::from_millis(deadline_unix_ms.saturating_sub(unix_ms()).clamp(1, 1000))
}

impl Leading {
    /// The version is stored even if no queue changed: no later leader may then go by an older list of boots.
    pub fn configure(&mut self, state: &GroupState, version: u64, queues: QueueChanges, incarnations: Option<&[u64]>) {
        let configure = Request::Execute(Command::Configure { version, queues });
        self.dispatcher.handle_request(state, LEADER_PIPELINE, configure);
        incarnations.into_iter().for_each(|incarnations| self.set_incarnations(state, incarnations));
    }

    pub fn raise_version(&mut self, state: &GroupState, to: ClusterVersion) {
        if to > state.version() {
            self.dispatcher.handle_request(state, LEADER_PIPELINE, Request::Execute(Command::RaiseVersion { to }));
        }
    }

    pub fn set_incarnations(&mut self, state: &GroupState, incarnations: &[u64]) {
        self.remotes.retain(|incarnation, _| incarnations.contains(incarnation));
        self.dispatcher.set_incarnations(state, incarnations);
    }
}

impl Machine for ReplicaMachine {
    fn apply(&self, index: EntryIndex, term: Term, payload: &Payload) -> io::Result<Vec<Refusal>> {
        let head = decode(&payload.commands)?;
        let mut core = self.group.0.core.lock();
        if core.generation == self.generation {
            core.apply(index, Some(term), &head, &payload.batches);
        }
        Ok(Vec::new())
    }

    fn capture(&self) -> Encoder {
        let core = self.group.0.core.lock();
        let (state, read_snapshots) = (core.state.clone(), Vec::from_iter(core.snapshots.values().cloned()));
        Box::new(move || {
            let states = read_snapshots.iter().map(|kept| &kept.state).chain([&state]);
            (
                encode(state.version(), &state),
                LiveSet::new(GroupState::live_bodies_of(states)).expect("they are in order"),
            )
        })
    }

    fn restore(&self, state: &[u8]) -> io::Result<()> {
        let state: GroupState = decode(state)?;
        let mut core = self.group.0.core.lock();
        if core.generation == self.generation {
            if core.term().is_some() {
                core.resign();
            }
            state.streams().for_each(|(queue, stream)| core.tails.raise(queue, stream.mark()));
            core.state = state;
            core.snapshots.clear();
        }
        Ok(())
    }

    fn footprint_bytes(&self) -> u64 {
        self.group.footprint_bytes()
    }
}
