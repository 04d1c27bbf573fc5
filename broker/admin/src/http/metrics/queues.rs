//! The series of each labelled queue.

use std::sync::Arc;

use moorline_model::metrics::MetricType::{self, Counter, Gauge};
use moorline_model::metrics::Page;
use moorline_queue::QueueStats;
use moorline_runtime::unix_ms;

use crate::http::labelling::Labelled;
use crate::limits::SAMPLES_PER_PIECE;

/// A metric's name, type and help.
type Description = (&'static str, MetricType, &'static str);
type Metric = (&'static str, MetricType, &'static str, fn(&QueueStats) -> u64);

const METRICS: [Metric; 12] = [
    ("moorline_queue_messages_ready", Gauge, "Messages that wait for a consumer", |it| it.depth.ready()),
    ("moorline_queue_messages_unacknowledged", Gauge, "Messages that consumers hold", |it| it.depth.unacknowledged),
    ("moorline_queue_messages_delayed", Gauge, "Messages that wait for their time or a retry", |it| it.depth.delayed),
    ("moorline_queue_bytes", Gauge, "The size of all three kinds together", |it| it.depth.bytes),
    ("moorline_queue_consumers", Gauge, "Consumers on all pods, without browsers", |it| it.consumers),
    ("moorline_queue_oldest_message_age_seconds", Gauge, "The age of the oldest message of any kind, or 0", |it| {
        it.depth.oldest_unix_ms.map_or(0, |since| unix_ms().saturating_sub(since) / 1000)
    }),
    ("moorline_queue_dead_letters_waiting", Gauge, "Dead letters that their target has yet to take", |it| {
        it.depth.dead_letters
    }),
    ("moorline_queue_messages_stored_total", Counter, "Messages that the queue took", |it| it.depth.totals.stored),
    ("moorline_queue_messages_acknowledged_total", Counter, "Messages that consumers accepted", |it| {
        it.depth.totals.acknowledged
    }),
    ("moorline_queue_messages_redelivered_total", Counter, "Deliveries that came back, to be made again", |it| {
        it.depth.totals.requeued
    }),
    ("moorline_queue_messages_dead_lettered_total", Counter, "Messages that left as dead letters", |it| {
        it.depth.totals.dead_lettered
    }),
    ("moorline_queue_messages_discarded_total", Counter, "Messages that were purged, or died with no target", |it| {
        it.depth.totals.discarded
    }),
];

/// Only a queue that has the limit, or uses the feature, has the series.
type OptionalMetric = (&'static str, MetricType, &'static str, fn(&Labelled) -> Option<u64>);

const OPTIONAL_METRICS: [OptionalMetric; 6] = [
    ("moorline_queue_limit_messages", Gauge, "The most messages that the queue may hold", |it| {
        it.limits().max_messages
    }),
    ("moorline_queue_limit_bytes", Gauge, "The most bytes that the queue may hold", |it| it.limits().max_bytes),
    ("moorline_queue_group_keys", Gauge, "The different group keys that its messages have", |it| {
        Some(it.queue_stats.depth.group_keys).filter(|&keys| keys > 0 || it.policy().groups.is_some())
    }),
    ("moorline_queue_remembered_ids", Gauge, "The ids in its deduplication window", |it| {
        deduplicates(it).then_some(it.queue_stats.depth.remembered_ids)
    }),
    ("moorline_queue_messages_duplicate_total", Counter, "Repeats that were confirmed and not stored", |it| {
        deduplicates(it).then_some(it.queue_stats.depth.totals.duplicates)
    }),
    ("moorline_queue_messages_replaced_total", Counter, "Messages that a newer one of their key replaced", |it| {
        Some(it.queue_stats.depth.totals.replaced).filter(|&replaced| replaced > 0 || it.policy().last_value.is_some())
    }),
];

/// `_AMQ_DUPL_ID` needs no setting.
fn deduplicates(queue: &Labelled) -> bool {
    let depth = &queue.queue_stats.depth;
    depth.remembered_ids > 0 || depth.totals.duplicates > 0 || queue.policy().deduplication.is_some()
}

pub(super) fn pieces(queues: Vec<Labelled>) -> impl Iterator<Item = String> {
    let queues = Arc::new(queues);
    let of_optional = queues.clone();
    let levels = METRICS.into_iter().flat_map(move |(name, type_, help, read)| {
        samples(queues.clone(), (name, type_, help), move |queue| Some(read(&queue.queue_stats)))
    });
    levels.chain(
        OPTIONAL_METRICS
            .into_iter()
            .flat_map(move |(name, type_, help, read)| samples(of_optional.clone(), (name, type_, help), read)),
    )
}

fn samples(
    queues: Arc<Vec<Labelled>>,
    description: Description,
    read: impl Fn(&Labelled) -> Option<u64>,
) -> impl Iterator<Item = String> {
    pieces_of(queues, description, move |name, queue, page| {
        read(queue).into_iter().for_each(|value| page.sample(name, queue.labels(), value));
    })
}

/// One metric's text, for a few queues or streams at a time.
pub(super) fn pieces_of<T>(
    queues: Arc<Vec<T>>,
    (name, type_, help): Description,
    write: impl Fn(&str, &T, &mut Page),
) -> impl Iterator<Item = String> {
    // A metric is described even when no queue has it.
    (0..queues.len().max(1)).step_by(SAMPLES_PER_PIECE).map(move |first| {
        let mut page = Page::default();
        if first == 0 {
            page.describe(name, type_, help);
        }
        queues[first..].iter().take(SAMPLES_PER_PIECE).for_each(|queue| write(name, queue, &mut page));
        page.into_text()
    })
}
