//! What the topology knows of each queue and Topic. These types are stored by name: add defaulted fields only.

use std::fmt;

use bytes::Bytes;
use moorline_model::{
    AccessType, DEAD_MESSAGE_QUEUE, FilterSpec, GroupId, Kind, Policy, QueueId, Resource, Retention, SharedPolicy,
    Spec, Subscription, Templates, TopicEndpointSpec,
};
use serde::{Deserialize, Serialize};

use super::lifetime::LifetimePolicy;
use super::tenants::Resolved;
use super::{Exchange, ExchangeBinding, Managed};

/// Data is keyed by this and not by resource, so that a manifest applied again finds its messages.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueKey {
    pub namespace: String,
    pub name: QueueName,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QueueName {
    /// A queue, by its address.
    Queue(String),
    /// A durable subscription. Without a client ID it is known by name alone.
    Durable { client_id: Option<String>, name: String },
    /// A non-durable shared subscription, known in the same way.
    Shared { client_id: Option<String>, name: String },
    /// One link's non-durable subscription.
    Link(Box<LinkName>),
    /// What is left of one that ended while dead letters waited in it. Its name is free again. Since version 2.
    Ended { id: QueueId, was: Box<Self> },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkName {
    pub profile: String,
    pub container_id: String,
    pub link_name: String,
    pub address: String,
    /// Tells apart links that are alike in all else.
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueRecord {
    pub key: QueueKey,
    pub id: QueueId,
    /// Chosen at creation, for good.
    pub group: GroupId,
    /// With Topics' addresses resolved, and without those that lack another namespace's consent.
    pub subscriptions: Vec<Subscription>,
    pub holder: Holder,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Holder {
    Declared(Declaration),
    Client(Box<Creation>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declaration {
    /// The name of the Queue, Stream or TopicEndpoint.
    pub resource: String,
    pub policy: SharedPolicy,
    /// The resource is gone. The queue keeps its messages and serves no one.
    pub retained: bool,
    /// Until then a retained queue still gets what is published to its topics. Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collects_until_unix_ms: Option<u64>,
    /// As the Queue says. Since version 2.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub counts_only_ready: bool,
    /// Set if a Stream declares it. Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Box<Retention>>,
    /// What a TopicEndpoint fixes.
    pub topic: Option<String>,
    pub selector: Option<String>,
    /// The topic's namespace, if it is another's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// No Topic there consents.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// What a client chose of the rest.
    pub chosen: Option<Box<Subscription>>,
    /// That client's ID.
    pub chosen_by: String,
}

impl Declaration {
    pub(super) fn of_endpoint(resource: &str, spec: &TopicEndpointSpec, resolved: Option<Resolved>) -> Self {
        let selector = FilterSpec::from_selector(spec.selector.as_deref()).selectors.pop_first();
        let (topic, namespace, withheld) =
            resolved.map(|found| (Some(found.topic), found.namespace, !found.allowed)).unwrap_or_default();
        let (resource, policy) = (resource.to_owned(), spec.policy.clone().into());
        Self { resource, policy, topic, selector, namespace, withheld, ..Self::default() }
    }

    /// What a TopicEndpoint subscribes to, given a client's choice. One that declares its topic leaves none.
    pub fn subscription(&self, chosen: Option<&Subscription>) -> Option<Subscription> {
        let chosen = chosen.filter(|_| self.topic.is_none());
        let topic = self.topic.as_ref().or(chosen.map(|chosen| &chosen.topic))?.clone();
        let mut filter = chosen.map(|chosen| chosen.filter.clone()).unwrap_or_default();
        if let Some(selector) = &self.selector {
            filter.selectors = [selector.clone()].into();
        }
        (!self.withheld).then(|| Subscription {
            topic,
            namespace: self.namespace.clone(),
            filter,
            ..Subscription::default()
        })
    }
}

/// How a client made a queue, with the layers that its settings come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Creation {
    pub profile: String,
    pub container_id: String,
    /// The address of the Topic that it subscribed through.
    pub via_topic: Option<String>,
    pub topic_policy: Policy,
    pub asked: Policy,
    pub template: Policy,
    pub default_access: AccessType,
    /// For a durable subscription, which is shown to the client that looks it up.
    pub source: Option<Source>,
    /// Without one it stays until it is deleted.
    pub lifetime: Option<LifetimePolicy>,
    /// The client asked for a queue that does not outlive the broker's run.
    pub transient: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed: Option<Box<Managed>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bindings: Vec<ExchangeBinding>,
    /// Set if it is a stream. Since version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Box<Retention>>,
}

/// A source as its client wrote it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    pub address: String,
    pub capabilities: Vec<String>,
    /// Each value in its AMQP encoding.
    pub filters: Vec<(String, Bytes)>,
}

impl QueueRecord {
    pub fn creation(&self) -> Option<&Creation> {
        match &self.holder {
            Holder::Client(creation) => Some(creation),
            Holder::Declared(_) => None,
        }
    }

    pub fn declaration(&self) -> Option<&Declaration> {
        match &self.holder {
            Holder::Declared(declaration) => Some(declaration),
            Holder::Client(_) => None,
        }
    }

    /// Whether it only keeps what it has, and no link can attach to it.
    pub fn is_retained(&self) -> bool {
        self.has_ended() || self.declaration().is_some_and(|declaration| declaration.retained)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.key.name, QueueName::Ended { .. })
    }

    pub fn collects_until_unix_ms(&self) -> Option<u64> {
        self.declaration()?.collects_until_unix_ms
    }

    /// The subscriptions that messages are routed by.
    pub fn active_subscriptions(&self) -> &[Subscription] {
        if self.is_retained() && self.collects_until_unix_ms().is_none() { &[] } else { &self.subscriptions }
    }

    /// Whether it is its namespace's `#DEAD_MSG_QUEUE`.
    pub fn is_last_resort(&self) -> bool {
        matches!(&self.key.name, QueueName::Queue(address) if address == DEAD_MESSAGE_QUEUE)
    }

    /// As version 2 has it. Version 1 made each `#DEAD_MSG_QUEUE` a ring.
    pub fn migrated(mut self) -> Self {
        if self.is_last_resort()
            && let Holder::Client(creation) = &mut self.holder
        {
            creation.asked = Policy::default();
        }
        self
    }

    /// What stands in for it once it has ended: the same id and the same way for its dead letters, and no lifetime.
    pub fn into_ended(self) -> Self {
        let creation = match self.holder {
            Holder::Declared(declaration) => {
                Creation { template: Policy::clone(&declaration.policy), ..Creation::default() }
            }
            Holder::Client(made) => {
                let made = *made;
                let kept = |it: Box<Managed>| Managed { quorum: it.quorum, amqp091: it.amqp091, ..Managed::default() };
                let managed = made.managed.map(kept).map(Box::new);
                Creation { managed, lifetime: None, transient: false, source: None, bindings: Vec::new(), ..made }
            }
        };
        let name = QueueName::Ended { id: self.id, was: Box::new(self.key.name) };
        Self {
            key: QueueKey { name, namespace: self.key.namespace },
            holder: Holder::Client(Box::new(creation)),
            ..self
        }
    }

    /// The client ID whose messages a durable subscription's no-local filter leaves out.
    pub fn client_id(&self) -> &str {
        match &self.holder {
            Holder::Declared(declaration) => &declaration.chosen_by,
            Holder::Client(creation) => &creation.container_id,
        }
    }

    pub fn is_queue(&self) -> bool {
        matches!(self.key.name.original(), QueueName::Queue(_))
    }

    /// `None` unless it is a stream. A stream shares the addresses of queues, so `is_queue` holds for it too.
    pub fn retention(&self) -> Option<Retention> {
        match &self.holder {
            Holder::Declared(declaration) => declaration.stream.as_deref().copied(),
            // A stream refuses nothing for being full, so the template's limit caps what it keeps.
            Holder::Client(creation) => creation.stream.as_deref().map(|asked| Retention {
                max_bytes: asked.max_bytes.into_iter().chain(creation.template.limits.max_bytes).min(),
                ..*asked
            }),
        }
    }

    pub fn is_stream(&self) -> bool {
        self.retention().is_some()
    }

    /// The kind of resource that declares it, or could.
    pub fn kind(&self) -> Kind {
        match (self.is_stream(), self.is_queue()) {
            (true, _) => Kind::Stream,
            (false, true) => Kind::Queue,
            (false, false) => Kind::TopicEndpoint,
        }
    }

    /// What to call it in a sentence.
    pub fn noun(&self) -> &'static str {
        match self.kind() {
            Kind::Stream => "stream",
            Kind::Queue => "queue",
            _ => "subscription",
        }
    }

    pub fn policy(&self) -> Policy {
        match &self.holder {
            Holder::Declared(declaration) => Policy::clone(&declaration.policy),
            Holder::Client(made) => {
                let asked = made.asked.clone().capped_by(made.template.limits);
                let policy = made.topic_policy.clone().or(&asked).or(&made.template).or(&made.defaults());
                if self.is_stream() { policy.for_stream() } else { policy }
            }
        }
    }

    /// This record, if a change to the Topic that it came through or to its profile's template alters it.
    pub fn following(&self, resource: &Resource) -> Option<Self> {
        let creation = self.creation().filter(|_| self.key.namespace == resource.namespace)?;
        match &resource.spec {
            Spec::Topic(spec) if creation.via_topic.as_ref() == Some(&spec.address) => {
                self.following_topic(&spec.topic, &spec.subscription_policy)
            }
            Spec::ClientProfile(spec) if creation.profile == resource.name => self.following_templates(&spec.templates),
            _ => None,
        }
    }

    pub fn following_topic(&self, topic: &str, policy: &Policy) -> Option<Self> {
        let holder = Holder::Client(Box::new(Creation { topic_policy: policy.clone(), ..self.creation()?.clone() }));
        let moved = self.subscriptions.iter().map(|rule| Subscription { topic: topic.to_owned(), ..rule.clone() });
        Some(Self { holder, subscriptions: moved.collect(), ..self.clone() }).filter(|changed| changed != self)
    }

    pub fn following_templates(&self, templates: &Templates) -> Option<Self> {
        let holder = Holder::Client(Box::new(Creation {
            template: self.key.name.template(templates),
            ..self.creation()?.clone()
        }));
        Some(Self { holder, ..self.clone() }).filter(|changed| changed != self)
    }
}

/// The name that people see. It is a client's text, and need not be unique.
impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) | Self::Durable { name, .. } | Self::Shared { name, .. } => f.write_str(name),
            Self::Link(link) => write!(f, "{}_{}", link.container_id, link.link_name),
            Self::Ended { was, .. } => was.fmt(f),
        }
    }
}

impl QueueName {
    /// The name that it had before it ended, if it has.
    pub fn original(&self) -> &Self {
        if let Self::Ended { was, .. } = self { was } else { self }
    }

    /// With what it is, such as `queue orders`.
    pub fn in_words(&self) -> String {
        format!("{} {self}", if matches!(self.original(), Self::Queue(_)) { "queue" } else { "subscription" })
    }

    /// The template that a queue of this name is made from.
    pub fn template(&self, templates: &Templates) -> Policy {
        if matches!(self.original(), Self::Queue(_)) {
            templates.queue.clone()
        } else {
            templates.topic_endpoint.clone()
        }
    }
}

/// An address for a topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicRecord {
    pub topic: String,
    pub subscription_policy: Policy,
    /// The name of its Topic resource, unless a client made it.
    pub resource: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange: Option<Exchange>,
    /// The profile whose client made it on demand, and chose its policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maker: Option<String>,
    /// What these attract is published to its topic too. Since version 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscriptions: Vec<Subscription>,
    /// Where each of those came from, unless a resource declares them. Since version 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bindings: Vec<ExchangeBinding>,
}
