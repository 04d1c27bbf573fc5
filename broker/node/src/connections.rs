//! The open connections, and how the rest of the broker reaches them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::{Deref, Range};
use std::sync::Arc;

use moorline_amqp::{Error, LinkId};
use moorline_model::admin::ConnectionView;
use moorline_model::{GroupId, NodeId, Pod, QueueId};
use moorline_queue::{ConsumerId, Event, Seq, StreamId};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

/// A connection's id is its number on its pod, with the node above that.
const CONNECTION_NUMBER_BITS: u32 = 40;

/// What a connection is told from outside.
pub(crate) enum Notice {
    Group(GroupId, Event),
    /// A filter has looked at the messages that it was asked about.
    Scanned(ConsumerId, Vec<Range<Seq>>),
    /// The link has lost its node, or has been stolen.
    Evicted(LinkId, Box<Error>),
    /// The link's shared subscription has lost its pod, and starts again there.
    Moved {
        link: LinkId,
        queue: QueueId,
        group: GroupId,
    },
    /// The connection has to close, with this error.
    Dismissed(Box<Error>),
    /// Its profile has changed, or the topic or the pause of a node in its namespace.
    RightsInDoubt,
    ShuttingDown,
}

/// Who is on a connection, as every pod may know it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Unique over all pods and their runs.
    pub stream: StreamId,
    pub node: NodeId,
    pub peer: SocketAddr,
    pub namespace: String,
    pub profile: String,
    pub container_id: String,
    /// It desires `sole-connection-for-container`, as Qpid JMS does.
    pub jms: bool,
    pub since_unix_ms: u64,
    /// The virtual host that it named in its open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
}

impl Identity {
    /// What the admin API knows it by.
    pub fn id(&self) -> u64 {
        u64::from(self.node.0) << CONNECTION_NUMBER_BITS | self.stream.number
    }

    pub fn view(&self, pods: &[Pod]) -> ConnectionView {
        ConnectionView {
            id: self.id(),
            pod: pods.iter().find(|pod| pod.node == self.node).map(|pod| pod.name.clone()),
            peer: self.peer.to_string(),
            namespace: self.namespace.clone(),
            profile: Some(self.profile.clone()).filter(|name| !name.is_empty()),
            container_id: self.container_id.clone(),
            since_unix_ms: self.since_unix_ms,
        }
    }
}

/// A connection on this pod.
pub(crate) struct Client {
    pub identity: Arc<Identity>,
    pub proof: crate::access::Proof,
    /// Credit bounds what groups send, so this needs no bound of its own.
    pub mailbox: mpsc::UnboundedSender<Notice>,
}

impl Deref for Client {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}

impl Client {
    /// A connection that has ended needs no telling.
    pub fn tell(&self, notice: Notice) {
        let _ = self.mailbox.send(notice);
    }
}

#[derive(Default)]
pub(crate) struct Clients {
    open: BTreeMap<StreamId, Arc<Client>>,
    shutting_down: bool,
}

impl Clients {
    pub fn add(&mut self, client: &Arc<Client>) {
        self.open.insert(client.stream, client.clone());
        if self.shutting_down {
            client.tell(Notice::ShuttingDown);
        }
    }

    pub fn remove(&mut self, client: &Client) {
        self.open.remove(&client.stream);
    }

    pub fn get(&self, stream: StreamId) -> Option<&Arc<Client>> {
        self.open.get(&stream)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Client>> {
        self.open.values()
    }

    pub fn shut_down(&mut self) {
        self.shutting_down = true;
        self.iter().for_each(|client| client.tell(Notice::ShuttingDown));
    }
}
