//! What retention keeps and drops.

use std::time::Duration;

use super::Facts;
use crate::CLOCK_SKEW;
use crate::brokers::history::overlaps;
use crate::brokers::streams::history::Stream;
use crate::brokers::streams::resources::{MAX_AGE, MAX_BYTES};
use crate::verdict::{Verdict, demand};

/// Retention drops whole runs, and one is at most this large.
const RUN_BYTES: u64 = MAX_BYTES / 16;
/// A compacted run spans up to a second, and the leader looks twice a second.
const TRIM_DELAY: Duration = Duration::from_secs(2);

/// The newest message that is gone was old enough by some pod's clock, or its run would not fit.
pub fn nothing_is_dropped_early(facts: &Facts) -> Verdict {
    for sample in facts.history.samples.iter().filter(|sample| sample.first > 0) {
        let dropped = facts.message_at(sample.stream, sample.first - 1);
        let is_old = dropped.is_none_or(|sent| sent.sent_at + MAX_AGE <= sample.time.end + CLOCK_SKEW);
        let is_due = sample.stream == Stream::Trimmed && (is_old || sample.bytes + RUN_BYTES > MAX_BYTES);
        demand!(is_due, "retention dropped what it should keep: {dropped:?} is not in {sample:?}");
    }
    Ok(())
}

/// The size is kept to under any fault. The age needs a leader.
pub fn nothing_is_kept_too_long(facts: &Facts) -> Verdict {
    for sample in facts.history.samples.iter().filter(|it| it.stream == Stream::Trimmed && it.first < it.end) {
        demand!(sample.bytes <= MAX_BYTES, "retention kept too much: {sample:?}");
        let oldest = facts.message_at(sample.stream, sample.first);
        let latest = sample.time.start.saturating_sub(MAX_AGE + CLOCK_SKEW + TRIM_DELAY);
        let is_overdue = oldest.is_some_and(|sent| sent.was_confirmed_before(latest));
        demand!(
            !is_overdue || overlaps(facts.disturbances, &sample.time),
            "retention kept a message for too long: {oldest:?} is in {sample:?}"
        );
    }
    Ok(())
}
