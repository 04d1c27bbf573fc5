use kube::CustomResource;
use moorline_model as model;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
}

impl TopicSpec {
    pub fn to_model(&self, name: &str) -> Result<model::TopicSpec, Invalid> {
        let address = self.address.as_deref().unwrap_or(name);
        let policy = self.subscription_policy.as_ref();
        Ok(model::TopicSpec {
            address: address.to_owned(),
            topic: self.topic.as_deref().unwrap_or(address).to_owned(),
            subscription_policy: CreationPolicy::to_model(policy, "spec.subscriptionPolicy")?,
        })
    }
}
