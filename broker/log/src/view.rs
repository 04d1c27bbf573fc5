use std::collections::BTreeMap;

use bytes::Bytes;
use moorline_model::EntryIndex;

use crate::Entry;
use crate::format::{Carried, ImportId, Place};
use crate::index::{GroupIndex, Staged};
use crate::unsynced::Unsynced;

/// A group as its caller sees it: the index, with the unsynced changes on top.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub durable: Option<&'a GroupIndex>,
    pub unsynced: Option<&'a Unsynced>,
    pub imports: &'a BTreeMap<ImportId, Staged>,
}

pub enum Source<'a> {
    Unsynced(&'a Entry),
    Imported(&'a Carried),
    Durable(Place),
}

impl<'a> View<'a> {
    pub fn exists(self) -> bool {
        self.durable.is_some() || self.unsynced.is_some_and(Unsynced::makes_group)
    }

    pub fn vote(self) -> Option<&'a Bytes> {
        self.unsynced.and_then(Unsynced::vote).or_else(|| self.durable?.metadata.vote.as_ref())
    }

    pub fn purged(self) -> Option<&'a (EntryIndex, Bytes)> {
        self.unsynced.and_then(Unsynced::purged).or_else(|| self.durable?.metadata.purged.as_ref())
    }

    pub fn lineage(self) -> Option<u64> {
        self.unsynced.and_then(Unsynced::snapshot).map(|snapshot| snapshot.lineage).or_else(|| self.durable?.lineage())
    }

    pub fn first_unpurged(self) -> u64 {
        self.purged().map_or(0, |(through, _)| through.0.saturating_add(1))
    }

    pub fn last(self) -> Option<u64> {
        let last = self.unsynced.and_then(Unsynced::last).or_else(|| self.durable?.last_below(self.truncated_from()));
        last.filter(|&last| last >= self.first_unpurged())
    }

    pub fn entry(self, index: EntryIndex) -> Option<Source<'a>> {
        if index.0 < self.first_unpurged() { None } else { self.own_record(index) }
    }

    pub fn bodies(self, index: EntryIndex) -> Option<Source<'a>> {
        // An import that is finished, and not yet synced, hides what it replaces.
        if let Some((&id, staged)) = self.unsynced.and_then(|it| self.imports.get_key_value(&it.finished_import()?))
            && (staged.from..=staged.through).contains(&index)
        {
            let unsynced = || self.unsynced?.imported(id, index).map(Source::Imported);
            return staged.place(index).map(Source::Durable).or_else(unsynced);
        }
        let carried = self.durable.and_then(|durable| durable.carried_place(index.0));
        carried.map(Source::Durable).or_else(|| self.own_record(index))
    }

    fn own_record(self, index: EntryIndex) -> Option<Source<'a>> {
        match self.unsynced.and_then(|unsynced| unsynced.entry(index)) {
            Some(entry) => Some(Source::Unsynced(entry)),
            None if index.0 >= self.truncated_from() => None,
            None => self.durable?.entry_places(index.0)?.next().map(Source::Durable),
        }
    }

    fn truncated_from(self) -> u64 {
        self.unsynced.map_or(u64::MAX, Unsynced::truncated_from)
    }
}
