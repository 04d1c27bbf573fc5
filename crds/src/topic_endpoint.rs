use kube::CustomResource;
use moorline_model::{self as model, DeletionPolicy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_NAMESPACE_BYTES;
use crate::duration::Duration;
use crate::from_model::unless_default;
use crate::policy::Policy;
use crate::status::{LiveStatus, QueueCounts};
use crate::{BrokerRef, Invalid, NAMESPACE_FORM};

type TopicEndpointStatus = LiveStatus<QueueCounts>;

/// The subscription's settings.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "TopicEndpoint", namespaced, status = "TopicEndpointStatus")]
#[kube(shortname = "mte", doc = "A durable subscription. It collects messages whether or not anyone is attached.")]
#[serde(rename_all = "camelCase")]
pub struct TopicEndpointSpec {
    /// The Broker that holds the subscription. The default is the operator's default Broker. Immutable.
    broker_ref: Option<BrokerRef>,
    /// The link name by which a consumer attaches. The default is metadata.name. Immutable.
    #[schemars(length(min = 1))]
    link_name: Option<String>,
    /// The topic pattern to collect. Without it the client chooses.
    #[schemars(length(min = 1))]
    topic: Option<String>,
    /// The topic's namespace, if it is another's. A Topic there must list this one in allowedNamespaces.
    /// It needs topic.
    #[schemars(length(max = MAX_NAMESPACE_BYTES), pattern(NAMESPACE_FORM))]
    namespace: Option<String>,
    /// A JMS selector that decides which messages are stored.
    selector: Option<String>,
    /// What deleting this resource does to the messages. Retain (the default) keeps them for a TopicEndpoint that
    /// comes with the same link name. Delete destroys them, unless another already waits for the name.
    #[schemars(with = "Option<String>", extend("enum" = ["Retain", "Delete"]))]
    deletion_policy: Option<DeletionPolicy>,
    /// How long the retained subscription goes on collecting from its topics after this resource is deleted, so that putting
    /// it back misses nothing. The default is 15m.
    collect_after_removal: Option<Duration>,
    #[serde(flatten)]
    policy: Policy,
}

impl TopicEndpointSpec {
    pub fn from_model(spec: model::TopicEndpointSpec, name: &str) -> Self {
        let model::TopicEndpointSpec {
            link_name,
            topic,
            namespace,
            selector,
            deletion_policy,
            collect_after_removal_ms,
            policy,
        } = spec;
        Self {
            broker_ref: None,
            link_name: (link_name != name).then_some(link_name),
            topic,
            namespace,
            selector,
            deletion_policy: unless_default(deletion_policy),
            collect_after_removal: collect_after_removal_ms.map(Duration::of),
            policy: policy.into(),
        }
    }

    pub fn to_model(&self, own_namespace: &str, name: &str) -> Result<model::TopicEndpointSpec, Invalid> {
        Ok(model::TopicEndpointSpec {
            link_name: self.link_name.as_deref().unwrap_or(name).to_owned(),
            topic: self.topic.clone(),
            selector: self.selector.clone().filter(|selector| !selector.trim().is_empty()),
            deletion_policy: self.deletion_policy.unwrap_or_default(),
            collect_after_removal_ms: Invalid::read(
                "spec",
                "collectAfterRemoval",
                &self.collect_after_removal,
                Duration::milliseconds,
            )?,
            policy: self.policy.to_model("spec")?,
            // Without a topic it stays, to be refused.
            namespace: self.namespace.clone().filter(|namespace| namespace != own_namespace || self.topic.is_none()),
        })
    }
}
