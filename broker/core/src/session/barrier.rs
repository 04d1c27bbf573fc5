//! Waits until what a connection has published and settled so far is committed.
//!
//! A group without a leader may stay so for any length of time. So a barrier waits for such a group only if it needs it.

use moorline_model::GroupId;
use moorline_runtime::Bug;

use super::outbox::PendingBatches;
use super::pipelines::Pipelines;

pub(super) struct SyncBarrier {
    needed: Vec<GroupId>,
    /// Each group's sync that has yet to be answered. They are asked for once no transaction is committing, since a
    /// commit can lead to further requests.
    syncs: Option<Vec<(GroupId, u64)>>,
    is_stalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SyncState {
    Waiting,
    /// It waits only for needed groups that had no leader when it looked.
    Stalled,
    Passed,
}

impl SyncBarrier {
    /// Covers these groups, and any other that has a leader. Once it has stalled, it covers only these.
    pub fn needing(needed: Vec<GroupId>) -> Self {
        Self { needed, syncs: None, is_stalled: false }
    }

    pub fn needed(&self) -> &[GroupId] {
        &self.needed
    }

    /// Nothing says that a group has lost its leader, so call it now and then.
    pub fn check(&mut self, pipelines: &mut Pipelines, outbox: &PendingBatches) -> SyncState {
        if self.syncs.is_none() {
            match self.judge(outbox.committing_groups(), pipelines) {
                SyncState::Passed => pipelines.ask_for_syncs(),
                unfinished => return unfinished,
            }
        }
        let mut syncs = self.syncs.take().unwrap_or_else(|| pipelines.unanswered_syncs());
        syncs.retain(|&(group, token)| !pipelines.is_synced(group, token));
        let state = self.judge(syncs.iter().map(|&(group, _)| group), pipelines);
        self.syncs = Some(syncs);
        state
    }

    fn judge(&mut self, unfinished: impl Iterator<Item = GroupId>, pipelines: &Pipelines) -> SyncState {
        let mut state = SyncState::Passed;
        for group in unfinished {
            if !(self.is_stalled || pipelines.lacks_leader(group)) || Bug::WaitForEveryGroup.is_injected() {
                return SyncState::Waiting;
            }
            if self.needed.contains(&group) {
                state = SyncState::Stalled;
            }
        }
        self.is_stalled |= state == SyncState::Stalled;
        state
    }
}
