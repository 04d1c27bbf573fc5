use kube::CustomResource;
use moorline_model as model;
use moorline_routing::limits::MAX_ALLOWED_NAMESPACES;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_NAMESPACE_BYTES;
use crate::policy::CreationPolicy;
use crate::status::{LiveStatus, TopicCounts};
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
    /// The address that clients attach to. The default is metadata.name. No Queue may have the same.
    #[schemars(length(min = 1))]
    address: Option<String>,
    /// The topic that the address stands for. The default is the address. With wildcards it can only be consumed.
    #[schemars(length(min = 1))]
    topic: Option<String>,
    /// Settings for the subscriptions that clients make through this address.
    subscription_policy: Option<CreationPolicy>,
    /// Other namespaces whose Queues and TopicEndpoints may subscribe to this topic, or to part of it. * allows all.
    #[schemars(length(max = MAX_ALLOWED_NAMESPACES))]
    #[schemars(inner(length(max = MAX_NAMESPACE_BYTES), pattern(crate::NAMESPACE_OR_ALL_FORM)))]
    allowed_namespaces: Option<Vec<String>>,
    /// Makes the Topic an exchange of a fixed type, for RabbitMQ's clients.
    exchange: Option<Exchange>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
struct Exchange {
    /// How the bindings that clients make are read.
    #[serde(rename = "type")]
    #[schemars(with = "String", extend("enum" = ["Direct", "Fanout", "Topic", "Headers"]))]
    type_: model::ExchangeKind,
    /// True refuses senders to the address, so that it carries only dead letters. The default is false.
    internal: Option<bool>,
}

impl TopicSpec {
    pub fn to_model(&self, name: &str) -> Result<model::TopicSpec, Invalid> {
        let address = self.address.as_deref().unwrap_or(name);
        let policy = self.subscription_policy.as_ref();
        Ok(model::TopicSpec {
            allowed_namespaces: self.allowed_namespaces.clone().unwrap_or_default(),
            address: address.to_owned(),
            topic: self.topic.as_deref().unwrap_or(address).to_owned(),
            subscription_policy: CreationPolicy::to_model(policy, "spec.subscriptionPolicy")?,
            exchange: self.exchange.map(|Exchange { type_, internal }| model::ExchangeSpec {
                r#type: type_,
                internal: internal.unwrap_or_default(),
            }),
        })
    }
}
