use kube::CustomResource;
use moorline_model::{self as model, DeletionPolicy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::Duration;
use crate::from_model::{Unwritable, unless_default};
use crate::policy::Policy;
use crate::status::{LiveStatus, QueueCounts};
use crate::subscription::Subscription;
use crate::{BrokerRef, Invalid};

type QueueStatus = LiveStatus<QueueCounts>;

/// The queue's settings.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "Queue", namespaced, status = "QueueStatus")]
#[kube(shortname = "mq", doc = "A durable queue. It keeps each message until a consumer acknowledges it.")]
#[serde(rename_all = "camelCase")]
pub struct QueueSpec {
    /// The Broker that holds the queue. The default is the operator's default Broker. Immutable.
    broker_ref: Option<BrokerRef>,
    /// The address that clients attach to. The default is metadata.name. No other Queue may have it, and no
    /// Topic that is not an exchange. Immutable.
    #[schemars(length(min = 1))]
    address: Option<String>,
    /// Topics whose messages the queue also receives. It gets one copy however many of them match.
    #[schemars(length(max = crate::bounds::MAX_SUBSCRIPTIONS_PER_QUEUE))]
    subscriptions: Option<Vec<Subscription>>,
    /// What deleting this resource does to the messages. Retain (the default) keeps them for a Queue that comes
    /// with the same address. Delete destroys them, unless another Queue already waits for the address.
    #[schemars(with = "Option<String>", extend("enum" = ["Retain", "Delete"]))]
    deletion_policy: Option<DeletionPolicy>,
    /// How long the retained queue goes on collecting from its topics after this resource is deleted, so that putting
    /// it back misses nothing. The default is 15m.
    collect_after_removal: Option<Duration>,
    /// True makes limits.maxMessages, limits.maxBytes and a client's purge leave out the messages that consumers hold or
    /// that are delayed, as in RabbitMQ. The default is false.
    counts_only_ready: Option<bool>,
    #[serde(flatten)]
    policy: Policy,
}

impl QueueSpec {
    pub fn from_model(spec: model::QueueSpec, name: &str) -> Result<Self, Unwritable> {
        let model::QueueSpec {
            address,
            subscriptions,
            deletion_policy,
            collect_after_removal_ms,
            counts_only_ready,
            policy,
        } = spec;
        Ok(Self {
            broker_ref: None,
            address: (address != name).then_some(address),
            subscriptions: Some(Subscription::all_from_model(subscriptions)?),
            deletion_policy: unless_default(deletion_policy),
            collect_after_removal: collect_after_removal_ms.map(Duration::of),
            counts_only_ready: unless_default(counts_only_ready),
            policy: model::Policy::clone(&policy).into(),
        })
    }

    pub fn to_model(&self, namespace: &str, name: &str) -> Result<model::QueueSpec, Invalid> {
        Ok(model::QueueSpec {
            address: self.address.as_deref().unwrap_or(name).to_owned(),
            subscriptions: Subscription::all_to_model(&self.subscriptions, namespace)?,
            deletion_policy: self.deletion_policy.unwrap_or_default(),
            collect_after_removal_ms: Invalid::read(
                "spec",
                "collectAfterRemoval",
                &self.collect_after_removal,
                Duration::milliseconds,
            )?,
            counts_only_ready: self.counts_only_ready.unwrap_or_default(),
            policy: self.policy.to_model("spec")?.into(),
        })
    }
}
