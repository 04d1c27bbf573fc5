//! A dense form for the long lists of a snapshot, which is written again and again while a backlog stays.
//!
//! Neighbours in these lists are much alike, so each row of numbers is stored as its differences from the row before:
//! zigzag-coded, in seven bits to a byte.

use std::iter;

use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub(crate) const MALFORMED: &str = "a packed list ends within a row";

pub(crate) struct Writer<const COLUMNS: usize> {
    bytes: Vec<u8>,
    last: [u64; COLUMNS],
}

impl<const COLUMNS: usize> Writer<COLUMNS> {
    pub fn new() -> Self {
        Self { bytes: Vec::new(), last: [0; COLUMNS] }
    }

    pub fn row(&mut self, row: [u64; COLUMNS]) {
        for (now, before) in iter::zip(row, self.last) {
            let step = now.wrapping_sub(before).cast_signed();
            self.number(((step << 1) ^ (step >> 63)).cast_unsigned());
        }
        self.last = row;
    }

    /// Writes a number between rows, in full and not as a difference.
    pub fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }

    pub fn finish<S: Serializer>(self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes)
    }
}

pub(crate) struct Reader<'a, const COLUMNS: usize> {
    bytes: &'a [u8],
    last: [u64; COLUMNS],
}

impl<'a, const COLUMNS: usize> Reader<'a, COLUMNS> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, last: [0; COLUMNS] }
    }

    pub fn is_done(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn row(&mut self) -> Option<[u64; COLUMNS]> {
        for column in 0..COLUMNS {
            let step = self.number()?;
            self.last[column] = self.last[column].wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
        }
        Some(self.last)
    }

    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = *self.bytes.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

pub(crate) fn write_rows<S: Serializer, const COLUMNS: usize>(
    rows: impl Iterator<Item = [u64; COLUMNS]>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut writer = Writer::new();
    rows.for_each(|row| writer.row(row));
    writer.finish(serializer)
}

pub(crate) fn read_rows<'de, D: Deserializer<'de>, T, All: FromIterator<T>, const COLUMNS: usize>(
    deserializer: D,
    read: impl Fn([u64; COLUMNS]) -> Option<T>,
) -> Result<All, D::Error> {
    let bytes = Bytes::deserialize(deserializer)?;
    let mut reader = Reader::new(&bytes);
    let rows = iter::from_fn(|| (!reader.is_done()).then(|| reader.row().and_then(&read)));
    rows.collect::<Option<_>>().ok_or_else(|| D::Error::custom(MALFORMED))
}

/// For `#[serde(with)]`.
pub(crate) mod range_map {
    use rangemap::RangeMap;

    use super::*;

    pub fn serialize<V: Copy + Into<u64>, S: Serializer>(
        map: &RangeMap<u64, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        write_rows(map.iter().map(|(range, &value)| [range.start, range.end, value.into()]), serializer)
    }

    pub fn deserialize<'de, V: Copy + Eq + TryFrom<u64>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<RangeMap<u64, V>, D::Error> {
        read_rows(deserializer, |[start, end, value]| (start < end).then_some(start..end).zip(value.try_into().ok()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_rows_come_back_and_a_cut_one_does_not(rows: Vec<[u64; 2]>) {
            let mut writer = Writer::new();
            rows.iter().for_each(|&row| writer.row(row));
            let read = |bytes| {
                let mut reader = Reader::new(bytes);
                iter::from_fn(|| reader.row()).collect::<Vec<[u64; 2]>>()
            };
            prop_assert_eq!(read(&writer.bytes[..writer.bytes.len().saturating_sub(1)]).len(), rows.len().saturating_sub(1));
            prop_assert_eq!(read(&writer.bytes), rows);
        }
    }
}
