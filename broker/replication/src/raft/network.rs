//! Carries one group's Raft calls to its other members.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use moorline_model::{GroupId, NodeId};
use moorline_runtime::Bug;
use openraft::BasicNode;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::wire::{MemberCall, RaftAnswer, RaftCall};
use super::{LogStore, Progress, Types, transfer};
use crate::limits::{CALL_TIMEOUT, HEARTBEAT_TIMEOUT, SLOWEST_BYTES_PER_SECOND, VOTE_TIMEOUT};
use crate::rpc::Peers;

/// Raft's variants among a pod's calls, answers and services. The side that accepts them has the whole enums.
#[derive(Serialize)]
enum Call {
    Raft(MemberCall),
}

#[derive(Deserialize)]
enum Answer {
    Unavailable,
    Raft(RaftAnswer),
}

#[derive(Serialize)]
enum Service {
    Snapshot { group: GroupId, member: u64, is_incremental: bool },
}

#[derive(Clone)]
pub(super) struct RaftClients {
    pub peers: Arc<Peers>,
    pub store: LogStore,
    pub progress: Arc<Progress>,
}

pub(super) struct RaftClient {
    clients: RaftClients,
    member: u64,
    is_for_heartbeats: bool,
}

impl RaftNetworkFactory<Types> for RaftClients {
    type Network = RaftClient;

    async fn new_client(&mut self, member: u64, _: &BasicNode) -> RaftClient {
        RaftClient { clients: self.clone(), member, is_for_heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, member: u64, _: &BasicNode) -> RaftClient {
        RaftClient { clients: self.clone(), member, is_for_heartbeats: true }
    }
}

impl RaftClient {
    fn node(&self) -> io::Result<NodeId> {
        self.clients
            .peers
            .node_of(self.member)
            .ok_or_else(|| io::Error::other("the member's pod has not been heard of"))
    }

    async fn call(&self, call: RaftCall) -> io::Result<RaftAnswer> {
        let longest = match call {
            RaftCall::Vote { trial: false, .. } => VOTE_TIMEOUT,
            _ => CALL_TIMEOUT + Duration::from_secs((call.body_bytes() / SLOWEST_BYTES_PER_SECOND) as u64),
        };
        let call = Call::Raft(MemberCall { group: self.clients.store.group, member: self.member, call });
        let answer = self.clients.peers.call(self.node()?, call, longest);
        // Raft sends a follower no further heartbeat while one is unanswered. The call itself goes on.
        match if self.is_for_heartbeats { timeout(HEARTBEAT_TIMEOUT, answer).await? } else { answer.await }? {
            Answer::Raft(answer) => Ok(answer),
            Answer::Unavailable => Err(io::Error::other("the pod does not have that member")),
        }
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> io::Result<AppendResult<Types>> {
        let (term, previous) = (request.vote.leader_id, request.prev_log_id);
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        let reversions = &self.clients.progress.reversions;
        let had_previous = previous.is_some_and(|id| reversions.has_acknowledged(term, self.member, id.index));
        let answer = self.call(RaftCall::append(request));
        let answer = match Bug::NoMajorityWait.is_injected() {
            true => timeout(HEARTBEAT_TIMEOUT / 4, answer).await.unwrap_or(Ok(RaftAnswer::Appended)),
            false => answer.await,
        };
        match (answer?, previous) {
            (RaftAnswer::Appended, _) => {
                last.inspect(|id| reversions.note_acknowledged(term, self.member, id.index));
                Ok(Ok(last))
            }
            (RaftAnswer::Conflict, _) if had_previous => {
                let (found, node) = (Some((term, self.member)), self.node()?);
                if reversions.found.send_replace(found) != found {
                    tracing::error!(
                        group = %self.clients.store.group,
                        %node,
                        "a member has lost entries that it had acknowledged: was its volume put back from a copy? \
                         A new leader will bring it up to date"
                    );
                }
                Err(io::Error::other("the member has lost entries that it had acknowledged"))
            }
            (RaftAnswer::Conflict, Some(log_id)) => Ok(Err(AppendError::Conflict { log_id, hint: None })),
            (RaftAnswer::HigherVote(vote), _) => Ok(Err(AppendError::HigherVote(vote.into()))),
            _ => Err(io::Error::other("the answer does not fit the append")),
        }
    }

    async fn ask_vote(&self, request: VoteRequest<Types>, trial: bool) -> io::Result<VoteResponse<Types>> {
        if trial && self.clients.store.election_pause.lasts_at(Instant::now()) {
            return Err(io::Error::other("the last election may still be waiting for a disk"));
        }
        let answer = self.call(RaftCall::vote(request, trial)).await?;
        answer.into_voted().ok_or_else(|| io::Error::other("the answer is no vote"))
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(request).await.map_err(unreachable)
    }

    async fn vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(rpc, false).await.map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(rpc, true).await.map_err(unreachable)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::transfer(&request)).await.map(|_| Ok(())).map_err(unreachable)
    }

    /// Sends the log's latest snapshot, which is at least as new as the one that Raft names, with its bodies.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let RaftClients { peers, store, progress } = &self.clients;
        let send = async {
            let channel = peers
                .dial(self.node()?, Service::Snapshot { group: store.group, member: self.member, is_incremental: true })
                .await?;
            let theirs = transfer::send(channel, vote, store, progress).await?;
            let last = snapshot.meta.last_log_id;
            last.inspect(|id| progress.reversions.note_acknowledged(vote.leader_id, self.member, id.index));
            Ok(theirs)
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = send => Ok(SnapshotResponse::new(vote.map_err(|error: io::Error| Unreachable::new(&error))?)),
        }
    }
}
