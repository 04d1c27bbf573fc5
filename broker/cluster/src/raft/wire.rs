//! Raft's calls between pods, in forms of our own, so that a change in openraft's types changes nothing on the wire.

use std::io;

use bytes::Bytes;
use moorline_model::{Bodies, EntryIndex};
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse};
use serde::{Deserialize, Serialize};

use super::format::{self, Ballot, Id};
use super::{Member, Types};

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftCall {
    Append { vote: Ballot, previous: Option<Id>, committed: Option<Id>, entries: Vec<(EntryIndex, Bytes, Vec<Bodies>)> },
    Vote { vote: Ballot, last: Option<Id>, trial: bool, transfer: bool },
    Transfer { vote: Ballot, to: u64, last: Option<Id> },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftAnswer {
    Appended,
    AppendedThrough(Option<Id>),
    Conflict,
    HigherVote(Ballot),
    Voted { vote: Ballot, granted: bool, last: Option<Id> },
    Transferred,
}

impl RaftCall {
    pub(super) fn append(request: AppendEntriesRequest<Types>) -> Self {
        let entries = request.entries.into_iter().map(format::encode_entry);
        Self::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.as_ref().map(Id::from),
            committed: request.leader_commit.as_ref().map(Id::from),
            entries: entries.map(|entry| (entry.index, entry.head, entry.batches)).collect(),
        }
    }

    pub(super) fn vote(request: VoteRequest<Types>, trial: bool) -> Self {
        let last = request.last_log_id.as_ref().map(Id::from);
        Self::Vote { vote: request.vote.into(), last, trial, transfer: request.leadership_transfer }
    }

    pub(super) fn transfer(request: &TransferLeaderRequest<Types>) -> Self {
        let last = request.last_log_id().map(Id::from);
        Self::Transfer { vote: (*request.from_leader()).into(), to: *request.to_node_id(), last }
    }

    pub(super) fn body_bytes(&self) -> usize {
        let Self::Append { entries, .. } = self else { return 0 };
        entries.iter().flat_map(|(_, _, batches)| batches).map(|batch| batch.data().len()).sum()
    }
}

impl RaftAnswer {
    pub(super) fn into_appended(self) -> Option<AppendEntriesResponse<Types>> {
        match self {
            Self::Appended => Some(AppendEntriesResponse::Success),
            Self::AppendedThrough(id) => Some(AppendEntriesResponse::PartialSuccess(id.map(Into::into))),
            Self::Conflict => Some(AppendEntriesResponse::Conflict),
            Self::HigherVote(vote) => Some(AppendEntriesResponse::HigherVote(vote.into())),
            Self::Voted { .. } | Self::Transferred => None,
        }
    }

    pub(super) fn into_voted(self) -> Option<VoteResponse<Types>> {
        let Self::Voted { vote, granted, last } = self else { return None };
        Some(VoteResponse { vote: vote.into(), vote_granted: granted, last_log_id: last.map(Into::into) })
    }
}

impl Member {
    pub async fn answer(&self, call: RaftCall) -> io::Result<RaftAnswer> {
        match call {
            RaftCall::Append { vote, previous, committed, entries } => {
                let decode =
                    |(index, head, batches)| format::decode_entry(moorline_log::Entry { index, head, batches });
                let request = AppendEntriesRequest {
                    vote: vote.into(),
                    prev_log_id: previous.map(Into::into),
                    entries: entries.into_iter().map(decode).collect::<io::Result<_>>()?,
                    leader_commit: committed.map(Into::into),
                };
                Ok(match self.raft.append_entries(request).await.map_err(io::Error::other)? {
                    AppendEntriesResponse::Success => RaftAnswer::Appended,
                    AppendEntriesResponse::PartialSuccess(id) => RaftAnswer::AppendedThrough(id.as_ref().map(Id::from)),
                    AppendEntriesResponse::Conflict => RaftAnswer::Conflict,
                    AppendEntriesResponse::HigherVote(vote) => RaftAnswer::HigherVote(vote.into()),
                })
            }
            RaftCall::Vote { vote, last, trial, transfer } => {
                let request =
                    VoteRequest { vote: vote.into(), last_log_id: last.map(Into::into), leadership_transfer: transfer };
                let response = if trial { self.raft.pre_vote(request).await } else { self.raft.vote(request).await };
                let VoteResponse { vote, vote_granted: granted, last_log_id } = response.map_err(io::Error::other)?;
                Ok(RaftAnswer::Voted { vote: vote.into(), granted, last: last_log_id.as_ref().map(Id::from) })
            }
            RaftCall::Transfer { vote, to, last } => {
                let request = TransferLeaderRequest::new(vote.into(), to, last.map(Into::into));
                let response = self.raft.handle_transfer_leader(request).await.map_err(io::Error::other)?;
                response.map(|()| RaftAnswer::Transferred).map_err(io::Error::other)
            }
        }
    }
}
