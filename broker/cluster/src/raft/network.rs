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
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};

use super::wire::{RaftAnswer, RaftCall};
use super::{LogStore, Progress, Types, transfer};
use crate::limits::{CALL_TIMEOUT, SLOWEST_BYTES_PER_SECOND};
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
}

impl RaftNetworkFactory<Types> for Links {
    type Network = Link;

    async fn new_client(&mut self, member: u64, _: &BasicNode) -> Link {
        Link { links: self.clone(), member }
    }
}

impl Link {
    fn node(&self) -> io::Result<NodeId> {
        self.links.peers.node_of(self.member).ok_or_else(|| io::Error::other("the member's pod has not been heard of"))
    }

    async fn call<T>(&self, call: RaftCall, read: fn(RaftAnswer) -> Option<T>) -> Result<T, RPCError<Types>> {
        let patience = CALL_TIMEOUT + Duration::from_secs((call.body_bytes() / SLOWEST_BYTES_PER_SECOND) as u64);
        let call = Call::Raft { group: self.links.store.group, member: self.member, call };
        let answer = async {
            let answer = match self.links.peers.call(self.node()?, call, patience).await? {
                Answer::Raft(answer) => read(answer),
                _ => None,
            };
            answer.ok_or_else(|| io::Error::other("the pod does not have that member"))
        };
        answer.await.map_err(|error: io::Error| Unreachable::new(&error).into())
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let answer = self.call(RaftCall::append(request), RaftAnswer::into_appended);
        #[cfg(test)]
        let answer = crate::simulation::hooks::unless_forged(answer, Ok(AppendEntriesResponse::Success));
        answer.await
    }

    async fn vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::vote(rpc, false), RaftAnswer::into_voted).await
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::vote(rpc, true), RaftAnswer::into_voted).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::transfer(&request), |_| Some(Ok(()))).await
    }

    /// Sends the log's latest snapshot, which is at least as new as the one that Raft names, with its bodies.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        _: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Links { peers, store, progress } = &self.links;
        let send = async {
            let channel =
                peers.dial(self.node()?, Service::Snapshot { group: store.group, member: self.member }).await?;
            transfer::send(channel, vote, store, progress).await
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = send => Ok(SnapshotResponse::new(vote.map_err(|error: io::Error| Unreachable::new(&error))?)),
        }
    }
}
