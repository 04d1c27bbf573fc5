//! Takes a socket as far as an open connection.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use moorline_amqp::{Config, Connection, Credentials, Event, Mechanism};
use tokio::sync::mpsc;

use super::wire::{Socket, Wire};
use super::{Conversation, log_fault};
use crate::access::log_in;
use crate::broker::Broker;
use crate::clients::Client;
use crate::limits::{CLIENT_ID_RETRY, CLIENT_ID_TRIES, MAX_NAME_BYTES};
use crate::refusal::invalid;

const SOLE_CONNECTION: &str = "sole-connection-for-container";

/// Serves one client until it has gone.
pub(crate) async fn serve(broker: Arc<Broker>, socket: Box<dyn Socket>, peer: SocketAddr) {
    let mut wire = Wire::new(socket, Connection::new(engine_config(&broker), Instant::now()));
    let mut profile = None;
    loop {
        match wire.engine.poll_event() {
            Some(Event::Login(credentials)) => {
                let user = match &credentials {
                    Credentials::Plain { user, .. } => user.chars().take(MAX_NAME_BYTES).collect(),
                    Credentials::Anonymous | Credentials::NoSasl => String::new(),
                };
                profile = log_in(&broker, credentials).await;
                if profile.is_none() {
                    broker.counters.failed_logins.fetch_add(1, Ordering::Relaxed);
                    tracing::warn!(%peer, ?user, "refused a login");
                }
                wire.engine.answer_login(profile.is_some());
            }
            Some(Event::Open(open)) => {
                let Some(profile) = profile.take() else { break };
                if open.container_id.len() > MAX_NAME_BYTES {
                    wire.engine.refuse_open(invalid(format!("the container id is longer than {MAX_NAME_BYTES} bytes")));
                    break;
                }
                let (mailbox, notices) = mpsc::unbounded_channel();
                let client = Arc::new(Client {
                    stream: broker.cluster.new_stream(),
                    peer,
                    namespace: profile.namespace.clone(),
                    profile: profile.name.clone(),
                    jms: open.desired_capabilities.iter().any(|desired| desired == SOLE_CONNECTION),
                    container_id: open.container_id,
                    mailbox,
                });
                if !join(&broker, &client).await {
                    let taken = invalid(format!("another connection has the client ID {:?}", client.container_id));
                    wire.engine.refuse_open(taken.with_info("invalid-field", "container-id"));
                    break;
                }
                wire.engine.accept_open();
                let _open = broker.conversations.subscribe();
                // Boxed, so that a socket that never logs in does not pay for it.
                return Box::pin(Conversation::new(broker, client, profile, wire, notices).run()).await.part().await;
            }
            Some(Event::Closed { error }) => log_fault(peer, error),
            Some(_) => {}
            None if wire.engine.is_closed() || wire.ended => break,
            None => poll_fn(|cx| wire.poll_exchange(cx, true)).await,
        }
    }
    wire.part().await;
}

/// A client that reconnects at once can get here before its old connection has been cleared away.
async fn join(broker: &Broker, client: &Arc<Client>) -> bool {
    for _ in 0..CLIENT_ID_TRIES {
        if broker.clients.lock().join(client) {
            return true;
        }
        tokio::time::sleep(CLIENT_ID_RETRY).await;
    }
    false
}

fn engine_config(broker: &Broker) -> Config {
    let directory = broker.directory.read();
    let anonymous = directory.open_profile().or(directory.anonymous_profile()).map(|_| Mechanism::Anonymous);
    let properties = [
        ("product", "Moorline"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("topic-prefix", "topic://"),
        ("queue-prefix", "queue://"),
    ];
    Config {
        container_id: broker.node_name.clone(),
        offered_capabilities: ["ANONYMOUS-RELAY", "SHARED-SUBS", "DELAYED_DELIVERY", SOLE_CONNECTION]
            .map(Into::into)
            .into(),
        properties: properties.map(|(key, value)| (key.into(), value.into())).into(),
        mechanisms: [Mechanism::Plain].into_iter().chain(anonymous).collect(),
        ..Config::default()
    }
}
