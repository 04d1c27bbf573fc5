use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ClusterVersion, Policy, ProfileSpec, Retention, SharedPolicy, Subscription};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Queue,
    Topic,
    TopicEndpoint,
    ClientProfile,
    /// Since version 2.
    Stream,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResourceKey {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ResourceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// Who declared a resource. Each manager removes only its own resources when they go missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Manager {
    #[default]
    Api,
    Files,
    Operator,
}

/// A declared resource, with every default filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Resource {
    pub namespace: String,
    pub name: String,
    /// The Kubernetes UID, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The UID of the CustomResourceDefinition, by which a deleted resource is told from a replaced CRD.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition_uid: Option<String>,
    #[serde(default)]
    pub manager: Manager,
    pub spec: Spec,
}

impl Resource {
    pub fn key(&self) -> ResourceKey {
        ResourceKey { kind: self.spec.kind(), namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Spec {
    Queue(QueueSpec),
    // The rarer kinds are boxed, so that a Queue does not take the room of the largest.
    Topic(Box<TopicSpec>),
    TopicEndpoint(Box<TopicEndpointSpec>),
    ClientProfile(Box<ProfileSpec>),
    /// Since version 2.
    Stream(Box<StreamSpec>),
}

impl Spec {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Queue(_) => Kind::Queue,
            Self::Topic(_) => Kind::Topic,
            Self::TopicEndpoint(_) => Kind::TopicEndpoint,
            Self::ClientProfile(_) => Kind::ClientProfile,
            Self::Stream(_) => Kind::Stream,
        }
    }

    /// The address of a Queue or a Stream. The two kinds share one set of addresses.
    pub fn queue_address(&self) -> Option<&String> {
        match self {
            Self::Queue(spec) => Some(&spec.address),
            Self::Stream(spec) => Some(&spec.address),
            Self::Topic(_) | Self::TopicEndpoint(_) | Self::ClientProfile(_) => None,
        }
    }

    /// The field `subscriptions`, of the kinds that have it.
    pub fn subscriptions(&self) -> &[Subscription] {
        match self {
            Self::Queue(spec) => &spec.subscriptions,
            Self::Stream(spec) => &spec.subscriptions,
            Self::Topic(spec) => &spec.subscriptions,
            Self::TopicEndpoint(_) | Self::ClientProfile(_) => &[],
        }
    }

    /// `None` for the kinds that hold no messages.
    pub fn deletion_policy(&self) -> Option<DeletionPolicy> {
        match self {
            Self::Queue(spec) => Some(spec.deletion_policy),
            Self::Stream(spec) => Some(spec.deletion_policy),
            Self::TopicEndpoint(spec) => Some(spec.deletion_policy),
            Self::Topic(_) | Self::ClientProfile(_) => None,
        }
    }

    /// `None` unless this holds messages and sets `collectAfterRemoval`.
    pub fn collect_after_removal_ms(&self) -> Option<u64> {
        match self {
            Self::Queue(spec) => spec.collect_after_removal_ms,
            Self::Stream(spec) => spec.collect_after_removal_ms,
            Self::TopicEndpoint(spec) => spec.collect_after_removal_ms,
            Self::Topic(_) | Self::ClientProfile(_) => None,
        }
    }

    /// Leaves out what a cluster of this version cannot store, and can do without.
    pub fn fit_for(&mut self, version: ClusterVersion) {
        if let Self::ClientProfile(profile) = self {
            profile.password.iter_mut().for_each(|verifier| verifier.fit_for(version));
        }
    }

    /// Leaves out what the broker has noted itself, and so is no part of a declaration.
    pub fn forget_previous_password(&mut self) {
        if let Self::ClientProfile(profile) = self {
            profile.previous_password = None;
        }
    }

    /// The name of a setting in this spec that a cluster of this version cannot store, if there is one.
    pub fn setting_beyond(&self, version: ClusterVersion) -> Option<&'static str> {
        let of_policy = self.policies().find_map(Policy::setting_of_second_version);
        let collect = self.collect_after_removal_ms().map(|_| "collectAfterRemoval");
        let of_kind = match self {
            Self::Stream(_) => return (version < ClusterVersion::SECOND).then_some("a Stream"),
            Self::Queue(spec) if spec.counts_only_ready => Some("countsOnlyReady"),
            Self::Queue(spec) => spec.subscriptions.iter().find_map(|rule| {
                rule.weight.map(|_| "a subscription's weight").or(rule.filter.kind_of_second_version())
            }),
            Self::Topic(spec) if !spec.subscriptions.is_empty() => Some("a Topic's subscriptions"),
            Self::Topic(spec) => spec.exchange.as_ref().and_then(ExchangeSpec::setting_of_second_version),
            Self::ClientProfile(spec) => spec.setting_of_second_version(),
            Self::TopicEndpoint(_) => None,
        };
        of_policy.or(collect).or(of_kind).filter(|_| version < ClusterVersion::SECOND)
    }

    /// The resource's own policy, or those that it gives to what clients create.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        let (first, second) = match self {
            Self::Queue(spec) => (&*spec.policy, None),
            Self::Stream(spec) => (&*spec.policy, None),
            Self::Topic(spec) => (&spec.subscription_policy, None),
            Self::TopicEndpoint(spec) => (&spec.policy, None),
            Self::ClientProfile(spec) => (&spec.templates.queue, Some(&spec.templates.topic_endpoint)),
        };
        [first].into_iter().chain(second)
    }
}

/// What happens to the messages when their resource is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct QueueSpec {
    pub address: String,
    #[serde(default)]
    pub subscriptions: Vec<Subscription>,
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// How long the queue goes on collecting messages once it is retained. Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collect_after_removal_ms: Option<u64>,
    /// Its limits and a client's purge leave out the messages that are held or delayed. Since version 2.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_only_ready: bool,
    /// An unset access type means `NonExclusive`.
    #[serde(default)]
    pub policy: SharedPolicy,
}

/// Since version 2.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StreamSpec {
    pub address: String,
    #[serde(default)]
    pub subscriptions: Vec<Subscription>,
    #[serde(default)]
    pub retention: Retention,
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// How long the stream goes on collecting messages once it is retained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collect_after_removal_ms: Option<u64>,
    /// Only its [`Policy::placement`] may be set.
    #[serde(default)]
    pub policy: SharedPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TopicSpec {
    pub address: String,
    /// A topic with wildcards can only be consumed.
    pub topic: String,
    #[serde(default)]
    pub subscription_policy: Policy,
    /// Other namespaces whose Queues and TopicEndpoints may subscribe to it. `*` is any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_namespaces: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange: Option<ExchangeSpec>,
    /// Messages that match these are published to this Topic's own topic too. Since version 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscriptions: Vec<Subscription>,
}

/// The settings that make a Topic an exchange, for RabbitMQ's clients.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExchangeSpec {
    pub r#type: ExchangeKind,
    /// Only dead letters and other exchanges' messages go through it.
    pub internal: bool,
    /// The address of the Topic that gets what this one cannot route. Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternate: Option<String>,
    /// What a `ConsistentHash` exchange hashes in place of the key. Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<HashInput>,
    /// A message sent to it is delivered only after the milliseconds in its header `x-delay`. Since version 2.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delayed: bool,
}

impl ExchangeSpec {
    /// The name of a setting here that needs cluster version 2, if there is one.
    pub fn setting_of_second_version(&self) -> Option<&'static str> {
        let alternate = self.alternate.as_ref().map(|_| "exchange.alternate");
        let delayed = self.delayed.then_some("exchange.delayed");
        alternate.or(delayed).or(self.r#type.has_weights().then_some("this exchange.type"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HashInput {
    /// An application property.
    Header(String),
    Property(HashProperty),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashProperty {
    MessageId,
    CorrelationId,
    CreationTime,
}

/// How a binding's key and arguments are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    #[default]
    Direct,
    Fanout,
    Topic,
    Headers,
    /// Since version 2.
    ConsistentHash,
    /// Since version 2.
    Random,
}

impl ExchangeKind {
    /// Whether each message goes to only one of the exchange's bindings, chosen by weight.
    pub fn has_weights(self) -> bool {
        matches!(self, Self::ConsistentHash | Self::Random)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TopicEndpointSpec {
    pub link_name: String,
    /// If this is unset, the client chooses the topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The topic's namespace, if it is another's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// How long the endpoint goes on collecting messages once it is retained. Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collect_after_removal_ms: Option<u64>,
    /// An unset access type means `Exclusive`.
    #[serde(default)]
    pub policy: Policy,
}
