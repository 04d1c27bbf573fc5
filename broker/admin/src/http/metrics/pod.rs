//! The metrics of the pod as a whole.

use std::sync::atomic::{AtomicU64, Ordering};

use moorline_core::Broker;
use moorline_model::Protocol;
use moorline_model::membership::{ClusterView, GroupView};
use moorline_model::metrics::{Labels, Latencies, MetricType, Page};
use moorline_queue::Totals;

use super::alarms;
use crate::http::labelling::{QueueTotals, Unlabelled};

pub(super) fn page(broker: &Broker, totals: &QueueTotals, certificate_expiry: Option<i64>, shows_names: bool) -> Page {
    let mut page = Page::default();
    page.build_info("moorline_build_info");
    counters(broker, &mut page);
    limits(broker, &mut page);
    certificate(certificate_expiry, &mut page);
    levels(broker, totals, &mut page);
    storage(broker, &mut page);
    unlabelled(totals, &mut page);
    issuers(broker, &mut page);
    alarms::write(broker, shows_names, &mut page);

    page
}

fn counters(broker: &Broker, page: &mut Page) {
    let (counters, log) = (&broker.counters, broker.node.cluster.log().status());
    let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
    let groups: Vec<_> = broker.node.cluster.groups().iter().map(|group| group.totals()).collect();
    let total = |field: fn(&Totals) -> u64| groups.iter().map(field).sum();
    for (name, help, count) in [
        ("messages_received", "Messages that clients published", read(&counters.received)),
        (
            "messages_refused",
            "Published messages that were malformed, misaddressed or not allowed",
            read(&counters.refused),
        ),
        ("messages_unroutable", "Messages to a topic that no subscription matched", read(&counters.unroutable)),
        (
            "messages_to_alternates",
            "Messages that an exchange passed to its alternate",
            read(&counters.sent_to_alternates),
        ),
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
            "messages_dead_lettered",
            "Messages that left their queues as dead letters",
            total(|totals| totals.dead_lettered),
        ),
        ("messages_expired", "Messages that expired, whether dropped or dead-lettered", total(|totals| totals.expired)),
        (
            "messages_discarded",
            "Messages that were purged, or died with no dead-letter target",
            total(|totals| totals.discarded),
        ),
        ("dead_letters_forwarded", "Dead letters that a target took", read(&counters.letters_forwarded)),
        (
            "dead_letters_dropped",
            "Dead letters that ended a loop, or that no target took under AtMostOnce",
            read(&counters.letters_dropped),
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
        ("audit_records", "Records written to the audit trail", broker.node.cluster.audit.written()),
        ("log_written_bytes", "Bytes written to the log", log.written_bytes),
        ("log_syncs", "Syncs of the log", log.syncs),
    ] {
        page.counter(&format!("moorline_{name}_total"), help, count);
    }
}

fn limits(broker: &Broker, page: &mut Page) {
    let (budgets, log) = (&broker.settings.budgets, broker.node.cluster.log().status());
    for (name, help, level) in [
        ("disk_size_bytes", "The size of the volume", log.volume_bytes),
        ("disk_free_bytes", "What is free on the volume", log.volume_free_bytes),
        ("disk_reserve_bytes", "The part of that which is kept for draining", log.reserve_bytes),
        ("memory_limit_bytes", "The memory that the budgets are sized for", budgets.memory_bytes),
        (
            "connections_limit",
            "The most AMQP connections that the limit on open files allows",
            budgets.connections as u64,
        ),
    ] {
        page.gauge(&format!("moorline_{name}"), help, level);
    }
}

fn certificate(expiry: Option<i64>, page: &mut Page) {
    let name = "moorline_certificate_expiry_timestamp_seconds";
    page.describe(name, MetricType::Gauge, "When the TLS certificate in service expires");
    expiry.into_iter().for_each(|expiry| page.sample(name, "", expiry));
}

fn issuers(broker: &Broker, page: &mut Page) {
    let name = "moorline_issuer_keys_failing";
    page.describe(name, MetricType::Gauge, "1 while an issuer's keys cannot be read");
    for issuer in broker.settings.issuers.iter() {
        page.sample(name, Labels(&[("issuer", &issuer.settings.name)]), u64::from(issuer.is_failing()));
    }
}

fn levels(broker: &Broker, totals: &QueueTotals, page: &mut Page) {
    let connections = broker.node.connections.lock().iter().len() as u64;
    let on_amqp091 = broker.node.connections.lock().iter().filter(|it| it.protocol == Protocol::Amqp091).count() as u64;
    let ClusterView { version, groups, .. } = broker.node.cluster.view();
    let count =
        |holds: &dyn Fn(&GroupView) -> bool| groups.iter().filter(|group| !group.lost && holds(group)).count() as u64;
    let queues = broker.node.table.read().entries().count() as u64;
    let rooms = broker.node.cluster.rooms();
    for (name, help, level) in [
        ("connections", "Open AMQP connections", connections),
        ("amqp091_connections", "Those of the open connections that speak AMQP 0-9-1", on_amqp091),
        ("queues", "Queues, subscriptions and temporary nodes", queues),
        ("dead_letters_waiting", "Dead letters that wait in the queues that this pod leads", totals.waiting_letters),
        ("log_disk_bytes", "What the log takes on disk", broker.node.cluster.log().status().disk_bytes),
        ("disk_low", "1 while publishers are held back for lack of disk space", u64::from(rooms.has_low_disk())),
        (
            "memory_low",
            "1 while publishers or large messages wait for memory",
            (broker.memory.is_low() || rooms.has_low_memory()).into(),
        ),
        ("cluster_version", "The cluster version, as this pod knows it", version.0.into()),
        (
            "lease_held",
            "1 while this pod is in step with the coordinator, and may route",
            broker.node.has_lease().into(),
        ),
        (
            "groups_led",
            "Raft groups that this pod leads",
            count(&|group| group.leader.as_ref() == Some(&broker.settings.node_name)),
        ),
        (
            "groups_leaderless",
            "Raft groups in use of which this pod knows no leader",
            count(&|group| !group.empty && group.leader.is_none()),
        ),
        (
            "groups_degraded",
            "Raft groups in use with a member that is not in sync",
            count(&|group| !group.empty && group.members.iter().any(|member| !group.in_sync.contains(member))),
        ),
    ] {
        page.gauge(&format!("moorline_{name}"), help, level);
    }
}

fn storage(broker: &Broker, page: &mut Page) {
    let log = broker.node.cluster.log().status();
    page.counter("moorline_log_sync_seconds_total", "Time spent syncing the log", log.sync_time.as_secs_f64());
    page.histogram("moorline_log_sync_duration_seconds", "How long a sync of the log takes", &log.sync_latencies);
    let commits =
        broker.node.cluster.groups().iter().fold(Latencies::default(), |all, group| all + group.commit_latencies());
    let help = "How long an entry that this pod proposes takes to be synced on a majority and applied";
    page.histogram("moorline_commit_duration_seconds", help, &commits);

    let name = "moorline_replica_lag_entries";
    page.describe(
        name,
        MetricType::Gauge,
        "Committed entries that another pod lacks, in the groups that this one leads",
    );
    for (replica, entries) in broker.node.cluster.replica_lags() {
        page.sample(name, Labels(&[("replica", &replica)]), entries);
    }
}

fn unlabelled(totals: &QueueTotals, page: &mut Page) {
    let mut gauge = |name: &str, help: &str, read: fn(&Unlabelled) -> u64| {
        page.describe(name, MetricType::Gauge, help);
        page.sample(name, Labels(&[("reason", "limit")]), read(&totals.beyond_limit));
        page.sample(name, Labels(&[("reason", "temporary")]), read(&totals.temporary));
    };
    gauge("moorline_unlabelled_queues", "Queues that this pod leads and that have no series", |it| it.queues);
    gauge("moorline_unlabelled_messages", "The messages in those queues", |it| it.messages);
}
