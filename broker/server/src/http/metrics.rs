//! Prometheus metrics, read afresh at each scrape. None has labels, so their number is fixed.

use std::sync::atomic::{AtomicU64, Ordering};

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use moorline_log::Space;
use moorline_queue::Totals;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{Problem, Ready};
use crate::broker::Broker;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn scrape(Ready(broker): Ready) -> Result<impl IntoResponse, Problem> {
    let mut text = String::new();
    encode(&mut text, &gather(&broker))
        .map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
}

fn gather(broker: &Broker) -> Registry {
    let (counters, log) = (&broker.counters, broker.cluster.log().status());
    let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
    let groups: Vec<_> = broker.cluster.groups().iter().map(|group| group.totals()).collect();
    let total = |field: fn(&Totals) -> u64| groups.iter().map(field).sum();
    let mut registry = Registry::with_prefix("moorline");
    for (name, help, count) in [
        ("messages_received", "Messages that clients published", read(&counters.received)),
        (
            "messages_refused",
            "Published messages that were malformed, misaddressed or not allowed",
            read(&counters.refused),
        ),
        ("messages_unroutable", "Messages to a topic that no subscription matched", read(&counters.unroutable)),
        (
            "messages_overflowed",
            "Copies that a queue or subscription refused by its limits",
            read(&counters.overflowed),
        ),
        ("messages_stored", "Copies that queues and subscriptions took", total(|totals| totals.stored)),
        ("messages_delivered", "Deliveries sent to consumers", read(&counters.delivered)),
        ("messages_acknowledged", "Deliveries that consumers accepted", total(|totals| totals.acknowledged)),
        ("messages_requeued", "Deliveries that went back to their queues", total(|totals| totals.requeued)),
        (
            "messages_discarded",
            "Messages that were rejected, pushed out of a ring or purged",
            total(|totals| totals.discarded),
        ),
        (
            "filter_limits_exceeded",
            "Messages that did not match because they were beyond a limit",
            read(&counters.filter_limits),
        ),
        (
            "filters_deferred",
            "Copies stored unfiltered, for their consumers to filter",
            read(&counters.filters_deferred),
        ),
        ("logins_failed", "Logins that were refused", read(&counters.failed_logins)),
        ("log_written_bytes", "Bytes written to the log", log.written_bytes),
        ("log_syncs", "Syncs of the log", log.syncs),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    registry.register("log_sync_seconds", "Time spent syncing the log", ConstCounter::new(log.sync_time.as_secs_f64()));

    let connections = broker.clients.lock().iter().len() as u64;
    let queues = broker.directory.read().nodes().count() as u64;
    for (name, help, level) in [
        ("connections", "Open AMQP connections", connections),
        ("queues", "Queues, subscriptions and temporary nodes", queues),
        ("log_disk_bytes", "What the log takes on disk", log.disk_bytes),
        ("disk_low", "1 while publishers are held back for lack of disk space", u64::from(log.space != Space::Plenty)),
    ] {
        registry.register(name, help, ConstGauge::new(level as i64));
    }
    registry
}
