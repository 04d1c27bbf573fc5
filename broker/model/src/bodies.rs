use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::EntryIndex;

/// Encoded messages packed end to end, so that a batch moves, is checksummed and is freed as one piece.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bodies {
    data: Bytes,
    ends: Arc<[u32]>,
}

impl Bodies {
    /// Splits `data` by `sizes`. `None` if they do not add up to its length.
    pub fn from_sizes(data: Bytes, sizes: impl IntoIterator<Item = u32>) -> Option<Self> {
        let mut end = 0u32;
        let running_total = |size| {
            end = end.checked_add(size)?;
            Some(end)
        };
        let ends = sizes.into_iter().map(running_total).collect::<Option<_>>()?;
        (end as usize == data.len()).then_some(Self { data, ends })
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// All the messages, without separators.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The message at `position`, which must be below `len`.
    #[inline]
    pub fn get(&self, position: u32) -> &[u8] {
        &self.data[self.span(position)]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|position| self.get(position))
    }

    pub fn sizes(&self) -> impl ExactSizeIterator<Item = u32> {
        (0..self.len()).map(|position| self.span(position).len() as u32)
    }

    /// A copy of some of the messages, which does not keep the rest in memory.
    pub fn copy_of(&self, positions: Range<u32>) -> Self {
        positions.map(|position| self.get(position)).collect()
    }

    #[inline]
    fn span(&self, position: u32) -> Range<usize> {
        let start = position.checked_sub(1).map_or(0, |previous| self.ends[previous as usize]);
        start as usize..self.ends[position as usize] as usize
    }
}

/// Serializes as two byte strings, the messages and their sizes, so that no work is done for each byte.
impl Serialize for Bodies {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let sizes: Vec<u8> = self.sizes().flat_map(u32::to_le_bytes).collect();
        (&self.data, Bytes::from(sizes)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bodies {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (data, sizes) = <(Bytes, Bytes)>::deserialize(deserializer)?;
        let sizes = sizes.as_chunks().0.iter().map(|&size| u32::from_le_bytes(size));
        Self::from_sizes(data, sizes).ok_or_else(|| D::Error::custom("a batch's sizes do not add up to its length"))
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Bodies {
    fn from_iter<I: IntoIterator<Item = T>>(messages: I) -> Self {
        let mut builder = BodiesBuilder::default();
        for message in messages {
            builder.push(message.as_ref());
        }
        builder.finish()
    }
}

/// Collects messages into [`Bodies`]. The caller keeps a batch far below 4 GiB.
#[derive(Debug, Default)]
pub struct BodiesBuilder {
    data: Vec<u8>,
    ends: Vec<u32>,
}

impl BodiesBuilder {
    /// Adds a message and returns its position.
    #[inline]
    pub fn push(&mut self, message: &[u8]) -> u32 {
        self.data.extend_from_slice(message);
        self.ends.push(self.data.len() as u32);
        self.ends.len() as u32 - 1
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.data.reserve(bytes);
    }

    pub fn bytes(&self) -> usize {
        self.data.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn finish(self) -> Bodies {
        // Spare capacity would be held, uncounted, for as long as the batch is cached.
        Bodies { data: self.data.into_boxed_slice().into(), ends: self.ends.into() }
    }
}

/// Consecutive bodies of one log entry. Ordinals count on through all of the entry's batches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BodyRange {
    pub entry: EntryIndex,
    pub ordinals: Range<u32>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_back_as_they_went_in() {
        let bodies: Bodies = ["one", "", "three"].into_iter().collect();
        assert_eq!(bodies.iter().collect::<Vec<_>>(), [&b"one"[..], b"", b"three"]);
        assert_eq!(bodies.copy_of(1..3), ["", "three"].into_iter().collect());
        assert_eq!(Bodies::from_sizes(bodies.data().clone(), bodies.sizes()), Some(bodies));
    }

    #[test]
    fn sizes_that_do_not_add_up_are_refused() {
        assert_eq!(Bodies::from_sizes(Bytes::from_static(b"abc"), [1, 1]), None);
        assert_eq!(Bodies::from_sizes(Bytes::from_static(b"abc"), [u32::MAX, 4]), None);
    }
}
