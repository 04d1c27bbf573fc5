//! The credit of a consumer without a prefetch: a number of messages that follows their size.

use crate::limits::{MIN_WINDOW_MESSAGES, WINDOW_BYTES};

/// The newest message has one part in this many in the average.
const AVERAGE_PARTS: usize = 64;

#[derive(Clone, Copy, Default)]
pub(crate) struct Window {
    /// A moving average of the sizes, times [`AVERAGE_PARTS`].
    scaled_average: usize,
    /// The size that the credit was last set by, or 0 before the first message.
    assumed_bytes: usize,
}

impl Window {
    #[inline]
    pub fn credit(self) -> u32 {
        WINDOW_BYTES.checked_div(self.assumed_bytes).map_or(u32::MAX, |count| count.max(MIN_WINDOW_MESSAGES) as u32)
    }

    /// Less credit gives messages back, which costs their queue a sync. So it changes only by a factor of two or more.
    #[inline]
    pub fn note_sent(&mut self, bytes: usize) {
        self.scaled_average = match self.scaled_average {
            0 => bytes * AVERAGE_PARTS,
            before => before - before / AVERAGE_PARTS + bytes,
        };
        let average = self.scaled_average / AVERAGE_PARTS;
        if !(self.assumed_bytes / 2..2 * self.assumed_bytes).contains(&average) {
            self.assumed_bytes = average;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credit_follows_the_size_and_ignores_its_jitter() {
        let mut window = Window::default();
        let mut credits_after = |sizes: &[usize]| {
            let mut credits = Vec::from_iter(sizes.iter().cycle().take(2000).map(|&bytes| {
                window.note_sent(bytes);
                window.credit()
            }));
            credits.dedup();
            credits
        };
        assert_eq!(credits_after(&[64 << 10, 16 << 10, 128 << 10]), [128]);
        assert!(credits_after(&[100]).last() > Some(&40_000));
        assert_eq!(credits_after(&[16 << 20]).last(), Some(&4));
    }
}
