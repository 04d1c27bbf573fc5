use std::time::Duration;

/// How long after it was due to be sent each message of a steady producer got somewhere.
/// Counting from then, and not from the send, keeps a stall from hiding the messages that it held up.
#[derive(Clone, Default)]
pub struct Timings {
    interval: Duration,
    waits: Vec<Duration>,
}

impl Timings {
    pub fn new(per_second: u32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second, waits: Vec::new() }
    }

    /// When a message is to be sent, from the start of the run.
    pub fn due_at(&self, message: u64) -> Duration {
        self.interval * message as u32
    }

    /// How many are due by then.
    pub fn due_by(&self, now: Duration) -> u64 {
        (now.as_nanos() / self.interval.as_nanos()) as u64 + 1
    }

    /// Notes that the first `count` messages have got there.
    pub fn reach(&mut self, count: u64, now: Duration) {
        for message in self.waits.len() as u64..count {
            self.waits.push(now.saturating_sub(self.due_at(message)));
        }
    }

    /// Leaves out the first tenth of the run, in which a new queue and its links warm up.
    pub fn percentile_ms(&self, percent: usize) -> f64 {
        let mut waits = self.waits[self.waits.len() / 10..].to_vec();
        waits.sort_unstable();
        let rank = (waits.len() * percent).div_ceil(100);
        waits.get(rank.saturating_sub(1)).map_or(f64::NAN, |wait| wait.as_secs_f64() * 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_counts_against_every_message_that_was_due_in_it() {
        let mut timings = Timings::new(1000);
        for count in (1..=900).chain([1000]) {
            timings.reach(count, Duration::from_millis(count));
        }
        assert_eq!([50, 99, 100].map(|percent| timings.percentile_ms(percent).round()), [1.0, 91.0, 100.0]);
    }
}
