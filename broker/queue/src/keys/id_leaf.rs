//! A few sorted ids with their times, front-coded: each id leaves out the bytes that it shares with the one before.
//!
//! ```text
//! leaf    count:u8  base time  entry...
//! entry   bytes shared  length of the rest  the rest  time less the base, zigzag-coded
//! ```

use std::cmp::Ordering;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::packed::{read_difference, read_number, write_difference, write_number};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::packed::MALFORMED;

/// A search reads a leaf from its start, and a change copies it, so leaves are short. Both are part of the format.
const LEAF_IDS: u8 = 48;
const LEAF_BYTES: usize = 1024;

/// It is never empty.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Leaf {
    /// The [`prefix_of`] its first id, which decides most comparisons without a read of `bytes`.
    prefix: u64,
    bytes: Arc<[u8]>,
}

struct Entry<'a> {
    shared: usize,
    rest: &'a [u8],
    /// Still encoded, since a search passes over most.
    time_step: &'a [u8],
}

/// Where in a leaf an id is, or belongs.
pub(super) struct Place {
    /// Of the first entry that is not below the id.
    offset: usize,
    /// How many bytes the id shares with the entries before and at the offset.
    shared_before: usize,
    shared_after: usize,
    /// If the leaf has the id.
    pub time: Option<u64>,
}

/// Prefixes are in the order of their ids, or equal.
pub(super) fn prefix_of(id: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    bytes.iter_mut().zip(id).for_each(|(byte, own)| *byte = *own);
    u64::from_be_bytes(bytes)
}

fn shared_length(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl<'a> Entry<'a> {
    #[inline(always)]
    fn read(input: &mut &'a [u8]) -> Option<Self> {
        let (shared, length) = match **input {
            [shared @ ..0x80, length @ ..0x80, ref after @ ..] => {
                *input = after;
                (shared.into(), length.into())
            }
            _ => (read_number(input)? as usize, read_number(input)? as usize),
        };
        let rest = input.split_off(..length)?;
        let time_step = match **input {
            [..0x80, ref after @ ..] => &mem::replace(input, after)[..1],
            [_, ..0x80, ref after @ ..] => &mem::replace(input, after)[..2],
            _ => input.split_off(..=input.iter().position(|&byte| byte < 0x80)?)?,
        };
        Some(Self { shared, rest, time_step })
    }

    fn time(&self, base: u64) -> u64 {
        base.wrapping_add(read_difference(&mut { self.time_step }).unwrap_or(0))
    }
}

/// Writes an entry up to its time.
#[inline]
fn write_id(shared: usize, rest: &[u8], out: &mut Vec<u8>) {
    write_number(shared as u64, out);
    write_number(rest.len() as u64, out);
    out.extend_from_slice(rest);
}

impl Leaf {
    fn new(bytes: &[u8]) -> Option<Self> {
        let mut entries = bytes.get(1..)?;
        read_number(&mut entries)?;
        Some(Self { prefix: prefix_of(Entry::read(&mut entries)?.rest), bytes: bytes.into() })
    }

    pub fn count(&self) -> u64 {
        self.bytes[0].into()
    }

    pub fn footprint_bytes(&self) -> u64 {
        (size_of::<Self>() + 2 * size_of::<usize>() + self.bytes.len() * 9 / 8) as u64
    }

    pub fn is_overfull(&self) -> bool {
        self.bytes[0] > LEAF_IDS || (self.bytes[0] > 3 && self.bytes.len() > LEAF_BYTES)
    }

    #[inline]
    pub fn starts_at_or_before(&self, id: &[u8], prefix: u64) -> bool {
        let first = || Entry::read(&mut self.entries().1).map(|entry| entry.rest);
        self.prefix.cmp(&prefix).then_with(|| first().cmp(&Some(id))) != Ordering::Greater
    }

    /// Reads from every cache line of the leaf, so that a search soon after need not wait for memory.
    pub fn touch(&self) {
        std::hint::black_box(self.bytes.iter().step_by(64).fold(0, |all, byte| all | byte));
    }

    /// `known` is an id of this leaf, with where its entry ends. A search for a higher one begins there.
    pub fn find(&self, id: &[u8], known: Option<(&[u8], usize)>) -> Place {
        let ((base, mut unread), mut shared_before) = (self.entries(), 0);
        if let Some((lower, end)) = known.filter(|&(other, _)| other < id) {
            (unread, shared_before) = (&self.bytes[end..], shared_length(lower, id));
        }
        loop {
            let offset = self.bytes.len() - unread.len();
            let place = |shared_after, time| Place { offset, shared_before, shared_after, time };
            let Some(entry) = Entry::read(&mut unread) else { return place(0, None) };
            match entry.shared.cmp(&shared_before) {
                // It has the byte by which the one before was below the id.
                Ordering::Greater => {}
                Ordering::Less => return place(entry.shared, None),
                Ordering::Equal => {
                    let more = shared_length(entry.rest, &id[shared_before..]);
                    match entry.rest.get(more).cmp(&id.get(shared_before + more)) {
                        Ordering::Less => shared_before += more,
                        Ordering::Equal => return place(id.len(), Some(entry.time(base))),
                        Ordering::Greater => return place(shared_before + more, None),
                    }
                }
            }
        }
    }

    /// Adds the id at its place, or gives it a new time. Returns where its entry ends. `buffer` only spares an allocation.
    pub fn put(&mut self, id: &[u8], time: u64, place: &Place, buffer: &mut Vec<u8>) -> usize {
        let ((before, mut after), time_step) = (self.bytes.split_at(place.offset), time.wrapping_sub(self.entries().0));
        let is_first = after.len() == self.entries().1.len();
        buffer.clear();
        buffer.extend_from_slice(before);
        buffer[0] += u8::from(place.time.is_none());
        write_id(place.shared_before, &id[place.shared_before..], buffer);
        write_difference(time_step, buffer);
        let end = buffer.len();
        if let Some(next) = Entry::read(&mut after).filter(|_| place.time.is_none()) {
            write_id(place.shared_after, &next.rest[place.shared_after - next.shared..], buffer);
            buffer.extend_from_slice(next.time_step);
        }
        buffer.extend_from_slice(after);
        self.bytes = buffer[..].into();
        self.prefix = if is_first { prefix_of(id) } else { self.prefix };
        end
    }

    pub fn for_each(&self, mut visit: impl FnMut(&[u8], u64)) {
        let ((base, mut unread), mut id) = (self.entries(), Vec::new());
        while let Some(entry) = Entry::read(&mut unread) {
            id.truncate(entry.shared);
            id.extend_from_slice(entry.rest);
            visit(&id, entry.time(base));
        }
    }

    /// The base time, and the entries.
    #[inline]
    fn entries(&self) -> (u64, &[u8]) {
        let mut rest = &self.bytes[1..];
        (read_number(&mut rest).unwrap_or(0), rest)
    }
}

/// Packs ids, which come in order, into leaves that have room for more.
pub(super) struct LeafWriter {
    leaves: Vec<Leaf>,
    most_ids: u8,
    open: Vec<u8>,
    last_id: Vec<u8>,
    base: u64,
}

impl LeafWriter {
    pub fn new() -> Self {
        Self { leaves: Vec::new(), most_ids: LEAF_IDS / 4 * 3, open: Vec::new(), last_id: Vec::new(), base: 0 }
    }

    pub fn halves_of(leaf: &Leaf) -> Vec<Leaf> {
        let mut writer = Self { most_ids: leaf.bytes[0].div_ceil(2), ..Self::new() };
        leaf.for_each(|id, time| writer.push(id, time));
        writer.finish()
    }

    pub fn push(&mut self, id: &[u8], time: u64) {
        if self.open.first().is_some_and(|&count| count >= self.most_ids || self.open.len() >= LEAF_BYTES / 4 * 3) {
            self.close();
        }
        if self.open.is_empty() {
            self.open.push(0);
            write_number(time, &mut self.open);
            self.base = time;
        }
        let shared = shared_length(id, &self.last_id);
        write_id(shared, &id[shared..], &mut self.open);
        write_difference(time.wrapping_sub(self.base), &mut self.open);
        self.open[0] += 1;
        id.clone_into(&mut self.last_id);
    }

    pub fn finish(mut self) -> Vec<Leaf> {
        self.close();
        self.leaves
    }

    fn close(&mut self) {
        self.leaves.extend(Leaf::new(&self.open));
        self.open.clear();
        self.last_id.clear();
    }
}

impl Serialize for Leaf {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes)
    }
}

impl<'de> Deserialize<'de> for Leaf {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&Bytes::deserialize(deserializer)?).ok_or_else(|| D::Error::custom(MALFORMED))
    }
}
