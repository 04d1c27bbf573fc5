//! Tables of numbers, bit-packed by frame of reference: a column stores its least value once, and each cell as its
//! distance from that, in as few bits as the largest needs. A column of equal values therefore takes no bits a row.
//!
//! ```text
//! table   rows  (least, zigzag-coded  width:u8) for each column  the cells, row by row, lowest bit first
//! ```
//!
//! This is a stored format, since version 2.

use std::array;

/// Writes an unsigned LEB128 number.
#[inline]
pub fn write_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn read_number(input: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    while shift < u64::BITS {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
    None
}

/// Writes a difference made by `wrapping_sub`, zigzag-coded so that a small negative one is short too.
pub fn write_difference(difference: u64, out: &mut Vec<u8>) {
    let signed = difference.cast_signed();
    write_number(((signed << 1) ^ (signed >> 63)).cast_unsigned(), out);
}

#[inline]
pub fn read_difference(input: &mut &[u8]) -> Option<u64> {
    read_number(input).map(|coded| (coded >> 1) ^ (coded & 1).wrapping_neg())
}

/// Cells are compared as signed numbers, so they may be differences made by `wrapping_sub`.
pub fn write_table<const COLUMNS: usize>(rows: &[[u64; COLUMNS]], out: &mut Vec<u8>) {
    write_number(rows.len() as u64, out);
    let columns: [(u64, u32); COLUMNS] = array::from_fn(|column| {
        let cells = || rows.iter().map(|row| row[column].cast_signed());
        let (least, most) = (cells().min().unwrap_or(0), cells().max().unwrap_or(0));
        (least.cast_unsigned(), u64::BITS - most.abs_diff(least).leading_zeros())
    });
    for (least, width) in columns {
        write_difference(least, out);
        out.push(width as u8);
    }
    let (mut pending, mut pending_bits) = (0u128, 0);
    for row in rows {
        for (cell, (least, width)) in row.iter().zip(columns) {
            pending |= u128::from(cell.wrapping_sub(least)) << pending_bits;
            pending_bits += width;
            if pending_bits >= u64::BITS {
                out.extend_from_slice(&(pending as u64).to_le_bytes());
                (pending, pending_bits) = (pending >> u64::BITS, pending_bits - u64::BITS);
            }
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..pending_bits.div_ceil(8) as usize]);
}

/// A table that is read in place. Any cell can be read without those before it.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a, const COLUMNS: usize> {
    /// The cells, and whatever follows them.
    data: &'a [u8],
    least: [u64; COLUMNS],
    widths: [u8; COLUMNS],
    offsets: [u16; COLUMNS],
    row_bits: usize,
    rows: usize,
}

impl<'a, const COLUMNS: usize> Table<'a, COLUMNS> {
    /// Takes a table off the front of `input`. `None` if it is malformed.
    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let rows = u32::try_from(read_number(input)?).ok()? as usize;
        let (mut least, mut widths, mut offsets, mut row_bits) = ([0; COLUMNS], [0; COLUMNS], [0; COLUMNS], 0);
        for column in 0..COLUMNS {
            least[column] = read_difference(input)?;
            widths[column] = *input.split_off_first().filter(|&&width| u32::from(width) <= u64::BITS)?;
            offsets[column] = row_bits as u16;
            row_bits += usize::from(widths[column]);
        }
        let data = *input;
        input.split_off(..(rows * row_bits).div_ceil(8))?;
        Some(Self { data, least, widths, offsets, row_bits, rows })
    }

    #[inline]
    pub fn cell(&self, row: usize, column: usize) -> u64 {
        let width = self.widths[column];
        if width == 0 {
            return self.least[column];
        }
        let bit = row * self.row_bits + usize::from(self.offsets[column]);
        let bytes = &self.data[bit / 8..];
        let word = match bytes.first_chunk() {
            Some(&word) => u128::from_le_bytes(word),
            None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte)),
        };
        self.least[column].wrapping_add((word >> (bit % 8)) as u64 & u64::MAX >> (64 - width))
    }

    #[inline]
    pub fn rows(self) -> impl ExactSizeIterator<Item = [u64; COLUMNS]> + use<'a, COLUMNS> {
        (0..self.rows).map(move |row| {
            let (mut cells, mut column) = (self.least, 0);
            while column < COLUMNS {
                cells[column] = self.cell(row, column);
                column += 1;
            }
            cells
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written<const COLUMNS: usize>(rows: &[[u64; COLUMNS]]) -> Vec<u8> {
        let mut out = Vec::new();
        write_table(rows, &mut out);
        out
    }

    #[test]
    fn the_layout_is_as_documented() {
        let minus_one = 0u64.wrapping_sub(1);
        assert_eq!(written(&[[5, 300, minus_one], [8, 300, 0]]), [2, 10, 2, 0xd8, 4, 0, 1, 1, 0b111_000]);
    }

    #[test]
    fn cells_of_every_width_are_read_back() {
        for width in 0..64 {
            let rows: Vec<_> = (0..70u64).map(|n| [n % 3, n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> width, 7]).collect();
            let bytes = written(&rows);
            let mut input = &bytes[..];
            assert_eq!(Table::read(&mut input).unwrap().rows().collect::<Vec<_>>(), rows);
            assert!(input.is_empty());
            assert!(Table::<3>::read(&mut &bytes[..bytes.len() - 1]).is_none());
        }
    }
}
