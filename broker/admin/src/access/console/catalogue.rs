//! Every queue and subscription with where its dead letters go, taken for one request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use moorline_core::limits::FORECAST_STEPS;
use moorline_core::{Broker, DeadLetterTargets, QueuePages, client_id_of, is_temporary_topic};
use moorline_metadata::{Hop, Named, QueueRecord, Route, what_is_named};
use moorline_model::admin::{DeadLetterSource, DeadLetterTarget, Finding, QueueView, dead_letter_queues};
use moorline_model::{Error, QueueId};
use moorline_registry::CountConsumers;
use moorline_routing::{Address, AddressKind, Side, validate_topic};
use rustc_hash::FxHashSet;

use super::{Search, within};
use crate::access::Access;
use crate::limits::{CONSOLE_DRAWN_TOPICS, CONSOLE_NAMESPACES};

pub(super) struct Catalogue {
    /// In order of id, and not yet measured. Temporary topics hold nothing, and are left out.
    pub entries: Vec<Entry>,
    /// The first few of the namespaces that the caller sees, to choose from.
    pub namespaces: Vec<String>,
}

pub(super) struct Entry {
    pub record: Arc<QueueRecord>,
    pub name: String,
    pub consumers: u64,
    pub target: Option<DeadLetterTarget>,
    /// Dead letters come to rest in it.
    pub takes_dead_letters: bool,
    /// Unset until it is measured.
    pub view: Option<Box<QueueView>>,
    /// Empty until it is diagnosed.
    pub findings: Vec<Finding>,
}

impl Entry {
    pub fn namespace(&self) -> &str {
        &self.record.key.namespace
    }

    pub fn order(&self) -> (&str, &str, QueueId) {
        (self.namespace(), &self.name, self.record.id)
    }

    pub fn target_ids(&self) -> impl Iterator<Item = QueueId> {
        self.target.iter().flat_map(DeadLetterTarget::queues)
    }

    /// Whether its name, its client ID or one of its patterns contains the text.
    pub fn mentions(&self, search: &Search) -> bool {
        let topics = self.record.subscriptions.iter().filter(|rule| !rule.exclude).map(|rule| rule.topic.as_str());
        [self.name.as_str()].into_iter().chain(client_id_of(&self.record)).chain(topics).any(|text| search.finds(text))
    }
}

/// Of one namespace, or with an empty one of all.
pub(super) async fn take(access: &Access, namespace: &str) -> Result<Catalogue, Error> {
    let (broker, wanted) = (&access.broker, within(access, namespace)?.scope);
    // The answer also brings this pod's table up to date.
    let consumers = broker.node.call(CountConsumers(None)).await?;
    let mut records = access.records();
    records.retain(|record| !is_temporary_topic(record));
    let mut all = BTreeSet::new();
    all.extend(records.iter().map(|record| &record.key.namespace));
    let namespaces = all.into_iter().take(CONSOLE_NAMESPACES).cloned().collect();
    records.retain(|record| wanted.has(&record.key.namespace));
    records.sort_unstable_by_key(|record| record.id);

    let mut targets = DeadLetterTargets::default();
    let entry = |record: Arc<QueueRecord>| Entry {
        name: record.key.name.to_string(),
        consumers: consumers.get(&record.id).copied().unwrap_or(0),
        target: targets.of(broker, &record),
        takes_dead_letters: false,
        view: None,
        findings: Vec::new(),
        record,
    };
    let mut entries: Vec<_> = records.into_iter().map(entry).collect();
    let resting = dead_letter_queues(&Vec::from_iter(entries.iter().filter_map(as_source)));
    for entry in &mut entries {
        // A stream only keeps a record of them, which no one has to clear.
        let is_resting = resting.contains(&entry.record.id) && !entry.record.is_stream();
        entry.takes_dead_letters = entry.record.is_last_resort() || is_resting;
    }
    Ok(Catalogue { entries, namespaces })
}

pub(super) fn no_such_queue() -> Error {
    Error::not_found("no queue has that id: it has ended or been deleted")
}

fn as_source(entry: &Entry) -> Option<DeadLetterSource<'_>> {
    let (id, target) = (entry.record.id, entry.target.as_ref()?);
    Some(DeadLetterSource { id, target, has_ttl: entry.record.settings().message_ttl_ms.is_some() })
}

/// Asks their leaders, which may be other pods, so it is worth cutting the list first.
pub(super) async fn measure(broker: &Broker, entries: &mut [Entry]) {
    let records = entries.iter().map(|entry| entry.record.clone()).collect();
    let consumers = entries.iter().map(|entry| (entry.record.id, entry.consumers)).collect();
    let (mut pages, mut entries) = (QueuePages::of(broker, records, consumers), entries.iter_mut());
    while let Some(page) = pages.next_page(broker).await {
        page.into_iter().zip(&mut entries).for_each(|(view, entry)| entry.view = Some(Box::new(view)));
        tokio::task::yield_now().await;
    }
}

/// Where a message would go, if the text of a search is taken as the topic or the Topic that it is sent to.
#[derive(Default)]
pub(super) struct Routed {
    /// The first topics on its way, by the namespaces in which it reaches a queue.
    pub topics: BTreeMap<String, Vec<String>>,
    pub queues: FxHashSet<QueueId>,
}

impl Routed {
    pub fn find(Access { broker, scope, .. }: &Access, text: &str) -> Self {
        let (mut routed, lock) = (Self::default(), &broker.node.table);
        let Ok(address) = Address::parse(text.trim(), Side::Target, None) else { return routed };
        let namespaces = Vec::from_iter(lock.read().namespaces().map(|(name, _)| name.clone()));
        for namespace in namespaces.into_iter().filter(|name| scope.has(name)) {
            let table = lock.read();
            let topic = match what_is_named(&table, &namespace, &address) {
                Ok(Named::Topic(Some(record))) => record.topic.clone(),
                Ok(Named::Topic(None)) => address.name.to_string(),
                // People leave out `topic://`.
                Ok(Named::Queue) if address.kind == AddressKind::Untyped => address.name.to_string(),
                _ => continue,
            };
            if validate_topic(&topic).is_err() {
                continue;
            }
            let first = Hop::first(&table, &namespace, &address.name, topic);
            drop(table);
            let route = Route::forecast(lock, &namespace, first, address.key.as_deref().map(str::to_owned), &mut {
                FORECAST_STEPS
            });
            let is_seen = |id: &QueueId| lock.read().entry(*id).is_some_and(|it| scope.has(&it.record.key.namespace));
            let reached = Vec::from_iter(route.reached().map(|(id, _)| id).filter(is_seen));
            if !reached.is_empty() {
                routed.queues.extend(reached);
                routed.topics.insert(
                    namespace,
                    route.hops().iter().take(CONSOLE_DRAWN_TOPICS + 1).map(|hop| hop.topic.clone()).collect(),
                );
            }
        }
        routed
    }
}
