//! Why messages wait in a queue. It does no I/O.

use moorline_model::admin::{AlarmReason, ConsumerStats, ConsumerView, QueueKind, QueueView};
use moorline_model::{DEAD_MESSAGE_QUEUE, Overflow, Subscription};
use serde::Serialize;

use crate::words::{age, joined, messages, time};

#[derive(Serialize)]
pub(super) struct Finding {
    pub cause: &'static str,
    pub detail: String,
}

/// `neighbours` are the queues and subscriptions of its namespace.
pub(super) fn findings(queue: &QueueView, consumers: &[ConsumerView], neighbours: &[QueueView]) -> Vec<Finding> {
    let (mut found, live) = (Vec::new(), &queue.live);
    let mut note = |cause, detail: String| found.push(Finding { cause, detail });
    for alarm in &queue.alarms {
        let (cause, lead) = match alarm.reason {
            AlarmReason::DiskLow => ("diskLow", "Disk space is low"),
            AlarmReason::MemoryLow => ("memoryLow", "Memory is low"),
            AlarmReason::QuotaReached => ("quotaReached", "A quota is reached"),
            AlarmReason::MessagesMissed => ("messagesMissed", "Messages were missed"),
            AlarmReason::CannotCatchUp => ("cannotCatchUp", "A replica cannot catch up"),
        };
        note(cause, format!("{lead} on {}: {}", alarm.pod, alarm.message));
    }
    if live.leader.is_empty() {
        let detail = "No leader is within reach, so nothing moves and the figures may be old. See `list members`";
        note("noLeader", detail.into());
    } else if queue.ended {
        note("ended", "It has ended, and is kept only for its dead letters. Deleting it destroys them".into());
    } else if let Some(until) = queue.collects_until_unix_ms {
        note("retained", format!("Its resource was removed. Apply that again by {} to miss nothing", time(until)));
    } else if queue.retained {
        note("retained", "Its resource was removed. Apply that again, or delete this with its messages".into());
    } else if queue.paused.egress {
        note("egressPaused", "paused.egress is set, so no consumer gets anything".into());
    } else {
        diagnose_consumers(queue, consumers, &mut note);
    }
    if queue.delayed > 0 {
        note("delayed", format!("{} scheduled for later, or waiting for a retry", messages(queue.delayed)));
    }
    if live.messages > 0 && queue.totals.redelivered > queue.totals.acknowledged {
        let (back, done) = (queue.totals.redelivered, queue.totals.acknowledged);
        note("redelivering", format!("Consumers have given back more than they acknowledged: {back} against {done}"));
    }
    if let Some(target) = queue.dead_letter.as_ref().filter(|_| queue.live.dead_letters > 0) {
        let name = target.queue.as_deref().or(target.exchange.as_deref()).unwrap_or_default();
        let state = match neighbours.iter().find(|other| Some(other.id) == target.id) {
            None if target.queue.is_some() => ", which does not exist",
            Some(target) if target.live.leader.is_empty() => ", which has no leader",
            Some(target) if target.paused.ingress => ", whose paused.ingress is set",
            Some(target) if is_full(target) => ", which is full",
            _ => "",
        };
        note(
            "deadLettersWaiting",
            format!("{} died, and wait to go to {name:?}{state}", messages(queue.live.dead_letters)),
        );
    }
    let is_target = queue.name == DEAD_MESSAGE_QUEUE || !dead_letter_sources(queue, neighbours).is_empty();
    if is_target && live.messages > 0 {
        let detail = "Dead letters come here. `peek` shows why they died, and `redrive` sends them back";
        note("deadLetterQueue", detail.into());
    }
    if queue.paused.ingress {
        note("ingressPaused", "paused.ingress is set, so it takes no messages".into());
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
        note("full", format!("It is at its limit, so {effect}"));
    }
    found
}

pub(super) fn dead_letter_sources<'a>(queue: &QueueView, neighbours: &'a [QueueView]) -> Vec<&'a QueueView> {
    neighbours.iter().filter(|other| other.dead_letter.as_ref().is_some_and(|to| to.id == Some(queue.id))).collect()
}

fn diagnose_consumers(queue: &QueueView, consumers: &[ConsumerView], note: &mut impl FnMut(&'static str, String)) {
    let takers = consumers.iter().filter(|consumer| !consumer.browsing);
    let with_stats: Vec<_> = takers.clone().filter_map(|consumer| Some((consumer, consumer.stats?))).collect();
    let those = |test: fn(&ConsumerStats) -> bool| Vec::from_iter(with_stats.iter().filter(|(_, stats)| test(stats)));
    let who = |consumers: &[&(&ConsumerView, ConsumerStats)]| {
        joined(consumers.iter().map(|(it, _)| format!("{:?} (connection {})", it.container_id, it.connection)))
    };
    let (ready, stuck) = (queue.ready(), those(|it| it.timed_out > 0));
    if ready > 0 && takers.count() == 0 {
        note("noConsumers", format!("No consumer is attached, and {} waiting", are(ready)));
    }
    if !stuck.is_empty() {
        note("timedOut", format!("These get nothing until they settle what they held too long: {}", who(&stuck)));
    }
    let open = those(|it| !it.standby && it.timed_out == 0 && it.credit > 0);
    let idle = those(|it| !it.standby && it.timed_out == 0 && it.credit == 0 && it.unacknowledged == 0);
    let holders = those(|it| it.unacknowledged > 0);
    if ready > 0 && open.is_empty() && !idle.is_empty() {
        note("noCredit", format!("These ask for no messages, having given no credit: {}", who(&idle)));
    }
    let oldest = holders.iter().filter_map(|(_, stats)| stats.oldest_unacknowledged_unix_ms).min();
    if let Some(oldest) = oldest.filter(|_| ready == 0 || open.is_empty()) {
        let (held, oldest, who) = (are(queue.live.unacknowledged), age(oldest), who(&holders));
        let more = if ready > 0 { ", and they ask for no more" } else { "" };
        note("unacknowledged", format!("{held} with consumers, the oldest for {oldest}{more}: {who}"));
    }
    // A subscription's filter decides what is stored, and leaves nothing behind.
    let filters = Vec::from_iter(open.iter().map(|(consumer, _)| &consumer.filter));
    if ready > 0 && queue.kind == QueueKind::Queue && !open.is_empty() && filters.iter().all(|it| !it.is_empty()) {
        note(
            "filtered",
            format!("{} left by the filters of the consumers with credit: {}", are(ready), joined(filters)),
        );
    }
}

fn are(count: u64) -> String {
    format!("{} {}", messages(count), if count == 1 { "is" } else { "are" })
}

/// With `maxBytes`, whether a message of the usual size would no longer fit.
fn is_full(queue: &QueueView) -> bool {
    let (live, limits) = (&queue.live, queue.limits);
    limits.max_messages.is_some_and(|most| live.messages + queue.live.dead_letters >= most.max(1))
        || limits.max_bytes.is_some_and(|most| live.bytes + live.bytes / live.messages.max(1) > most)
}
