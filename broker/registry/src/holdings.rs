//! What clients hold in the registry. The coordinator knows it of all; each pod keeps its own part for the next one.

use std::sync::Arc;

use moorline_metadata::Identity;
use moorline_model::{FilterSpec, LinkId, QueueId, Role, ScopeId};
use moorline_queue::PipelineId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub(crate) type Holdings = FxHashMap<PipelineId, Holding>;

/// A connection, and a link of it.
pub type LinkKey = (PipelineId, LinkId);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holding {
    pub client: Arc<Identity>,
    pub(crate) links: FxHashMap<LinkId, Claim>,
    /// Subscriptions that have outlived their links.
    pub(crate) anchors: FxHashMap<QueueId, Anchor>,
}

impl Holding {
    pub(crate) fn new(client: Arc<Identity>) -> Self {
        Self { client, links: FxHashMap::default(), anchors: FxHashMap::default() }
    }
}

/// What one link holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub name: Option<Arc<LinkName>>,
    pub node: Option<QueueId>,
    pub publishes: bool,
    /// Browsers and getters do not count, and a stream's readers do.
    pub consumes: bool,
    pub sharing: Sharing,
    /// It made the node, or took it over.
    pub creator: bool,
    pub on_close: OnClose,
    /// What keeps the node after a detach that does not close.
    pub anchor: Option<Anchor>,
    pub since_unix_ms: u64,
    pub label: Option<Arc<Label>>,
}

/// How a link that takes messages stands to the queue's other consumers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    #[default]
    Consumer,
    /// It is refused if the queue has consumers, and keeps all later ones out.
    ExclusiveConsumer,
    /// It asks for one message at a time, and is not counted as a consumer. The queue does not expire while it is attached.
    Getter,
}

/// What the admin API shows of a link.
#[derive(Debug, Serialize, Deserialize)]
pub struct Label {
    pub name: String,
    pub role: Role,
    pub address: Option<String>,
    pub filter: Option<Box<FilterSpec>>,
    /// Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reader: Option<Box<moorline_model::ReaderName>>,
}

/// What keeps a non-durable subscription after its link has detached. The subscription ends when this does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Anchor {
    #[serde(rename = "Session")]
    Scope(ScopeId),
    Connection,
}

/// What a link is stolen by.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LinkName {
    pub namespace: String,
    pub profile: String,
    pub container_id: String,
    pub name: String,
    pub role: Role,
    pub address: Option<String>,
}

/// What a closing detach does to the link's node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnClose {
    #[default]
    Keep,
    EndIfUnused,
    /// The link was attached only to delete it.
    Unsubscribe,
}
