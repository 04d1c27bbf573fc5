//! The series of each labelled stream.

use std::sync::Arc;

use moorline_model::metrics::MetricType::{self, Counter, Gauge};
use moorline_model::metrics::Page;

use super::queues::pieces_of;
use crate::http::stream_labels::LabelledStream;

type Metric = (&'static str, MetricType, &'static str, fn(&LabelledStream) -> u64);

const METRICS: [Metric; 7] = [
    ("moorline_stream_messages", Gauge, "The messages that it keeps", |it| it.depth.messages),
    ("moorline_stream_bytes", Gauge, "Their size", |it| it.depth.bytes),
    ("moorline_stream_first_offset", Gauge, "The oldest offset that it keeps, or the next if it is empty", |it| {
        it.view.first_offset.unwrap_or(it.view.next_offset)
    }),
    ("moorline_stream_next_offset", Gauge, "The offset of the next message to arrive", |it| it.view.next_offset),
    ("moorline_stream_messages_stored_total", Counter, "Messages that it took", |it| it.depth.totals.stored),
    ("moorline_stream_named_readers", Gauge, "Readers whose position it stores", |it| it.view.named_readers),
    ("moorline_stream_missed_messages", Gauge, "What retention has dropped ahead of its slowest named reader", |it| {
        it.view.most_missed
    }),
];

pub(super) fn pieces(streams: Vec<LabelledStream>) -> impl Iterator<Item = String> {
    let streams = Arc::new(streams);
    let help = "How much of retention the lag of its slowest named reader takes up";
    let shares = pieces_of(streams.clone(), ("moorline_stream_lag_retention_ratio", Gauge, help), write_share);
    let help = "The kept messages that a named reader has yet to acknowledge";
    let lags = pieces_of(streams.clone(), ("moorline_stream_reader_lag_messages", Gauge, help), write_lags);
    let levels = METRICS.into_iter().flat_map(move |(name, type_, help, read)| {
        pieces_of(streams.clone(), (name, type_, help), move |name, stream, page| {
            page.sample(name, &stream.labels, read(stream));
        })
    });
    levels.chain(shares).chain(lags)
}

fn write_share(name: &str, stream: &LabelledStream, page: &mut Page) {
    stream.view.lag_share_of_retention.into_iter().for_each(|share| page.sample(name, &stream.labels, share));
}

fn write_lags(name: &str, stream: &LabelledStream, page: &mut Page) {
    stream.lags.iter().for_each(|(labels, lag)| page.sample(name, labels, lag));
}
