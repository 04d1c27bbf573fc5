//! The open connections, and how the rest of the broker reaches them.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::Arc;

use moorline_metadata::Identity;
use moorline_model::{Error, GroupId, LinkId, Offset, QueueId};
use moorline_queue::{ConsumerId, Delivery, Event, PipelineId, Seq};
use tokio::sync::mpsc;

/// What a connection is told from outside.
pub enum Notice {
    Group(GroupId, Event),
    /// A filter has looked at the messages that it was asked about.
    Scanned(ConsumerId, Vec<Range<Seq>>),
    Stream(ConsumerId, Box<StreamNotice>),
    /// The link has lost its queue, or has been stolen.
    Evicted(LinkId, Box<Error>),
    /// The link's shared subscription has lost its pod, and starts again there.
    Moved {
        link: LinkId,
        queue: QueueId,
        group: GroupId,
    },
    /// The connection has to close, with this error.
    Dismissed(Box<Error>),
    /// Its profile has changed, or the topic or the pause of a queue in its namespace.
    RightsChanged,
    ShuttingDown,
}

/// What a stream's reader is told by the tasks that work for it.
pub enum StreamNotice {
    /// The reader starts here, or a named one has been moved here.
    Positioned {
        position: Offset,
        /// For a named reader.
        epoch: Option<u64>,
        /// It has asked for no message in particular, and may start with whichever is the oldest by then.
        from_oldest: bool,
    },
    /// The answer to the lookup with this number: the messages before `through` that the reader wants.
    Found {
        lookup: u64,
        deliveries: Vec<Delivery>,
        through: Offset,
        /// The leader has confirmed that there is nothing after `through`.
        is_complete: bool,
    },
    /// The lookup with this number has found that nothing before `first` is kept.
    Overtaken { lookup: u64, first: Offset },
    /// The link has to end.
    Failed(Error),
}

/// A connection on this pod.
pub struct Client {
    pub identity: Arc<Identity>,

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
pub struct Connections {
    open: BTreeMap<PipelineId, Arc<Client>>,
    shutting_down: bool,
}

impl Connections {
    pub fn add(&mut self, client: &Arc<Client>) {
        self.open.insert(client.pipeline, client.clone());
        if self.shutting_down {
            client.tell(Notice::ShuttingDown);
        }
    }

    pub fn remove(&mut self, client: &Client) {
        self.open.remove(&client.pipeline);
    }

    pub fn get(&self, pipeline: PipelineId) -> Option<&Arc<Client>> {
        self.open.get(&pipeline)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Client>> {
        self.open.values()
    }

    pub fn shut_down(&mut self) {
        self.shutting_down = true;
        self.iter().for_each(|client| client.tell(Notice::ShuttingDown));
    }
}
