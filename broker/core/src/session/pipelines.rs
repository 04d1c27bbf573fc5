//! A connection's pipelines to the groups that it uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_model::GroupId;
use moorline_node::{Client, Group, GroupPipeline, Node, Notice};
use moorline_queue::Request;

/// Requests gather here, so that each group's lock is taken once for all that one read brought.
pub(super) struct Pipelines {
    node: Arc<Node>,
    client: Arc<Client>,
    pipelines: BTreeMap<GroupId, PipelineState>,
}

struct PipelineState {
    pipeline: GroupPipeline,
    requests: Vec<Request>,
    /// Whether anything has been asked for the log since the last sync was.
    unsynced: bool,
    syncs_asked: u64,
    syncs_done: u64,
}

impl Pipelines {
    pub fn new(node: Arc<Node>, client: Arc<Client>) -> Self {
        Self { node, client, pipelines: BTreeMap::new() }
    }

    pub fn group(&mut self, id: GroupId) -> &Group {
        self.state(id).pipeline.group()
    }

    #[inline]
    pub fn push(&mut self, group: GroupId, request: Request) {
        let state = self.state(group);
        state.unsynced |= matches!(
            request,
            Request::Enqueue(_) | Request::Settle { .. } | Request::Cancel { .. } | Request::Execute(_)
        );
        // Most clients settle each message by itself.
        if let Request::Settle { consumer, messages, settlement } = &request
            && let Some(Request::Settle { consumer: same, messages: before, settlement: alike }) =
                state.requests.last_mut()
            && (*same, before.end, &*alike) == (*consumer, messages.start, settlement)
        {
            before.end = messages.end;
        } else if let Request::Execute(command) = &request
            && let Some(last) = state.requests.last_mut()
            && matches!(last, Request::Execute(earlier) if command.supersedes(earlier))
        {
            *last = request;
        } else {
            state.requests.push(request);
        }
    }

    /// The token that the group's next `Synced` will carry.
    pub fn next_sync(&mut self, group: GroupId) -> u64 {
        self.state(group).syncs_asked + 1
    }

    /// Has the next sync cover the group, even if nothing was asked of it for the log.
    pub fn include_in_sync(&mut self, group: GroupId) {
        self.state(group).unsynced = true;
    }

    /// Asks every group to say when all that was asked of it so far is committed.
    pub fn ask_for_syncs(&mut self) {
        for state in self.pipelines.values_mut().filter(|state| state.unsynced) {
            (state.unsynced, state.syncs_asked) = (false, state.syncs_asked + 1);
            state.requests.push(Request::Sync { token: state.syncs_asked });
        }
    }

    pub fn note_synced(&mut self, group: GroupId, token: u64) {
        self.state(group).syncs_done = token;
    }

    /// The groups that have yet to answer a sync, each with the token of its last.
    pub fn unanswered_syncs(&self) -> Vec<(GroupId, u64)> {
        let unanswered = self.pipelines.iter().filter(|(_, state)| state.syncs_done < state.syncs_asked);
        unanswered.map(|(&group, state)| (group, state.syncs_asked)).collect()
    }

    pub fn is_synced(&self, group: GroupId, token: u64) -> bool {
        self.pipelines.get(&group).is_none_or(|state| state.syncs_done >= token)
    }

    pub fn lacks_leader(&self, group: GroupId) -> bool {
        self.pipelines.get(&group).is_some_and(|state| state.pipeline.group().leaderless_since().is_some())
    }

    pub fn flush(&mut self) {
        for state in self.pipelines.values_mut().filter(|state| !state.requests.is_empty()) {
            state.pipeline.send(state.requests.drain(..));
        }
    }

    #[inline]
    fn state(&mut self, id: GroupId) -> &mut PipelineState {
        self.pipelines.entry(id).or_insert_with(|| {
            let client = self.client.clone();
            let pipeline =
                self.node.group(id).connect(client.pipeline, move |event| client.tell(Notice::Group(id, event)));
            PipelineState { pipeline, requests: Vec::new(), unsynced: false, syncs_asked: 0, syncs_done: 0 }
        })
    }
}
