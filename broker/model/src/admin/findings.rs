//! Why messages wait in a queue. `moorline describe` and the console both show these.

use std::fmt::Display;

use serde::Serialize;

use super::{AlarmReason, ConsumerStats, ConsumerView, DeadLetterTarget, QueueKind, QueueView, ReaderView, StreamView};
use crate::words::{messages, span};
use crate::{DEAD_MESSAGE_QUEUE, Overflow, Subscription};

/// Healthy consumers are often without credit for a moment, so they are blamed only once a message has waited this long.
pub const STALLED_SECONDS: u64 = 5;
/// A consumer that holds a message for this long needs attention.
const HELD_SECONDS: u64 = 60;
/// A named reader is about to be overtaken once its lag takes up this much of retention, as in the chart's alert.
const RETENTION_SHARE_AT_RISK: f64 = 0.8;
/// How many consumers, or filters, one finding names.
const NAMED_CONSUMERS: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub severity: Severity,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    DiskLow,
    MemoryLow,
    QuotaReached,
    MessagesMissed,
    CannotCatchUp,
    NoLeader,
    Ended,
    Retained,
    EgressPaused,
    NoConsumers,
    TimedOut,
    NoCredit,
    Unacknowledged,
    Filtered,
    Grouped,
    Delayed,
    Redelivering,
    DeadLettersWaiting,
    DeadLetterTargetMissing,
    DeadLetterQueue,
    IngressPaused,
    Full,
    ReaderOvertaken,
    ReaderAtRisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// It explains a wait, and is no fault of this queue.
    Info,
    Warning,
    /// The queue refuses messages, or cannot pass them on.
    Critical,
}

/// What is known of a queue beside its own view.
#[derive(Clone, Copy, Default)]
pub struct Evidence<'a> {
    /// Without them, nothing is found about particular consumers.
    pub consumers: &'a [ConsumerView],
    /// The queues that its dead letters go to. They matter only while some wait.
    pub targets: &'a [&'a QueueView],
    /// It is among [`dead_letter_queues`](super::dead_letter_queues).
    pub is_dead_letter_queue: bool,
    pub now_unix_ms: u64,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

pub fn findings(queue: &QueueView, mut evidence: Evidence) -> Vec<Finding> {
    evidence.is_dead_letter_queue |= queue.name == DEAD_MESSAGE_QUEUE;
    let (mut found, live) = (Findings::default(), &queue.live);
    found.note_alarms(queue);
    if live.leader.is_empty() {
        let detail = "No leader is within reach, so nothing moves and the figures may be old. See `list members`";
        found.note(Cause::NoLeader, Severity::Critical, detail);
    } else if queue.ended {
        let detail = "It has ended, and is kept only for its dead letters. Deleting it destroys them";
        found.note(Cause::Ended, Severity::Warning, detail);
    } else if let Some(until) = queue.collects_until_unix_ms {
        let left = span(until.saturating_sub(evidence.now_unix_ms) / 1000);
        let detail = format!("Its resource was removed. Apply that again within {left} to miss nothing");
        found.note(Cause::Retained, Severity::Warning, detail);
    } else if queue.retained {
        let detail = "Its resource was removed. Apply that again, or delete this with its messages";
        found.note(Cause::Retained, Severity::Warning, detail);
    } else if let Some(stream) = &queue.stream {
        found.note_readers(stream);
    } else if queue.paused.egress {
        found.note(Cause::EgressPaused, Severity::Warning, "paused.egress is set, so no consumer gets anything");
    } else {
        found.note_consumers(queue, evidence);
    }
    if queue.delayed > 0 {
        let detail = format!("{} scheduled for later, or waiting for a retry", messages(queue.delayed));
        found.note(Cause::Delayed, Severity::Info, detail);
    }
    if live.messages > 0 && queue.totals.redelivered > queue.totals.acknowledged {
        let (back, done) = (queue.totals.redelivered, queue.totals.acknowledged);
        let detail = format!("Consumers have given back more than they acknowledged: {back} against {done}");
        found.note(Cause::Redelivering, warning_if(has_stalled(queue)), detail);
    }
    if let Some(target) = &queue.dead_letter {
        found.note_target(queue, target, evidence.targets);
    }
    if evidence.is_dead_letter_queue && queue.backlog() > 0 {
        let detail = "Dead letters come here. `peek` shows why they died, and `redrive` sends them back";
        found.note(Cause::DeadLetterQueue, Severity::Warning, detail);
    }
    if queue.paused.ingress {
        found.note(Cause::IngressPaused, Severity::Warning, "paused.ingress is set, so it takes no messages");
    }
    if is_full(queue) {
        let is_ring = queue.limits.overflow == Some(Overflow::DropOldest);
        let is_foreign =
            |rule: &Subscription| !rule.exclude && rule.namespace.as_ref().is_some_and(|it| *it != queue.namespace);
        let effect = match queue.subscriptions.iter().any(is_foreign) {
            _ if is_ring => "the oldest go",
            true => "it misses what other namespaces publish, and senders in its own are refused",
            false => "senders are refused",
        };
        let severity = if is_ring { Severity::Warning } else { Severity::Critical };
        found.note(Cause::Full, severity, format!("It is at its limit, so {effect}"));
    }
    found.0
}

impl Findings {
    fn note(&mut self, cause: Cause, severity: Severity, detail: impl Into<String>) {
        self.0.push(Finding { cause, severity, detail: detail.into() });
    }

    fn note_alarms(&mut self, queue: &QueueView) {
        for alarm in &queue.alarms {
            let (cause, lead) = match alarm.reason {
                AlarmReason::DiskLow => (Cause::DiskLow, "Disk space is low"),
                AlarmReason::MemoryLow => (Cause::MemoryLow, "Memory is low"),
                AlarmReason::QuotaReached => (Cause::QuotaReached, "A quota is reached"),
                AlarmReason::MessagesMissed => (Cause::MessagesMissed, "Messages were missed"),
                AlarmReason::CannotCatchUp => (Cause::CannotCatchUp, "A replica cannot catch up"),
            };
            // An alarm about a pod or a namespace would otherwise mark every queue there.
            self.note(cause, warning_if(alarm.queue.is_some()), format!("{lead} on {}: {}", alarm.pod, alarm.message));
        }
    }

    fn note_target(&mut self, queue: &QueueView, target: &DeadLetterTarget, targets: &[&QueueView]) {
        let name = target.queue.as_deref().or(target.exchange.as_deref()).unwrap_or_default();
        let is_missing = target.queue.is_some() && target.id.is_none();
        if queue.live.dead_letters == 0 {
            // The broker makes the default one when it is first needed.
            if is_missing && name != DEAD_MESSAGE_QUEUE {
                let detail = format!("Its dead letters are to go to {name:?}, which does not exist");
                self.note(Cause::DeadLetterTargetMissing, Severity::Warning, detail);
            }
            return;
        }
        let fault_of = |to: &&QueueView| {
            let fault = match to {
                _ if to.live.leader.is_empty() => "which has no leader",
                _ if to.paused.ingress => "whose paused.ingress is set",
                _ if is_full(to) => "which is full",
                _ => return None,
            };
            Some(if target.id.is_some() { format!(", {fault}") } else { format!(" and on to {:?}, {fault}", to.name) })
        };
        let fault = match targets.iter().find_map(fault_of) {
            _ if is_missing => Some(", which does not exist".to_owned()),
            None if target.queue.is_none() && !name.is_empty() && targets.is_empty() => {
                Some(", which leads to no queue of this namespace".to_owned())
            }
            fault => fault,
        };
        // Without a fault they are on their way, unless a quota or a shortage holds them back.
        let severity = if fault.is_some() { Severity::Critical } else { warning_if(!queue.alarms.is_empty()) };
        let (waiting, fault) = (messages(queue.live.dead_letters), fault.unwrap_or_default());
        self.note(Cause::DeadLettersWaiting, severity, format!("{waiting} died, and wait to go to {name:?}{fault}"));
    }

    /// Messages that no one reads are no fault in a stream, unless they are dropped before a named reader has them.
    fn note_readers(&mut self, stream: &StreamView) {
        let readers = stream.readers.as_deref().unwrap_or_default();
        if stream.most_missed > 0 {
            let overtaken = Vec::from_iter(readers.iter().filter(|reader| reader.missed > 0));
            let named = |reader: &&ReaderView| format!("{} by {}", reader.name, messages(reader.missed));
            let who = match overtaken.len() {
                0 => format!("a named reader by {}", messages(stream.most_missed)),
                _ => first_few(overtaken.iter().map(named)),
            };
            let detail = format!("Retention has overtaken {who}. Start such a reader, rewind it or delete it");
            self.note(Cause::ReaderOvertaken, Severity::Warning, detail);
        } else if let Some(share) = stream.lag_share_of_retention.filter(|&share| share >= RETENTION_SHARE_AT_RISK) {
            let who = readers.first().map_or("a named reader".to_owned(), |reader| reader.name.to_string());
            let (lag, percent) = (messages(stream.most_lag), (share * 100.0).floor());
            let detail = format!(
                "Retention is about to overtake {who}: its lag of {lag} takes up {percent}% of what may be kept"
            );
            self.note(Cause::ReaderAtRisk, Severity::Warning, detail);
        }
    }

    fn note_consumers(&mut self, queue: &QueueView, evidence: Evidence) {
        let takers = evidence.consumers.iter().filter(|consumer| !consumer.browsing);
        let with_stats: Vec<_> = takers.filter_map(|consumer| Some((consumer, consumer.stats?))).collect();
        let those = |test: fn(&ConsumerStats) -> bool| Vec::from_iter(with_stats.iter().filter(|(_, it)| test(it)));
        let who = |consumers: &[&(&ConsumerView, ConsumerStats)]| {
            first_few(consumers.iter().map(|(it, _)| format!("{:?} (connection {})", it.container_id, it.connection)))
        };
        let (ready, stuck, if_stalled) = (queue.ready(), those(|it| it.timed_out > 0), warning_if(has_stalled(queue)));
        if ready > 0 && queue.live.consumers == 0 {
            let detail = format!("No consumer is attached, and {} waiting", are(ready));
            self.note(Cause::NoConsumers, warning_if(!evidence.is_dead_letter_queue), detail);
        }
        if !stuck.is_empty() {
            let detail = format!("These get nothing until they settle what they held too long: {}", who(&stuck));
            self.note(Cause::TimedOut, Severity::Warning, detail);
        }
        let open = those(|it| !it.standby && it.timed_out == 0 && it.credit > 0);
        let idle = those(|it| !it.standby && it.timed_out == 0 && it.credit == 0 && it.unacknowledged == 0);
        let holders = those(|it| it.unacknowledged > 0);
        if ready > 0 && open.is_empty() && !idle.is_empty() {
            let detail = format!("These ask for no messages, having given no credit: {}", who(&idle));
            self.note(Cause::NoCredit, if_stalled, detail);
        }
        let oldest = holders.iter().filter_map(|(_, stats)| stats.oldest_unacknowledged_unix_ms).min();
        let held_seconds = oldest.map(|since| evidence.now_unix_ms.saturating_sub(since) / 1000);
        if let Some(seconds) = held_seconds.filter(|&it| ready == 0 || open.is_empty() || it >= HELD_SECONDS) {
            let (held, oldest, who) = (are(queue.live.unacknowledged), span(seconds), who(&holders));
            let more = if ready > 0 && open.is_empty() { ", and they ask for no more" } else { "" };
            let detail = format!("{held} with consumers, the oldest for {oldest}{more}: {who}");
            self.note(Cause::Unacknowledged, warning_if(seconds >= HELD_SECONDS), detail);
        }
        // A subscription's filter decides what is stored, and leaves nothing behind.
        let filters = open.iter().map(|(consumer, _)| &consumer.filter);
        let all_filter = !open.is_empty() && filters.clone().all(|it| !it.is_empty());
        if ready > 0 && queue.kind == QueueKind::Queue && all_filter {
            let (left, filters) = (are(ready), first_few(filters));
            let detail = format!("{left} left by the filters of the consumers with credit: {filters}");
            self.note(Cause::Filtered, if_stalled, detail);
        } else if ready > 0 && queue.key_figures.group_keys > 0 && !open.is_empty() {
            let detail = format!("Some consumers have credit, but {} waiting in groups that are busy", are(ready));
            self.note(Cause::Grouped, Severity::Info, detail);
        }
    }
}

fn warning_if(needs_attention: bool) -> Severity {
    if needs_attention { Severity::Warning } else { Severity::Info }
}

fn has_stalled(queue: &QueueView) -> bool {
    queue.oldest_age_seconds.is_some_and(|age| age >= STALLED_SECONDS)
}

fn first_few(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    let others = items.len().saturating_sub(NAMED_CONSUMERS);
    let named = Vec::from_iter(items.take(NAMED_CONSUMERS).map(|item| item.to_string())).join(", ");
    if others == 0 { named } else { format!("{named} and {others} more") }
}

fn are(count: u64) -> String {
    format!("{} {}", messages(count), if count == 1 { "is" } else { "are" })
}

/// With `maxBytes`, whether a message of the usual size would no longer fit.
fn is_full(queue: &QueueView) -> bool {
    let (live, limits) = (&queue.live, queue.limits);
    limits.max_messages.is_some_and(|most| live.messages + live.dead_letters >= most.max(1))
        || limits.max_bytes.is_some_and(|most| live.bytes + live.bytes / live.messages.max(1) > most)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn backlog(oldest_age_seconds: u64, consumers: u64) -> QueueView {
        let view = json!({
            "id": 1, "namespace": "shop", "name": "work", "kind": "queue", "durable": true, "declared": true,
            "retained": false, "accessType": "NonExclusive", "limits": {}, "subscriptions": [], "delayed": 0,
            "oldestAgeSeconds": oldest_age_seconds, "messages": 10, "unacknowledged": 0, "bytes": 100,
            "consumers": consumers, "deadLetters": 0, "leader": "pod", "members": [],
        });
        from_value(view).unwrap()
    }

    fn consumer(stats: ConsumerStats) -> ConsumerView {
        let view = json!({
            "connection": 1, "peer": "", "containerId": "app", "linkName": "", "browsing": false, "sinceUnixMs": 0,
        });
        ConsumerView { stats: Some(stats), ..from_value(view).unwrap() }
    }

    fn judged(queue: &QueueView, evidence: Evidence) -> Vec<(Cause, Severity)> {
        findings(queue, evidence).iter().map(|finding| (finding.cause, finding.severity)).collect()
    }

    #[test]
    fn a_consumer_without_credit_is_blamed_once_a_message_has_waited() {
        let evidence = Evidence { consumers: &[consumer(ConsumerStats::default())], ..Evidence::default() };
        assert_eq!(judged(&backlog(STALLED_SECONDS - 1, 1), evidence), [(Cause::NoCredit, Severity::Info)]);
        assert_eq!(judged(&backlog(STALLED_SECONDS, 1), evidence), [(Cause::NoCredit, Severity::Warning)]);
    }

    #[test]
    fn a_held_message_needs_attention_after_a_minute() {
        let stats =
            ConsumerStats { unacknowledged: 1, oldest_unacknowledged_unix_ms: Some(40_000), ..Default::default() };
        let consumers = &[consumer(stats)];
        let at = |now_unix_ms| judged(&backlog(90, 1), Evidence { consumers, now_unix_ms, ..Evidence::default() });
        let expected = [Severity::Info, Severity::Info, Severity::Warning].map(|it| vec![(Cause::Unacknowledged, it)]);
        assert_eq!([0, 99_999, 100_000].map(at), expected);
    }

    #[test]
    fn groups_explain_a_backlog_only_beside_a_consumer_with_credit() {
        let (plain, mut grouped) = (backlog(0, 1), backlog(0, 1));
        grouped.key_figures.group_keys = 2;
        let with_credit = |queue, credit| {
            let consumers = &[consumer(ConsumerStats { credit, ..Default::default() })];
            judged(queue, Evidence { consumers, ..Evidence::default() })
        };
        assert_eq!(with_credit(&grouped, 5), [(Cause::Grouped, Severity::Info)]);
        assert_eq!(with_credit(&grouped, 0), [(Cause::NoCredit, Severity::Info)]);
        assert_eq!(with_credit(&plain, 5), []);
    }

    #[test]
    fn a_dead_letter_queue_needs_no_consumer() {
        assert_eq!(judged(&backlog(0, 0), Evidence::default()), [(Cause::NoConsumers, Severity::Warning)]);
        assert_eq!(
            judged(&backlog(0, 0), Evidence { is_dead_letter_queue: true, ..Evidence::default() }),
            [(Cause::NoConsumers, Severity::Info), (Cause::DeadLetterQueue, Severity::Warning)]
        );
    }

    #[test]
    fn a_stream_needs_attention_only_when_retention_nears_a_named_reader() {
        let with = |most_missed, share| {
            let stream = StreamView { most_missed, lag_share_of_retention: share, ..StreamView::default() };
            let view = QueueView { kind: QueueKind::Stream, stream: Some(Box::new(stream)), ..backlog(9999, 0) };
            judged(&view, Evidence { is_dead_letter_queue: true, ..Evidence::default() })
        };
        assert_eq!([with(0, None), with(0, Some(0.79))], [[], []]);
        assert_eq!(with(0, Some(0.8)), [(Cause::ReaderAtRisk, Severity::Warning)]);
        assert_eq!(with(3, Some(1.0)), [(Cause::ReaderOvertaken, Severity::Warning)]);
    }

    #[test]
    fn a_finding_names_only_a_few_consumers() {
        let consumers = &vec![consumer(ConsumerStats::default()); 1000];
        let found = findings(&backlog(0, 1000), Evidence { consumers, ..Evidence::default() });
        assert!(found[0].detail.ends_with("(connection 1) and 995 more"), "{}", found[0].detail);
    }
}
