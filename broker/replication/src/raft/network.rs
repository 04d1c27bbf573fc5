//! Carries one group's Raft calls to its other members.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use moorline_model::NodeId;
use openraft::BasicNode;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use tokio::time::{Instant, timeout};

use super::wire::{RaftAnswer, RaftCall};
use super::{LogStore, Progress, Types, transfer};
use crate::limits::{CALL_TIMEOUT, HEARTBEAT_TIMEOUT, SLOWEST_BYTES_PER_SECOND, VOTE_TIMEOUT};
use crate::peer::Peers;
use crate::peer::protocol::{Answer, Call, Service};

#[derive(Clone)]
pub(super) struct Links {
    pub peers: Arc<Peers>,
    pub store: LogStore,
    pub progress: Arc<Progress>,
}

pub(super) struct Link {
    links: Links,
    member: u64,
    is_for_heartbeats: bool,
}

impl RaftNetworkFactory<Types> for Links {
    type Network = Link;

    async fn new_client(&mut self, member: u64, _: &BasicNode) -> Link {
        Link { links: self.clone(), member, is_for_heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, member: u64, _: &BasicNode) -> Link {
        Link { links: self.clone(), member, is_for_heartbeats: true }
    }
}

impl Link {
    fn node(&self) -> io::Result<NodeId> {
        self.links.peers.node_of(self.member).ok_or_else(|| io::Error::other("the member's pod has not been heard of"))
    }

    async fn call(&self, call: RaftCall) -> io::Result<RaftAnswer> {
        let longest = match call {
            RaftCall::Vote { trial: false, .. } => VOTE_TIMEOUT,
            _ => CALL_TIMEOUT + Duration::from_secs((call.body_bytes() / SLOWEST_BYTES_PER_SECOND) as u64),
        };
        let call = Call::Raft { group: self.links.store.group, member: self.member, call };
        let answer = self.links.peers.call(self.node()?, call, longest);
        // Raft sends a follower no further heartbeat while one is unanswered. The call itself goes on.
        match if self.is_for_heartbeats { timeout(HEARTBEAT_TIMEOUT, answer).await? } else { answer.await }? {
            Answer::Raft(answer) => Ok(answer),
            _ => Err(io::Error::other("the pod does not have that member")),
        }
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> io::Result<AppendResult<Types>> {
        let (term, previous) = (request.vote.leader_id, request.prev_log_id);
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        let reversions = &self.links.progress.reversions;
        let had_previous = previous.is_some_and(|id| reversions.has_acknowledged(term, self.member, id.index));
        let answer = self.call(RaftCall::append(request));
        #[cfg(test)]
        let answer = crate::simulation::hooks::unless_forged(answer, Ok(RaftAnswer::Appended));
        match (answer.await?, previous) {
            (RaftAnswer::Appended, _) => {
                last.inspect(|id| reversions.note_acknowledged(term, self.member, id.index));
                Ok(Ok(last))
            }
            (RaftAnswer::Conflict, _) if had_previous => {
                let (found, node) = (Some((term, self.member)), self.node()?);
                if reversions.found.send_replace(found) != found {
                    tracing::error!(
                        group = %self.links.store.group,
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
        if trial && self.links.store.election_pause.lasts_at(Instant::now()) {
            return Err(io::Error::other("the last election may still be waiting for a disk"));
        }
        let answer = self.call(RaftCall::vote(request, trial)).await?;
        answer.into_voted().ok_or_else(|| io::Error::other("the answer is no vote"))
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl RaftNetworkV2<Types> for Link {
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
        let Links { peers, store, progress } = &self.links;
        let send = async {
            let channel =
                peers.dial(self.node()?, Service::Snapshot { group: store.group, member: self.member }).await?;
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
