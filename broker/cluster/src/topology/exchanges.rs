//! What RabbitMQ's management link makes: exchanges, which are Topics, and bindings, which are subscriptions.
//! These types are stored by name: add defaulted fields only.

use std::sync::Arc;

use bytes::Bytes;
pub use moorline_model::ExchangeKind;
use moorline_model::{Policy, Subscription};
use moorline_queue::StreamId;
use moorline_routing::rabbitmq;
use serde::{Deserialize, Serialize};

use super::{Creation, Holder, QueueKey, QueueName, QueueRecord, Topology};
use crate::is_memory;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exchange {
    pub kind: ExchangeKind,
    /// It ends with its last binding.
    pub auto_delete: bool,
    /// Only dead letters go through it.
    pub internal: bool,
    /// The profile that made it.
    pub profile: String,
}

/// What a queue made over the management link has besides its policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Managed {
    pub quorum: bool,
    /// It ends with its last consumer.
    pub auto_delete: bool,
    /// The connection that has it to itself, and with which it ends.
    pub owner: Option<StreamId>,
    /// It ends after this long without a consumer.
    pub expires_ms: Option<u64>,
    /// The encoded map that its client sent, to be shown again.
    pub arguments: Bytes,
}

/// Where the subscription at the same position of a client's queue came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueBinding {
    pub exchange: String,
    pub key: String,
    /// An encoded map, or empty for none.
    pub arguments: Bytes,
    /// The profile that made it.
    pub profile: String,
}

impl QueueBinding {
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.exchange, &self.key, &self.arguments) == (&other.exchange, &other.key, &other.arguments)
    }
}

impl Creation {
    /// The settings that hold where neither the client nor its template has a say.
    pub(super) fn defaults(&self) -> Policy {
        self.managed.as_ref().map_or_else(Policy::default, |managed| rabbitmq::default_policy(managed.quorum))
    }
}

impl QueueRecord {
    pub fn managed(&self) -> Option<&Managed> {
        self.creation()?.managed.as_deref()
    }

    /// Whether RabbitMQ's clients see a quorum queue. One that they did not declare is, if it outlives a restart.
    pub fn is_quorum(&self) -> bool {
        let lasts = || self.is_queue() && !is_memory(self.group) && self.creation().is_none_or(|made| !made.transient);
        self.managed().map_or_else(lasts, |managed| managed.quorum)
    }

    pub fn bindings(&self) -> impl Iterator<Item = (&QueueBinding, &Subscription)> {
        self.creation().into_iter().flat_map(|creation| &creation.bindings).zip(&self.subscriptions)
    }

    /// `None` unless it is a queue that a client made.
    fn with_bindings<'a>(&self, kept: impl Iterator<Item = (&'a QueueBinding, &'a Subscription)>) -> Option<Self> {
        let creation = self.creation().filter(|_| self.is_queue())?;
        let (bindings, subscriptions) = kept.map(|(binding, rule)| (binding.clone(), rule.clone())).unzip();
        Some(Self { holder: Holder::Client(Creation { bindings, ..creation.clone() }), subscriptions, ..self.clone() })
    }

    fn is_bound_to(&self, exchange: &str) -> bool {
        self.bindings().any(|(binding, _)| binding.exchange == exchange)
    }
}

impl Topology {
    pub(super) fn bind(&mut self, key: &QueueKey, binding: &QueueBinding, subscription: &Subscription) {
        let Some(record) = self.queues.get(key) else { return };
        if !record.bindings().any(|(other, _)| other.is_same(binding))
            && let Some(bound) = record.with_bindings(record.bindings().chain([(binding, subscription)]))
        {
            self.put_record(bound);
        }
    }

    pub(super) fn unbind(&mut self, key: &QueueKey, goes: impl Fn(&QueueBinding) -> bool) {
        let Some(record) = self.queues.get(key).cloned() else { return };
        if let Some(unbound) = record.with_bindings(record.bindings().filter(|(binding, _)| !goes(binding))) {
            self.put_record(unbound);
            self.end_unbound_exchanges(&record);
        }
    }

    /// Removes the bindings to an exchange that has been deleted.
    pub(super) fn unbind_all(&mut self, namespace: &str, exchange: &str) {
        let bound = self.queues_in(namespace).filter(|record| record.is_bound_to(exchange));
        for key in bound.map(|record| record.key.clone()).collect::<Vec<_>>() {
            self.unbind(&key, |binding| binding.exchange == exchange);
        }
    }

    /// Deletes the auto-delete exchanges that `before` was bound to, and that nothing is bound to now.
    pub(super) fn end_unbound_exchanges(&mut self, before: &QueueRecord) {
        let namespace = &before.key.namespace;
        for (QueueBinding { exchange: name, .. }, _) in before.bindings() {
            let exchange = self.topic(namespace, name).and_then(|topic| topic.exchange.as_ref());
            if exchange.is_some_and(|exchange| exchange.auto_delete)
                && !self.queues_in(namespace).any(|record| record.is_bound_to(name))
            {
                self.set_topic((namespace.clone(), name.clone()), None);
            }
        }
    }

    fn queues_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<QueueRecord>> {
        let first = QueueKey { namespace: namespace.to_owned(), name: QueueName::Queue(String::new()) };
        let records = self.queues.range(first..).map(|(_, record)| record);
        records.take_while(move |record| record.key.namespace == namespace && record.is_queue())
    }
}
