//! Holds this pod's seat in a data group, and carries the agenda through Raft while it leads.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use moorline_model::admin::Refusal;
use moorline_model::{BodyRange, ClusterVersion, EntryIndex, QueueId};
use moorline_queue::{Command, GroupState, Head, QueueSettings, Request, StreamId, Urgency};
use tokio::time::{Instant, sleep, timeout_at};

use super::Group;
use super::core::{Basis, Leading};
use crate::host::Host;
use crate::limits::{LAZY_DELAY, SURVEY_PERIOD};
use crate::raft::{LogStore, Machine, Member, Payload, Seating, Term, decode, encode};
use crate::topology::Seat;
use crate::{ClusterError, unix_ms};

/// Stands for the leader, in requests that it makes itself.
const LEADER_STREAM: StreamId = StreamId { boot: 0, number: 0 };

/// Settings for queues, or `None` to delete one.
pub(crate) type Intent = Vec<(QueueId, Option<QueueSettings>)>;

/// The group as one run of a Raft member sees it.
struct Replica {
    group: Group,
    generation: u64,
}

impl Group {
    /// Follows the placement: takes a seat, gives one up and drops the copy. Runs until the storage fails.
    pub(crate) async fn hold_seat(&self, host: &Host) -> Result<Infallible, ClusterError> {
        let (id, mut published) = (self.id(), host.published.subscribe());
        let place_in = |placement: &crate::topology::Placement| {
            placement.group(id).map(|plan| (plan.seat_of(host.peers.own.raft_id).map(|seat| seat.id), plan.lost))
        };
        loop {
            let placement = published.borrow().placement.clone();
            let plan = placement.group(id).expect("a group is tended once it is placed");
            let moved =
                async { drop(published.wait_for(|now| place_in(&now.placement) != place_in(&placement)).await) };
            let generation = self.begin_afresh();
            let store = LogStore::new(host.log.clone(), id);
            let Some(Seat { id: seat, .. }) = plan.seat_of(host.peers.own.raft_id) else {
                if host.log.groups().contains(&id) {
                    store.synced(|log, group, done| log.remove_group(group, done)).await.map_err(ClusterError::raft)?;
                    tracing::info!(group = %id, "dropped the copy of a group that has moved to other pods");
                }
                if plan.lost {
                    self.stand_in();
                }
                moved.await;
                continue;
            };
            if plan.founders.contains(&seat) {
                Member::found(&host.log, id, &plan.founders).await?;
            }
            let replica = Arc::new(Replica { group: self.clone(), generation });
            let member = Member::start(store, seat, replica, host.peers.clone(), &host.settings).await?;
            *self.0.member.write() = Some(member.clone());
            tokio::select! {
                biased;
                () = moved => {}
                error = member.failed() => return Err(error),
                error = member.keep_house(|other| host.survey.applied_by(id, other)) => return Err(error),
                failed = self.stand(host, &member, plan.seats[0].id == seat) => return failed,
            }
            self.unseat();
            member.stop().await?;
        }
    }

    /// Passes on a change of the topology, and of the pods' runs if there was one.
    pub(crate) fn configure(&self, version: u64, queues: Intent, boots: Option<&[u64]>) {
        self.0.core.lock().direct(|leading, state| leading.configure(state, version, queues, boots));
    }

    /// Passes on a rise of the cluster's version. It has to come before any change that needs that version.
    pub(crate) fn raise_version(&self, to: ClusterVersion) {
        self.0.core.lock().direct(|leading, state| leading.raise_version(state, to));
    }

    fn begin_afresh(&self) -> u64 {
        let mut core = self.0.core.lock();
        (core.state, core.generation) = (GroupState::default(), core.generation + 1);
        core.cuts.clear();
        core.generation
    }

    /// Leads the group whenever Raft elects this member.
    async fn stand(&self, host: &Host, member: &Arc<Member>, first: bool) -> Result<Infallible, ClusterError> {
        if first {
            member.campaign().await?;
        }
        loop {
            let term = member.elected().await?;
            let outcome = tokio::select! {
                biased;
                () = member.deposed(term) => Ok(()),
                outcome = self.reign(host, member, term) => outcome,
                outcome = self.arrange(host, member) => outcome,
            };
            let mut core = self.0.core.lock();
            if core.term().is_some() {
                core.resign();
            }
            outcome.or_else(ClusterError::unless_deposed)?;
        }
    }

    async fn reign(&self, host: &Host, member: &Arc<Member>, term: Term) -> Result<(), ClusterError> {
        // An earlier leader may have known a later topology, and this one must not undo what that one did.
        let known = self.0.core.lock().state.topology_version();
        host.reach_version(known).await;
        host.with_intent(self.id(), |version, cluster_version, mut wanted, boots| {
            let mut core = self.0.core.lock();
            let mut changes: Intent = Vec::new();
            for (queue, settings) in core.state.settings() {
                let wish = wanted.remove(&queue);
                changes.extend((wish.as_ref() != Some(&settings)).then_some((queue, wish)));
            }
            changes.extend(wanted.into_iter().map(|(queue, settings)| (queue, Some(settings))));
            let basis = Basis::Raft { member: member.clone(), term, lease: Instant::now() };
            core.lead(basis, boots, |leading, state| {
                leading.raise_version(state, cluster_version);
                leading.configure(state, version, changes, Some(boots));
            });
        });
        tracing::debug!(group = %self.id(), term = term.term, "leading");
        self.propose(member).await
    }

    /// Proposes one entry at a time, so that what arrives during a sync is the next batch. Returns once deposed.
    async fn propose(&self, member: &Member) -> Result<(), ClusterError> {
        let mut lazy_until = None;
        loop {
            let (proposal, wake_at, version) = {
                let mut core = self.0.core.lock();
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
            let Some(proposal) = proposal else {
                self.await_work(wake_at).await;
                continue;
            };
            lazy_until = None;
            if !proposal.commands.is_empty() {
                let head = Head { unix_ms: unix_ms(), commands: proposal.commands };
                let proposed_at = Instant::now();
                let commands = encode(head.version_after(version), &head);
                member.write(Payload { commands, batches: proposal.batches }).await?;
                self.0.commits.lock().record(proposed_at.elapsed());
            }
            if !proposal.syncs.is_empty() {
                self.0.core.lock().post_syncs(proposal.syncs);
            }
        }
    }

    pub(super) async fn await_work(&self, until: Option<Instant>) {
        match until {
            Some(at) => drop(timeout_at(at, self.0.work.notified()).await),
            None => self.0.work.notified().await,
        }
    }

    /// Brings the membership to the seats. Returns once it has handed the leadership on.
    async fn arrange(&self, host: &Host, member: &Member) -> Result<(), ClusterError> {
        loop {
            sleep(SURVEY_PERIOD).await;
            let published = host.published();
            let Some(plan) = published.placement.group(self.id()) else { continue };
            // An outdated plan might bring back a member that is about to drop its copy.
            if host.survey.knows_placement_after(published.placement.revision) {
                continue;
            }
            if member.arrange(&Seating::of_group(plan), |other| host.is_stopping(other)).await? {
                return Ok(());
            }
        }
    }
}

/// A wall clock may be set, so no sleep that follows it is long.
pub(super) fn instant_at(deadline_unix_ms: u64) -> Instant {
    Instant::now() + Duration::from_millis(deadline_unix_ms.saturating_sub(unix_ms()).clamp(1, 1000))
}

impl Leading {
    /// The version is stored even if no queue changed: no later leader may then go by an older list of boots.
    pub fn configure(&mut self, state: &GroupState, version: u64, queues: Intent, boots: Option<&[u64]>) {
        let configure = Request::Execute(Command::Configure { version, queues });
        self.dispatcher.handle_request(state, LEADER_STREAM, configure);
        boots.into_iter().for_each(|boots| self.set_boots(state, boots));
    }

    fn raise_version(&mut self, state: &GroupState, to: ClusterVersion) {
        if to > state.version() {
            self.dispatcher.handle_request(state, LEADER_STREAM, Request::Execute(Command::RaiseVersion { to }));
        }
    }

    pub fn set_boots(&mut self, state: &GroupState, boots: &[u64]) {
        self.guests.retain(|boot, _| boots.contains(boot));
        self.dispatcher.set_boots(state, boots);
    }
}

impl Machine for Replica {
    fn apply(&self, index: EntryIndex, term: Term, payload: &Payload) -> io::Result<Vec<Refusal>> {
        let head = decode(&payload.commands)?;
        let mut core = self.group.0.core.lock();
        if core.generation == self.generation {
            core.apply(index, Some(term), &head, &payload.batches);
        }
        Ok(Vec::new())
    }

    fn capture(&self) -> (Bytes, Vec<BodyRange>) {
        let core = self.group.0.core.lock();
        (encode(core.state.version(), &core.state), core.live_bodies())
    }

    fn restore(&self, state: &[u8]) -> io::Result<()> {
        let state = decode(state)?;
        let mut core = self.group.0.core.lock();
        if core.generation == self.generation {
            if core.term().is_some() {
                core.resign();
            }
            core.state = state;
            core.cuts.clear();
        }
        Ok(())
    }

    fn footprint_bytes(&self) -> u64 {
        self.group.footprint_bytes()
    }
}
