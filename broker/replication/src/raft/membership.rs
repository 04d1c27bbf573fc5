//! A leader's tasks: it tracks who is in sync, changes the membership to what the topology asks, and transfers leadership.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use moorline_model::GroupId;
use openraft::{BasicNode, ChangeMembers, RaftMetrics};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::member::{lease_in, refusal};
use super::{Member, Term, Types};
use crate::error::ClusterError;
use crate::limits::{CALL_TIMEOUT, IN_SYNC_WITHIN, LEADER_LEASE, QUICK_SYNC, RETURN_LEADERSHIP_AFTER};

/// The members that the topology wants.
#[derive(Clone, Debug, Default)]
pub struct DesiredMembership {
    pub voters: BTreeSet<u64>,
    pub learners: BTreeSet<u64>,
    /// The voter that should lead, so that leaders spread over the pods.
    pub preferred: Option<u64>,
    pub revision: u64,
}

impl DesiredMembership {
    /// Whether the leader has these voters, and no member that is not wanted.
    pub fn is_met_by(&self, current_members: Option<&Members>) -> bool {
        current_members.is_some_and(|current_members| {
            current_members.voters == self.voters && current_members.learners.is_subset(&self.learners)
        })
    }
}

#[derive(Default)]
pub(super) struct FollowerProgress {
    /// What was committed at recent times. A member keeps up if it has the oldest.
    marks: VecDeque<(Instant, u64)>,
    /// Since when each member has kept up.
    in_sync: BTreeMap<u64, Instant>,
    settled_revision: Option<u64>,
}

enum Step {
    Change(Change),
    TransferTo(u64),
    /// The same, only to spread the leaders.
    Rebalance(u64),
}

/// As the log shows it. Raft's own form has an address for each member, which is never used and would mislead.
#[derive(Debug)]
enum Change {
    AddLearners(BTreeSet<u64>),
    RemoveLearners(BTreeSet<u64>),
    SetVoters(BTreeSet<u64>),
}

impl From<Change> for ChangeMembers<u64, BasicNode> {
    fn from(change: Change) -> Self {
        match change {
            Change::AddLearners(ids) => Self::AddNodes(ids.into_iter().map(|id| (id, BasicNode::default())).collect()),
            Change::RemoveLearners(ids) => Self::RemoveNodes(ids),
            Change::SetVoters(ids) => Self::ReplaceAllVoters(ids),
        }
    }
}

impl Member {
    pub fn report(&self) -> MemberReport {
        let leading = self.look(|metrics| {
            lease_in(metrics)?;
            let mut followers = self.followers.lock();
            followers.update(metrics);
            let in_sync =
                metrics.membership_config.voter_ids().filter(|id| followers.in_sync.contains_key(id)).collect();
            let (current_members, settled_revision) = (members_of(metrics), followers.settled_revision);
            Some(LeaderReport { term: metrics.current_term, in_sync, current_members, settled_revision })
        });

        MemberReport {
            group: self.store.group,
            id: self.id,
            applied: self.applied(),
            lacks_room: self.lacks_room(),
            leading,
        }
    }

    /// While it leads: how many committed entries each other member lacks. One that has not answered this leader is
    /// taken to have what it last said that it had `applied`.
    pub fn lags(&self, applied: impl Fn(u64) -> u64) -> Vec<(u64, u64)> {
        let known = self.look(|metrics| {
            lease_in(metrics)?;
            let others = metrics.membership_config.nodes().map(|(&id, _)| id).filter(|&id| id != self.id);
            let committed = metrics.local_committed.map_or(0, |id| id.index + 1);
            Some(others.map(|id| (id, committed, matched(metrics, id))).collect::<Vec<_>>())
        });
        let lag = |(id, committed, matched): (u64, u64, u64)| {
            (id, committed.saturating_sub(if matched > 0 { matched } else { applied(id) }))
        };
        known.into_iter().flatten().map(lag).collect()
    }

    /// Whether its disk has no room for what it would need to catch up.
    pub fn lacks_room(&self) -> bool {
        self.progress.room.lacks_room() && !self.is_candidate_or_leader()
    }

    pub fn group(&self) -> GroupId {
        self.store.group
    }

    /// Takes at most one step towards the desired. Returns true if that was to hand the leadership on.
    pub async fn arrange(
        &self,
        desired: &DesiredMembership,
        is_stopping: impl Fn(u64) -> bool,
    ) -> Result<bool, ClusterError> {
        let step = self.look(|metrics| {
            let mut followers = self.followers.lock();
            followers.update(metrics);
            let step = followers.next_step(metrics, desired);
            let settled = is_committed(metrics) && desired.is_met_by(members_of(metrics).as_ref());
            followers.settled_revision = settled.then_some(desired.revision);
            step
        });
        match step {
            Some(Step::Rebalance(to)) if !is_stopping(to) && self.syncs_quickly(to).await => {
                self.transfer_to(to).await.map(|()| true)
            }
            Some(Step::TransferTo(to)) if !is_stopping(to) => self.transfer_to(to).await.map(|()| true),
            Some(Step::Change(change)) => {
                tracing::info!(group = %self.store.group, ?change, "changing the group's members");
                match timeout(CALL_TIMEOUT, self.raft.change_membership(change, true)).await {
                    Ok(Err(error)) => Err(refusal(error)),
                    _ => Ok(false),
                }
            }
            _ => Ok(false),
        }
    }

    /// Hands the leadership to the voter that has the most. Returns false if there is none to hand it to.
    pub async fn transfer_leadership(&self, is_stopping: impl Fn(u64) -> bool) -> Result<bool, ClusterError> {
        let mut candidates = self.look(|metrics| {
            let heard = |&id: &u64| id != self.id && heard_within(metrics, id, LEADER_LEASE);
            let ranked = |id| (matched(metrics, id), Reverse(silence(metrics, id)), id);
            metrics.membership_config.voter_ids().filter(heard).map(ranked).collect::<Vec<_>>()
        });
        candidates.retain(|&(.., id)| !is_stopping(id));
        let Some((.., transferee)) = candidates.into_iter().max() else { return Ok(false) };
        self.transfer_to(transferee).await.map(|()| true)
    }

    /// Ends the present term, if that has found a follower whose log went back.
    pub(super) async fn step_down_after_reversion(&self) -> Result<(), ClusterError> {
        let found = *self.progress.reversions.found.borrow();
        let is_present =
            |&(term, _): &(Term, u64)| self.leader() == Some(term) && *self.transferred.borrow() != Some(term);
        let Some((_, follower)) = found.filter(is_present) else { return Ok(()) };
        if !self.transfer_leadership(|other| other == follower).await? {
            // A transfer that no one takes up ends in an election.
            self.transfer_to(self.id).await?;
        }
        Ok(())
    }

    /// Whether a majority and this voter store an empty entry at once. If not, an election would stop the group for
    /// several slow syncs, so the voter has to keep up for a while again before the next try.
    async fn syncs_quickly(&self, id: u64) -> bool {
        let probe = async {
            let index = self.raft.write_blank().await.ok()?.log_id.index;
            self.raft.wait(None).metrics(|metrics| matched(metrics, id) > index, "a probe").await.ok().map(drop)
        };
        let is_quick = matches!(timeout(QUICK_SYNC, probe).await, Ok(Some(())));
        if !is_quick {
            self.followers.lock().in_sync.insert(id, Instant::now());
        }
        is_quick
    }

    async fn transfer_to(&self, transferee: u64) -> Result<(), ClusterError> {
        *self.followers.lock() = FollowerProgress::default();
        self.transferred.send_replace(self.leader());
        self.raft.trigger().transfer_leader(transferee).await.map_err(ClusterError::raft)
    }
}

impl FollowerProgress {
    fn update(&mut self, metrics: &RaftMetrics<Types>) {
        let now = Instant::now();
        // A gap in the marks means that another member led meanwhile.
        if self.marks.back().is_some_and(|&(at, _)| now - at > IN_SYNC_WITHIN) {
            *self = Self::default();
        }
        self.marks.push_back((now, metrics.local_committed.map_or(0, |id| id.index + 1)));
        self.marks.retain(|&(at, _)| now - at <= IN_SYNC_WITHIN);
        let mark = self.marks[0].1;
        let keeps_up =
            |id| id == metrics.id || (heard_within(metrics, id, IN_SYNC_WITHIN) && matched(metrics, id) >= mark);
        let members = metrics.membership_config.nodes().map(|(&id, _)| id).filter(|&id| keeps_up(id));
        self.in_sync = members.map(|id| (id, self.in_sync.get(&id).copied().unwrap_or(now))).collect();
    }

    fn next_step(&self, metrics: &RaftMetrics<Types>, desired: &DesiredMembership) -> Option<Step> {
        if !is_committed(metrics) || desired.voters.is_empty() {
            return None;
        }
        let members = metrics.membership_config.membership();
        let voters = match &members.get_joint_config()[..] {
            [voters] => voters,
            // An earlier leader got half way.
            joint => return Some(Step::Change(Change::SetVoters(joint.last()?.clone()))),
        };
        let wanted: BTreeSet<_> = desired.voters.union(&desired.learners).copied().collect();
        let missing: BTreeSet<_> = wanted.iter().copied().filter(|id| members.get_node(id).is_none()).collect();
        if !missing.is_empty() {
            return Some(Step::Change(Change::AddLearners(missing)));
        }
        let unwanted: BTreeSet<_> = members.non_write_voter_ids().filter(|id| !wanted.contains(id)).collect();
        if !unwanted.is_empty() {
            return Some(Step::Change(Change::RemoveLearners(unwanted)));
        }

        let in_sync = |id: &&u64| self.in_sync.contains_key(id);
        let staying = desired.voters.contains(&metrics.id);
        if !staying && let Some(&transferee) = desired.voters.intersection(voters).find(in_sync) {
            return Some(Step::TransferTo(transferee));
        }
        // A leader that is to leave stays a voter until it has a transferee.
        let target: BTreeSet<_> = desired.voters.iter().copied().chain([metrics.id]).collect();
        if target != *voters {
            let caught_up = target.difference(voters).all(|id| in_sync(&id));
            let has_majority = 2 * target.iter().filter(in_sync).count() > target.len();
            return (caught_up && has_majority).then_some(Step::Change(Change::SetVoters(target)));
        }
        let is_steady = |id: &u64| self.in_sync.get(id).is_some_and(|since| since.elapsed() >= RETURN_LEADERSHIP_AFTER);
        desired.preferred.filter(|id| *id != metrics.id && is_steady(id)).map(Step::Rebalance)
    }
}

/// Members that a leader has inherited count at once, since its first entry commits them.
fn members_of(metrics: &RaftMetrics<Types>) -> Option<Members> {
    let members = &metrics.membership_config;
    let [voters] = &members.membership().get_joint_config()[..] else { return None };
    let is_own = members.log_id().is_some_and(|id| id.leader_id == metrics.vote.leader_id);
    let learners = members.membership().non_write_voter_ids().collect();
    (is_committed(metrics) || !is_own).then(|| Members { voters: voters.clone(), learners })
}

fn is_committed(metrics: &RaftMetrics<Types>) -> bool {
    metrics.membership_config.log_id() == metrics.committed_membership_config.log_id()
}

/// How many entries a member is known to have.
fn matched(metrics: &RaftMetrics<Types>, id: u64) -> u64 {
    metrics.replication.as_ref().and_then(|all| *all.get(&id)?).map_or(0, |last| last.index + 1)
}

fn heard_within(metrics: &RaftMetrics<Types>, id: u64, time: Duration) -> bool {
    silence(metrics, id).is_some_and(|silence| silence <= time)
}

fn silence(metrics: &RaftMetrics<Types>, id: u64) -> Option<Duration> {
    metrics.heartbeat.as_ref()?.get(&id)?.as_deref().map(openraft::Instant::elapsed)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberReport {
    pub group: GroupId,
    pub id: u64,
    /// How many entries it has applied, which it will not ask for again.
    pub applied: u64,
    /// Its disk has no room for what it would need to catch up.
    #[serde(default)]
    pub lacks_room: bool,
    /// Set while it leads with a majority behind it.
    pub leading: Option<LeaderReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaderReport {
    pub term: u64,
    /// The voters that keep up, the leader included.
    pub in_sync: Vec<u64>,
    /// Unset while it is changing the members.
    #[serde(rename = "roster")]
    pub current_members: Option<Members>,
    /// The revision of the replicas that the committed membership is exactly. A new leader takes a while to vouch for it.
    pub settled_revision: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Members {
    pub voters: BTreeSet<u64>,
    pub learners: BTreeSet<u64>,
}
