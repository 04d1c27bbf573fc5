//! How Raft's values are stored: the cluster version in one byte, then MessagePack.
//!
//! The forms are our own, so that a change in openraft's types changes nothing on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use moorline_model::{ClusterVersion, EntryIndex};
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{BasicNode, EntryPayload, LogId, Membership, SnapshotMeta, StoredMembership, Vote};
use serde::{Deserialize, Serialize};

use super::{Payload, Types};

/// Raft's own values have not changed. The commands and the state inside them have versions of their own.
const RAFT_VERSION: ClusterVersion = ClusterVersion::FIRST;

/// Writes field names, so that a later version can add fields.
pub fn encode(version: ClusterVersion, value: &impl Serialize) -> Bytes {
    let mut bytes = vec![version.0];
    rmp_serde::encode::write_named(&mut bytes, value).expect("stored types are plain data");
    bytes.into()
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> io::Result<T> {
    version_of(bytes)?;
    rmp_serde::from_slice(&bytes[1..]).map_err(|error| {
        io::Error::other(format!("the log holds a record that this version cannot read ({error}); run a newer one"))
    })
}

/// The cluster version that an encoded value was written for, if this build can run that.
pub(super) fn version_of(bytes: &[u8]) -> io::Result<ClusterVersion> {
    let (version, newest) = (ClusterVersion(bytes.first().copied().unwrap_or(0)), ClusterVersion::NEWEST);
    (ClusterVersion::FIRST..=newest).contains(&version).then_some(version).ok_or_else(|| {
        io::Error::other(format!(
            "a record is of cluster version {version}, and this broker runs versions up to {newest}; run a newer one"
        ))
    })
}

/// Term, leader and index.
#[derive(Serialize, Deserialize)]
pub struct Id(u64, u64, u64);

impl From<&LogIdOf<Types>> for Id {
    fn from(id: &LogIdOf<Types>) -> Self {
        Self(id.leader_id.term, id.leader_id.node_id, id.index)
    }
}

impl From<Id> for LogIdOf<Types> {
    fn from(Id(term, node_id, index): Id) -> Self {
        LogId::new(LeaderId { term, node_id }, index)
    }
}

/// Term, candidate, and whether a majority has granted it.
#[derive(Serialize, Deserialize)]
pub struct Ballot(u64, u64, bool);

impl From<VoteOf<Types>> for Ballot {
    fn from(vote: VoteOf<Types>) -> Self {
        Self(vote.leader_id.term, vote.leader_id.node_id, vote.committed)
    }
}

impl From<Ballot> for VoteOf<Types> {
    fn from(Ballot(term, node_id, committed): Ballot) -> Self {
        Vote { leader_id: LeaderId { term, node_id }, committed }
    }
}

#[derive(Serialize, Deserialize)]
struct Members {
    /// Two sets while the membership changes.
    voters: Vec<BTreeSet<u64>>,
    /// Each voter and learner. Nothing reads the names: the topology says which pod a member is on.
    names: BTreeMap<u64, String>,
}

impl From<&Membership<u64, BasicNode>> for Members {
    fn from(membership: &Membership<u64, BasicNode>) -> Self {
        let names = membership.nodes().map(|(&id, node)| (id, node.addr.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), names }
    }
}

impl Members {
    fn into_membership(self) -> io::Result<Membership<u64, BasicNode>> {
        if self.voters.is_empty() {
            return Ok(Membership::default());
        }
        let nodes: BTreeMap<_, _> = self.names.into_iter().map(|(id, addr)| (id, BasicNode { addr })).collect();
        Membership::new(self.voters, nodes).map_err(io::Error::other)
    }
}

#[derive(Serialize, Deserialize)]
enum Content {
    Blank,
    Members(Members),
    Commands(Bytes),
}

pub(super) fn encode_entry(entry: EntryOf<Types>) -> moorline_log::Entry {
    let (content, batches) = match entry.payload {
        EntryPayload::Blank => (Content::Blank, Vec::new()),
        EntryPayload::Membership(membership) => (Content::Members((&membership).into()), Vec::new()),
        EntryPayload::Normal(payload) => (Content::Commands(payload.commands), payload.batches),
    };
    let head = encode(RAFT_VERSION, &(Id::from(&entry.log_id), content));
    moorline_log::Entry { index: EntryIndex(entry.log_id.index), head, batches }
}

pub(super) fn decode_entry(entry: moorline_log::Entry) -> io::Result<EntryOf<Types>> {
    let (id, content): (Id, Content) = decode(&entry.head)?;
    let payload = match content {
        Content::Blank => EntryPayload::Blank,
        Content::Members(members) => EntryPayload::Membership(members.into_membership()?),
        Content::Commands(commands) => EntryPayload::Normal(Payload { commands, batches: entry.batches }),
    };
    Ok(openraft::Entry { log_id: id.into(), payload })
}

pub(super) fn encode_log_id(id: &LogIdOf<Types>) -> Bytes {
    encode(RAFT_VERSION, &Id::from(id))
}

pub(super) fn decode_log_id(bytes: &[u8]) -> io::Result<LogIdOf<Types>> {
    decode::<Id>(bytes).map(Into::into)
}

pub(super) fn encode_vote(vote: &VoteOf<Types>) -> Bytes {
    encode(RAFT_VERSION, &Ballot::from(*vote))
}

pub(super) fn decode_vote(bytes: &[u8]) -> io::Result<VoteOf<Types>> {
    decode::<Ballot>(bytes).map(Into::into)
}

/// MessagePack's marker, and a length of 0.
const EMPTY_BINARY_BYTES: usize = 2;

#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    applied: Option<Id>,
    members_since: Option<Id>,
    members: Members,
    state: S,
}

/// It reuses the state's memory, since that may be a good part of the memory limit.
pub(super) fn encode_snapshot(meta: &SnapshotMetaOf<Types>, state: Bytes) -> Bytes {
    let snapshot = Snapshot {
        applied: meta.last_log_id.as_ref().map(Id::from),
        members_since: meta.last_membership.log_id().as_ref().map(Id::from),
        members: meta.last_membership.membership().into(),
        state: Bytes::new(),
    };
    // The state is the last field, so the real one can take the place of the empty one.
    let mut head = Vec::from(encode(RAFT_VERSION, &snapshot));
    head.truncate(head.len() - EMPTY_BINARY_BYTES);
    let length = state.len().try_into().expect("a state is under 4 GiB");
    rmp::encode::write_bin_len(&mut head, length).expect("a vector takes any bytes");
    let mut bytes = Vec::from(state);
    bytes.reserve_exact(head.len());
    bytes.splice(..0, head);
    bytes.into()
}

/// The state is a part of `bytes` and no copy, since it may take a good part of the memory limit.
pub(super) fn decode_snapshot(bytes: &Bytes) -> io::Result<(SnapshotMetaOf<Types>, Bytes)> {
    let Snapshot { applied, members_since, members, state } = decode(bytes)?;
    let state = bytes.slice_ref(state);
    let last_membership = StoredMembership::new(members_since.map(Into::into), members.into_membership()?);
    Ok((SnapshotMeta { last_log_id: applied.map(Into::into), last_membership }, state))
}
