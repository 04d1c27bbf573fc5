use kube::CustomResource;
use moorline_model::{self as model, DeletionPolicy};
use moorline_routing::limits::MAX_MEMBER_COUNT;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::age::Age;
use crate::duration::Duration;
use crate::from_model::{Unwritable, unless_default};
use crate::size::Size;
use crate::status::{LiveStatus, StreamCounts};
use crate::subscription::Subscription;
use crate::{BrokerRef, Invalid};

type StreamStatus = LiveStatus<StreamCounts>;

/// The stream's settings.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "Stream", namespaced, status = "StreamStatus")]
#[kube(shortname = "mstream", doc = "A log of messages. Reading removes nothing, and may start at any point.")]
#[serde(rename_all = "camelCase")]
pub struct StreamSpec {
    /// The Broker that holds the stream. The default is the operator's default Broker. Immutable.
    broker_ref: Option<BrokerRef>,
    /// The address that clients attach to. The default is metadata.name. No queue or other Stream may have it, and no
    /// Topic that is not an exchange. Immutable.
    #[schemars(length(min = 1))]
    address: Option<String>,
    /// Topics whose messages the stream also receives, written as a Queue's are. It gets one copy however many match.
    #[schemars(length(max = crate::bounds::MAX_SUBSCRIPTIONS_PER_QUEUE))]
    subscriptions: Option<Vec<Subscription>>,
    /// When the oldest messages are dropped, whether or not anyone has read them. Without it, all are kept.
    retention: Option<Retention>,
    /// What deleting this resource does to the messages. Retain (the default) keeps them for a Stream that comes
    /// with the same address. Delete destroys them, unless another Stream already waits for the address.
    #[schemars(with = "Option<String>", extend("enum" = ["Retain", "Delete"]))]
    deletion_policy: Option<DeletionPolicy>,
    /// How long the retained stream goes on collecting from its topics after this resource is deleted, so that putting
    /// it back misses nothing. The default is 15m.
    collect_after_removal: Option<Duration>,
    /// How many pods hold the stream, as far as there are that many. Only its value when the stream is created counts.
    /// The default is 3.
    #[schemars(range(min = 1, max = MAX_MEMBER_COUNT))]
    initial_member_count: Option<u8>,
    /// Streams and queues with different numbers spread over the pods. Those with the same share a leader, and can be
    /// in one transaction. The default is 0. Immutable, and a retained or adopted stream stays where it is.
    #[schemars(range(max = u32::MAX))]
    shard: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Retention {
    /// How long a message is kept after it arrived, in whole days such as 7d, or as a duration such as 36h. The
    /// default is forever.
    max_age: Option<Age>,
    /// The most bytes kept, such as 10Gi. Unlimited by default.
    max_bytes: Option<Size>,
}

impl StreamSpec {
    pub fn from_model(spec: model::StreamSpec, name: &str) -> Result<Self, Unwritable> {
        let model::StreamSpec { address, subscriptions, retention, deletion_policy, collect_after_removal_ms, policy } =
            spec;
        let model::Retention { max_age_ms, max_bytes } = retention;
        Ok(Self {
            broker_ref: None,
            address: (address != name).then_some(address),
            subscriptions: Some(Subscription::all_from_model(subscriptions)?),
            retention: Some(Retention { max_age: max_age_ms.map(Age::of), max_bytes: max_bytes.map(Size::of) }),
            deletion_policy: unless_default(deletion_policy),
            collect_after_removal: collect_after_removal_ms.map(Duration::of),
            initial_member_count: policy.initial_member_count,
            shard: policy.shard,
        })
    }

    pub fn to_model(&self, namespace: &str, name: &str) -> Result<model::StreamSpec, Invalid> {
        let Self { initial_member_count, shard, .. } = *self;
        let Retention { max_age, max_bytes } = self.retention.clone().unwrap_or_default();
        Ok(model::StreamSpec {
            address: self.address.as_deref().unwrap_or(name).to_owned(),
            subscriptions: Subscription::all_to_model(&self.subscriptions, namespace)?,
            retention: model::Retention {
                max_age_ms: Invalid::read("spec", "retention.maxAge", &max_age, Age::milliseconds)?,
                max_bytes: Invalid::read("spec", "retention.maxBytes", &max_bytes, Size::bytes)?,
            },
            deletion_policy: self.deletion_policy.unwrap_or_default(),
            collect_after_removal_ms: Invalid::read(
                "spec",
                "collectAfterRemoval",
                &self.collect_after_removal,
                Duration::milliseconds,
            )?,
            policy: model::Policy { initial_member_count, shard, ..model::Policy::default() }.into(),
        })
    }
}
