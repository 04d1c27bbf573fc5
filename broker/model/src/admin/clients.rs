//! Connections, and the links that join them to queues.

use serde::{Deserialize, Serialize};

use crate::{FilterSpec, QueueId, ReaderName};

/// `GET` answers a list of [`ConnectionView`], and with an id a [`ConnectionDetail`].
pub const CONNECTIONS_PATH: &str = "/api/v1/connections";

/// `GET` answers a list of [`LinkView`]. `namespace` and `queue` in the query narrow it.
pub const LINKS_PATH: &str = "/api/v1/links";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionView {
    pub id: u64,
    pub pod: Option<String>,
    pub peer: String,
    pub namespace: String,
    /// Unset on a broker that lets anyone in.
    pub profile: Option<String>,
    /// Who holds the token that it logged in with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// On AMQP 0-9-1, the name that the client gave its connection, or else that of its library.
    pub container_id: String,
    #[serde(default)]
    pub protocol: crate::Protocol,
    #[serde(default)]
    pub since_unix_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionDetail {
    #[serde(flatten)]
    pub connection: ConnectionView,
    pub links: Vec<LinkView>,
}

/// The client's part in a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LinkRole {
    Sender,
    Receiver,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkView {
    pub connection: u64,
    pub name: String,
    pub role: LinkRole,
    /// Unset where each message has its own.
    pub address: Option<String>,
    /// The queue or subscription that it is attached to. A sender to a topic has none.
    pub queue: Option<QueueId>,
    pub queue_name: Option<String>,
    /// It takes messages, and not copies.
    pub consumes: bool,
    #[serde(default, skip_serializing_if = "FilterSpec::is_empty")]
    pub filter: FilterSpec,
    pub since_unix_ms: u64,
    /// The name under which a stream stores its position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reader: Option<ReaderName>,
}

/// A receiving link of one queue. `GET /api/v1/queues/ID/consumers` answers a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerView {
    pub connection: u64,
    pub pod: Option<String>,
    pub peer: String,
    pub profile: Option<String>,
    pub container_id: String,
    pub link_name: String,
    /// It takes copies, and leaves the messages.
    pub browsing: bool,
    #[serde(default, skip_serializing_if = "FilterSpec::is_empty")]
    pub filter: FilterSpec,
    pub since_unix_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reader: Option<ReaderName>,
    /// Missing for a stream, and while the queue has no leader, or that has yet to hear of the link.
    #[serde(flatten)]
    pub stats: Option<ConsumerStats>,
}

impl ConsumerView {
    pub fn new(connection: ConnectionView, link: LinkView, stats: Option<ConsumerStats>) -> Self {
        let ConnectionView { id, pod, peer, profile, container_id, .. } = connection;
        let LinkView { name: link_name, consumes, filter, since_unix_ms, reader, .. } = link;
        let browsing = !consumes;
        Self {
            connection: id,
            pod,
            peer,
            profile,
            container_id,
            link_name,
            browsing,
            filter,
            since_unix_ms,
            reader,
            stats,
        }
    }
}

/// What a queue's leader knows of a consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerStats {
    /// How many more messages may be dispatched to it now.
    pub credit: u64,
    pub unacknowledged: u64,
    pub oldest_unacknowledged_unix_ms: Option<u64>,
    /// It gets nothing more until it has settled these.
    pub timed_out: u64,
    /// Another consumer has the exclusive queue.
    pub standby: bool,
}
