//! A dense form for the long lists of a snapshot, which is written again and again while a backlog stays.
//!
//! Neighbours in these lists are much alike, so each row of numbers is stored as its differences from the row before:
//! zigzag-coded, in seven bits to a byte.

use std::iter;

use bytes::Bytes;
use moorline_model::packed::{read_difference, read_number, write_difference, write_number};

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
            write_difference(now.wrapping_sub(before), &mut self.bytes);
        }
        self.last = row;
    }

    /// Writes a number between rows, in full and not as a difference.
    pub fn number(&mut self, number: u64) {
        write_number(number, &mut self.bytes);
    }

    pub fn finish(self) -> Bytes {
        self.bytes.into()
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
            self.last[column] = self.last[column].wrapping_add(read_difference(&mut self.bytes)?);
        }
        Some(self.last)
    }

    pub fn number(&mut self) -> Option<u64> {
        read_number(&mut self.bytes)
    }
}

pub(crate) fn write_rows<const COLUMNS: usize>(rows: impl Iterator<Item = [u64; COLUMNS]>) -> Bytes {
    let mut writer = Writer::new();
    rows.for_each(|row| writer.row(row));
    writer.finish()
}

/// Yields `None` where the list is malformed.
pub(crate) fn read_rows<const COLUMNS: usize>(bytes: &[u8]) -> impl Iterator<Item = Option<[u64; COLUMNS]>> {
    let mut reader = Reader::new(bytes);
    iter::from_fn(move || (!reader.is_done()).then(|| reader.row()))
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
