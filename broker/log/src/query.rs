//! Answers reads: from the unsynced changes, from the cache, or from disk.

use std::sync::Arc;

use bytes::Bytes;
use moorline_model::{Bodies, EntryIndex, GroupId};

use crate::Entry;
use crate::error::Result;
use crate::format::{LiveSet, Place, Record};
use crate::index::Segment;
use crate::limits::{READ_AHEAD_RECORDS, READ_BYTES};
use crate::reader::Reader;
use crate::state::{Shared, State};
use crate::view::Source;

pub enum Lookup<T> {
    Known(Option<T>),
    OnDisk(Place),
}

impl<T> Lookup<T> {
    pub fn known(self) -> Option<T> {
        match self {
            Self::Known(answer) => answer,
            Self::OnDisk(_) => None,
        }
    }
}

pub trait Query {
    type Answer;

    fn look_up(&self, state: &State) -> Lookup<Self::Answer>;

    fn answer_from(&self, record: &Record) -> Option<Self::Answer>;

    /// The entry after which to read ahead.
    fn entry(&self) -> Option<(GroupId, EntryIndex)>;

    fn look_in_cache(&self, state: &State, place: Place) -> Lookup<Self::Answer> {
        state.cache.get(place).map_or(Lookup::OnDisk(place), |record| Lookup::Known(self.answer_from(record)))
    }
}

pub struct WholeEntry(pub GroupId, pub EntryIndex);

impl Query for WholeEntry {
    type Answer = Entry;

    fn entry(&self) -> Option<(GroupId, EntryIndex)> {
        Some((self.0, self.1))
    }

    fn look_up(&self, state: &State) -> Lookup<Entry> {
        match state.view(self.0).entry(self.1) {
            Some(Source::Durable(place)) => self.look_in_cache(state, place),
            Some(Source::Unsynced(entry)) => Lookup::Known(Some(entry.clone())),
            Some(Source::Imported(_)) | None => Lookup::Known(None),
        }
    }

    fn answer_from(&self, record: &Record) -> Option<Entry> {
        match record {
            Record::Entry { entry, .. } => Some(entry.clone()),
            _ => None,
        }
    }
}

/// The batch with one ordinal of an entry.
pub struct BatchWith(pub GroupId, pub EntryIndex, pub u32);

fn owned((first, bodies): (u32, &Bodies)) -> (u32, Bodies) {
    (first, bodies.clone())
}

impl Query for BatchWith {
    type Answer = (u32, Bodies);

    fn entry(&self) -> Option<(GroupId, EntryIndex)> {
        Some((self.0, self.1))
    }

    fn look_up(&self, state: &State) -> Lookup<Self::Answer> {
        match state.view(self.0).bodies(self.1) {
            Some(Source::Durable(place)) => self.look_in_cache(state, place),
            Some(Source::Unsynced(entry)) => Lookup::Known(entry.find(self.2).map(owned)),
            Some(Source::Imported(carried)) => Lookup::Known(carried.find(self.1, self.2).map(owned)),
            None => Lookup::Known(None),
        }
    }

    fn answer_from(&self, record: &Record) -> Option<Self::Answer> {
        record.find(self.1, self.2).map(owned)
    }
}

pub struct LatestSnapshot(pub GroupId);

impl Query for LatestSnapshot {
    type Answer = (Bytes, Arc<LiveSet>);

    fn entry(&self) -> Option<(GroupId, EntryIndex)> {
        None
    }

    fn look_up(&self, state: &State) -> Lookup<Self::Answer> {
        let view = state.view(self.0);
        match view.unsynced.and_then(|unsynced| unsynced.snapshot()) {
            Some(snapshot) => Lookup::Known(Some((snapshot.data.clone(), snapshot.live.clone()))),
            None => view.durable.and_then(|group| group.metadata.snapshot).map_or(Lookup::Known(None), Lookup::OnDisk),
        }
    }

    fn answer_from(&self, record: &Record) -> Option<Self::Answer> {
        match record {
            Record::Snapshot { data, live, .. } => Some((data.clone(), live.clone())),
            _ => None,
        }
    }
}

pub fn read<Q: Query>(shared: &Shared, query: &Q) -> Result<Option<Q::Answer>> {
    // The loop repeats only if the record was copied forward, and its segment deleted, during the read.
    loop {
        let state = shared.state.lock();
        let place = match query.look_up(&state) {
            Lookup::Known(answer) => return Ok(answer),
            Lookup::OnDisk(place) => place,
        };
        let segment = state.index.segment(place.segment).expect("a segment that is needed is not released");
        let places = with_following(&state, query.entry(), place);
        drop(state);

        if let Some(records) = shared.unless_released(segment.id, read_records(shared, segment, &places))? {
            let answer = query.answer_from(&records[0]);
            let mut state = shared.state.lock();
            for (place, record) in places.into_iter().zip(records) {
                if !matches!(record, Record::Snapshot { .. }) {
                    state.cache.insert(place, record);
                }
            }
            return Ok(answer);
        }
    }
}

/// `first`, and the records of the following entries that the same read can fetch.
fn with_following(state: &State, entry: Option<(GroupId, EntryIndex)>, first: Place) -> Vec<Place> {
    let following = entry.and_then(|(group, index)| state.index.groups.get(&group)?.entry_places(index.0));
    let reach = u64::from(first.offset) + READ_BYTES as u64;
    let near = |place: &Place| place.segment == first.segment && *place > first && place.end() <= reach;
    let following = following.into_iter().flatten().skip(1).take(READ_AHEAD_RECORDS).take_while(near);
    [first].into_iter().chain(following.take_while(|&place| state.cache.get(place).is_none())).collect()
}

fn read_records(shared: &Shared, segment: Segment, places: &[Place]) -> Result<Vec<Record>> {
    let mut reader = Reader::new(&shared.folder, segment)?;
    let end = places.last().map_or(0, Place::end);
    places.iter().map(|&place| reader.record(place, end)).collect()
}
