use std::ops::Add;
use std::time::Duration;

/// The buckets' upper bounds, which range from the sync of a fast disk to a pass of the operator that hangs.
const BOUNDS_MICROS: [u32; 17] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000, 60_000_000,
];

/// A histogram of how long something took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latencies {
    /// One for each bound, and one for what lies beyond them.
    counts: [u64; BOUNDS_MICROS.len() + 1],
    sum: Duration,
}

impl Latencies {
    pub fn record(&mut self, took: Duration) {
        self.counts[BOUNDS_MICROS.partition_point(|&bound| Duration::from_micros(bound.into()) < took)] += 1;
        self.sum += took;
    }

    pub(super) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(super) fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bound in seconds, with how many took no longer.
    pub(super) fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS_MICROS.into_iter().zip(self.counts).scan(0, |so_far, (bound, count)| {
            *so_far += count;
            Some((f64::from(bound) / 1e6, *so_far))
        })
    }
}

impl Add for Latencies {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { counts: std::array::from_fn(|at| self.counts[at] + other.counts[at]), sum: self.sum + other.sum }
    }
}
