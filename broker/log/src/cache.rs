use std::collections::VecDeque;

use moorline_model::{EntryIndex, GroupId};
use rustc_hash::FxHashMap;

use crate::format::{Place, Record};
use crate::limits::{CACHE_BATCH_OVERHEAD_BYTES, CACHE_RECORD_OVERHEAD_BYTES};

/// A FIFO cache of recently written and read records. A place is never written twice, so nothing here goes stale.
pub struct Cache {
    records: FxHashMap<Place, Record>,
    arrivals: VecDeque<Place>,
    bytes: usize,
    limit_bytes: usize,
}

fn cost_bytes(record: &Record) -> usize {
    record.weight_bytes() + CACHE_RECORD_OVERHEAD_BYTES + record.batches().count() * CACHE_BATCH_OVERHEAD_BYTES
}

impl Cache {
    pub fn new(limit_bytes: usize) -> Self {
        Self { records: FxHashMap::default(), arrivals: VecDeque::new(), bytes: 0, limit_bytes }
    }

    pub fn get(&self, place: Place) -> Option<&Record> {
        self.records.get(&place)
    }

    pub fn insert(&mut self, place: Place, record: Record) {
        let cost = cost_bytes(&record);
        if cost > self.limit_bytes || self.records.contains_key(&place) {
            return;
        }
        self.bytes += cost;
        while self.bytes > self.limit_bytes
            && let Some(oldest) = self.arrivals.pop_front()
        {
            self.bytes -= self.records.remove(&oldest).as_ref().map_or(0, cost_bytes);
        }
        self.records.insert(place, record);
        self.arrivals.push_back(place);
    }

    pub fn purge(&mut self, purged_group: GroupId, through: EntryIndex) {
        let purged = |_: &Place, record: &mut Record| match record {
            Record::Entry { group, entry } => *group == purged_group && entry.index <= through,
            Record::Carried { group, .. } => *group == purged_group,
            _ => false,
        };
        self.bytes -= self.records.extract_if(purged).map(|(_, record)| cost_bytes(&record)).sum::<usize>();
        self.arrivals.retain(|place| self.records.contains_key(place));
        self.arrivals.shrink_to_fit();
        self.records.shrink_to_fit();
    }
}
