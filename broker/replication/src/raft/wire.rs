//! Raft's calls between pods, in forms of our own, so that a change in openraft's types changes nothing on the wire.

use std::io;

use bytes::Bytes;
use moorline_model::{Bodies, EntryIndex, GroupId};
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest, VoteResponse};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::format::{self, Ballot, Id};
use super::{Member, Types};

#[derive(Serialize, Deserialize)]
pub enum RaftCall {
    Append {
        vote: Ballot,
        previous: Option<Id>,
        committed: Option<Id>,
        entries: Vec<(EntryIndex, Bytes, Vec<Bodies>)>,
    },
    Vote {
        vote: Ballot,
        last: Option<Id>,
        /// It is a pre-vote.
        trial: bool,
        /// A leader has asked the candidate to take over.
        transfer: bool,
        /// Which leader. Version 1 does not say.
        #[serde(default)]
        transfer_from: Option<Ballot>,
    },
    Transfer {
        vote: Ballot,
        to: u64,
        last: Option<Id>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum RaftAnswer {
    Appended,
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
        let transfer_from = request.leadership_transfer_from.map(Ballot::from);
        Self::Vote { vote: request.vote.into(), last, trial, transfer: transfer_from.is_some(), transfer_from }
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
    pub(super) fn into_voted(self) -> Option<VoteResponse<Types>> {
        let Self::Voted { vote, granted, last } = self else { return None };
        Some(VoteResponse { vote: vote.into(), vote_granted: granted, last_log_id: last.map(Into::into) })
    }
}

impl Member {
    pub async fn answer(&self, call: RaftCall) -> io::Result<RaftAnswer> {
        let body_bytes = call.body_bytes() as u64;
        match call {
            RaftCall::Append { vote, previous, committed, entries } => {
                let previous = previous.map(LogIdOf::<Types>::from);
                let decode =
                    |(index, head, batches)| format::decode_entry(moorline_log::Entry { index, head, batches });
                let request = AppendEntriesRequest::<Types> {
                    vote: vote.into(),
                    prev_log_id: previous,
                    entries: entries.into_iter().map(decode).collect::<io::Result<_>>()?,
                    leader_commit: committed.map(Into::into),
                };
                let indexes = request.entries.iter().map(|entry| entry.log_id.index);
                if let Some((_, missing)) = indexes.zip(previous.next_index()..).find(|(index, due)| index != due) {
                    return Err(io::Error::other(format!("the leader's entries have a hole at {missing}")));
                }
                if let Some(last) = request.entries.last().map(|entry| entry.log_id)
                    && !self.progress.room.admit_entries(
                        &self.store.log.status(),
                        body_bytes,
                        Some(last) <= request.leader_commit,
                    )
                {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                Ok(match self.raft.append_entries(request).await.map_err(io::Error::other)? {
                    Ok(_) => RaftAnswer::Appended,
                    Err(AppendError::Conflict { .. }) => RaftAnswer::Conflict,
                    Err(AppendError::HigherVote(vote)) => RaftAnswer::HigherVote(vote.into()),
                })
            }
            RaftCall::Vote { vote, last, trial, transfer, transfer_from } => {
                let vote = VoteOf::<Types>::from(vote);
                // A leader that is not named can only be of the term before the candidate's.
                let unnamed = || {
                    let own = self.look(|metrics| metrics.vote);
                    (transfer && own.leader_id.term + 1 == vote.leader_id.term).then_some(own)
                };
                let leadership_transfer_from = transfer_from.map(Into::into).or_else(unnamed);
                let request = VoteRequest { vote, last_log_id: last.map(Into::into), leadership_transfer_from };
                let response = if trial { self.raft.pre_vote(request).await } else { self.raft.vote(request).await };
                let VoteResponse { vote, vote_granted, last_log_id } = response.map_err(io::Error::other)?;
                // The pause is looked at last, since the request may have waited for the sync that began it.
                let granted = vote_granted && !(trial && self.store.election_pause.lasts_at(Instant::now()));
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

/// A call, with the member that it is for.
#[derive(Serialize, Deserialize)]
pub struct MemberCall {
    pub group: GroupId,
    pub member: u64,
    pub call: RaftCall,
}
