//! The fields that records, summaries and the manifest are made of.

use bytes::Bytes;
use moorline_model::GroupId;
use moorline_model::packed::{read_number, write_number};

use super::Place;

pub trait Encode {
    /// Writes an unsigned LEB128 number.
    fn number(&mut self, number: impl Into<u64>);
    fn fixed(&mut self, number: u64);
    fn count(&mut self, count: usize);
    fn blob(&mut self, bytes: &[u8]);
    fn place(&mut self, place: Place);
    fn optional<T>(&mut self, value: Option<T>, encode: impl FnOnce(&mut Self, T));
}

impl Encode for Vec<u8> {
    #[inline]
    fn number(&mut self, number: impl Into<u64>) {
        write_number(number.into(), self);
    }

    fn fixed(&mut self, number: u64) {
        self.extend_from_slice(&number.to_le_bytes());
    }

    fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    fn blob(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.extend_from_slice(bytes);
    }

    fn place(&mut self, place: Place) {
        self.number(place.segment);
        self.number(place.offset);
        self.number(place.length);
    }

    fn optional<T>(&mut self, value: Option<T>, encode: impl FnOnce(&mut Self, T)) {
        self.push(value.is_some().into());
        if let Some(value) = value {
            encode(self, value);
        }
    }
}

/// The bytes that are still to be decoded.
#[derive(Clone)]
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        read_number(&mut self.0)
    }

    #[inline]
    pub fn small(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    pub fn group(&mut self) -> Option<GroupId> {
        self.small().map(GroupId)
    }

    pub fn fixed(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.take(8)?.try_into().ok()?))
    }

    pub fn fixed_small(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn blob(&mut self) -> Option<&'a [u8]> {
        let length = self.small()?;
        self.take(length as usize)
    }

    /// A copy, so that keeping it does not keep the buffer that it was read into.
    pub fn owned_blob(&mut self) -> Option<Bytes> {
        self.blob().map(Bytes::copy_from_slice)
    }

    pub fn place(&mut self) -> Option<Place> {
        Some(Place { segment: self.small()?, offset: self.small()?, length: self.small()? })
    }

    pub fn optional<T>(&mut self, decode: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        match self.byte()? {
            0 => Some(None),
            1 => decode(self).map(Some),
            _ => None,
        }
    }

    /// A count and that many items. Every item takes at least a byte, so the input bounds the work.
    pub fn list<T, C: FromIterator<T>>(&mut self, mut decode: impl FnMut(&mut Self) -> Option<T>) -> Option<C> {
        (0..self.small()?).map(|_| decode(self)).collect()
    }

    /// `value`, if nothing is left over.
    pub fn finish<T>(self, value: T) -> Option<T> {
        self.0.is_empty().then_some(value)
    }
}
