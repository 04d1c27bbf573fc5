//! How a snapshot stores a [`SeqSet`]: as a list of ranges or, since version 2, as a map with ranges and bitmaps.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::ClusterVersion;
use rangemap::RangeSet;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::SeqSet;
use super::bitmap::{BITMAP_BYTES, BLOCK, Bitmap};
use crate::command::Seq;

#[derive(Default)]
pub(crate) struct StoredSet {
    pub set: SeqSet,
    version: ClusterVersion,
}

#[derive(Serialize, Deserialize)]
struct WithBitmaps {
    ranges: RangeSet<Seq>,
    /// Each with the start of its block.
    bitmaps: Vec<(Seq, Bytes)>,
}

/// For `serde(with)`, on a set that version 1 does not have.
pub(crate) mod newest_form {
    use super::{ClusterVersion, Deserialize, Deserializer, SeqSet, Serialize, Serializer, StoredSet};

    pub fn serialize<S: Serializer>(set: &SeqSet, serializer: S) -> Result<S::Ok, S::Error> {
        StoredSet::new(set, ClusterVersion::NEWEST).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SeqSet, D::Error> {
        StoredSet::deserialize(deserializer).map(|stored| stored.set)
    }
}

impl StoredSet {
    pub fn new(set: &SeqSet, version: ClusterVersion) -> Self {
        Self { set: set.clone(), version }
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
    }
}

impl Serialize for StoredSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(members) = self.set.0.as_ref().filter(|_| self.set.has_bitmaps() && !self.version.is_first()) {
            let bitmaps = members.bitmaps.iter().map(|(&start, bitmap)| (start, bitmap.to_bytes().into())).collect();
            return WithBitmaps { ranges: members.ranges.clone(), bitmaps }.serialize(serializer);
        }
        let mut list = serializer.serialize_seq(Some(self.set.iter().count()))?;
        self.set.iter().try_for_each(|range| list.serialize_element(&(range.start, range.end)))?;
        list.end()
    }
}

impl<'de> Deserialize<'de> for StoredSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherForm).map(|set| Self { set, ..Self::default() })
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = SeqSet;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ranges of messages, with or without bitmaps of {BITMAP_BYTES} bytes")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<SeqSet, A::Error> {
        let mut set = SeqSet::default();
        while let Some((start, end)) = list.next_element()? {
            set.insert(start..end);
        }
        Ok(set)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<SeqSet, A::Error> {
        let WithBitmaps { ranges, bitmaps } = WithBitmaps::deserialize(MapAccessDeserializer::new(map))?;
        let mut set: SeqSet = ranges.into_iter().collect();
        for (start, bytes) in bitmaps {
            let bitmap = Bitmap::from_bytes(&bytes).filter(|_| start.is_multiple_of(BLOCK));
            let bitmap = bitmap.ok_or_else(|| A::Error::invalid_length(bytes.len(), &self))?;
            let members = set.0.get_or_insert_default();
            members.count += bitmap.ones();
            members.bitmaps.insert(start, Arc::new(bitmap));
        }
        Ok(set)
    }
}
