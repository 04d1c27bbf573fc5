//! Holds what a team restores to its quotas and budgets.

use moorline_core::Broker;
use moorline_metadata::{QueueRecord, RoutingTable, TopicRecord, definition_bytes};
use moorline_model::{Subscription, fits_share};
use moorline_registry::limits::MAX_CLIENT_TOPICS;
use moorline_routing::limits::MAX_SUBSCRIPTIONS_PER_QUEUE;

use crate::backup::Saved;

/// Counts what one frame has added so far.
pub(in crate::backup) struct Allowance<'a> {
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
    pub fn admit(&mut self, item: &Saved) -> Result<(), String> {
        let admitted = match item {
            Saved::Queue(record) => self.make_room_for_queue(record),
            Saved::Topic { namespace, address, record } => self.make_room_for_topic(namespace, address, record),
            Saved::Resource(_) | Saved::Quotas(_) => Ok(()),
        };
        admitted.map_err(|why| format!("{}: {why}", item.name()))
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
            check_merged(present.map_or(&[], |it| &it.subscriptions), &record.subscriptions)?;
            self.make_room_for_bytes(&table, namespace, definition_bytes(record))?;
        }
        self.queues += u64::from(is_counted);
        Ok(())
    }

    fn make_room_for_topic(&mut self, namespace: &str, address: &str, record: &TopicRecord) -> Result<(), String> {
        let table = self.broker.node.table.read();
        if let Some(present) = table.topic(namespace, address) {
            check_merged(&present.subscriptions, &record.subscriptions)?;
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

/// What exists gains the bindings that it lacks.
fn check_merged(present: &[Subscription], saved: &[Subscription]) -> Result<(), String> {
    let may_be_too_many = present.len() + saved.len() > MAX_SUBSCRIPTIONS_PER_QUEUE;
    match may_be_too_many
        && present.iter().filter(|it| !saved.contains(it)).count() + saved.len() > MAX_SUBSCRIPTIONS_PER_QUEUE
    {
        true => Err(format!("it would have more than the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE} subscriptions")),
        false => Ok(()),
    }
}
