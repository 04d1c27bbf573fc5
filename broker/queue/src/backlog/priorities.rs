//! A set of priorities.

use std::ops::BitOr;

/// One bit for each priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Priorities([u64; 4]);

impl Priorities {
    pub fn of(priority: u8) -> Self {
        let mut words = [0; 4];
        words[usize::from(priority / 64)] = 1 << (priority % 64);
        Self(words)
    }

    /// The priorities below 16, one for each bit.
    pub(super) fn from_bits(bits: u16) -> Self {
        Self([bits.into(), 0, 0, 0])
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        [0, 64, 128, 192].into_iter().zip(self.0).flat_map(|(first, word): (u8, u64)| {
            let places = word.trailing_zeros()..u64::BITS - word.leading_zeros();
            places.filter(move |place| word >> place & 1 == 1).map(move |place| first + place as u8)
        })
    }
}

impl BitOr for Priorities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] | other.0[at]))
    }
}
