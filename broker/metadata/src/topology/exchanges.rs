//! What RabbitMQ's clients make: exchanges, which are Topics, and bindings, which are subscriptions.
//! These types are stored by name: add defaulted fields only.

use std::sync::Arc;

use bytes::Bytes;
use moorline_model::{ClusterVersion, ExchangeSpec, HashInput, Policy, Subscription};
use moorline_queue::PipelineId;
use moorline_routing::rabbitmq;
use serde::{Deserialize, Serialize};

use super::{Creation, Holder, QueueKey, QueueRecord, TopicKey, TopicRecord, Topology};
pub use moorline_model::ExchangeKind;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exchange {
    pub kind: ExchangeKind,
    /// It ends with its last binding.
    pub auto_delete: bool,
    /// Only dead letters and other exchanges' messages go through it.
    pub internal: bool,
    /// The profile that made it.
    pub profile: String,
    /// Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternate: Option<String>,
    /// Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<HashInput>,
    /// Since version 2.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delayed: bool,
    /// What AMQP 0-9-1 declared, to compare with its next declaration. Every exchange is stored. Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub durable: Option<bool>,
}

impl Exchange {
    pub fn is_from_amqp091(&self) -> bool {
        self.durable.is_some()
    }

    pub fn spec(&self) -> ExchangeSpec {
        let Self { kind, internal, alternate, hash, delayed, .. } = self.clone();
        ExchangeSpec { r#type: kind, internal, alternate, hash, delayed }
    }
}

impl From<ExchangeSpec> for Exchange {
    fn from(ExchangeSpec { r#type: kind, internal, alternate, hash, delayed }: ExchangeSpec) -> Self {
        Self { kind, internal, alternate, hash, delayed, ..Self::default() }
    }
}

/// What a queue that a client declared has besides its policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Managed {
    pub quorum: bool,
    /// It ends with its last consumer.
    pub auto_delete: bool,
    /// The connection that has it to itself, and with which it ends.
    pub owner: Option<PipelineId>,
    /// It ends after this long without a consumer.
    pub expires_ms: Option<u64>,
    /// The encoded map that its client sent, to be shown again.
    pub arguments: Bytes,
    /// It was declared in AMQP 0-9-1, whose clients expect other defaults. Since version 2.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub amqp091: bool,
}

/// Where the subscription at the same position of a client's queue or exchange came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExchangeBinding {
    pub exchange: String,
    pub key: String,
    /// An encoded map, or empty for none.
    pub arguments: Bytes,
    /// The profile that made it.
    pub profile: String,
}

impl ExchangeBinding {
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.exchange, &self.key, &self.arguments) == (&other.exchange, &other.key, &other.arguments)
    }
}

impl Creation {
    /// The settings that hold where neither the client nor its template has a say.
    pub(super) fn defaults(&self) -> Policy {
        match &self.managed {
            None => Policy::default(),
            Some(managed) if managed.amqp091 => rabbitmq::amqp091_policy(managed.quorum),
            Some(managed) => rabbitmq::default_policy(managed.quorum),
        }
    }
}

impl QueueRecord {
    pub fn managed(&self) -> Option<&Managed> {
        self.creation()?.managed.as_deref()
    }

    /// Whether its limits and a client's purge leave out the messages that are held or delayed, as in RabbitMQ.
    pub fn counts_only_ready(&self) -> bool {
        self.managed().is_some_and(|managed| managed.amqp091)
            || self.declaration().is_some_and(|declaration| declaration.counts_only_ready)
    }

    /// Whether RabbitMQ's clients see a quorum queue. One that they did not declare is, if it outlives a restart.
    pub fn is_quorum(&self) -> bool {
        let lasts = || self.is_queue() && self.lifetime().is_durable();
        self.managed().map_or_else(lasts, |managed| managed.quorum)
    }

    pub fn bindings(&self) -> impl Iterator<Item = (&ExchangeBinding, &Subscription)> {
        self.creation().into_iter().flat_map(|creation| &creation.bindings).zip(&self.subscriptions)
    }

    /// `None` unless it is a queue that a client made.
    fn with_bindings<'a>(&self, kept: impl Iterator<Item = (&'a ExchangeBinding, &'a Subscription)>) -> Option<Self> {
        let creation = self.creation().filter(|_| self.is_queue())?;
        let (bindings, subscriptions) = kept.map(|(binding, rule)| (binding.clone(), rule.clone())).unzip();
        Some(Self {
            holder: Holder::Client(Box::new(Creation { bindings, ..creation.clone() })),
            subscriptions,
            ..self.clone()
        })
    }

    fn is_bound_to(&self, exchange: &str) -> bool {
        self.bindings().any(|(binding, _)| binding.exchange == exchange)
    }
}

impl TopicRecord {
    pub fn bindings(&self) -> impl Iterator<Item = (&ExchangeBinding, &Subscription)> {
        self.bindings.iter().zip(&self.subscriptions)
    }

    pub fn alternate(&self) -> Option<&str> {
        self.exchange.as_ref()?.alternate.as_deref()
    }

    /// Whether a queue may have its address too.
    pub fn shares_address(&self, version: ClusterVersion) -> bool {
        self.exchange.is_some() && version >= ClusterVersion::SECOND
    }

    fn is_bound_to(&self, exchange: &str) -> bool {
        self.bindings.iter().any(|binding| binding.exchange == exchange)
    }
}

impl Topology {
    pub(super) fn create_topic(&mut self, key: TopicKey, record: TopicRecord) {
        let is_free = record.shares_address(self.cluster_version) || self.serving_queue(&key.0, &key.1).is_none();
        if is_free && !self.topics.contains_key(&key) {
            self.set_topic(key, Some(record));
        }
    }

    /// Deletes a Topic that a client made, with the bindings from it and to it.
    pub(super) fn delete_topic(&mut self, key: TopicKey) {
        if self.topics.get(&key).is_some_and(|record| record.resource.is_none()) {
            self.unbind_all(&key.0, &key.1);
            let sources = self.topics.get(&key).map(|record| record.bindings.clone()).unwrap_or_default();
            self.set_topic(key.clone(), None);
            self.end_unbound(&key.0, sources);
        }
    }

    pub(super) fn set_alternate(&mut self, key: TopicKey, alternate: String) {
        if let Some(mut record) = self.topics.get(&key).filter(|record| record.resource.is_none()).cloned() {
            record.exchange.iter_mut().for_each(|exchange| exchange.alternate = Some(alternate.clone()));
            self.set_topic(key, Some(record));
        }
    }

    pub(super) fn bind_exchange(&mut self, key: TopicKey, binding: ExchangeBinding, subscription: Subscription) {
        let lacks_it = |record: &&TopicRecord| !record.bindings.iter().any(|other| other.is_same(&binding));
        if let Some(mut record) =
            self.topics.get(&key).filter(|record| record.resource.is_none()).filter(lacks_it).cloned()
        {
            record.bindings.push(binding);
            record.subscriptions.push(subscription);
            self.set_topic(key, Some(record));
        }
    }

    pub(super) fn unbind_exchange(&mut self, key: TopicKey, goes: impl Fn(&ExchangeBinding) -> bool) {
        let Some(record) = self.topics.get(&key).filter(|record| record.resource.is_none()).cloned() else { return };
        let kept = record.bindings().filter(|(binding, _)| !goes(binding));
        let (bindings, subscriptions) = kept.map(|(binding, rule)| (binding.clone(), rule.clone())).unzip();
        self.set_topic(key.clone(), Some(TopicRecord { bindings, subscriptions, ..record.clone() }));
        self.end_unbound(&key.0, record.bindings);
    }

    pub(super) fn bind(&mut self, key: &QueueKey, binding: &ExchangeBinding, subscription: &Subscription) {
        let Some(record) = self.queues.get(key) else { return };
        if !record.bindings().any(|(other, _)| other.is_same(binding))
            && let Some(bound) = record.with_bindings(record.bindings().chain([(binding, subscription)]))
        {
            self.put_record(bound);
        }
    }

    pub(super) fn unbind(&mut self, key: &QueueKey, goes: impl Fn(&ExchangeBinding) -> bool) {
        let Some(record) = self.queues.get(key).cloned() else { return };
        if let Some(unbound) = record.with_bindings(record.bindings().filter(|(binding, _)| !goes(binding))) {
            self.put_record(unbound);
            self.end_unbound_exchanges(&record);
        }
    }

    /// Removes the bindings to an exchange that has been deleted.
    fn unbind_all(&mut self, namespace: &str, exchange: &str) {
        let bound = self.queues_in(namespace).filter(|record| record.is_bound_to(exchange));
        for key in bound.map(|record| record.key.clone()).collect::<Vec<_>>() {
            self.unbind(&key, |binding| binding.exchange == exchange);
        }
        let bound = self.topics_in(namespace).filter(|(_, record)| record.is_bound_to(exchange));
        for key in bound.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.unbind_exchange(key, |binding| binding.exchange == exchange);
        }
    }

    /// Deletes the auto-delete exchanges that `before` was bound to, and that nothing is bound to now.
    pub(super) fn end_unbound_exchanges(&mut self, before: &QueueRecord) {
        self.end_unbound(&before.key.namespace, before.bindings().map(|(binding, _)| binding.clone()).collect());
    }

    /// The same for the sources of these bindings, and in turn for the sources of what ends.
    fn end_unbound(&mut self, namespace: &str, mut bindings: Vec<ExchangeBinding>) {
        while let Some(ExchangeBinding { exchange: name, .. }) = bindings.pop() {
            if let Some(source) = self.topic(namespace, &name)
                && source.exchange.as_ref().is_some_and(|exchange| exchange.auto_delete)
                && !self.queues_in(namespace).any(|record| record.is_bound_to(&name))
                && !self.topics_in(namespace).any(|(_, record)| record.is_bound_to(&name))
            {
                bindings.extend(source.bindings.iter().cloned());
                self.set_topic((namespace.to_owned(), name), None);
            }
        }
    }

    fn topics_in(&self, namespace: &str) -> impl Iterator<Item = (&TopicKey, &TopicRecord)> {
        self.topics.range((namespace.to_owned(), String::new())..).take_while(move |((own, _), _)| own == namespace)
    }

    fn queues_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<QueueRecord>> {
        self.queues.of_namespace(namespace).take_while(|record| record.is_queue())
    }
}
