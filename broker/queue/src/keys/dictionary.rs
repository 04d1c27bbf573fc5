//! Numbers the keys of a queue's messages, so that each key is kept once however many messages have it.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::{DefaultHashBuilder, HashTable};
use moorline_model::packed::{read_number, write_number};
use serde::de::Error;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Key;
use crate::command::Seq;
use crate::limits::KEY_OVERHEAD_BYTES;
use crate::packed::MALFORMED;
use crate::seq_set::SeqSet;

/// A snapshot shares the chunks, and each is copied when it next changes.
const CHUNK_KEYS: usize = 1024;

pub(crate) type KeyNumber = u32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub key: Key,
    /// How many messages have the key. It is never 0.
    pub messages: u64,
    /// The last message that came with the key, which may be gone.
    pub newest: Seq,
}

type Chunk = Vec<Option<Entry>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Dictionary {
    chunks: Vec<Arc<Chunk>>,
    /// A new key gets the lowest free number, so a replica that began from a snapshot gives the same.
    used: SeqSet,
    /// Each number with its key's hash, so that the table grows without reading the keys.
    index: Arc<HashTable<(u32, KeyNumber)>>,
    hasher: DefaultHashBuilder,
    key_bytes: u64,
}

/// The table takes its slot from a hash's low bits and its tag from the high ones.
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Dictionary {
    pub fn len(&self) -> u64 {
        self.used.count()
    }

    pub fn footprint_bytes(&self) -> u64 {
        self.key_bytes + self.len() * KEY_OVERHEAD_BYTES
    }

    pub fn get(&self, number: KeyNumber) -> Option<&Entry> {
        self.chunks.get(number as usize / CHUNK_KEYS)?.get(number as usize % CHUNK_KEYS)?.as_ref()
    }

    pub fn find(&self, key: &[u8]) -> Option<&Entry> {
        self.get(self.number_of(key, self.hash(key))?)
    }

    /// Counts one more message of the key. Returns its number, and the message that was its newest.
    pub fn add(&mut self, key: &[u8], seq: Seq) -> (KeyNumber, Option<Seq>) {
        let hash = self.hash(key);
        if let Some(number) = self.number_of(key, hash)
            && let Some(entry) = self.slot(number)
        {
            entry.messages += 1;
            return (number, Some(std::mem::replace(&mut entry.newest, seq)));
        }
        let number = self.used.first_gap() as KeyNumber;
        self.insert(number, hash, Entry { key: key.into(), messages: 1, newest: seq });
        (number, None)
    }

    /// Counts one message fewer, and forgets the key with its last.
    pub fn release(&mut self, number: KeyNumber) {
        let is_last = |entry: &mut Entry| {
            entry.messages -= 1;
            entry.messages == 0
        };
        let Some(Entry { key, .. }) = self.slot(number).take_if(is_last) else { return };
        let (hash, index) = (self.hash(&key), Arc::make_mut(&mut self.index));
        if let Ok(found) = index.find_entry(widened(hash), |&(_, other)| other == number) {
            found.remove();
        }
        if index.capacity() > 8 * index.len().max(CHUNK_KEYS) {
            index.shrink_to(2 * index.len(), |&(hash, _)| widened(hash));
        }
        self.key_bytes -= key.len() as u64;
        self.used.remove(number.into()..u64::from(number) + 1);
        let chunk = number as usize / CHUNK_KEYS;
        if !self.used.overlaps(&((chunk * CHUNK_KEYS) as u64..((chunk + 1) * CHUNK_KEYS) as u64)) {
            self.chunks[chunk] = Arc::default();
        }
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    fn number_of(&self, key: &[u8], hash: u32) -> Option<KeyNumber> {
        let is_it = |&(other, number): &_| other == hash && self.get(number).is_some_and(|entry| *entry.key == *key);
        self.index.find(widened(hash), is_it).map(|&(_, number)| number)
    }

    fn slot(&mut self, number: KeyNumber) -> &mut Option<Entry> {
        let (chunk, place) = (number as usize / CHUNK_KEYS, number as usize % CHUNK_KEYS);
        self.chunks.resize_with(self.chunks.len().max(chunk + 1), Arc::default);
        let chunk = Arc::make_mut(&mut self.chunks[chunk]);
        chunk.resize(chunk.len().max(place + 1), None);
        &mut chunk[place]
    }

    fn insert(&mut self, number: KeyNumber, hash: u32, entry: Entry) {
        self.used.insert(number.into()..u64::from(number) + 1);
        Arc::make_mut(&mut self.index).insert_unique(widened(hash), (hash, number), |&(hash, _)| widened(hash));
        self.key_bytes += entry.key.len() as u64;
        *self.slot(number) = Some(entry);
    }

    /// For each chunk that has keys, and for each of those: its number, messages, newest, length and bytes.
    fn stored_chunks(&self) -> impl Iterator<Item = Bytes> {
        self.chunks.iter().enumerate().filter(|(_, chunk)| !chunk.is_empty()).map(|(index, chunk)| {
            let mut bytes = Vec::new();
            for (number, entry) in (index * CHUNK_KEYS..).zip(chunk.iter()) {
                let Some(Entry { key, messages, newest }) = entry else { continue };
                [number as u64, *messages, *newest, key.len() as u64]
                    .into_iter()
                    .for_each(|it| write_number(it, &mut bytes));
                bytes.extend_from_slice(key);
            }
            bytes.into()
        })
    }

    fn load_chunk(&mut self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let [number, messages, newest, length] = [(); 4].map(|()| read_number(&mut bytes));
            let key = bytes.split_off(..length? as usize)?;
            let entry = Entry { key: key.into(), messages: messages.filter(|&count| count > 0)?, newest: newest? };
            self.insert(number?.try_into().ok()?, self.hash(key), entry);
        }
        Some(())
    }
}

impl PartialEq for Dictionary {
    fn eq(&self, other: &Self) -> bool {
        self.stored_chunks().eq(other.stored_chunks())
    }
}

impl Serialize for Dictionary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.chunks.iter().filter(|chunk| !chunk.is_empty()).count()))?;
        self.stored_chunks().try_for_each(|chunk| list.serialize_element(&chunk))?;
        list.end()
    }
}

impl<'de> Deserialize<'de> for Dictionary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut dictionary = Self::default();
        let loaded = Vec::<&[u8]>::deserialize(deserializer)?.into_iter().try_for_each(|it| dictionary.load_chunk(it));
        loaded.map(|()| dictionary).ok_or_else(|| D::Error::custom(MALFORMED))
    }
}
