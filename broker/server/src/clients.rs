//! The open connections, and how the rest of the broker reaches them.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use moorline_amqp::{Error, LinkId};
use moorline_model::GroupId;
use moorline_queue::{ConsumerId, Event, Seq, StreamId};
use tokio::sync::mpsc;

/// What a connection is told from outside.
pub(crate) enum Notice {
    Group(GroupId, Event),
    /// A filter has looked at the messages that it was asked about.
    Scanned(ConsumerId, Vec<Range<Seq>>),
    /// The link has lost its node, or has been stolen.
    Evicted(LinkId, Box<Error>),
    /// Its profile has changed, or the topic of one of its subscriptions.
    RightsInDoubt,
    ShuttingDown,
}

pub(crate) struct Client {
    pub stream: StreamId,
    pub peer: SocketAddr,
    pub namespace: String,
    pub profile: String,
    pub container_id: String,
    /// It desires `sole-connection-for-container`, as Qpid JMS does.
    pub jms: bool,
    /// Credit bounds what groups send, so this needs no bound of its own.
    pub mailbox: mpsc::UnboundedSender<Notice>,
}

impl Client {
    pub fn number(&self) -> u64 {
        self.stream.number
    }

    /// A connection that has ended needs no telling.
    pub fn tell(&self, notice: Notice) {
        let _ = self.mailbox.send(notice);
    }
}

#[derive(Default)]
pub(crate) struct Clients {
    by_number: BTreeMap<u64, Arc<Client>>,
    /// How many connections use each namespace and container id.
    containers: HashMap<(String, String), usize>,
    shutting_down: bool,
}

impl Clients {
    /// False if the client wants its container id to itself, and cannot have that.
    pub fn join(&mut self, client: &Arc<Client>) -> bool {
        let users = self.containers.entry((client.namespace.clone(), client.container_id.clone())).or_default();
        if client.jms && *users > 0 {
            return false;
        }
        *users += 1;
        self.by_number.insert(client.number(), client.clone());
        if self.shutting_down {
            client.tell(Notice::ShuttingDown);
        }
        true
    }

    pub fn leave(&mut self, client: &Client) {
        self.by_number.remove(&client.number());
        let container = (client.namespace.clone(), client.container_id.clone());
        if let Some(users) = self.containers.remove(&container).filter(|&users| users > 1) {
            self.containers.insert(container, users - 1);
        }
    }

    pub fn has(&self, number: u64) -> bool {
        self.by_number.contains_key(&number)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Client>> {
        self.by_number.values()
    }

    pub fn shut_down(&mut self) {
        self.shutting_down = true;
        self.iter().for_each(|client| client.tell(Notice::ShuttingDown));
    }
}
