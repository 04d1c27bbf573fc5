//! A part of the topology that is small enough to draw.

use std::cmp::Reverse;

use moorline_model::Error;
use moorline_model::QueueId;
use moorline_model::admin::DeadLetterTarget;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Catalogue, Entry, Routed, no_such_queue};
use super::diagnosis::diagnose;

use super::row::Row;
use super::topics::{Topic, Topics};
use super::{Search, within};
use crate::access::Access;
use crate::limits::CONSOLE_DRAWN_QUEUES;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DiagramQuery {
    search: String,
    namespace: String,
    /// Only this queue, and those whose dead letters it takes.
    queue: Option<QueueId>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Picture {
    namespaces: Vec<String>,
    /// How many queues that match there was no room for.
    queues_left_out: usize,
    topics_left_out: bool,
    topics: Vec<Topic>,
    queues: Vec<Queue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Queue {
    #[serde(flatten)]
    row: Row,
    target: Option<DeadLetterTarget>,
    /// The topic of its dead-letter exchange, if that exists and is drawn.
    exchange_topic: Option<String>,
}

pub(crate) async fn show(access: Access, query: DiagramQuery) -> Result<Picture, Error> {
    let Catalogue { entries, namespaces } = catalogue::take(&access, &query.namespace).await?;
    let access = within(&access, &query.namespace)?;
    let (search, routed) = (Search::new(&query.search), Routed::find(&access, &query.search));
    if query.queue.is_some_and(|id| entries.iter().all(|entry| entry.record.id != id)) {
        return Err(no_such_queue());
    }
    let (mut chosen, mut others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| match query.queue {
        Some(id) => entry.record.id == id || entry.target_ids().any(|target| target == id),
        None => entry.mentions(&search) || routed.queues.contains(&entry.record.id),
    });

    catalogue::measure(&access.broker, &mut chosen).await;
    let rank = |entry: &Entry| {
        let has_target = entry.target.as_ref().is_some_and(|target| !target.implicit);
        let is_routed = has_target || !entry.record.subscriptions.is_empty();
        Reverse((query.queue == Some(entry.record.id), entry.messages(), is_routed))
    };
    chosen.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.order().cmp(&b.order())));
    let surplus = chosen.split_off(chosen.len().min(CONSOLE_DRAWN_QUEUES));

    // Their targets are drawn too, whether or not those match. The ones that are named come first.
    let targets: FxHashSet<_> = chosen.iter().flat_map(Entry::target_ids).collect();
    let named: FxHashSet<_> = chosen.iter().filter_map(|entry| entry.target.as_ref()?.id).collect();
    let mut queues_left_out = surplus.iter().filter(|entry| !targets.contains(&entry.record.id)).count();
    others.extend(surplus);
    others.retain(|entry| targets.contains(&entry.record.id));
    others.sort_by_key(|entry| !named.contains(&entry.record.id));
    queues_left_out += others.drain(others.len().min(CONSOLE_DRAWN_QUEUES)..).count();
    catalogue::measure(&access.broker, &mut others).await;
    chosen.extend(others);
    chosen.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
    diagnose(&access.broker, &mut chosen).await?;

    let mut topics = Topics::new(&access);
    for (namespace, route) in &routed.topics {
        route.iter().for_each(|topic| _ = topics.place(namespace, topic));
    }
    let exchanges: Vec<_> = chosen.iter().map(|entry| topics.place_exchange_of(entry)).collect();
    // A search for a topic shows that topic's routes, and not the patterns that match it.
    let has_patterns = |entry: &&Entry| query.queue.is_some() || routed.queues.is_empty() || entry.mentions(&search);
    chosen.iter().filter(has_patterns).for_each(|entry| topics.place_patterns_of(entry));
    topics.place_addressed(|address, topic| query.queue.is_none() && (search.finds(address) || search.finds(topic)));
    let (topics, topics_left_out) = topics.connect(&chosen);
    let queue =
        |(entry, exchange_topic): (&Entry, _)| Queue { row: entry.row(), target: entry.target.clone(), exchange_topic };
    let queues = chosen.iter().zip(exchanges).map(queue).collect();
    Ok(Picture { namespaces, queues_left_out, topics_left_out, topics, queues })
}
