//! Keeps what strangers can provoke from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(10);

/// Logs at most `$lines` times in a period from this place. The next line counts those that were left out.
#[macro_export]
macro_rules! log_ratelimited {
    ($lines:literal, $level:ident, $($event:tt)+) => {{
        static LIMITER: $crate::LogLimiter = $crate::LogLimiter::new();
        if let Some(left_out) = LIMITER.take($lines, std::time::Instant::now()) {
            tracing::$level!(left_out = (left_out > 0).then_some(left_out), $($event)+);
        }
    }};
}

/// When the period began, and how many lines have been offered in it.
#[derive(Default)]
pub struct LogLimiter(Mutex<Option<(Instant, u64)>>);

impl LogLimiter {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// If a line may be logged, how many were left out before it.
    pub fn take(&self, lines: u64, now: Instant) -> Option<u64> {
        let mut period = self.0.lock();
        let over = period.take_if(|(began, _)| now >= *began + PERIOD);
        let (_, offered) = period.get_or_insert((now, 0));
        *offered += 1;
        (*offered <= lines).then(|| over.map_or(0, |(_, offered)| offered.saturating_sub(lines)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_of_a_period_counts_those_left_out_before() {
        let (limiter, start) = (LogLimiter::new(), Instant::now());
        assert_eq!([(); 4].map(|()| limiter.take(2, start)), [Some(0), Some(0), None, None]);
        assert_eq!([(); 3].map(|()| limiter.take(2, start + PERIOD)), [Some(2), Some(0), None]);
    }
}
