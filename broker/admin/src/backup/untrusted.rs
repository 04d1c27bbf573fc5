//! Checks the topology in a backup that a team restores.
//!
//! A backup holds queues and Topics as the broker stores them, past every check that made them. A team can write one
//! by hand, so those checks are made here: consent, valid settings, quotas and budgets. Declared resources need none of
//! this, since they are declared again.

use std::sync::Arc;

use moorline_core::Broker;
use moorline_metadata::{Exchange, Holder, QueueName, QueueRecord, RoutingTable, TopicRecord, definition_bytes};
use moorline_model::{Policy, QueueSpec, Spec, Subscription, TopicSpec, fits_share};
use moorline_registry::limits::MAX_CLIENT_TOPICS;
use moorline_routing::limits::MAX_NAME_BYTES;
use moorline_routing::{validate_policy, validate_spec};

use super::{Saved, name_of};

/// Counts what one frame has added so far.
pub(super) struct Allowance<'a> {
    broker: &'a Broker,
    queues: u64,
    topics: usize,
    definition_bytes: usize,
}

impl<'a> Allowance<'a> {
    pub fn of(broker: &'a Broker) -> Self {
        Self { broker, queues: 0, topics: 0, definition_bytes: 0 }
    }

    /// The item is in the team's namespace.
    pub fn admit(&mut self, item: &mut Saved) -> Result<(), String> {
        match item {
            Saved::Queue(record) => {
                let record = Arc::make_mut(record);
                let admitted = check_queue(record).and_then(|()| self.make_room_for_queue(record));
                admitted.map_err(|why| format!("{:.300}: {why}", name_of(&record.key)))
            }
            Saved::Topic { namespace, address, record } => {
                let admitted =
                    check_topic(address, record).and_then(|()| self.make_room_for_topic(namespace, address, record));
                admitted.map_err(|why| format!("the Topic {namespace}/{address:.300}: {why}"))
            }
            Saved::Resource(_) | Saved::Quotas(_) => Ok(()),
        }
    }

    fn make_room_for_queue(&mut self, record: &QueueRecord) -> Result<(), String> {
        let (table, namespace) = (self.broker.node.table.read(), &record.key.namespace);
        let present = table.named(namespace, &record.key.name).map(|entry| &entry.record);
        let is_counted = present.is_none() && record.key.name.counts_against_quota();
        let queues = table.namespace(namespace).map_or(0, |it| it.counted_queues()) + self.queues;
        if let Some(most) = table.quotas().of(namespace).max_queues.filter(|&most| is_counted && queues >= most) {
            return Err(format!(
                "the namespace may have {most} queues and subscriptions, by the broker's quota maxQueues"
            ));
        }
        if present.is_none_or(|present| present.subscriptions != record.subscriptions) {
            check_rules(
                present
                    .iter()
                    .flat_map(|it| &it.subscriptions)
                    .filter(|it| !record.subscriptions.contains(it) && it.namespace.is_none())
                    .chain(&record.subscriptions),
            )?;
            self.make_room_for_bytes(&table, namespace, definition_bytes(record))?;
        }
        self.queues += u64::from(is_counted);
        Ok(())
    }

    fn make_room_for_topic(&mut self, namespace: &str, address: &str, record: &TopicRecord) -> Result<(), String> {
        let table = self.broker.node.table.read();
        if let Some(present) = table.topic(namespace, address) {
            let kept = present.subscriptions.iter().filter(|rule| !record.subscriptions.contains(rule));
            check_rules(kept.chain(&record.subscriptions))?;
            if *present == *record {
                return Ok(());
            }
        }
        let topics = table.namespace(namespace).into_iter().flat_map(|it| it.topics.values());
        if topics.filter(|topic| topic.resource.is_none()).count() + self.topics >= MAX_CLIENT_TOPICS {
            return Err(format!("clients have created the limit of {MAX_CLIENT_TOPICS} Topics"));
        }
        self.make_room_for_bytes(&table, namespace, serde_json::json!(record).to_string().len())?;
        self.topics += 1;
        Ok(())
    }

    fn make_room_for_bytes(&mut self, table: &RoutingTable, namespace: &str, bytes: usize) -> Result<(), String> {
        let added = self.definition_bytes + bytes;
        let own = table.namespace(namespace).map_or(0, |it| it.client_definition_bytes()) + added;
        let (total, budget) = (table.client_definition_bytes() + added, self.broker.settings.budgets.definition_bytes);
        if bytes > 0 && !fits_share(own as u64, total as u64, budget as u64) {
            return Err("the namespace has its share of the broker's budget for what clients create".to_owned());
        }
        self.definition_bytes = added;
        Ok(())
    }
}

fn check_queue(record: &mut QueueRecord) -> Result<(), String> {
    let client_id = match record.key.name.original() {
        QueueName::Queue(_) => None,
        QueueName::Durable { client_id, .. } => client_id.as_ref(),
        QueueName::Shared { .. } | QueueName::Link(_) | QueueName::Ended { .. } => return Err(TRANSIENT.to_owned()),
    };
    let name = record.key.name.to_string();
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || client_id.is_some_and(|id| id.len() > MAX_NAME_BYTES) {
        return Err(format!("its name must have 1 to {MAX_NAME_BYTES} bytes"));
    }
    let policies = match &mut record.holder {
        Holder::Declared(declared) => {
            // It comes back as retained, and its resource says again what it subscribes to, given the consent.
            record.subscriptions.retain(|rule| rule.namespace.is_none());
            (declared.topic, declared.selector, declared.namespace) = (None, None, None);
            check_rules(declared.chosen.as_deref())?;
            if declared.resource.len().max(declared.chosen_by.len()) > MAX_NAME_BYTES {
                return Err(format!("it has a name of more than {MAX_NAME_BYTES} bytes"));
            }
            vec![Policy::clone(&declared.policy)]
        }
        Holder::Client(made) if made.transient || made.managed.as_ref().is_some_and(|it| it.owner.is_some()) => {
            return Err(TRANSIENT.to_owned());
        }
        Holder::Client(made) if !made.bindings.is_empty() && made.bindings.len() != record.subscriptions.len() => {
            return Err(UNPAIRED.to_owned());
        }
        Holder::Client(made) => vec![made.topic_policy.clone(), made.template.clone(), made.asked.clone()],
    };
    policies.iter().try_for_each(|policy| validate_policy("its settings", policy)).map_err(|it| it.to_string())?;
    check_rules(&record.subscriptions)
}

const TRANSIENT: &str = "it ends with a client, and no backup has such a queue";
const UNPAIRED: &str = "its bindings and its subscriptions differ in number";

fn check_topic(address: &str, record: &TopicRecord) -> Result<(), String> {
    if record.resource.is_some() {
        return Err("only its resource can declare it".to_owned());
    }
    if record.bindings.len() != record.subscriptions.len() {
        return Err(UNPAIRED.to_owned());
    }
    let spec = TopicSpec {
        address: address.to_owned(),
        topic: record.topic.clone(),
        subscription_policy: record.subscription_policy.clone(),
        exchange: record.exchange.as_ref().map(Exchange::spec),
        subscriptions: record.subscriptions.clone(),
        allowed_namespaces: Vec::new(),
    };
    validate_spec(&Spec::Topic(Box::new(spec))).map_err(|invalid| invalid.to_string())
}

fn check_rules<'a>(rules: impl IntoIterator<Item = &'a Subscription>) -> Result<(), String> {
    let mut subscriptions: Vec<_> = rules.into_iter().cloned().collect();
    if subscriptions.iter().any(|rule| rule.namespace.is_some()) {
        return Err("only a declared resource can subscribe in another namespace".to_owned());
    }
    // A durable subscription may have this filter, which a Queue may not.
    subscriptions.iter_mut().for_each(|rule| rule.filter.no_local = false);
    let spec = QueueSpec { address: "queue".to_owned(), subscriptions, ..QueueSpec::default() };
    validate_spec(&Spec::Queue(spec)).map_err(|invalid| invalid.to_string())
}
