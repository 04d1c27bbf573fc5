//! Reads and writes Raft's stored values while no member runs, for a repair.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use moorline_model::EntryIndex;
use openraft::{BasicNode, EntryPayload, LogId, Membership, SnapshotMeta, StoredMembership, Vote};

use super::{Payload, Term, format};

pub enum Content {
    Blank,
    /// How many the group has from here on.
    Members(usize),
    Commands(Payload),
}

pub fn read_entry(entry: moorline_log::Entry) -> io::Result<Content> {
    Ok(match format::decode_entry(entry)?.payload {
        EntryPayload::Blank => Content::Blank,
        EntryPayload::Membership(members) => Content::Members(members.nodes().count()),
        EntryPayload::Normal(payload) => Content::Commands(payload),
    })
}

/// How many entries the snapshot covers, how many members the group had, and the machine's state.
pub fn read_snapshot(data: &Bytes) -> io::Result<(u64, usize, Bytes)> {
    let (meta, state) = format::decode_snapshot(data)?;
    Ok((meta.last_log_id.map_or(0, |id| id.index + 1), meta.last_membership.membership().nodes().count(), state))
}

/// What the log needs of a group that has one member, and nothing but a snapshot.
pub struct Beginning {
    pub vote: Bytes,
    pub log_id: Bytes,
    pub snapshot: Bytes,
}

pub fn begin_alone(member: u64, last: EntryIndex, state: Bytes) -> io::Result<Beginning> {
    let term = Term { term: 1, node_id: member };
    let (id, nodes) = (LogId::new(term, last.0), BTreeMap::from([(member, BasicNode::default())]));
    let members = Membership::new(vec![BTreeSet::from([member])], nodes).map_err(io::Error::other)?;
    let meta = SnapshotMeta { last_log_id: Some(id), last_membership: StoredMembership::new(Some(id), members) };
    Ok(Beginning {
        vote: format::encode_vote(&Vote { leader_id: term, committed: false }),
        log_id: format::encode_log_id(&id),
        snapshot: format::encode_snapshot(&meta, state),
    })
}
