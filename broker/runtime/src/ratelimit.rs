//! Keeps what strangers can provoke from flooding the log.

use std::time::Instant;

use parking_lot::Mutex;

use crate::limits::SPARING_LOG_PERIOD;

/// Logs at most `$lines` times in a period from this place. The next line counts those that were left out.
macro_rules! sparingly {
    ($lines:literal, $level:ident, $($event:tt)+) => {{
        static RATION: $crate::sparingly::Ration = $crate::sparingly::Ration::new();
        if let Some(left_out) = RATION.take($lines, std::time::Instant::now()) {
            tracing::$level!(left_out = (left_out > 0).then_some(left_out), $($event)+);
        }
    }};
}

pub(crate) use sparingly;

/// When the period began, and how many lines have been offered in it.
pub(crate) struct Ration(Mutex<Option<(Instant, u64)>>);

impl Ration {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// If a line may be logged, how many were left out before it.
    pub fn take(&self, lines: u64, now: Instant) -> Option<u64> {
        let mut period = self.0.lock();
        let over = period.take_if(|(began, _)| now >= *began + SPARING_LOG_PERIOD);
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
        let (ration, start) = (Ration::new(), Instant::now());
        assert_eq!([(); 4].map(|()| ration.take(2, start)), [Some(0), Some(0), None, None]);
        assert_eq!([(); 3].map(|()| ration.take(2, start + SPARING_LOG_PERIOD)), [Some(2), Some(0), None]);
    }
}
