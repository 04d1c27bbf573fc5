//! What the engine tells the application, and what it is given to deliver.

use std::sync::Arc;

use bytes::Bytes;

use crate::fault::{Fault, MethodId};
use crate::message::Redelivery;
use crate::method::{Acknowledgement, Method};
use crate::table::Table;

#[derive(Debug, PartialEq)]
pub enum Event {
    /// Answer with [`Connection::accept_login`](super::Connection::accept_login), or close.
    Login(Hello),
    /// Answer with [`Connection::accept_open`](super::Connection::accept_open), or close.
    Open {
        vhost: String,
    },
    /// Answer with [`Connection::accept_secret`](super::Connection::accept_secret), or close.
    UpdateSecret(String),
    /// The engine has answered it.
    ChannelOpened(u16),
    Method {
        channel: u16,
        id: MethodId,
        method: Method,
        wants_reply: bool,
    },
    /// In AMQP 1.0's encoding. It may share its allocation with others of the same read.
    Message {
        channel: u16,
        publish: Arc<Publish>,
        message: Bytes,
    },
    Acknowledged {
        channel: u16,
        id: MethodId,
        acknowledgement: Acknowledgement,
    },
    /// The client has closed the channel, or has done something that does. Call
    /// [`Connection::finish_channel`](super::Connection::finish_channel) once its work is done.
    ChannelEnded(u16),
    /// The client has closed the connection. Answer with [`Connection::answer_close`](super::Connection::answer_close).
    Closed {
        is_orderly: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    External,
    Anonymous,
}

/// What a client says as it logs in.
#[derive(Debug, PartialEq)]
pub struct Hello {
    pub mechanism: Mechanism,
    pub credentials: Credentials,
    pub properties: Table,
}

#[derive(PartialEq)]
pub enum Credentials {
    Anonymous,
    External,
    Password { user: String, password: String },
}

/// A `basic.publish`. Messages that follow each other with equal ones share it.
#[derive(Debug, PartialEq, Eq)]
pub struct Publish {
    pub exchange: String,
    pub routing_key: String,
    pub mandatory: bool,
}

/// A stored message on its way to the client.
pub struct Delivery<'a> {
    pub message: &'a [u8],
    pub reason: Reason<'a>,
    pub tag: u64,
    pub redelivered: bool,
    pub redelivery: Redelivery<'a>,
    /// The routing key of a message that has none.
    pub queue: &'a str,
}

#[derive(Clone, Copy)]
pub enum Reason<'a> {
    Consume { consumer_tag: &'a str },
    Get { messages_left: u64 },
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::External => "EXTERNAL",
            Self::Anonymous => "ANONYMOUS",
        }
    }
}

impl Hello {
    pub fn has_capability(&self, name: &str) -> bool {
        use crate::table::Field::{Bool, Table};
        matches!(self.properties.get("capabilities"), Some(Table(all)) if all.get(name) == Some(Bool(true)))
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Credentials")
    }
}

pub(super) type Step = Result<Option<Event>, Fault>;
