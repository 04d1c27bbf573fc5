//! The manifest: which segments exist, and each group's state when the active segment began.

use std::collections::BTreeMap;

use bytes::Bytes;
use moorline_model::{ClusterVersion, EntryIndex, GroupId};

use super::codec::{Decoder, Encode};
use super::{Place, SegmentId};

const MAGIC: &[u8; 8] = b"MOORLINE";

#[derive(Debug, PartialEq, Eq)]
pub struct Manifest {
    /// The cluster version that a broker needs to read the folder.
    pub version: ClusterVersion,
    pub node_id: u64,
    pub active: SegmentId,
    pub active_salt: u64,
    pub sealed: BTreeMap<SegmentId, Sealed>,
    pub groups: BTreeMap<GroupId, GroupMetadata>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sealed {
    pub salt: u64,
    /// The segment's last record.
    pub summary: Place,
    /// For a group, the index from which the summary's entries were truncated later.
    /// Keeping this here lets the segment with the truncation record go first.
    pub truncated: BTreeMap<GroupId, u64>,
}

/// A group's vote, last purge and snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupMetadata {
    pub vote: Option<Bytes>,
    pub purged: Option<(EntryIndex, Bytes)>,
    pub snapshot: Option<Place>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    Newer(u32),
}

impl Manifest {
    /// Forgets a group. Its entries count as truncated, so that a later group with the same id does not inherit them.
    pub fn remove_group(&mut self, group: GroupId) {
        self.groups.remove(&group);
        for sealed in self.sealed.values_mut() {
            sealed.truncated.insert(group, 0);
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = [&MAGIC[..], &u32::from(self.version.0).to_le_bytes()].concat();
        out.fixed(self.node_id);
        out.number(self.active);
        out.fixed(self.active_salt);
        out.count(self.sealed.len());
        for sealed in self.sealed.values() {
            out.place(sealed.summary);
            out.fixed(sealed.salt);
            out.count(sealed.truncated.len());
            for (group, &from) in &sealed.truncated {
                out.number(group.0);
                out.number(from);
            }
        }
        out.count(self.groups.len());
        for (group, metadata) in &self.groups {
            out.number(group.0);
            out.optional(metadata.vote.as_deref(), Encode::blob);
            out.optional(metadata.purged.as_ref(), |out, (through, log_id)| {
                out.number(through.0);
                out.blob(log_id);
            });
            out.optional(metadata.snapshot, Encode::place);
        }
        out.extend(crc32fast::hash(&out).to_le_bytes());
        out
    }

    /// The magic, the version and the closing checksum are the same in every version, so damage is never taken for one.
    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (content, checksum) = bytes.split_last_chunk().ok_or(Unreadable::Damaged)?;
        let intact = crc32fast::hash(content) == u32::from_le_bytes(*checksum);
        let mut input = Decoder(content.strip_prefix(MAGIC).filter(|_| intact).ok_or(Unreadable::Damaged)?);
        match input.fixed_small() {
            None | Some(0) => Err(Unreadable::Damaged),
            Some(version) if version > ClusterVersion::NEWEST.0.into() => Err(Unreadable::Newer(version)),
            Some(version) => Self::decode_fields(ClusterVersion(version as u8), input).ok_or(Unreadable::Damaged),
        }
    }

    fn decode_fields(version: ClusterVersion, mut input: Decoder) -> Option<Self> {
        let (node_id, active, active_salt) = (input.fixed()?, input.small()?, input.fixed()?);
        let sealed = input.list(|input| {
            let (summary, salt) = (input.place()?, input.fixed()?);
            let truncated = input.list(|input| Some((input.group()?, input.number()?)))?;
            let sound = summary.segment < active && summary.end() <= u32::MAX.into();
            sound.then_some((summary.segment, Sealed { salt, summary, truncated }))
        })?;
        let groups = input.list(|input| {
            let (group, vote) = (input.group()?, input.optional(Decoder::owned_blob)?);
            let purged = input.optional(|input| Some((EntryIndex(input.number()?), input.owned_blob()?)))?;
            Some((group, GroupMetadata { vote, purged, snapshot: input.optional(Decoder::place)? }))
        })?;
        input.finish(Self { version, node_id, active, active_salt, sealed, groups })
    }
}
