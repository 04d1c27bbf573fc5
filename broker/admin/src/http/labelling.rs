//! Which of the queues that this pod leads get series of their own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use moorline_core::Broker;
use moorline_metadata::{QueueName, QueueRecord};
use moorline_model::metrics::Labels;
use moorline_model::{Limits, Policy, QueueId};
use moorline_queue::{QueueStats, Totals};
use rustc_hash::FxHashSet;

use super::stream_labels::LabelledStream;
use crate::limits::ORDINARY_LAG;

pub(crate) struct Labelling {
    most: usize,
    /// Those of the last scrape.
    already_labelled: FxHashSet<QueueId>,
}

#[derive(Default)]
pub(super) struct QueueTotals {
    pub labelled: Vec<Labelled>,
    /// They count against the same limit.
    pub streams: Vec<LabelledStream>,
    pub temporary: Unlabelled,
    pub beyond_limit: Unlabelled,
    pub waiting_letters: u64,
    pub namespaces: BTreeMap<String, Usage>,
}

/// What counts against a namespace's quota.
#[derive(Clone, Default)]
pub(super) struct Usage {
    pub bytes: u64,
    pub queues: u64,
    pub connections: u64,
}

pub(super) struct Labelled {
    record: Arc<QueueRecord>,
    pub queue_stats: QueueStats,
}

#[derive(Default)]
pub(super) struct Unlabelled {
    pub queues: u64,
    pub messages: u64,
}

/// The greatest get labels. Nothing here moves with ordinary traffic, since every change of the choice makes new series.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Its binary digits, and one more for an incumbent, which therefore yields only to twice its backlog or more.
    backlog: u32,
    is_used: bool,
    is_incumbent: bool,
    is_declared: bool,
    age: Reverse<QueueId>,
}

impl Labelling {
    pub fn new(most: u32) -> Self {
        Self { most: most as usize, already_labelled: FxHashSet::default() }
    }

    /// A limit of 0 keeps the namespaces' names out too.
    pub(super) fn shows_namespaces(&self) -> bool {
        self.most > 0
    }

    /// It holds each lock for a few queues at a time, and keeps no more of them than it may label.
    pub(super) fn collect_totals(&mut self, broker: &Broker) -> QueueTotals {
        let (mut totals, mut chosen) = (QueueTotals::default(), BTreeMap::<Rank, Labelled>::new());
        for group in broker.node.cluster.groups() {
            let mut some = group.queue_stats(None);
            while let Some(last) = some.last().map(|queue_stats| queue_stats.queue) {
                let table = broker.node.table.read();
                for queue_stats in some {
                    if let Some(entry) = table.entry(queue_stats.queue) {
                        self.consider(&entry.record, queue_stats, &mut chosen, &mut totals);
                    }
                }
                drop(table);
                some = group.queue_stats(Some(last));
            }
        }
        // A queue may have been replaced meanwhile, and two odd names may be spelt alike. Either would spoil the scrape.
        let mut spellings = HashSet::new();
        totals.labelled.reserve_exact(chosen.len());
        for queue in chosen.into_values().rev() {
            match spellings.insert(queue.labels()) {
                true => totals.labelled.push(queue),
                false => totals.beyond_limit.add(&queue.queue_stats),
            }
        }
        totals.labelled.sort_unstable_by(|a, b| a.record.key.cmp(&b.record.key));
        self.already_labelled = totals.labelled.iter().map(|queue| queue.queue_stats.queue).collect();
        let streams = totals.labelled.extract_if(.., |queue| queue.record.is_stream());
        totals.streams = streams.map(|it| LabelledStream::new(broker, &it.record, it.queue_stats.depth)).collect();
        totals
    }

    fn consider(
        &self,
        record: &Arc<QueueRecord>,
        queue_stats: QueueStats,
        chosen: &mut BTreeMap<Rank, Labelled>,
        totals: &mut QueueTotals,
    ) {
        totals.waiting_letters += queue_stats.depth.dead_letters;
        let usage = totals.namespaces.entry(record.key.namespace.clone()).or_default();
        usage.bytes += queue_stats.depth.bytes + queue_stats.depth.dead_letter_bytes;
        usage.queues += u64::from(record.key.name.counts_against_quota());
        if record.is_temporary() {
            return totals.temporary.add(&queue_stats);
        }
        let rank = self.rank(record, &queue_stats);
        if chosen.len() >= self.most {
            let Some(least) = chosen.first_entry().filter(|least| *least.key() < rank) else {
                return totals.beyond_limit.add(&queue_stats);
            };
            totals.beyond_limit.add(&least.remove().queue_stats);
        }
        chosen.insert(rank, Labelled { record: record.clone(), queue_stats });
    }

    fn rank(&self, record: &QueueRecord, QueueStats { queue, depth, consumers }: &QueueStats) -> Rank {
        let is_incumbent = self.already_labelled.contains(queue);
        let lag = depth.stream.map(|it| it.most_missed + if it.most_lag < ORDINARY_LAG { 0 } else { it.most_lag });
        let magnitude = lag.unwrap_or(depth.messages + depth.dead_letters).checked_ilog2();
        Rank {
            backlog: magnitude.map_or(0, |magnitude| magnitude + 1 + u32::from(is_incumbent)),
            is_used: *consumers > 0 || depth.totals != Totals::default(),
            is_incumbent,
            is_declared: record.declaration().is_some(),
            age: Reverse(*queue),
        }
    }
}

impl Labelled {
    pub fn limits(&self) -> Limits {
        self.record.settings().limits
    }

    pub fn policy(&self) -> Policy {
        self.record.policy()
    }

    pub fn labels(&self) -> String {
        let (kind, name, client_id) = match &self.record.key.name {
            QueueName::Durable { client_id, name } => ("subscription", name.clone(), client_id.as_deref()),
            queue => ("queue", queue.to_string(), None),
        };
        let (namespace, client_id) = (self.record.key.namespace.as_str(), client_id.unwrap_or_default());
        Labels(&[("namespace", namespace), ("queue", &name), ("kind", kind), ("client_id", client_id)]).to_string()
    }
}

impl Unlabelled {
    fn add(&mut self, queue_stats: &QueueStats) {
        self.queues += 1;
        // An alert takes these for a backlog, which a stream's messages are not.
        self.messages += if queue_stats.depth.stream.is_some() { 0 } else { queue_stats.depth.messages };
    }
}
