//! Every queue and subscription with where its dead letters go, taken for one request.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_core::limits::QUEUES_PER_PAGE;
use moorline_core::{Broker, client_id_of, dead_letter_target};
use moorline_metadata::QueueRecord;
use moorline_model::QueueId;
use moorline_model::admin::DeadLetterTarget;
use moorline_queue::Depth;
use moorline_registry::CountConsumers;
use moorline_routing::TEMPORARY_TOPIC_PREFIX;
use rustc_hash::FxHashSet;

use super::Search;
use crate::http::Problem;
use crate::limits::CONSOLE_NAMESPACES;

pub(super) struct Entry {
    pub record: Arc<QueueRecord>,
    pub name: String,
    pub consumers: u64,
    pub target: Option<DeadLetterTarget>,
    /// Dead letters are sent to it by name.
    pub takes_dead_letters: bool,
    /// As its leader has it. Unset until it is measured, and while no leader is within reach.
    pub depth: Option<Depth>,
}

impl Entry {
    pub fn namespace(&self) -> &str {
        &self.record.key.namespace
    }

    pub fn order(&self) -> (&str, &str, QueueId) {
        (self.namespace(), &self.name, self.record.id)
    }

    pub fn target_id(&self) -> Option<QueueId> {
        self.target.as_ref()?.id
    }

    /// An empty namespace means any.
    pub fn matches(&self, namespace: &str, search: &Search) -> bool {
        let topics = self.record.subscriptions.iter().filter(|rule| !rule.exclude).map(|rule| rule.topic.as_str());
        let mut texts = [self.name.as_str()].into_iter().chain(client_id_of(&self.record)).chain(topics);
        (namespace.is_empty() || namespace == self.namespace()) && texts.any(|text| search.finds(text))
    }
}

/// In no order, and not yet measured. Temporary topics hold nothing, and are left out.
pub(super) async fn take(broker: &Arc<Broker>) -> Result<Vec<Entry>, Problem> {
    // The answer also brings this pod's table up to date.
    let consumers = broker.node.call(CountConsumers(None)).await?;
    let records: Vec<_> = broker.node.table.read().entries().map(|entry| entry.record.clone()).collect();
    let entry = |record: Arc<QueueRecord>| Entry {
        name: record.key.name.to_string(),
        consumers: consumers.get(&record.id).copied().unwrap_or(0),
        target: dead_letter_target(broker, &record),
        takes_dead_letters: false,
        depth: None,
        record,
    };
    let is_topic = |entry: &Entry| entry.record.is_queue() && entry.name.starts_with(TEMPORARY_TOPIC_PREFIX);
    let mut entries: Vec<_> = records.into_iter().map(entry).collect();
    entries.retain(|entry| !is_topic(entry));
    let targets: FxHashSet<_> = entries.iter().filter_map(Entry::target_id).collect();
    for entry in &mut entries {
        entry.takes_dead_letters = entry.record.is_last_resort() || targets.contains(&entry.record.id);
    }
    Ok(entries)
}

/// Asks their leaders, which may be other pods, so it is worth cutting the list first.
pub(super) async fn measure(broker: &Broker, entries: &mut [Entry]) {
    let mut silent = BTreeSet::new();
    for page in entries.chunks_mut(QUEUES_PER_PAGE) {
        let records: Vec<_> = page.iter().map(|entry| entry.record.clone()).collect();
        let mut depths = broker.node.cluster.depths_unless_silent(&records, &mut silent).await;
        page.iter_mut().for_each(|entry| entry.depth = depths.remove(&entry.record.id));
    }
}

/// The first few, to choose from.
pub(super) fn namespaces(entries: &[Entry]) -> Vec<String> {
    let mut all = BTreeSet::new();
    all.extend(entries.iter().map(Entry::namespace));
    all.into_iter().take(CONSOLE_NAMESPACES).map(str::to_owned).collect()
}
