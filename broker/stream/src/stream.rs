//! A stream's replicated state.

use std::iter;
use std::ops::Range;

use moorline_model::{EntryIndex, Offset, Retention};
use serde::{Deserialize, Serialize};

use crate::compaction::{Bounds, Compaction, CompactionPlan};
use crate::limits::{LEAST_SPAN_MS, PAGE_RUNS, RUN_BYTES, RUN_MESSAGES, RUNS_PER_MAX_BYTES, SPANS_PER_MAX_AGE};
use crate::query::{Extent, Mark, Page, Query, Seek, Summary};
use crate::readers::{ReaderCommand, Readers};
use crate::run::Run;
use crate::runs::Runs;

/// Every member reaches the same state from the same calls. It is stored by name.
///
/// Offsets and times never fall from one run to the next, so either can be searched for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    retention: Retention,
    /// The older runs, which stay as they are until retention drops them.
    sealed: Runs,
    /// From the oldest run that a compaction has yet to look at.
    recent: Runs,
    end: Offset,
    messages: u64,
    bytes: u64,
    readers: Readers,
}

impl Stream {
    /// A lower limit takes effect at once.
    pub fn set_retention(&mut self, retention: Retention, unix_ms: u64) {
        self.retention = retention;
        self.trim(unix_ms);
    }

    /// Adds messages of these sizes, whose bodies lie side by side from `ordinal` in `entry`. Call [`Self::trim`] next.
    pub fn append(&mut self, entry: EntryIndex, mut ordinal: u32, mut sizes: &[u32], unix_ms: u64) {
        // A new leader's clock may be behind the last one's.
        let unix_ms = self.recent.back().or(self.sealed.back()).map_or(unix_ms, |last| last.last_unix_ms.max(unix_ms));
        let most_bytes = self.run_bytes();
        while let Some(&next_size) = sizes.first() {
            let continues = |last: &Run| {
                (last.entry, last.ordinal + last.count, last.end()) == (entry, ordinal, self.end)
                    && last.first_unix_ms == unix_ms
                    && has_room(last, next_size, most_bytes)
            };
            if !self.recent.back().is_some_and(continues) {
                let (first_unix_ms, last_unix_ms) = (unix_ms, unix_ms);
                let run = Run { first: self.end, count: 0, bytes: 0, entry, ordinal, first_unix_ms, last_unix_ms };
                self.recent.push_back(run);
            }
            let run = self.recent.back_mut().expect("a run was just found or added");
            let before = *run;
            while let Some((&size, rest)) = sizes.split_first().filter(|(size, _)| has_room(run, **size, most_bytes)) {
                (run.count, run.bytes, sizes) = (run.count + 1, run.bytes + size, rest);
            }
            ordinal += run.count - before.count;
            self.messages += u64::from(run.count - before.count);
            self.bytes += u64::from(run.bytes - before.bytes);
            self.end = run.end();
        }
        self.seal_large_runs();
    }

    /// Drops what retention no longer keeps. The newest run is never dropped for its size.
    pub fn trim(&mut self, unix_ms: u64) {
        while self.is_trim_due(unix_ms)
            && let Some(run) = self.sealed.pop_front_if(|_| true).or_else(|| self.recent.pop_front_if(|_| true))
        {
            self.messages -= u64::from(run.count);
            self.bytes -= u64::from(run.bytes);
        }
    }

    pub fn is_trim_due(&self, unix_ms: u64) -> bool {
        let Retention { max_age_ms, max_bytes } = self.retention;
        // A run from before the limit was lowered may be large, and must not take with it much that fits.
        let drops_too_much = |run: &Run, most: u64| {
            run.count > 1 && self.bytes - u64::from(run.bytes) < most - most / RUNS_PER_MAX_BYTES
        };
        self.runs().next().is_some_and(|oldest| {
            max_age_ms.is_some_and(|age_ms| oldest.last_unix_ms.saturating_add(age_ms) <= unix_ms)
                || (max_bytes.is_some_and(|most| self.bytes > most && !drops_too_much(oldest, most))
                    && oldest.end() < self.end)
        })
    }

    /// `None` unless one is due.
    pub fn plan_compaction(&self, due_runs: usize) -> Option<CompactionPlan> {
        let span_ms = self.retention.max_age_ms.map_or(u64::MAX, |age| (age / SPANS_PER_MAX_AGE).max(LEAST_SPAN_MS));
        let plan = || CompactionPlan::new(self.recent.iter(), &Bounds { bytes: self.run_bytes(), span_ms });
        self.is_compaction_due(due_runs).then(plan)
    }

    /// `due_runs` is [`crate::limits::COMPACTION_DUE_RUNS`] outside the simulation.
    pub fn is_compaction_due(&self, due_runs: usize) -> bool {
        self.recent.len() >= due_runs
    }

    /// Applies a compaction whose batch begins at `ordinal` in `entry`. A merge is left out if retention or another
    /// compaction has taken some of its runs since it was planned.
    pub fn compact(&mut self, compaction: &Compaction, entry: EntryIndex, ordinal: u32) {
        for merged in &compaction.merged {
            self.seal_before(merged.first);
            if self.has_all_parts_of(merged) {
                iter::from_fn(|| self.recent.pop_front_if(|run| run.end() <= merged.end())).for_each(drop);
                self.sealed.push_back(Run { entry, ordinal: ordinal + merged.ordinal, ..*merged });
            }
        }
        self.seal_before(compaction.until);
        self.seal_large_runs();
    }

    /// For a restore: the first message gets this offset. It has no effect on a stream that has had one.
    pub fn begin_at(&mut self, offset: Offset) {
        if self.end == 0 {
            self.end = offset;
        }
    }

    /// For a repair: drops every run that has any of these offsets. The others keep theirs.
    pub fn discard(&mut self, offsets: &Range<Offset>) {
        let is_kept = |run: &Run| run.end() <= offsets.start || offsets.end <= run.first;
        for runs in [&mut self.sealed, &mut self.recent] {
            *runs = runs.iter().copied().filter(is_kept).collect();
        }
        self.messages = self.runs().map(|run| u64::from(run.count)).sum();
        self.bytes = self.runs().map(|run| u64::from(run.bytes)).sum();
    }

    pub fn change_reader(&mut self, command: &ReaderCommand, unix_ms: u64) {
        self.readers.apply(command, self.first()..self.end, unix_ms);
    }

    pub fn page(&self, query: &Query) -> Page {
        let runs = self.runs_from(query.seek).take(PAGE_RUNS).copied().collect();
        let reader = query.reader.as_ref().and_then(|name| self.readers.by_name.get(name).copied());
        Page { first: self.first(), mark: self.mark(), runs, reader }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.sealed.iter().chain(self.recent.iter())
    }

    /// The runs that the latest entry has added, newest first, unless they are sealed already.
    pub fn recent_runs_in(&self, entry: EntryIndex) -> impl Iterator<Item = &Run> {
        self.recent.iter().rev().take_while(move |run| run.entry == entry)
    }

    pub fn runs_from(&self, seek: Seek) -> impl Iterator<Item = &Run> {
        let is_before = move |run: &Run| match seek {
            Seek::Offset(offset) => run.end() <= offset,
            Seek::Time(unix_ms) => run.last_unix_ms < unix_ms,
            Seek::Nothing => true,
        };
        self.sealed.after(is_before).chain(self.recent.after(is_before))
    }

    /// The oldest offset that is kept, or the end if there is none.
    pub fn first(&self) -> Offset {
        self.runs().next().map_or(self.end, |oldest| oldest.first)
    }

    pub fn mark(&self) -> Mark {
        Mark { end: self.end, revision: self.readers.revision }
    }

    pub fn extent(&self) -> Extent {
        let named_readers = self.readers.by_name.len() as u64;
        let extent = Extent { first: self.first(), end: self.end, named_readers, ..Extent::default() };
        let Some(slowest) = self.readers.by_name.values().map(|reader| reader.position).min() else { return extent };
        let oldest_unread_unix_ms = self.runs_from(Seek::Offset(slowest)).next().map(|run| run.first_unix_ms);
        Extent { most_lag: extent.lag(slowest), most_missed: extent.missed(slowest), oldest_unread_unix_ms, ..extent }
    }

    pub fn summary(&self) -> Summary {
        let readers = self.readers.by_name.iter().map(|(name, reader)| (name.clone(), *reader)).collect();
        Summary { extent: self.extent(), readers }
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// About how much memory it takes.
    pub fn footprint_bytes(&self) -> u64 {
        ((self.sealed.len() + self.recent.len()) * size_of::<Run>()) as u64 + self.readers.footprint_bytes()
    }

    fn run_bytes(&self) -> u32 {
        self.retention.max_bytes.map_or(RUN_BYTES, |most| (most / RUNS_PER_MAX_BYTES).min(RUN_BYTES.into()) as u32)
    }

    /// Whether the oldest recent runs have exactly its offsets.
    fn has_all_parts_of(&self, merged: &Run) -> bool {
        let mut parts = self.recent.iter().take_while(|run| run.end() <= merged.end());
        parts.try_fold(merged.first, |end, run| (run.first == end).then(|| run.end())) == Some(merged.end())
    }

    fn seal_before(&mut self, offset: Offset) {
        while let Some(run) = self.recent.pop_front_if(|run| run.end() <= offset) {
            self.sealed.push_back(run);
        }
    }

    fn seal_large_runs(&mut self) {
        while let Some(run) = self.recent.pop_front_if(|run| !run.is_small()) {
            self.sealed.push_back(run);
        }
    }
}

fn has_room(run: &Run, size: u32, most_bytes: u32) -> bool {
    run.count == 0 || (run.count < RUN_MESSAGES && run.bytes + size <= most_bytes)
}
