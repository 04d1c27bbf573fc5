//! What a front end asks for a link, and what it is told.

use std::sync::Arc;

use bytes::Bytes;
use moorline_metadata::{Identity, Lifetime, Need, Profile, RoutingTable, Source};
use moorline_model::{Error, FilterSpec, GroupId, LinkId, Policy, QueueId, ReaderName, Role};
use moorline_routing::{Address, AddressKind};
use serde::{Deserialize, Serialize};

use crate::holdings::{Anchor, Claim, Sharing};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttachRequest {
    pub client: Arc<Identity>,
    pub link: LinkId,
    pub name: String,
    pub role: Role,
    /// As the client knows it, for the admin API and to tell links of one name apart.
    pub address: Option<String>,
    /// It takes the place of another connection's link that is alike.
    pub steals: bool,
    /// Known to compile.
    pub filter: FilterSpec,
    pub target: Target,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    /// A producer whose messages each have an address.
    PerMessage,
    Address(Box<Addressed>),
    /// A durable subscription, which the link only looks at, and deletes when it closes.
    Subscription {
        name: String,
        /// It may be one that is known by its name alone.
        reaches_named: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Addressed {
    pub address: Address<'static>,
    pub if_missing: IfMissing,
    /// If the address is a topic's, a Topic is created for it.
    pub creates_topic: bool,
    /// For whatever is created. An error counts only then.
    pub options: Result<QueueOptions, Error>,
    /// A consumer of a queue leaves the messages there.
    pub browses: bool,
    /// For a consumer of a topic. On a stream, a durable one names the reader.
    pub subscription: SubscriptionRequest,
    /// For a consumer of a queue. Since version 2.
    #[serde(default)]
    pub sharing: Sharing,
    /// Since version 2.
    #[serde(default)]
    pub streams: StreamHints,
}

/// What a consumer has said that bears on whether it reads a stream.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StreamHints {
    /// It says where it starts, so anything but a stream refuses it.
    pub needs_stream: bool,
    /// Its address is written as a queue's, whatever type its capability gave it.
    pub has_queue_prefix: bool,
    /// It has the capability `topic`, as every durable consumer of JMS does.
    pub has_topic_capability: bool,
}

/// What to do if the address is that of a queue that does not exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum IfMissing {
    /// The front end has drawn the address, once, so that a second try finds what the first one made.
    CreateTemporary,
    Create,
    /// Create it only if the profile has its clients create queues without asking.
    CreateByProfile,
    Refuse(Error),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueOptions {
    pub policy: Policy,
    pub lifetime: Lifetime,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SubscriptionRequest {
    pub kind: SubscriptionKind,
    pub name: String,
    /// It is known by its name alone, and not within the client's ID.
    pub is_named: bool,
    /// Several consumers may compete on it.
    pub is_shared: bool,
    /// How long a non-durable one outlasts its links. Without a timeout it stays.
    pub timeout_seconds: Option<u32>,
    pub anchor: Option<Anchor>,
    /// Refuse the link rather than empty a subscription that collects something else.
    pub keeps_messages: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum SubscriptionKind {
    /// With what to show a client that looks it up.
    Durable(Source),
    /// It ends with the last of its links.
    Shared,
    /// It belongs to the one link.
    #[default]
    Private,
}

#[derive(Serialize, Deserialize)]
pub struct Attached {
    pub purpose: Purpose,
    #[serde(rename = "binding")]
    pub grant: Grant,
    pub claim: Claim,
    #[serde(default)]
    pub found: Found,
}

/// What the link's address came to, for the front end's answer.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Found {
    pub kind: Option<AddressKind>,
    pub created: Option<Created>,
    /// The subscription takes several consumers.
    pub is_shared: bool,
    /// Other links can ask for the subscription by its name.
    pub has_name: bool,
    /// Of a subscription that was looked up.
    pub source: Option<Source>,
    /// The link reads a stream. Since version 2, as is the name under which its position is stored.
    #[serde(default)]
    pub is_stream: bool,
    #[serde(default)]
    pub reader: Option<ReaderName>,
}

/// With the settings that it came out with.
#[derive(Debug, Serialize, Deserialize)]
pub enum Created {
    Queue(Box<Policy>),
    Topic(Box<Policy>),
}

/// The right that a link has to keep.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Grant {
    need: Option<Need>,
    node: Option<QueueId>,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Without an address, each message has its own.
    Publish(Option<Address<'static>>),
    /// A subscription filters what it stores, and a queue's consumer what it takes.
    Consume { queue: QueueId, group: GroupId, browse: bool, filters: bool },
    /// Nothing flows on it.
    Lookup,
}

impl Grant {
    /// Its subscription goes on under this id.
    pub fn follow(&mut self, node: QueueId) {
        self.node = Some(node);
    }

    /// Whether the profile still allows the link. A subscription's topic may have been edited since it attached.
    pub fn check(&self, profile: &Profile, table: &RoutingTable) -> Result<(), Error> {
        let subscription = self.node.and_then(|id| table.entry(id)?.record.subscriptions.first());
        match (&self.need, subscription) {
            (Some(Need::Subscribe(_)), Some(subscription)) => profile.check(&Need::subscribe(&subscription.topic)?),
            (need, _) => need.iter().try_for_each(|need| profile.check(need)),
        }
    }
}

impl Attached {
    pub(crate) fn new(purpose: Purpose, need: Option<Need>, node: Option<QueueId>, found: Found) -> Self {
        let publishes = matches!(purpose, Purpose::Publish(_));
        let consumes = matches!(purpose, Purpose::Consume { browse: false, .. });
        let claim = Claim { node, publishes, consumes, ..Claim::default() };
        Self { purpose, grant: Grant { need, node }, claim, found }
    }

    pub fn created_queue(&self) -> bool {
        self.claim.creator && matches!(self.purpose, Purpose::Publish(_) | Purpose::Consume { filters: true, .. })
    }
}

/// Pods of cluster version 1 attach with a call that carries AMQP 1.0's own frames. That front end translates it.
pub trait Version1Attach: Send + Sync {
    fn request(&self, call: &[u8]) -> Result<AttachRequest, Error>;

    fn answer(&self, call: &[u8], attached: Attached) -> Result<Bytes, Error>;
}
