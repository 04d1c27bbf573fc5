//! Lets a client that has logged in open its connection.

use std::net::SocketAddr;
use std::sync::Arc;

use moorline_metadata::{Identity, Profile, Proof};
use moorline_model::{Error, ErrorKind, Protocol};
use moorline_node::{Client, Notice};
use moorline_registry::Join;
use moorline_runtime::unix_ms;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::broker::Broker;
use crate::limits::{CLIENT_ID_RETRY, CLIENT_ID_TRIES};
use crate::login::Admitted;
use crate::manage::Requester;

/// What a client says of itself as it opens.
pub struct Opening {
    pub peer: SocketAddr,
    pub container_id: String,
    /// No other connection of its namespace may have the container id.
    pub has_client_id: bool,
    pub vhost: Option<String>,
    pub protocol: Protocol,
}

/// A connection that the registry counts. Give it to [`Session::new`](super::Session::new), which has to leave in the end.
pub struct Joined {
    pub(super) client: Arc<Client>,
    pub(super) profile: Arc<Profile>,
    pub(super) proof: Proof,
    pub(super) notices: mpsc::UnboundedReceiver<Notice>,
}

impl Joined {
    pub fn requester(&self, broker: &Arc<Broker>) -> Requester {
        Requester { broker: broker.clone(), client: self.client.identity.clone(), profile: self.profile.clone() }
    }
}

/// Do not cancel it.
pub async fn join(broker: &Broker, Admitted { profile, proof }: Admitted, opening: Opening) -> Result<Joined, Error> {
    let (Opening { peer, container_id, has_client_id, vhost, protocol }, node) = (opening, &broker.node);
    let identity = Arc::new(Identity {
        pipeline: node.cluster.new_pipeline(),
        node: node.id(),
        peer,
        namespace: profile.namespace.clone(),
        profile: profile.name.clone(),
        has_client_id,
        container_id,
        since_unix_ms: unix_ms(),
        subject: proof.token().map(|token| token.subject.clone()).filter(|subject| !subject.is_empty()),
        vhost,
        protocol,
    });
    let (mailbox, notices) = mpsc::unbounded_channel();
    let client = Arc::new(Client { identity, mailbox });
    // The coordinator may have commands for it as soon as it has joined.
    node.connections.lock().add(&client);
    let mut tries = 1;
    let error = loop {
        match node.call(Join(client.identity.clone())).await {
            Ok(()) => return Ok(Joined { client, profile, proof, notices }),
            // A client that reconnects at once can get here before its old connection has been cleared away.
            Err(error) if error.kind == ErrorKind::ClientIdInUse && tries < CLIENT_ID_TRIES => tries += 1,
            Err(error) if error.kind == ErrorKind::Unavailable => break Error::new(ErrorKind::ConnectionClosed, error),
            Err(error) => break error,
        }
        sleep(CLIENT_ID_RETRY).await;
    };
    node.connections.lock().remove(&client);
    Err(error)
}
