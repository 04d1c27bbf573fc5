//! Decides what to write in each round. It does no I/O and counts rounds instead of time.

use std::collections::HashMap;

use moorline_model::admin::{Live, LiveReport};

use crate::bounds::{MAX_BACKOFF_ROUNDS, MAX_FIRST_REPORTS_PER_ROUND, MAX_WRITES_PER_ROUND};

#[derive(Default)]
pub struct Schedule {
    round: u64,
    /// By UID, so that a resource made anew starts afresh.
    entries: HashMap<String, Entry>,
}

#[derive(Default)]
struct Entry {
    /// What the API server is known to hold.
    written: Option<Live>,
    was_tried: bool,
    /// The round since which a change has been waiting for its turn.
    waiting_since: Option<u64>,
    backoff_rounds: u64,
    not_before_round: u64,
    seen_in_round: u64,
}

impl Schedule {
    /// The reports to write now: those that changed, the longest waiting first, within the budget.
    pub fn next_round(&mut self, reports: Vec<LiveReport>) -> Vec<LiveReport> {
        self.round += 1;
        let mut due = Vec::new();
        for report in reports {
            // Without a UID it did not come from Kubernetes.
            let Some(uid) = &report.uid else { continue };
            let entry = self.entries.entry(uid.clone()).or_default();
            entry.seen_in_round = self.round;
            if entry.written.as_ref() == Some(&report.live) {
                entry.waiting_since = None;
            } else if self.round >= entry.not_before_round {
                due.push((*entry.waiting_since.get_or_insert(self.round), !entry.was_tried, report));
            }
        }
        self.entries.retain(|_, entry| entry.seen_in_round == self.round);

        // First reports have a budget of their own, so that thousands of idle queues do not hide the busy ones.
        due.sort_by_key(|(waiting_since, ..)| *waiting_since);
        let (first, changed): (Vec<_>, Vec<_>) = due.into_iter().partition(|(_, is_first, _)| *is_first);
        let first = first.into_iter().take(MAX_FIRST_REPORTS_PER_ROUND);
        let turns = changed.into_iter().take(MAX_WRITES_PER_ROUND).chain(first);
        turns.map(|(.., report)| report).collect()
    }

    /// Takes the outcome of a write that [`Self::next_round`] asked for.
    pub fn record(&mut self, report: LiveReport, succeeded: bool) {
        let Some(entry) = report.uid.and_then(|uid| self.entries.get_mut(&uid)) else { return };
        (entry.waiting_since, entry.was_tried) = (None, true);
        // A write that timed out may have landed, so after a failure nothing is known.
        entry.written = succeeded.then_some(report.live);
        entry.backoff_rounds = if succeeded { 0 } else { (entry.backoff_rounds * 2).clamp(1, MAX_BACKOFF_ROUNDS) };
        entry.not_before_round = self.round + entry.backoff_rounds;
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::{Kind, ResourceKey};

    use super::*;

    fn topic(number: usize, subscribers: u64) -> LiveReport {
        let key = ResourceKey { kind: Kind::Topic, namespace: "default".into(), name: number.to_string() };
        LiveReport { key, uid: Some(format!("uid-{number}")), live: Live::Topic { subscribers } }
    }

    /// Runs a round in which every write has the same outcome, and returns the numbers of the topics tried.
    fn round(schedule: &mut Schedule, reports: impl IntoIterator<Item = LiveReport>, succeeds: bool) -> Vec<usize> {
        let due = schedule.next_round(reports.into_iter().collect());
        let numbers = due.iter().map(|report| report.key.name.parse().unwrap()).collect();
        due.into_iter().for_each(|report| schedule.record(report, succeeds));
        numbers
    }

    #[test]
    fn only_changes_are_written() {
        let mut schedule = Schedule::default();
        assert_eq!(round(&mut schedule, [topic(0, 0), topic(1, 0)], true), [0, 1]);
        assert!(round(&mut schedule, [topic(0, 0), topic(1, 0)], true).is_empty());
        assert_eq!(round(&mut schedule, [topic(0, 0), topic(1, 5)], true), [1]);
    }

    #[test]
    fn a_successor_is_written_and_a_resource_without_a_uid_is_not() {
        let mut schedule = Schedule::default();
        round(&mut schedule, [topic(0, 0)], true);
        let reports = [LiveReport { uid: Some("new".into()), ..topic(0, 0) }, LiveReport { uid: None, ..topic(1, 0) }];
        assert_eq!(round(&mut schedule, reports, true), [0]);
        assert_eq!(schedule.entries.len(), 1);
    }

    #[test]
    fn busy_resources_take_turns_within_the_budget() {
        let (mut schedule, mut writes) = (Schedule::default(), [0; 5 * MAX_WRITES_PER_ROUND]);
        while !round(&mut schedule, (0..writes.len()).map(|number| topic(number, 0)), true).is_empty() {}
        for change in 1..=100 {
            let written = round(&mut schedule, (0..writes.len()).map(|number| topic(number, change)), true);
            assert_eq!(written.len(), MAX_WRITES_PER_ROUND);
            written.into_iter().for_each(|number| writes[number] += 1);
        }
        assert!(writes.iter().all(|count| (18..=22).contains(count)), "{writes:?}");
    }

    #[test]
    fn a_crowd_of_first_reports_does_not_hide_a_change() {
        let mut schedule = Schedule::default();
        assert_eq!(
            round(&mut schedule, (0..5000).map(|number| topic(number, 0)), true).len(),
            MAX_FIRST_REPORTS_PER_ROUND
        );
        assert!(round(&mut schedule, (0..5000).map(|number| topic(number, u64::from(number == 3))), true).contains(&3));
    }

    #[test]
    fn failed_writes_back_off_and_are_not_forgotten() {
        let mut schedule = Schedule::default();
        let tried: Vec<_> = (1..=50).filter(|_| !round(&mut schedule, [topic(0, 0)], false).is_empty()).collect();
        assert_eq!(tried, [1, 2, 4, 8, 16, 32, 48]);
        assert_eq!((0..50).flat_map(|_| round(&mut schedule, [topic(0, 0)], true)).count(), 1);
    }
}
