use kube::CustomResource;
use moorline_model::{self as model, DeletionPolicy, FilterSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::Policy;
use crate::status::{LiveStatus, QueueCounts};
use crate::{BrokerRef, Invalid};

const EXCLUSION_WITH_SELECTOR: &str = "an exclusion takes no selector: remove the selector or the leading !";

type QueueStatus = LiveStatus<QueueCounts>;

/// The queue's settings.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "Queue", namespaced, status = "QueueStatus")]
#[kube(shortname = "mq", doc = "A durable queue. It keeps each message until a consumer acknowledges it.")]
#[serde(rename_all = "camelCase")]
pub struct QueueSpec {
    /// The Broker that holds the queue. The default is the operator's default Broker. Immutable.
    broker_ref: Option<BrokerRef>,
    /// The address that clients attach to. The default is metadata.name. Immutable.
    #[schemars(length(min = 1))]
    address: Option<String>,
    /// Topics whose messages the queue also receives. It gets one copy however many of them match.
    #[schemars(length(max = crate::bounds::MAX_SUBSCRIPTIONS_PER_QUEUE))]
    subscriptions: Option<Vec<Subscription>>,
    /// What deleting this resource does to the messages. Retain (the default) keeps them for a Queue that comes
    /// with the same address. Delete destroys them.
    #[schemars(with = "Option<String>", extend("enum" = ["Retain", "Delete"]))]
    deletion_policy: Option<DeletionPolicy>,
    #[serde(flatten)]
    policy: Policy,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.selector) || self.selector == '' || !self.topic.startsWith('!')",
    "message": EXCLUSION_WITH_SELECTOR,
}]))]
struct Subscription {
    /// A topic pattern: * is one level, abc* one level with that start, and a final > one or more levels. A leading
    /// ! excludes what matches, and wins over the other subscriptions.
    #[schemars(length(min = 1))]
    topic: String,
    /// A JMS selector that a message must also match.
    selector: Option<String>,
}

impl QueueSpec {
    pub fn to_model(&self, name: &str) -> Result<model::QueueSpec, Invalid> {
        let subscriptions = self.subscriptions.iter().flatten().enumerate();
        Ok(model::QueueSpec {
            address: self.address.as_deref().unwrap_or(name).to_owned(),
            subscriptions: subscriptions.map(|(index, entry)| entry.to_model(index)).collect::<Result<_, _>>()?,
            deletion_policy: self.deletion_policy.unwrap_or_default(),
            policy: self.policy.to_model("spec")?,
        })
    }
}

impl Subscription {
    fn to_model(&self, index: usize) -> Result<model::Subscription, Invalid> {
        let excluded = self.topic.strip_prefix('!');
        if excluded.is_some() && self.selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
            return Err(Invalid::new(format!("spec.subscriptions[{index}].selector"), EXCLUSION_WITH_SELECTOR));
        }
        Ok(model::Subscription {
            topic: excluded.unwrap_or(&self.topic).to_owned(),
            exclude: excluded.is_some(),
            filter: FilterSpec::from_selector(self.selector.as_deref()),
        })
    }
}
