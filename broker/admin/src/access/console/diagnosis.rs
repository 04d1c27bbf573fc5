//! Gathers the evidence for the [`findings`] of many queues, with a bounded number of calls.

use std::cmp::Reverse;
use std::collections::HashMap;

use futures_util::{StreamExt, stream};
use moorline_core::{Broker, QueuePages, slot_of};
use moorline_model::admin::{ConsumerView, Evidence, LinkRole, QueueView, STALLED_SECONDS, findings};
use moorline_model::{Error, GroupId, QueueId};
use moorline_registry::ListLinks;
use moorline_runtime::unix_ms;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::catalogue::Entry;
use crate::limits::{CONSOLE_EXAMINED, CONSOLE_EXAMINED_AT_ONCE, CONSOLE_EXAMINED_PER_NAMESPACE};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Receiver {
    #[serde(flatten)]
    view: ConsumerView,
    /// When its connection opened. That tells it from one with the same id after a restart.
    connected_unix_ms: u64,
}

type Receivers = HashMap<QueueId, Vec<Receiver>>;

/// For entries that are measured. Consumers are examined only where they may be what messages wait for.
pub(super) async fn diagnose(broker: &Broker, entries: &mut [Entry]) -> Result<(), Error> {
    let receivers = receivers_of(broker, suspects(entries)).await?;
    judge(broker, entries, &receivers).await;
    Ok(())
}

/// The same for one entry, whose consumers are examined in any case.
pub(super) async fn diagnose_one(broker: &Broker, entry: &mut Entry) -> Result<Vec<Receiver>, Error> {
    let mut receivers = receivers_of(broker, vec![entry]).await?;
    judge(broker, std::slice::from_mut(entry), &receivers).await;
    Ok(receivers.remove(&entry.record.id).unwrap_or_default())
}

/// Namespaces take turns, so that one with many backlogs hides none of another's.
fn suspects(entries: &[Entry]) -> Vec<&Entry> {
    let is_suspect = |entry: &&Entry| entry.consumers > 0 && entry.oldest_age_seconds() >= Some(STALLED_SECONDS);
    let mut suspects: Vec<_> = entries.iter().filter(is_suspect).collect();
    suspects.sort_by_key(|entry| Reverse((entry.oldest_age_seconds(), entry.messages())));
    let (mut turns, mut ranked) = (HashMap::<_, usize>::new(), Vec::new());
    for entry in suspects {
        let turn = turns.entry(entry.namespace()).or_default();
        *turn += 1;
        ranked.extend((*turn <= CONSOLE_EXAMINED_PER_NAMESPACE).then_some((*turn, entry)));
    }
    ranked.sort_by_key(|&(turn, _)| turn);
    ranked.into_iter().take(CONSOLE_EXAMINED).map(|(_, entry)| entry).collect()
}

async fn receivers_of(broker: &Broker, entries: Vec<&Entry>) -> Result<Receivers, Error> {
    let Some(first) = entries.first() else { return Ok(Receivers::new()) };
    let namespace = entries.iter().all(|it| it.namespace() == first.namespace()).then(|| first.namespace().to_owned());
    let queue = (entries.len() == 1).then_some(first.record.id);
    let attached = broker.node.call(ListLinks { namespace, queue, connection: None }).await?;

    let led = entries.iter().filter(|entry| entry.led().is_some());
    let led: Vec<_> = led.map(|entry| (entry.record.group, entry.record.id)).collect();
    let ask = |(group, id): (GroupId, QueueId)| async move { broker.node.group(group).consumers(id).await };
    let answers: Vec<_> = stream::iter(led).map(ask).buffer_unordered(CONSOLE_EXAMINED_AT_ONCE).collect().await;
    let stats = answers.into_iter().flatten().flatten().map(|(pipeline, id, stats)| ((pipeline, slot_of(id)), stats));
    let (stats, pods): (HashMap<_, _>, _) = (stats.collect(), broker.node.cluster.pods());

    let mut receivers: Receivers = entries.iter().map(|entry| (entry.record.id, Vec::new())).collect();
    for (client, links) in attached {
        for (id, link) in links.into_iter().filter(|(_, link)| link.role == LinkRole::Receiver) {
            let Some(found) = link.queue.and_then(|queue| receivers.get_mut(&queue)) else { continue };
            let view = ConsumerView::new(client.view(&pods), link, stats.get(&(client.pipeline, id.slot())).copied());
            found.push(Receiver { view, connected_unix_ms: client.since_unix_ms });
        }
    }
    Ok(receivers)
}

async fn judge(broker: &Broker, entries: &mut [Entry], receivers: &Receivers) {
    let (targets, now_unix_ms) = (awaited_targets(broker, entries).await, unix_ms());
    for entry in entries {
        let Some(view) = &entry.view else { continue };
        let consumers = receivers.get(&view.id).into_iter().flatten().map(|receiver| receiver.view.clone());
        let evidence = Evidence {
            consumers: &Vec::from_iter(consumers),
            targets: &Vec::from_iter(entry.target_ids().filter_map(|id| targets.get(&id))),
            is_dead_letter_queue: entry.takes_dead_letters,
            now_unix_ms,
        };
        entry.findings = findings(view, evidence);
    }
}

/// The queues that dead letters wait for.
async fn awaited_targets(broker: &Broker, entries: &[Entry]) -> HashMap<QueueId, QueueView> {
    let waiting = entries.iter().filter(|entry| entry.view.as_ref().is_some_and(|view| view.live.dead_letters > 0));
    let ids: FxHashSet<_> = waiting.flat_map(Entry::target_ids).collect();
    let records = ids.into_iter().filter_map(|id| broker.node.table.read().record(id)).collect();
    let (mut pages, mut views) = (QueuePages::of(broker, records, Default::default()), HashMap::new());
    while let Some(page) = pages.next_page(broker).await {
        views.extend(page.into_iter().map(|view| (view.id, view)));
    }
    views
}
