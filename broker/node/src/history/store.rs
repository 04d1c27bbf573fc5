//! Chooses what has a history, and keeps it. It does no I/O, and is told the time.
//!
//! There is room for a fixed number of series, which namespaces share by max-min fairness: none loses a series while it
//! has no more than an equal share. A namespace spends its share on its own sum, and then on its deepest queues.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;

use moorline_model::QueueId;
use moorline_queue::Depth;
use serde::{Deserialize, Serialize};

use super::series::{Point, Reading, Series};
use crate::limits::HISTORY_SERIES;

/// What a history is of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Subject {
    Broker,
    Namespace(String),
    Queue(String, QueueId),
}

/// One queue in a round of sampling.
pub(crate) struct Sampled {
    pub id: QueueId,
    /// Only these count towards the rates of a sum, since the others take their totals with them as clients leave.
    pub is_durable: bool,
    /// Unset while no leader is within reach.
    pub depth: Option<Depth>,
}

/// Every queue, by namespace.
pub(crate) type Round<'a> = BTreeMap<&'a str, Vec<Sampled>>;

#[derive(Default)]
pub(crate) struct History {
    broker: Series,
    namespaces: BTreeMap<String, NamespaceHistory>,
}

#[derive(Default)]
struct NamespaceHistory {
    sum: Series,
    queues: BTreeMap<QueueId, Series>,
}

impl History {
    /// Queues and namespaces that the round lacks have gone, and are forgotten.
    pub fn record(&mut self, now_unix_ms: u64, round: &Round) {
        self.broker.record(now_unix_ms, sum(round.values().flatten()));
        let mut before = mem::take(&mut self.namespaces);
        // The smallest come first, and leave what they do not need to the others. Of equals, a newcomer gets the least.
        let mut namespaces: Vec<_> = round.iter().collect();
        namespaces.sort_by_key(|&(&name, queues)| (queues.len(), before.contains_key(name)));
        let mut room = HISTORY_SERIES;
        for (served, &(&name, queues)) in namespaces.iter().enumerate() {
            let share = (room / (namespaces.len() - served)).min(1 + queues.len());
            room -= share;
            if share > 0 {
                let mut history = before.remove(name).unwrap_or_default();
                history.record(now_unix_ms, queues, share - 1);
                self.namespaces.insert(name.to_owned(), history);
            }
        }
    }

    /// Oldest first.
    pub fn points(&self, subject: &Subject, now_unix_ms: u64) -> Vec<Point> {
        let series = match subject {
            Subject::Broker => Some(&self.broker),
            Subject::Namespace(name) => self.namespaces.get(name).map(|history| &history.sum),
            Subject::Queue(name, id) => self.namespaces.get(name).and_then(|history| history.queues.get(id)),
        };
        series.map(|series| series.points(now_unix_ms)).unwrap_or_default()
    }
}

impl NamespaceHistory {
    fn record(&mut self, now_unix_ms: u64, queues: &[Sampled], room: usize) {
        self.sum.record(now_unix_ms, sum(queues));
        let (mut before, mut chosen) = (mem::take(&mut self.queues), Vec::from_iter(queues));
        if chosen.len() > room {
            // By its peak, a queue keeps its history after its backlog has cleared.
            chosen.sort_by_cached_key(|queue| {
                let (series, depth) = (before.get(&queue.id), queue.depth.unwrap_or_default());
                let peak = series.map_or(0, Series::peak).max(depth.messages);
                Reverse((peak, depth.totals.stored > 0, series.is_some()))
            });
            chosen.truncate(room);
        }
        for queue in chosen {
            let series = self.queues.entry(queue.id).or_insert(before.remove(&queue.id).unwrap_or_default());
            if let Some(depth) = queue.depth {
                series.record(now_unix_ms, reading_of(depth));
            }
        }
    }
}

fn reading_of(Depth { messages, unacknowledged, totals, .. }: Depth) -> Reading {
    Reading { messages, unacknowledged, totals: [totals.stored, totals.acknowledged, totals.dead_lettered], missing: 0 }
}

fn sum<'a>(queues: impl IntoIterator<Item = &'a Sampled>) -> Reading {
    let (mut sum, mut missing) = (Depth::default(), 0);
    for queue in queues {
        let depth = queue.depth.unwrap_or_default();
        // A sum is of messages that wait, which a stream's do not.
        sum.messages += if depth.stream.is_some() { 0 } else { depth.messages };
        sum.unacknowledged += depth.unacknowledged;
        if queue.is_durable {
            sum.totals = sum.totals + depth.totals;
            missing += u64::from(queue.depth.is_none());
        }
    }
    Reading { missing, ..reading_of(sum) }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use moorline_queue::Totals;

    use super::*;
    use crate::limits::{HISTORY_PERIOD_MS, HISTORY_POINTS};

    const HOUR: u64 = HISTORY_POINTS as u64;

    fn at(period: u64) -> u64 {
        (180_000_000 + period) * HISTORY_PERIOD_MS
    }

    fn queues(ids: Range<u64>, messages: u64, stored: u64) -> Vec<Sampled> {
        let depth = Some(Depth { messages, totals: Totals { stored, ..Totals::default() }, ..Depth::default() });
        ids.map(|id| Sampled { id: QueueId(id), is_durable: true, depth }).collect()
    }

    fn of_queue(history: &History, namespace: &str, id: u64, period: u64) -> Vec<Point> {
        history.points(&Subject::Queue(namespace.into(), QueueId(id)), at(period))
    }

    fn bytes(history: &History) -> usize {
        history.namespaces.values().flat_map(|it| it.queues.values().chain([&it.sum])).map(Series::bytes).sum()
    }

    #[test]
    fn it_keeps_the_last_hour_and_no_more() {
        let mut history = History::default();
        for period in 0..3 * HOUR {
            history.record(at(period) + 7, &[("shop", queues(0..2, period, 50 * period))].into());
        }
        let points = of_queue(&history, "shop", 1, 3 * HOUR - 1);
        assert_eq!(Vec::from_iter(points.iter().map(|it| it.unix_ms)), Vec::from_iter((2 * HOUR..3 * HOUR).map(at)));
        assert_eq!((u64::from(points[0].figures.messages), points[0].figures.rates), (2 * HOUR, Some([5.0, 0.0, 0.0])));
        assert_eq!(history.points(&Subject::Broker, at(3 * HOUR))[0].figures.rates, Some([10.0, 0.0, 0.0]));
        assert!(bytes(&history) < 3 * 12_000, "{}", bytes(&history));
    }

    #[test]
    fn an_idle_queue_takes_almost_nothing() {
        let mut history = History::default();
        (0..2 * HOUR).for_each(|period| history.record(at(period), &[("shop", queues(0..1, 3, 3))].into()));
        assert_eq!(of_queue(&history, "shop", 0, 2 * HOUR - 1).len() as u64, HOUR);
        assert!(bytes(&history) < 500, "{}", bytes(&history));
    }

    #[test]
    fn a_change_of_leader_leaves_a_gap_and_no_false_rate() {
        let mut history = History::default();
        for (period, stored) in (0..).zip([Some(100), Some(200), None, Some(10), Some(30)]) {
            let mut sampled = queues(0..1, 1, stored.unwrap_or(0));
            sampled[0].depth.take_if(|_| stored.is_none());
            history.record(at(period), &[("shop", sampled)].into());
        }
        let rates = |points: Vec<Point>| Vec::from_iter(points.iter().map(|it| it.figures.rates.map(|rates| rates[0])));
        assert_eq!(rates(of_queue(&history, "shop", 0, 4)), [None, Some(10.0), None, Some(2.0)]);
        assert_eq!(rates(history.points(&Subject::Broker, at(4))), [None, Some(10.0), None, None, Some(2.0)]);
    }

    #[test]
    fn a_tenant_with_many_deep_queues_takes_no_history_from_another() {
        let mut history = History::default();
        history.record(at(0), &[("small", queues(0..100, 0, 0))].into());
        for period in 1..4 {
            let churning = queues(period * 10_000..period * 10_000 + 5000, 1_000_000, 1);
            history.record(at(period), &[("small", queues(0..100, 0, 0)), ("large", churning)].into());
        }
        assert!((0..100).all(|id| of_queue(&history, "small", id, 3).len() == 4));
        assert_eq!(history.namespaces.values().map(|it| 1 + it.queues.len()).sum::<usize>(), HISTORY_SERIES);
    }

    #[test]
    fn more_namespaces_than_series_stay_within_the_bound() {
        let (mut history, names) = (History::default(), Vec::from_iter((0..3000).map(|number| number.to_string())));
        history.record(at(0), &[("0", queues(0..1, 1, 1))].into());
        history.record(at(1), &names.iter().map(|name| (name.as_str(), queues(0..1, 1, 1))).collect());
        assert_eq!(history.namespaces.values().map(|it| 1 + it.queues.len()).sum::<usize>(), HISTORY_SERIES);
        assert_eq!(history.points(&Subject::Namespace("0".into()), at(1)).len(), 2);
    }

    #[test]
    fn a_backlog_gets_a_history_as_it_begins_and_keeps_it_after_it_clears() {
        let mut history = History::default();
        for (period, messages) in (0..).zip([0, 500, 0]) {
            let mut sampled = queues(0..5000, 1, 1);
            sampled.extend(queues(5000..5001, messages, 500));
            history.record(at(period), &[("shop", sampled)].into());
        }
        assert_eq!(Vec::from_iter(of_queue(&history, "shop", 5000, 2).iter().map(|it| it.figures.messages)), [500, 0]);
    }

    #[test]
    fn points_stay_in_order_when_the_clock_is_set_back() {
        let mut history = History::default();
        for period in [5, 6, 7, 6, 6, 7] {
            history.record(at(period), &[("shop", queues(0..1, period, 0))].into());
        }
        assert_eq!(Vec::from_iter(of_queue(&history, "shop", 0, 7).iter().map(|it| it.unix_ms)), [5, 6, 7].map(at));
    }
}
