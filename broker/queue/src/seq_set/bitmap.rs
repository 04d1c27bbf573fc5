//! One bit for each message of a block.

use std::ops::Range;

/// The messages in a block. It is part of the stored format.
pub(super) const BLOCK: u64 = 4096;
const WORD: u64 = u64::BITS as u64;
const WORDS: usize = (BLOCK / WORD) as usize;
pub(super) const BITMAP_BYTES: usize = WORDS * size_of::<u64>();

#[derive(Clone, Debug)]
pub(super) struct Bitmap {
    words: [u64; WORDS],
    ones: u64,
}

impl Bitmap {
    pub const EMPTY: Self = Self { words: [0; WORDS], ones: 0 };

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; WORDS] = bytes.as_chunks().0.try_into().ok()?;
        let words = words.map(u64::from_le_bytes);
        Some(Self { words, ones: words.iter().map(|word| u64::from(word.count_ones())).sum() })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.words.map(u64::to_le_bytes).concat()
    }

    pub fn ones(&self) -> u64 {
        self.ones
    }

    /// `bits` is not empty.
    pub fn set(&mut self, bits: Range<u64>, value: bool) {
        for index in bits.start / WORD..bits.end.div_ceil(WORD) {
            let (below, above) =
                (bits.start.saturating_sub(index * WORD), ((index + 1) * WORD).saturating_sub(bits.end));
            self.set_word(index as usize, u64::MAX << below & u64::MAX >> above, value);
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.words.iter().enumerate().for_each(|(index, &mask)| self.set_word(index, mask, true));
    }

    #[inline]
    pub fn contains(&self, bit: u64) -> bool {
        self.words[(bit / WORD) as usize] >> (bit % WORD) & 1 == 1
    }

    pub fn subtract(&mut self, other: &Self) {
        other.words.iter().enumerate().for_each(|(index, &mask)| self.set_word(index, mask, false));
    }

    /// The first range of ones within `bits`.
    pub fn first_within(&self, bits: Range<u64>) -> Option<Range<u64>> {
        let start = self.find(bits.clone(), true)?;
        Some(start..self.find(start..bits.end, false).unwrap_or(bits.end))
    }

    fn find(&self, bits: Range<u64>, value: bool) -> Option<u64> {
        let mut from = bits.start;
        while from < bits.end {
            let word = self.words[(from / WORD) as usize];
            let rest = if value { word } else { !word } >> (from % WORD);
            if rest != 0 {
                return Some(from + u64::from(rest.trailing_zeros())).filter(|&found| found < bits.end);
            }
            from += WORD - from % WORD;
        }
        None
    }

    fn set_word(&mut self, index: usize, mask: u64, value: bool) {
        let before = self.words[index];
        self.words[index] = if value { before | mask } else { before & !mask };
        let changed = u64::from((before ^ self.words[index]).count_ones());
        self.ones = if value { self.ones + changed } else { self.ones - changed };
    }
}
