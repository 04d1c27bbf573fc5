//! Which consumer each group key stays with. The leader decides, and the log carries its decisions to the next leader.
//!
//! A tie names its key by a hash. It only says who is preferred, so two keys with one hash merely share a consumer.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh64::xxh64;

use crate::command::PipelineId;
use crate::protocol::ConsumerId;

const TIE_BYTES: u64 = 32;

/// It is stored by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ties {
    /// Those among whom the keys are spread, sorted. There are none unless there are several.
    consumers: Vec<(PipelineId, ConsumerId)>,
    /// How many keys each of them has.
    counts: Vec<u64>,
    /// By a key's hash, its consumer's place in that list.
    #[serde(serialize_with = "sorted")]
    places: Arc<HashMap<u64, u32>>,
    /// No further key is tied. Those without a tie go by their hash.
    is_full: bool,
}

/// It is stored by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TieChange {
    /// Ends every tie.
    Spread(Vec<(PipelineId, ConsumerId)>),
    Tie(u64, u32),
    Untie(u64),
    Full,
}

/// Every replica then writes the same bytes.
fn sorted<S: Serializer>(places: &HashMap<u64, u32>, serializer: S) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(places).serialize(serializer)
}

impl Ties {
    /// It is stored, so it must never change.
    #[inline]
    pub fn hash(key: &[u8]) -> u64 {
        xxh64(key, 0)
    }

    pub fn consumers(&self) -> &[(PipelineId, ConsumerId)] {
        &self.consumers
    }

    pub fn count(&self) -> u64 {
        self.places.len() as u64
    }

    pub fn count_of(&self, place: usize) -> u64 {
        self.counts[place]
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn footprint_bytes(&self) -> u64 {
        self.count() * TIE_BYTES + size_of_val(&self.consumers[..]) as u64
    }

    #[inline]
    pub fn place_of(&self, hash: u64) -> Option<usize> {
        self.places.get(&hash).map(|&place| place as usize)
    }

    pub fn apply(&mut self, change: &TieChange) {
        let before = match *change {
            TieChange::Spread(ref consumers) => {
                return *self =
                    Self { consumers: consumers.clone(), counts: vec![0; consumers.len()], ..Self::default() };
            }
            TieChange::Full => return self.is_full = !self.consumers.is_empty(),
            TieChange::Tie(hash, place) => {
                let Some(count) = self.counts.get_mut(place as usize) else { return };
                *count += 1;
                Arc::make_mut(&mut self.places).insert(hash, place)
            }
            TieChange::Untie(hash) => Arc::make_mut(&mut self.places).remove(&hash),
        };
        before.into_iter().for_each(|place| self.counts[place as usize] -= 1);
    }
}
