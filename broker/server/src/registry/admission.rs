//! Counts connections in and out, over all pods.

use std::sync::Arc;

use moorline_amqp::{Error, condition};
use moorline_queue::StreamId;
use serde::{Deserialize, Serialize};

use super::holdings::Holding;
use super::{Call, Holdings, Registry};
use crate::broker::Broker;
use crate::clients::{Client, Identity};
use crate::coordination::to_the_end;
use crate::limits::{CLIENT_ID_RETRY, CLIENT_ID_TRIES};
use crate::refusal::{invalid, is_unavailable, storage_failed};

#[derive(Serialize, Deserialize)]
pub(super) struct Join(Arc<Identity>);

/// Releases all that the connection still holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Leave(StreamId);

impl Broker {
    /// Lets a connection open, or says why not. After success, or if this is dropped, call [`Self::leave`].
    pub async fn join(self: &Arc<Self>, client: &Arc<Client>) -> Result<(), Error> {
        // The coordinator may have orders for it as soon as it has joined.
        self.clients.lock().add(client);
        let (broker, client) = (self.clone(), client.clone());
        to_the_end(async move {
            let joined = broker.join_patiently(&client).await;
            if joined.is_err() {
                broker.clients.lock().remove(&client);
            } else if broker.clients.lock().get(client.stream).is_none() {
                broker.leave(&client).await;
            }
            joined
        })
        .await
    }

    /// Ends what the connection still holds, links included. It does not wait for a coordinator to be elected.
    pub async fn leave(self: &Arc<Self>, client: &Client) {
        self.clients.lock().remove(client);
        // The next coordinator will not be told of the client.
        let _ = self.call(Leave(client.stream)).await;
    }

    /// A client that reconnects at once can get here before its old connection has been cleared away.
    async fn join_patiently(self: &Arc<Self>, client: &Client) -> Result<(), Error> {
        let mut tries = 1;
        loop {
            match self.call(Join(client.identity.clone())).await {
                Err(error) if error.condition == condition::INVALID_FIELD && tries < CLIENT_ID_TRIES => tries += 1,
                Err(error) if is_unavailable(&error) => {
                    return Err(Error::new(condition::CONNECTION_FORCED, error.description));
                }
                joined => return joined,
            }
            tokio::time::sleep(CLIENT_ID_RETRY).await;
        }
    }
}

impl Call for Join {
    type Answer = ();

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let Self(client) = self;
        let tenant = registry.ledger.tenants.get(&client.namespace);
        if client.jms && tenant.is_some_and(|tenant| tenant.containers.contains_key(&client.container_id)) {
            return Err(client_id_taken(client));
        }
        registry.check_room_for_connection(client)?;
        registry.ledger.add_client(client);
        Ok(())
    }

    fn note(&self, answer: Option<&()>, holdings: &mut Holdings) {
        holdings.extend(answer.map(|()| (self.0.stream, Holding::new(self.0.clone()))));
    }
}

impl Call for Leave {
    type Answer = ();
    const AWAITS_PODS: bool = false;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let nodes = registry.ledger.remove_client(self.0);
        registry.review(nodes).await.map_err(storage_failed)
    }

    fn awaits_coordinator(&self) -> bool {
        false
    }

    fn note(&self, _: Option<&()>, holdings: &mut Holdings) {
        holdings.remove(&self.0);
    }
}

pub(super) fn client_id_taken(client: &Identity) -> Error {
    invalid(format!("another connection has the client ID {:?}", client.container_id))
        .with_info("invalid-field", "container-id")
}
