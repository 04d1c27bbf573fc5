//! Queues and subscriptions.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use indicatif::HumanBytes;
use moorline_model::admin::{
    AlarmReason, BlockingKeyView, CONNECTIONS_PATH, ConnectionView, ConsumerView, DeadLetterTarget, Evidence, Finding,
    LINKS_PATH, LinkRole, LinkView, QUEUES_PATH, QueueKind, QueueView, dead_letter_queues, findings,
};
use moorline_model::{Limits, QueueId};
use serde::Serialize;

use super::{connections, keys, print_list, print_part, streams, within};
use crate::named::{self, ADDRESSED, Named};
use crate::words::{age, joined, messages, or_dash, span, unix_ms};
use crate::{Admin, Format, Table, output};

#[derive(Serialize)]
struct Subscription {
    #[serde(flatten)]
    view: QueueView,
    /// Those that are attached to it.
    connections: BTreeSet<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueDescription {
    #[serde(flatten)]
    view: QueueView,
    findings: Vec<Finding>,
    receivers: Vec<ConsumerView>,
    blocking_keys: Vec<BlockingKeyView>,
    senders: Vec<ConnectionView>,
    /// The connections that have its client ID, attached or not.
    client_connections: Vec<ConnectionView>,
    dead_letter_sources: Vec<String>,
}

pub(super) async fn list(admin: &Admin, format: Format) -> anyhow::Result<()> {
    let queues = fetch(admin, ADDRESSED).await?;
    format.show(&queues, || print_list(admin, "queues", &queues, table))
}

pub(super) async fn list_subscriptions(admin: &Admin, format: Format) -> anyhow::Result<()> {
    let (views, mut attached) =
        (fetch(admin, &[QueueKind::Subscription]).await?, HashMap::<QueueId, BTreeSet<_>>::new());
    for link in admin.get::<Vec<LinkView>>(&within(LINKS_PATH, admin.namespace())).await? {
        link.queue.into_iter().for_each(|queue| _ = attached.entry(queue).or_default().insert(link.connection));
    }
    let join = |view: QueueView| Subscription { connections: attached.remove(&view.id).unwrap_or_default(), view };
    let subscriptions: Vec<_> = views.into_iter().map(join).collect();
    let table = |subscriptions: &[Subscription]| {
        let mut table = Table::new(&[
            "NAMESPACE",
            "NAME",
            "ID",
            "TOPIC",
            "CLIENT",
            "CONNECTIONS",
            "READY",
            "UNACKED",
            "OLDEST",
            "NOTES",
        ]);
        for Subscription { view, connections } in subscriptions {
            table.row(&[
                &view.namespace,
                &view.name,
                &view.id,
                &joined(view.subscriptions.iter().map(|rule| &rule.topic)),
                &or_dash(view.client_id.as_ref()),
                &joined(connections),
                &view.ready(),
                &view.live.unacknowledged,
                &or_dash(view.oldest_age_seconds.map(span)),
                &joined(notes(view)),
            ]);
        }
        table
    };
    format.show(&subscriptions, || print_list(admin, "subscriptions", &subscriptions, table))
}

pub(super) async fn describe(admin: &Admin, format: Format, named: &Named, kinds: &[QueueKind]) -> anyhow::Result<()> {
    let mut view = named.find_among(admin, kinds).await?;
    // A list has no readers.
    if view.kind == QueueKind::Stream {
        view = admin.get(&named::path(&view, "")).await?;
    }
    let receivers: Vec<ConsumerView> = admin.get(&named::path(&view, "/consumers")).await?;
    // A broker of the last release has neither keys nor this route.
    let blocking_keys = if view.key_figures.group_keys > 0 {
        admin.get(&named::path(&view, "/blocking-keys")).await?
    } else {
        Vec::new()
    };
    let neighbours: Vec<QueueView> = admin.get(&within(QUEUES_PATH, Some(&view.namespace))).await?;
    let links: Vec<LinkView> = admin.get(&format!("{LINKS_PATH}?queue={}", view.id)).await?;
    let connections: Vec<ConnectionView> = admin.get(&within(CONNECTIONS_PATH, Some(&view.namespace))).await?;
    let sending: BTreeSet<_> =
        links.iter().filter(|link| link.role == LinkRole::Sender).map(|link| link.connection).collect();
    let is_client = |connection: &&ConnectionView| view.client_id.as_ref() == Some(&connection.container_id);
    let feeds = |from: &QueueView, to: &QueueView| from.dead_letter.iter().any(|it| it.queues().any(|id| id == to.id));
    let sources: Vec<_> = neighbours.iter().filter_map(QueueView::as_dead_letter_source).collect();
    let evidence = Evidence {
        consumers: &receivers,
        targets: &Vec::from_iter(neighbours.iter().filter(|to| feeds(&view, to))),
        is_dead_letter_queue: dead_letter_queues(&sources).contains(&view.id),
        now_unix_ms: unix_ms(),
    };
    let description = QueueDescription {
        findings: findings(&view, evidence),
        senders: connections.iter().filter(|connection| sending.contains(&connection.id)).cloned().collect(),
        client_connections: connections.iter().filter(is_client).cloned().collect(),
        dead_letter_sources: neighbours
            .iter()
            .filter(|from| feeds(from, &view))
            .map(|from| from.name.clone())
            .collect(),
        receivers,
        blocking_keys,
        view,
    };
    format.show(&description, || {
        facts(&description).print()?;
        if !description.findings.is_empty() {
            output::write(b"\nFindings:\n")?;
        }
        description.findings.iter().try_for_each(|finding| output::line(format!("- {}.", finding.detail)))?;
        match &description.view.stream {
            Some(stream) => streams::print_readers(stream, &description.receivers)?,
            None => print_part("Consumers", &description.receivers, consumers_table)?,
        }
        print_part("Keys that hold it up", &description.blocking_keys, keys::table)?;
        print_part("Senders", &description.senders, connections::table)?;
        print_part("Connections of its client", &description.client_connections, connections::table)
    })
}

pub(super) fn table(queues: &[QueueView]) -> Table {
    let mut table = Table::new(&[
        "NAMESPACE",
        "NAME",
        "ID",
        "MESSAGES",
        "READY",
        "UNACKED",
        "DELAYED",
        "CONSUMERS",
        "SIZE",
        "OLDEST",
        "NOTES",
    ]);
    for queue in queues {
        let is_stream = queue.kind == QueueKind::Stream;
        let unless_stream = |count: u64| or_dash((!is_stream).then_some(count));
        table.row(&[
            &queue.namespace,
            &queue.name,
            &queue.id,
            &queue.live.messages,
            &unless_stream(queue.ready()),
            &unless_stream(queue.live.unacknowledged),
            &unless_stream(queue.delayed),
            &queue.live.consumers,
            &HumanBytes(queue.live.bytes),
            &or_dash(queue.oldest_age_seconds.map(span)),
            &joined(is_stream.then(|| "stream".to_owned()).into_iter().chain(notes(queue))),
        ]);
    }
    table
}

pub(super) async fn fetch(admin: &Admin, kinds: &[QueueKind]) -> anyhow::Result<Vec<QueueView>> {
    let mut views: Vec<QueueView> = admin.get(&within(QUEUES_PATH, admin.namespace())).await?;
    views.retain(|view| kinds.contains(&view.kind));
    views.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok(views)
}

pub(super) fn notes(view: &QueueView) -> impl Iterator<Item = String> {
    let (letters, note) = (view.live.dead_letters, |holds: bool, note: &str| holds.then(|| note.to_owned()));
    let alarm = |reason, text| note(view.alarms.iter().any(|alarm| alarm.reason == reason), text);
    let notes = [
        note(view.live.leader.is_empty(), "no leader"),
        note(view.retained, if view.ended { "ended" } else { "retained" }),
        note(view.collects_until_unix_ms.is_some(), "still collecting"),
        alarm(AlarmReason::DiskLow, "disk low"),
        alarm(AlarmReason::MemoryLow, "memory low"),
        alarm(AlarmReason::QuotaReached, "quota reached"),
        alarm(AlarmReason::MessagesMissed, "misses messages"),
        alarm(AlarmReason::CannotCatchUp, "a replica is behind"),
        note(view.paused.ingress, "ingress paused"),
        note(view.paused.egress, "egress paused"),
        note(letters > 0, &format!("dead letters wait: {letters}")),
        note(!view.durable, "not durable"),
        note(view.stream.as_ref().is_some_and(|stream| stream.most_missed > 0), "a reader is overtaken"),
    ];
    notes.into_iter().flatten()
}

fn facts(QueueDescription { view, dead_letter_sources, .. }: &QueueDescription) -> Table {
    let (live, totals, mut table) = (&view.live, view.totals, Table::default());
    let mut fact = |name: &str, value: Option<String>| value.into_iter().for_each(|value| table.row(&[&name, &value]));
    let duration = |ms| format!("{:?}", Duration::from_millis(ms));
    let origin = match (view.declared, view.retained) {
        (true, _) => "declared",
        (_, true) if view.ended => "ended",
        (_, true) => "retained",
        _ => "not declared",
    };
    let durability = if view.durable { "durable" } else { "not durable" };
    fact("Name:", Some(view.name.clone()));
    fact("Namespace:", Some(view.namespace.clone()));
    fact("Id:", Some(view.id.to_string()));
    let access = view.access_type.map(|access| format!(", {access:?}")).unwrap_or_default();
    fact("Kind:", Some(format!("{}, {origin}, {durability}{access}", view.kind.as_str())));
    fact("Client ID:", view.client_id.clone());
    let (ready, held, delayed) = (view.ready(), live.unacknowledged, view.delayed);
    match &view.stream {
        Some(stream) => streams::facts(view, stream).into_iter().for_each(|(name, value)| fact(name, Some(value))),
        None => {
            let parts = format!("{ready} ready, {held} unacknowledged, {delayed} delayed");
            fact("Messages:", Some(format!("{}: {parts}", live.messages)));
        }
    }
    fact("Waiting dead letters:", (live.dead_letters > 0).then(|| live.dead_letters.to_string()));
    fact("Size:", Some(HumanBytes(live.bytes).to_string()));
    fact("Oldest:", view.oldest_age_seconds.map(span));
    let (stored, done, back, dead) = (totals.stored, totals.acknowledged, totals.redelivered, totals.dead_lettered);
    let counted = format!("{stored} stored, {done} acknowledged, {back} returned, {dead} dead");
    fact("Under this leader:", view.stream.is_none().then_some(counted));
    fact("Leader:", Some(joined([&live.leader])));
    fact("In sync:", Some(joined(&live.members)));
    fact("Limits:", limits(view.limits));
    fact("Message TTL:", view.message_ttl_ms.map(duration));
    fact("Consumer timeout:", view.consumer_timeout_ms.map(duration));
    fact("Delivery limit:", view.delivery_limit.map(|limit| limit.to_string()));
    keys::facts(view).into_iter().for_each(|(name, value)| fact(name, value));
    fact("Dead letters go to:", view.dead_letter.as_ref().map(dead_letter_target));
    fact("That queue holds:", live.dead_letter_queue.as_ref().map(|target| messages(target.messages)));
    fact("Dead letters of:", (!dead_letter_sources.is_empty()).then(|| joined(dead_letter_sources)));
    view.subscriptions.iter().for_each(|rule| fact("Subscribes to:", Some(rule.to_string())));
    table
}

fn limits(limits: Limits) -> Option<String> {
    let set = [
        limits.max_messages.map(|most| format!("{most} messages")),
        limits.max_bytes.map(|most| HumanBytes(most).to_string()),
        limits.max_message_bytes.map(|most| format!("{} a message", HumanBytes(most))),
        limits.max_consumers.map(|most| format!("{most} consumers")),
        limits.overflow.map(|overflow| format!("{overflow:?}")),
    ];
    set.iter().any(Option::is_some).then(|| joined(set.into_iter().flatten()))
}

fn dead_letter_target(target: &DeadLetterTarget) -> String {
    match (&target.queue, target.id) {
        (Some(queue), _) if target.implicit => format!("{queue}, if they failed"),
        (Some(queue), Some(_)) => format!("{queue}, {:?}", target.strategy),
        (Some(queue), None) => format!("{queue}, which does not exist"),
        (None, _) => {
            format!("the exchange {:?}, {:?}", target.exchange.as_deref().unwrap_or_default(), target.strategy)
        }
    }
}

fn consumers_table(consumers: &[ConsumerView]) -> Table {
    let mut table = Table::new(&[
        "CONNECTION",
        "CLIENT",
        "PROFILE",
        "PEER",
        "POD",
        "LINK",
        "CREDIT",
        "UNACKED",
        "HELD FOR",
        "NOTES",
    ]);
    for consumer in consumers {
        let (stats, filter) = (consumer.stats, &consumer.filter);
        let notes = [
            consumer.browsing.then(|| "browsing".to_owned()),
            stats.filter(|it| it.standby).map(|_| "standing by".to_owned()),
            stats.filter(|it| it.timed_out > 0).map(|it| format!("{} timed out", it.timed_out)),
            (!filter.is_empty()).then(|| filter.to_string()),
        ];
        table.row(&[
            &consumer.connection,
            &consumer.container_id,
            &or_dash(consumer.profile.as_ref()),
            &consumer.peer,
            &or_dash(consumer.pod.as_ref()),
            &consumer.link_name,
            &or_dash(stats.map(|it| it.credit)),
            &or_dash(stats.map(|it| it.unacknowledged)),
            &or_dash(stats.and_then(|it| it.oldest_unacknowledged_unix_ms).map(age)),
            &joined(notes.into_iter().flatten()),
        ]);
    }
    table
}
