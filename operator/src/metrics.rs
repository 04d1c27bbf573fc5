//! Prometheus metrics. Only a Broker adds series, and no tenant can. `docs/monitoring.md` lists them.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use moorline_model::metrics::{Labels, Latencies, MetricType, Page};
use parking_lot::Mutex;

use crate::names::Name;

const KINDS: [&str; 6] = ["Broker", "Queue", "Stream", "Topic", "TopicEndpoint", "ClientProfile"];
/// These two are in the order of their enums.
const RESULTS: [&str; 3] = ["finished", "unfinished", "timed_out"];
const SOURCES: [&str; 4] = ["api_server", "watch", "lease", "broker"];

/// One for the process, like its log.
static COUNTS: LazyLock<Mutex<Counts>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Default)]
struct Counts {
    passes: [u64; RESULTS.len()],
    durations: Latencies,
    errors: [u64; SOURCES.len()],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PassResult {
    Finished,
    /// Something is left that no event may come for.
    Unfinished,
    TimedOut,
}

/// What a request that failed was for.
#[derive(Clone, Copy)]
pub enum Source {
    ApiServer,
    Watch,
    Lease,
    Broker,
}

pub fn count_pass(result: PassResult, took: Duration) {
    let mut counts = COUNTS.lock();
    counts.passes[result as usize] += 1;
    counts.durations.record(took);
}

pub fn count_error(source: Source) {
    COUNTS.lock().errors[source as usize] += 1;
}

/// How one Broker's scheduled backups stand. Times are Unix seconds.
pub struct Backups {
    pub broker: Name,
    pub last_success: Option<i64>,
    /// Since the last success, or without one since they were scheduled.
    pub age_seconds: i64,
    pub is_failing: bool,
}

/// `resources` has the counts by kind and readiness, once they are known.
pub fn page(resources: Option<HashMap<(&'static str, bool), u64>>, backups: &[Backups], is_leading: bool) -> Page {
    let (Counts { passes, durations, errors }, mut page) = (*COUNTS.lock(), Page::default());
    page.gauge("moorline_operator_leader", "1 while this operator holds the Lease, and acts", u8::from(is_leading));

    page.build_info("moorline_operator_build_info");
    write_backups(backups, &mut page);
    let name = "moorline_operator_passes_total";
    page.describe(name, MetricType::Counter, "Passes over a Broker and its resources");
    for (result, count) in RESULTS.into_iter().zip(passes) {
        page.sample(name, Labels(&[("result", result)]), count);
    }
    page.histogram("moorline_operator_pass_duration_seconds", "How long a pass takes", &durations);

    let name = "moorline_operator_errors_total";
    page.describe(name, MetricType::Counter, "Requests that failed");
    for (source, count) in SOURCES.into_iter().zip(errors) {
        page.sample(name, Labels(&[("source", source)]), count);
    }

    let name = "moorline_operator_resources";
    page.describe(name, MetricType::Gauge, "Resources, by whether their current generation is Ready");
    if let Some(counts) = resources {
        for (kind, ready) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
            let count = counts.get(&(kind, ready)).unwrap_or(&0);
            page.sample(name, Labels(&[("kind", kind), ("ready", &ready.to_string())]), count);
        }
    }
    page
}

fn write_backups(backups: &[Backups], page: &mut Page) {
    let mut gauge = |name: &str, help: &str, read: fn(&Backups) -> Option<i64>| {
        page.describe(name, MetricType::Gauge, help);
        for (broker, value) in backups.iter().filter_map(|it| Some((it.broker.to_string(), read(it)?))) {
            page.sample(name, Labels(&[("broker", &broker)]), value);
        }
    };
    gauge("moorline_backup_last_success_timestamp_seconds", "When the last scheduled backup was finished", |it| {
        it.last_success
    });
    gauge("moorline_backup_age_seconds", "Since then, or since backups were scheduled", |it| Some(it.age_seconds));
    gauge("moorline_backup_failing", "1 while the last try has failed, or cannot start", |it| {
        Some(it.is_failing.into())
    });
}
