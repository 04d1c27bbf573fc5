//! What `modified` outcomes have added to messages.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use moorline_amqp::Value;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Seq;
use crate::limits::{MESSAGE_ANNOTATION_BYTES, MESSAGE_OVERHEAD_BYTES, QUEUE_ANNOTATION_BYTES};
use crate::merger::Merger;
use crate::ranges::narrow;

/// An encoded map for each message that has any.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Annotations {
    maps: BTreeMap<Seq, Bytes>,
    bytes: usize,
}

impl Annotations {
    /// Merges the encoded map `added` into each message's annotations. A message is left unchanged if that would exceed
    /// a bound.
    pub fn merge(&mut self, mut messages: Range<Seq>, added: &Bytes, merger: &mut Merger) {
        while let Some(seq) = messages.next() {
            let before = self.maps.get(&seq);
            let Some(merged) = merger.merge(before, added) else { return };
            let total = self.bytes - before.map_or(0, weight) + weight(&merged);
            if merged.len() <= MESSAGE_ANNOTATION_BYTES && total <= QUEUE_ANNOTATION_BYTES {
                self.maps.insert(seq, merged);
                self.bytes = total;
            } else if before.is_none() {
                // Nor will it fit any other message that has none.
                messages.start = self.within(messages.clone()).next().map_or(messages.end, |(seq, _)| seq);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn within(&self, messages: Range<Seq>) -> impl Iterator<Item = (Seq, &Bytes)> {
        self.maps.range(messages).map(|(&seq, map)| (seq, map))
    }

    /// Shortens `messages` to one that has annotations, or to several that have none.
    pub fn narrow(&self, messages: &mut Range<Seq>) -> Option<&Bytes> {
        let first = self.within(messages.clone()).next().map(|(seq, map)| (seq..seq + 1, map));
        narrow(messages, first)
    }

    pub fn remove(&mut self, messages: Range<Seq>) {
        self.bytes -= self.maps.extract_if(messages, |_, _| true).map(|(_, map)| weight(&map)).sum::<usize>();
    }
}

/// The time that an encoded map asks its message to be delivered at.
pub(super) fn delivery_time(map: &[u8]) -> Option<u64> {
    Value::split(map)?.0.as_map()?.get("x-opt-delivery-time")?.as_i64()?.try_into().ok()
}

fn weight(map: &Bytes) -> usize {
    map.len() + MESSAGE_OVERHEAD_BYTES as usize
}

impl Serialize for Annotations {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.maps.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let maps = BTreeMap::deserialize(deserializer)?;
        Ok(Self { bytes: maps.values().map(weight).sum(), maps })
    }
}
