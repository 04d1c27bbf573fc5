use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::EntryIndex;

use crate::Entry;
use crate::format::{Carried, ImportId, LiveSet, Record};

/// Numbers the calls that change the log, in order.
pub type Ticket = u64;

/// One group's changes that are not yet in the index. Readers see them on top of it.
#[derive(Default)]
pub struct Unsynced {
    entries: VecDeque<(Ticket, Entry)>,
    truncations: VecDeque<(Ticket, u64)>,
    vote: Option<(Ticket, Bytes)>,
    purged: Option<(Ticket, (EntryIndex, Bytes))>,
    snapshot: Option<(Ticket, Snapshot)>,
    imported: VecDeque<(Ticket, Carried)>,
    finished_import: Option<(Ticket, ImportId)>,
    /// The group is being removed, so what the index has of it no longer counts.
    removal: Option<Ticket>,
}

pub struct Snapshot {
    pub lineage: u64,
    pub live: Arc<LiveSet>,
    pub data: Bytes,
}

impl Unsynced {
    pub fn add(&mut self, ticket: Ticket, record: &Record) {
        match record {
            Record::Entry { entry, .. } => self.entries.push_back((ticket, entry.clone())),
            Record::Vote { vote, .. } => self.vote = Some((ticket, vote.clone())),
            Record::Truncate { from, .. } => {
                self.entries.truncate(self.entries.partition_point(|(_, entry)| entry.index.0 < *from));
                self.truncations.push_back((ticket, *from));
            }
            Record::Purge { through, log_id, .. } => self.purged = Some((ticket, (*through, log_id.clone()))),
            Record::Snapshot { lineage, live, data, import, .. } => {
                self.finished_import = import.map(|id| (ticket, id)).or(self.finished_import);
                self.snapshot = Some((ticket, Snapshot { lineage: *lineage, live: live.clone(), data: data.clone() }));
            }
            Record::Carried { carried, .. } => self.imported.push_back((ticket, carried.clone())),
            Record::Release { .. } | Record::Summary { .. } | Record::Adopt { .. } => {}
        }
    }

    /// An import that is under way is not yet a part of the group, so it goes on.
    pub fn remove_group(&mut self, ticket: Ticket) {
        *self = Self { removal: Some(ticket), imported: std::mem::take(&mut self.imported), ..Self::default() };
    }

    pub fn removes_group(&self) -> bool {
        self.removal.is_some()
    }

    /// Whether the group will exist, even if the index does not have it.
    pub fn makes_group(&self) -> bool {
        let has_metadata = self.vote.is_some() || self.purged.is_some() || self.snapshot.is_some();
        has_metadata || !self.entries.is_empty() || !self.truncations.is_empty()
    }

    /// Forgets the changes up to `synced`, which the index now has.
    pub fn forget_synced(&mut self, synced: Ticket) {
        self.entries.drain(..self.entries.partition_point(|(ticket, _)| *ticket <= synced));
        self.truncations.retain(|(ticket, _)| *ticket > synced);
        self.vote.take_if(|(ticket, _)| *ticket <= synced);
        self.purged.take_if(|(ticket, _)| *ticket <= synced);
        self.snapshot.take_if(|(ticket, _)| *ticket <= synced);
        self.imported.retain(|(ticket, _)| *ticket > synced);
        self.finished_import.take_if(|(ticket, _)| *ticket <= synced);
        self.removal.take_if(|ticket| *ticket <= synced);
    }

    pub fn finished_import(&self) -> Option<ImportId> {
        self.finished_import.map(|(_, id)| id)
    }

    pub fn imported(&self, import: ImportId, index: EntryIndex) -> Option<&Carried> {
        let mut imported = self.imported.iter().map(|(_, carried)| carried);
        imported.find(|carried| carried.import == Some(import) && carried.entries.contains(&index.0))
    }

    pub fn entry(&self, index: EntryIndex) -> Option<&Entry> {
        let position = self.entries.binary_search_by_key(&index, |(_, entry)| entry.index).ok()?;
        Some(&self.entries[position].1)
    }

    pub fn last(&self) -> Option<u64> {
        self.entries.back().map(|(_, entry)| entry.index.0)
    }

    /// The index's entries from here on are about to be truncated.
    pub fn truncated_from(&self) -> u64 {
        self.truncations.iter().map(|(_, from)| *from).min().unwrap_or(u64::MAX)
    }

    pub fn vote(&self) -> Option<&Bytes> {
        self.vote.as_ref().map(|(_, vote)| vote)
    }

    pub fn purged(&self) -> Option<&(EntryIndex, Bytes)> {
        self.purged.as_ref().map(|(_, purged)| purged)
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref().map(|(_, snapshot)| snapshot)
    }
}
