//! The last hour of one queue, or of a sum of queues.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::limits::{HISTORY_PERIOD_MS, HISTORY_POINTS};

/// A rate is not worked out across more than this many periods.
const RATE_PERIODS: u64 = 3;

/// What a leader said at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub messages: u64,
    pub unacknowledged: u64,
    /// Messages stored, acknowledged and dead-lettered. They start again under a new leader.
    pub totals: [u64; 3],
    /// How many queues a sum lacks. Its totals are compared only while this stays the same.
    pub missing: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// A multiple of the period.
    pub unix_ms: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub messages: u32,
    pub unacknowledged: u32,
    /// Stored, acknowledged and dead-lettered per second since the point before, if that is known.
    pub rates: Option<[f32; 3]>,
}

/// Run-length encoded, so that an idle queue takes almost nothing.
#[derive(Default)]
pub(super) struct Series {
    runs: VecDeque<Run>,
    last: Option<(u64, Reading)>,
}

/// Equal points in the periods from `first` to `last`, counted from 1970.
struct Run {
    first: u32,
    last: u32,
    figures: Figures,
}

fn period_of(unix_ms: u64) -> u32 {
    (unix_ms / HISTORY_PERIOD_MS) as u32
}

fn oldest_period(now_unix_ms: u64) -> u32 {
    period_of(now_unix_ms).saturating_sub(HISTORY_POINTS - 1)
}

impl Series {
    /// Only the first reading of a period counts.
    pub fn record(&mut self, now_unix_ms: u64, reading: Reading) {
        let period = period_of(now_unix_ms);
        // If the clock was set back, the runs from its future would be out of order.
        while self.runs.back().is_some_and(|run| run.last > period) {
            self.runs.pop_back();
        }
        if self.runs.back().is_some_and(|run| run.last == period) {
            return;
        }
        while self.runs.front().is_some_and(|run| run.last < oldest_period(now_unix_ms)) {
            self.runs.pop_front();
        }
        let rates = self.last.replace((now_unix_ms, reading)).and_then(|(then, before)| {
            let elapsed_ms = now_unix_ms.saturating_sub(then);
            let is_comparable = (1..=RATE_PERIODS * HISTORY_PERIOD_MS).contains(&elapsed_ms);
            let rate = |at: usize| {
                Some(reading.totals[at].checked_sub(before.totals[at])? as f32 * 1000.0 / elapsed_ms as f32)
            };
            (is_comparable && before.missing == reading.missing).then_some([rate(0)?, rate(1)?, rate(2)?])
        });
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let figures =
            Figures { messages: narrow(reading.messages), unacknowledged: narrow(reading.unacknowledged), rates };
        match self.runs.back_mut() {
            Some(run) if run.last + 1 == period && run.figures == figures => run.last = period,
            _ => {
                // Doubling would overshoot the most that a series can hold.
                let (held, most) = (self.runs.len(), HISTORY_POINTS as usize);
                if held == self.runs.capacity() {
                    self.runs.reserve_exact(held.min(most.saturating_sub(held)).max(1));
                }
                self.runs.push_back(Run { first: period, last: period, figures });
            }
        }
    }

    pub fn points(&self, now_unix_ms: u64) -> Vec<Point> {
        let points_of = |&Run { first, last, figures }: &Run| {
            let periods = first.max(oldest_period(now_unix_ms))..=last;
            periods.map(move |period| Point { unix_ms: u64::from(period) * HISTORY_PERIOD_MS, figures })
        };
        self.runs.iter().flat_map(points_of).collect()
    }

    /// The most messages that it has held.
    pub fn peak(&self) -> u64 {
        self.runs.iter().map(|run| run.figures.messages.into()).max().unwrap_or(0)
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.runs.capacity() * size_of::<Run>()
    }
}
