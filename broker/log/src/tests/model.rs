//! What the log promises, in plain maps, and a checker that sees the log only through its public API.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use moorline_model::{Bodies, EntryIndex, GroupId};

use super::rig::ranges;
use crate::{Entry, GroupLog, Import, LiveSet, Log, OnSynced};

pub const GROUPS: [GroupId; 3] = [GroupId(0), GroupId(7), GroupId(u32::MAX)];
/// The checker looks this far past the last entry for ones that should not exist.
const LOOK_BEYOND_ENTRIES: u64 = 8;

/// An entry's index and a body's ordinal.
pub type BodyId = (u64, u32);

#[derive(Clone, Debug)]
pub enum Operation {
    Append(Vec<Entry>),
    Vote(Bytes),
    TruncateAfter(Option<u64>),
    Purge(u64, Bytes),
    Snapshot(Bytes, BTreeSet<BodyId>),
    /// Adds to an import, which changes nothing yet.
    Stage(Vec<(EntryIndex, u32, Bodies)>),
    FinishImport(Imported),
    Remove,
}

/// Another member's snapshot.
#[derive(Clone, Debug)]
pub struct Imported {
    pub data: Bytes,
    pub through: u64,
    pub log_id: Bytes,
    /// The entries that its bodies came from.
    pub entries: Vec<Entry>,
    pub live: BTreeSet<BodyId>,
}

impl Operation {
    pub fn submit(self, log: &Log, group: GroupId, import: &mut Option<Import>, done: OnSynced) {
        match self {
            Self::Append(entries) => log.append(group, entries, done),
            Self::Vote(vote) => log.save_vote(group, vote, done),
            Self::TruncateAfter(keep) => log.truncate_after(group, keep.map(EntryIndex), done),
            Self::Purge(through, log_id) => log.purge(group, EntryIndex(through), log_id, done),
            Self::Snapshot(data, live) => log.save_snapshot(group, data, merged(&live), done),
            Self::Stage(parts) => import.get_or_insert_with(|| log.begin_import(group)).add(parts, done),
            Self::FinishImport(Imported { data, through, log_id, live, .. }) => {
                let import = import.take().unwrap_or_else(|| log.begin_import(group));
                import.finish(data, merged(&live), EntryIndex(through), log_id, done);
            }
            Self::Remove => log.remove_group(group, done),
        }
    }
}

#[derive(Clone, Default)]
pub struct Model(pub BTreeMap<GroupId, GroupModel>);

#[derive(Clone, Default)]
pub struct GroupModel {
    vote: Option<Bytes>,
    pub purged: Option<(u64, Bytes)>,
    /// Every entry that was not truncated, the purged ones too.
    entries: BTreeMap<u64, Entry>,
    snapshot: Option<Bytes>,
    pub live: BTreeSet<BodyId>,
}

pub fn bodies(entry: &Entry) -> impl Iterator<Item = (BodyId, &[u8])> {
    (0..).map(|ordinal| (entry.index.0, ordinal)).zip(entry.batches.iter().flat_map(|batch| batch.iter()))
}

impl GroupModel {
    fn apply(&mut self, operation: Operation) {
        let first_unpurged = self.first_unpurged();
        match operation {
            Operation::Append(entries) => self.entries.extend(entries.into_iter().map(|entry| (entry.index.0, entry))),
            Operation::Vote(vote) => self.vote = Some(vote),
            Operation::TruncateAfter(keep) => {
                self.entries.retain(|&index, _| index < first_unpurged || Some(index) <= keep);
            }
            Operation::Purge(through, log_id) => self.purged = Some((through, log_id)),
            Operation::Snapshot(data, live) => (self.snapshot, self.live) = (Some(data), live),
            Operation::FinishImport(Imported { data, through, log_id, entries, live }) => {
                self.entries.retain(|&index, _| index > through);
                self.entries.extend(entries.into_iter().map(|entry| (entry.index.0, entry)));
                (self.snapshot, self.live, self.purged) = (Some(data), live, Some((through, log_id)));
            }
            Operation::Stage(_) | Operation::Remove => unreachable!("these make no group"),
        }
    }

    pub fn first_unpurged(&self) -> u64 {
        self.purged.as_ref().map_or(0, |(through, _)| through + 1)
    }

    pub fn next_index(&self) -> u64 {
        self.last().map_or(self.first_unpurged(), |last| last + 1)
    }

    pub fn unpurged_bodies(&self) -> impl Iterator<Item = BodyId> {
        self.entries.range(self.first_unpurged()..).flat_map(|(_, entry)| bodies(entry)).map(|(id, _)| id)
    }

    fn last(&self) -> Option<u64> {
        self.entries.range(self.first_unpurged()..).next_back().map(|(&index, _)| index)
    }

    fn check(&self, log: &Log, group: GroupId) -> Result<(), String> {
        let purged = self.purged.clone().map(|(through, log_id)| (EntryIndex(through), log_id));
        let expected = GroupLog { vote: self.vote.clone(), purged, last: self.last().map(EntryIndex) };
        same("state", log.group(group), expected)?;
        let snapshot = self.snapshot.clone().map(|data| (data, merged(&self.live).into()));
        same("snapshot", log.snapshot_with_live(group).map_err(|error| error.to_string())?, snapshot)?;

        for index in 0..self.next_index() + LOOK_BEYOND_ENTRIES {
            let (entry, unpurged) = (self.entries.get(&index), index >= self.first_unpurged());
            let found = log.entry(group, EntryIndex(index)).map_err(|error| error.to_string())?;
            same("entry", found.as_ref(), entry.filter(|_| unpurged))?;

            let appended: Vec<_> = entry.into_iter().flat_map(bodies).map(|(_, body)| body).collect();
            for ordinal in 0..=appended.len() as u32 {
                let batch = log.bodies(group, EntryIndex(index), ordinal).map_err(|error| error.to_string())?;
                let found = batch.as_ref().map(|(first, batch)| batch.get(ordinal - first));
                // A body that need not be kept may be gone, but may not be another body.
                if unpurged || self.live.contains(&(index, ordinal)) || found.is_some() {
                    let expected = appended.get(ordinal as usize).copied();
                    same("body", ((index, ordinal), found), ((index, ordinal), expected))?;
                }
            }
        }
        Ok(())
    }
}

impl Model {
    pub fn apply(&mut self, group: GroupId, operation: Operation) {
        match operation {
            Operation::Stage(_) => {}
            Operation::Remove => _ = self.0.remove(&group),
            operation => self.0.entry(group).or_default().apply(operation),
        }
    }

    pub fn check(&self, log: &Log) -> Result<(), String> {
        same("groups", log.groups(), self.0.keys().copied().collect())?;
        let absent = GroupModel::default();
        GROUPS.into_iter().try_for_each(|group| {
            self.0.get(&group).unwrap_or(&absent).check(log, group).map_err(|fault| format!("{group}: {fault}"))
        })
    }
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, found: T, expected: T) -> Result<(), String> {
    if found == expected { Ok(()) } else { Err(format!("{what} is {found:?}, not {expected:?}")) }
}

fn merged(live: &BTreeSet<BodyId>) -> LiveSet {
    ranges(live.iter().map(|&(entry, ordinal)| (entry, ordinal..ordinal + 1)))
}
