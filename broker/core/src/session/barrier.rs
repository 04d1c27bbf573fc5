//! Waits until what a connection has published and settled so far is committed.
//!
//! A group without a leader may stay so for any length of time. So a barrier waits for such a group only if it needs it.

use moorline_model::GroupId;
use moorline_runtime::Bug;

use super::outbox::Outbox;
use super::streams::Streams;

pub(super) struct Barrier {
    /// `None` for all.
    needed: Option<Vec<GroupId>>,
    /// Each group's sync that has yet to be answered. They are asked for once no transaction is committing, since a
    /// commit can lead to further requests.
    syncs: Option<Vec<(GroupId, u64)>>,
    is_stalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BarrierState {
    Waiting,
    /// All that it waits for is groups that it needs, and that had no leader when it looked.
    Stalled,
    Passed,
}

impl Barrier {
    pub fn all() -> Self {
        Self { needed: None, syncs: None, is_stalled: false }
    }

    /// Covers these groups, and any other that has a leader.
    pub fn needing(groups: Vec<GroupId>) -> Self {
        Self { needed: Some(groups).filter(|_| !Bug::WaitForEveryGroup.is_injected()), ..Self::all() }
    }

    pub fn needed(&self) -> &[GroupId] {
        self.needed.as_deref().unwrap_or_default()
    }

    /// Nothing says that a group has lost its leader, so call it now and then.
    pub fn check(&mut self, streams: &mut Streams, outbox: &Outbox) -> BarrierState {
        if self.syncs.is_none() {
            match self.judge(outbox.committing_groups(), streams) {
                BarrierState::Passed => streams.ask_for_syncs(),
                unfinished => return unfinished,
            }
        }
        let mut syncs = self.syncs.take().unwrap_or_else(|| streams.unanswered_syncs());
        syncs.retain(|&(group, token)| !streams.is_synced(group, token));
        let state = self.judge(syncs.iter().map(|&(group, _)| group), streams);
        self.syncs = Some(syncs);
        state
    }

    fn judge(&mut self, unfinished: impl Iterator<Item = GroupId>, streams: &Streams) -> BarrierState {
        let mut state = BarrierState::Passed;
        for group in unfinished {
            let Some(needed) = self.needed.as_ref().filter(|_| self.is_stalled || streams.lacks_leader(group)) else {
                return BarrierState::Waiting;
            };
            if needed.contains(&group) {
                state = BarrierState::Stalled;
            }
        }
        self.is_stalled |= state == BarrierState::Stalled;
        state
    }
}
