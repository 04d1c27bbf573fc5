use std::collections::VecDeque;

use bytes::Bytes;
use moorline_model::EntryIndex;

use crate::Entry;
use crate::format::Record;

/// Numbers the calls that change the log, in order.
pub type Ticket = u64;

/// One group's changes that are not yet in the index. Readers see them on top of it.
#[derive(Default)]
pub struct Unsynced {
    entries: VecDeque<(Ticket, Entry)>,
    truncations: VecDeque<(Ticket, u64)>,
    vote: Option<(Ticket, Bytes)>,
    purged: Option<(Ticket, (EntryIndex, Bytes))>,
    /// The lineage and the data.
    snapshot: Option<(Ticket, (u64, Bytes))>,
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
            Record::Snapshot { lineage, data, .. } => self.snapshot = Some((ticket, (*lineage, data.clone()))),
            Record::Carried { .. } | Record::Release { .. } | Record::Summary { .. } => {}
        }
    }

    /// Forgets the changes up to `synced`, which the index now has.
    pub fn retire(&mut self, synced: Ticket) {
        self.entries.drain(..self.entries.partition_point(|(ticket, _)| *ticket <= synced));
        self.truncations.retain(|(ticket, _)| *ticket > synced);
        self.vote.take_if(|(ticket, _)| *ticket <= synced);
        self.purged.take_if(|(ticket, _)| *ticket <= synced);
        self.snapshot.take_if(|(ticket, _)| *ticket <= synced);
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

    pub fn snapshot(&self) -> Option<&(u64, Bytes)> {
        self.snapshot.as_ref().map(|(_, snapshot)| snapshot)
    }
}
