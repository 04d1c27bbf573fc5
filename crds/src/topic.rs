use kube::CustomResource;
use moorline_model as model;
use moorline_routing::limits::{MAX_ALLOWED_NAMESPACES, MAX_KEY_BYTES, MAX_NAME_BYTES};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_NAMESPACE_BYTES;
use crate::from_model::{Unwritable, unless_default};
use crate::policy::CreationPolicy;
use crate::status::{LiveStatus, TopicCounts};
use crate::subscription::Subscription;
use crate::{BrokerRef, Invalid};

type TopicStatus = LiveStatus<TopicCounts>;

/// The topic's settings.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "Topic", namespaced, status = "TopicStatus")]
#[kube(shortname = "mt", doc = "A bare address for a topic, and a policy for the subscriptions made through it.")]
#[serde(rename_all = "camelCase")]
pub struct TopicSpec {
    /// The Broker that serves the topic. The default is the operator's default Broker. Immutable.
    broker_ref: Option<BrokerRef>,
    /// The address that clients attach to. The default is metadata.name. A Queue may have the same only if
    /// this is an exchange.
    #[schemars(length(min = 1))]
    address: Option<String>,
    /// The topic that the address stands for. The default is the address. With wildcards it can only be consumed.
    #[schemars(length(min = 1))]
    topic: Option<String>,
    /// Settings for the subscriptions that clients make through this address.
    subscription_policy: Option<CreationPolicy>,
    /// Other namespaces whose Queues, Streams and TopicEndpoints may subscribe to this topic, or to part of it. *
    /// allows all.
    #[schemars(length(max = MAX_ALLOWED_NAMESPACES))]
    #[schemars(inner(length(max = MAX_NAMESPACE_BYTES), pattern(crate::NAMESPACE_OR_ALL_FORM)))]
    allowed_namespaces: Option<Vec<String>>,
    /// Makes the Topic an exchange of a fixed type, for RabbitMQ's clients.
    exchange: Option<Exchange>,
    /// Topics of this namespace whose messages are published to this one too, as by a binding between exchanges. A
    /// message passes each Topic once, and a queue gets one copy. Each has the fields of a Queue's subscription.
    #[schemars(length(max = crate::bounds::MAX_SUBSCRIPTIONS_PER_QUEUE))]
    subscriptions: Option<Vec<Subscription>>,
}

const TWO_HASH_INPUTS: &str = "stands in place of hashHeader: omit one of them";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.hashHeader) || !has(self.hashProperty)", "fieldPath": ".hashProperty", "message": TWO_HASH_INPUTS},
]))]
#[serde(rename_all = "camelCase")]
struct Exchange {
    /// How the bindings that clients make are read.
    #[serde(rename = "type")]
    #[schemars(with = "String", extend("enum" = ["Direct", "Fanout", "Topic", "Headers", "ConsistentHash", "Random"]))]
    type_: model::ExchangeKind,
    /// True refuses senders to the address, so that it carries only dead letters and what other Topics pass on.
    /// The default is false.
    internal: Option<bool>,
    /// The address of the Topic that gets the messages which no subscription of this one takes. The empty name leads to
    /// the queue that the routing key names.
    #[schemars(length(max = MAX_NAME_BYTES))]
    alternate: Option<String>,
    /// With ConsistentHash, the application property to hash in place of the routing key.
    #[schemars(length(min = 1, max = MAX_KEY_BYTES))]
    hash_header: Option<String>,
    /// With ConsistentHash, the field of the message's properties to hash in place of the routing key.
    #[schemars(with = "Option<String>", extend("enum" = ["MessageId", "CorrelationId", "CreationTime"]))]
    hash_property: Option<model::HashProperty>,
    /// True holds each message that is sent to the address back for the milliseconds in its header x-delay, as
    /// RabbitMQ's x-delayed-message exchange does. The default is false.
    delayed: Option<bool>,
}

impl TopicSpec {
    pub fn from_model(spec: model::TopicSpec, name: &str) -> Result<Self, Unwritable> {
        let model::TopicSpec { address, topic, subscription_policy, allowed_namespaces, exchange, subscriptions } =
            spec;
        Ok(Self {
            broker_ref: None,
            topic: (topic != address).then_some(topic),
            address: (address != name).then_some(address),
            subscription_policy: Some(subscription_policy.into()),
            allowed_namespaces: Some(allowed_namespaces),
            exchange: exchange.map(Into::into),
            subscriptions: Some(Subscription::all_from_model(subscriptions)?),
        })
    }

    pub fn to_model(&self, namespace: &str, name: &str) -> Result<model::TopicSpec, Invalid> {
        let address = self.address.as_deref().unwrap_or(name);
        let policy = self.subscription_policy.as_ref();
        Ok(model::TopicSpec {
            allowed_namespaces: self.allowed_namespaces.clone().unwrap_or_default(),
            address: address.to_owned(),
            topic: self.topic.as_deref().unwrap_or(address).to_owned(),
            subscription_policy: CreationPolicy::to_model(policy, "spec.subscriptionPolicy")?,
            exchange: self.exchange.clone().map(Exchange::into_model).transpose()?,
            subscriptions: Subscription::all_to_model(&self.subscriptions, namespace)?,
        })
    }
}

impl Exchange {
    fn into_model(self) -> Result<model::ExchangeSpec, Invalid> {
        let Self { type_, internal, alternate, hash_header, hash_property, delayed } = self;
        if hash_header.is_some() && hash_property.is_some() {
            return Err(Invalid::new("spec.exchange.hashProperty", TWO_HASH_INPUTS));
        }
        let hash = hash_header.map(model::HashInput::Header).or(hash_property.map(model::HashInput::Property));
        let [internal, delayed] = [internal, delayed].map(Option::unwrap_or_default);
        Ok(model::ExchangeSpec { r#type: type_, internal, alternate, hash, delayed })
    }
}

impl From<model::ExchangeSpec> for Exchange {
    fn from(model::ExchangeSpec { r#type, internal, alternate, hash, delayed }: model::ExchangeSpec) -> Self {
        let (hash_header, hash_property) = match hash {
            Some(model::HashInput::Header(name)) => (Some(name), None),
            Some(model::HashInput::Property(property)) => (None, Some(property)),
            None => (None, None),
        };
        let [internal, delayed] = [internal, delayed].map(unless_default);
        Self { type_: r#type, internal, alternate, hash_header, hash_property, delayed }
    }
}
