use moorline_model::{EntryIndex, GroupId};

use crate::format::{Holder, Place};

/// The synced bodies of an import whose snapshot is not yet synced. Nothing on disk records that they are needed.
pub struct Staged {
    pub group: GroupId,
    pub lineage: u64,
    /// The group keeps its own bodies of earlier entries.
    pub from: EntryIndex,
    /// In the order of their entries.
    pub holders: Vec<Holder>,
    /// Where the snapshot ends, once it has been given.
    pub through: EntryIndex,
}

impl Staged {
    pub fn new(group: GroupId, lineage: u64, from: EntryIndex) -> Self {
        Self { group, lineage, from, holders: Vec::new(), through: EntryIndex(0) }
    }

    pub fn place(&self, index: EntryIndex) -> Option<Place> {
        let holder = self.holders.get(self.holders.partition_point(|holder| holder.entries.end <= index.0))?;
        holder.entries.contains(&index.0).then_some(holder.place)
    }
}
