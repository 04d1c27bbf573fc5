//! The sums over all queues, and the few that deserve a look.

use std::cmp::Reverse;
use std::collections::HashMap;

use moorline_model::Error;
use serde::Serialize;

use super::NamespaceQuery;
use super::catalogue::{self, Catalogue, Entry};
use super::diagnosis::diagnose;
use super::row::{QueueStats, Row};
use crate::access::Access;
use crate::limits::CONSOLE_TOP_ROWS;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Overview {
    /// The one that answers.
    pod: String,
    /// Of each group. Counts start again when one changes.
    leaders: Vec<Option<String>>,
    namespaces: Vec<String>,
    queues: usize,
    subscriptions: usize,
    streams: usize,
    /// What they keep, which is no part of the other sums.
    kept: QueueStats,
    consumers: u64,
    leaderless: usize,
    all: QueueStats,
    /// Rates come from these, since the others take their counts with them whenever a client leaves.
    durable: QueueStats,
    dead_letters: u64,
    troubled: usize,
    attention: Vec<Row>,
    deepest: Vec<Row>,
    oldest: Vec<Row>,
}

pub(crate) async fn show(access: Access, query: NamespaceQuery) -> Result<Overview, Error> {
    let Catalogue { mut entries, namespaces } = catalogue::take(&access, &query.namespace).await?;
    catalogue::measure(&access.broker, &mut entries).await;
    diagnose(&access.broker, &mut entries).await?;
    let subscriptions = entries.iter().filter(|entry| !entry.record.is_queue()).count();
    let streams = Vec::from_iter(entries.iter().filter(|entry| entry.record.is_stream()));
    let (troubled, attention) = needing_attention(&entries);
    Ok(Overview {
        pod: access.broker.settings.node_name.clone(),
        leaders: access.cluster().groups.into_iter().map(|group| group.leader).collect(),
        namespaces,
        queues: entries.len() - subscriptions - streams.len(),
        subscriptions,
        streams: streams.len(),
        kept: QueueStats::sum(streams),
        consumers: entries.iter().map(|entry| entry.consumers).sum(),
        leaderless: entries.iter().filter(|entry| entry.led().is_none()).count(),
        all: QueueStats::backlog(&entries),
        durable: QueueStats::backlog(entries.iter().filter(|entry| entry.is_durable())),
        dead_letters: QueueStats::sum(entries.iter().filter(|entry| entry.takes_dead_letters)).messages,
        troubled,
        attention,
        deepest: top(&entries, |entry| (entry.backlog() > 0).then(|| Reverse(entry.backlog()))),
        oldest: top(&entries, Entry::oldest_unix_ms),
    })
}

/// How many need it, and the first few. Causes take turns, so that many queues with one fault hide none with another.
fn needing_attention(entries: &[Entry]) -> (usize, Vec<Row>) {
    let mut troubled: Vec<_> = entries.iter().filter_map(|entry| Some((entry.trouble()?, entry))).collect();
    troubled.sort_unstable_by_key(|&(trouble, entry)| (Reverse((trouble.severity, entry.backlog())), entry.order()));
    let (mut turns, mut ranked) = (HashMap::<_, usize>::new(), Vec::new());
    for (place, (trouble, _)) in troubled.iter().enumerate() {
        let turn = turns.entry(trouble.cause).or_default();
        ranked.push((*turn, place));
        *turn += 1;
    }
    ranked.sort_unstable();
    ranked.truncate(CONSOLE_TOP_ROWS.max(turns.len()));
    ranked.sort_unstable_by_key(|&(_, place)| place);
    (troubled.len(), ranked.into_iter().map(|(_, place)| troubled[place].1.row()).collect())
}

/// Those with the lowest rank.
fn top<R: Ord>(entries: &[Entry], rank: impl Fn(&Entry) -> Option<R>) -> Vec<Row> {
    let mut ranked: Vec<_> = entries.iter().filter_map(|entry| Some(((rank(entry)?, entry.order()), entry))).collect();
    ranked.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    ranked.iter().take(CONSOLE_TOP_ROWS).map(|(_, entry)| entry.row()).collect()
}
