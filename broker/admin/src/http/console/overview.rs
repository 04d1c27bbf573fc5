//! The sums over all queues, and the few that deserve a look.

use std::cmp::Reverse;

use axum::Json;
use serde::Serialize;

use super::catalogue::{self, Entry};
use super::row::{QueueStats, Row};
use crate::http::{Problem, Ready};
use crate::limits::CONSOLE_TOP_ROWS;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    /// The one that answers.
    pod: String,
    /// Of each group. Counts start again when one changes.
    leaders: Vec<Option<String>>,
    queues: usize,
    subscriptions: usize,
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

pub(super) async fn show(Ready(broker): Ready) -> Result<Json<Overview>, Problem> {
    let mut entries = catalogue::take(&broker).await?;
    catalogue::measure(&broker, &mut entries).await;
    let queues = entries.iter().filter(|entry| entry.record.is_queue()).count();
    let (troubled, attention) = top(&entries, |entry| Some((*entry.troubles().first()?, Reverse(entry.messages()))));
    Ok(Json(Overview {
        pod: broker.settings.node_name.clone(),
        leaders: broker.node.cluster.view().groups.into_iter().map(|group| group.leader).collect(),
        queues,
        subscriptions: entries.len() - queues,
        consumers: entries.iter().map(|entry| entry.consumers).sum(),
        leaderless: entries.iter().filter(|entry| entry.depth.is_none()).count(),
        all: QueueStats::sum(&entries),
        durable: QueueStats::sum(entries.iter().filter(|entry| entry.is_durable())),
        dead_letters: QueueStats::sum(entries.iter().filter(|entry| entry.takes_dead_letters)).messages,
        troubled,
        attention,
        deepest: top(&entries, |entry| (entry.messages() > 0).then(|| Reverse(entry.messages()))).1,
        oldest: top(&entries, Entry::oldest_unix_ms).1,
    }))
}

/// How many have a rank, and those with the lowest.
fn top<R: Ord>(entries: &[Entry], rank: impl Fn(&Entry) -> Option<R>) -> (usize, Vec<Row>) {
    let mut ranked: Vec<_> = entries.iter().filter_map(|entry| Some(((rank(entry)?, entry.order()), entry))).collect();
    ranked.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    (ranked.len(), ranked.iter().take(CONSOLE_TOP_ROWS).map(|(_, entry)| entry.row()).collect())
}
