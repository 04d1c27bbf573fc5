//! Fills the [history](crate::history), and reads it from any pod.
//!
//! Each of the first few pods samples every queue through its leader, and so needs no copy of it and loses nothing when
//! the leader changes. A reader merges their histories in a fixed order, so every pod gives the same answer, and what a
//! pod lost in a restart comes from the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use moorline_model::NodeId;
use moorline_runtime::unix_ms;
use tokio::time::sleep;

use crate::history::{Point, Round, Sampled, Subject};
use crate::limits::{HISTORY_PERIOD_MS, HISTORY_PODS, STATS_PER_LOCK};
use crate::node::Node;

/// Runs until it is dropped.
pub async fn record_history(node: Arc<Node>) {
    while node.id().0 < HISTORY_PODS {
        sample(&node).await;
        sleep(Duration::from_millis(HISTORY_PERIOD_MS - unix_ms() % HISTORY_PERIOD_MS)).await;
    }
}

/// Oldest first.
pub async fn read_history(node: &Node, subject: &Subject) -> Vec<Point> {
    let recorders = (0..HISTORY_PODS).map(|number| node.cluster.history_on(NodeId(number), subject));
    let mut merged = BTreeMap::new();
    for point in join_all(recorders).await.into_iter().flatten() {
        let known: &mut Point = merged.entry(point.unix_ms).or_insert(point);
        // A pod's first point after a restart has no rates.
        known.figures.rates = known.figures.rates.or(point.figures.rates);
    }
    merged.into_values().collect()
}

async fn sample(node: &Node) {
    let mut records: Vec<_> = node.table.read().entries().map(|entry| entry.record.clone()).collect();
    // Each page then asks few leaders.
    records.sort_unstable_by_key(|record| (record.group, record.id));
    let (now_unix_ms, mut round, mut silent) = (unix_ms(), Round::new(), BTreeSet::new());
    for page in records.chunks(STATS_PER_LOCK) {
        let mut depths = node.cluster.depths_unless_silent(page, &mut silent).await;
        for record in page {
            let (id, is_durable) = (record.id, record.lifetime().is_durable());
            round.entry(&record.key.namespace).or_default().push(Sampled { id, is_durable, depth: depths.remove(&id) });
        }
        tokio::task::yield_now().await;
    }
    // A pod that is cut off would record an empty broker, and hide what the others saw.
    if node.has_lease() {
        node.cluster.record_history(now_unix_ms, &round);
    }
}
