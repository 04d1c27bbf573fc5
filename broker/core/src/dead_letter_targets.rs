//! Where queues' dead letters would go, for those who look at the broker.

use std::collections::HashMap;

use moorline_metadata::{Hop, QueueRecord, Route};
use moorline_model::admin::DeadLetterTarget;
use moorline_model::{DEAD_MESSAGE_QUEUE, QueueId};

use crate::broker::Broker;
use crate::limits::{DEAD_LETTER_QUEUES_SHOWN, FORECAST_STEPS};

/// Serves one request. Many queues share an exchange, so each exchange and key is followed once.
#[derive(Default)]
pub struct DeadLetterTargets(HashMap<String, Forecasts>);

/// Of one namespace.
struct Forecasts {
    by_exchange_and_key: HashMap<(String, Option<String>), Vec<QueueId>>,
    /// How many are left.
    steps: usize,
}

impl DeadLetterTargets {
    /// `None` where what fails goes to no other queue.
    pub fn of(&mut self, broker: &Broker, record: &QueueRecord) -> Option<DeadLetterTarget> {
        let (mut target, namespace) = (named_target(broker, record)?, &record.key.namespace);
        if let Some(exchange) = target.exchange.as_ref().filter(|_| target.queue.is_none()) {
            let new = || Forecasts { by_exchange_and_key: HashMap::new(), steps: FORECAST_STEPS };
            let Forecasts { by_exchange_and_key, steps } = self.0.entry(namespace.clone()).or_insert_with(new);
            // Once half the steps are spent, keys are ignored: one answer then serves every queue that uses the exchange.
            let key = target.routing_key.clone().filter(|_| *steps > FORECAST_STEPS / 2);
            let follow = || forecast(broker, namespace, exchange, key.clone(), steps);
            target.reaches = by_exchange_and_key.entry((exchange.clone(), key.clone())).or_insert_with(follow).clone();
        }
        Some(target)
    }
}

fn forecast(broker: &Broker, namespace: &str, exchange: &str, key: Option<String>, steps: &mut usize) -> Vec<QueueId> {
    let table = broker.node.table.read();
    let Some(topic) = table.topic(namespace, exchange) else { return Vec::new() };
    let first = Hop::first(&table, namespace, exchange, topic.topic.clone());
    drop(table);
    let route = Route::forecast(&broker.node.table, namespace, first, key, steps);
    let table = broker.node.table.read();
    let is_near = |id: &QueueId| table.entry(*id).is_some_and(|entry| entry.record.key.namespace == namespace);
    route.reached().map(|(id, _)| id).filter(is_near).take(DEAD_LETTER_QUEUES_SHOWN).collect()
}

/// The target as the setting names it, without following an exchange.
pub(crate) fn named_target(broker: &Broker, record: &QueueRecord) -> Option<DeadLetterTarget> {
    record.settings().forwards_letters().then_some(())?;
    let setting = record.policy().dead_letter;
    let (implicit, setting) = (setting.is_none(), *setting.unwrap_or_default());
    let queue = setting.queue.or_else(|| match setting.exchange.as_deref() {
        None => Some(DEAD_MESSAGE_QUEUE.to_owned()),
        Some("") => setting.routing_key.clone(),
        Some(_) => None,
    });
    let table = broker.node.table.read();
    let entry = queue.as_ref().and_then(|address| table.queue(&record.key.namespace, address));
    let id = entry.filter(|entry| !entry.record.is_retained()).map(|entry| entry.record.id);
    let (exchange, routing_key, strategy) = (setting.exchange, setting.routing_key, setting.strategy);
    Some(DeadLetterTarget { queue, id, exchange, routing_key, strategy, implicit, reaches: Vec::new() })
}
