//! Takes a socket as far as an open connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use moorline_amqp::{Config, Connection, Error, Event, Mechanism, RemoteOpen};
use moorline_model::extensions::EXPECTED_NAMESPACE;
use moorline_runtime::{log_ratelimited, unix_ms};
use tokio::sync::mpsc;

use super::rabbitmq::retries_refused_vhost;
use super::wire::Wire;
use super::{Conversation, log_fault};
use crate::access::Profile;
use crate::broker::Broker;
use crate::clients::{Client, Identity, Notice};
use crate::limits::{LOGIN_TIMEOUT, MAX_NAME_BYTES};
use crate::listen::{Arrival, Socket};
use crate::login::{Admitted, Login, Step, vhost_in};
use crate::management::product_properties;
use crate::refusal::{invalid, over_limit, unauthorized};

const SOLE_CONNECTION: &str = "sole-connection-for-container";

/// Serves one client until it has gone.
pub(crate) async fn serve(broker: Arc<Broker>, socket: Box<dyn Socket>, arrival: Arrival) {
    // Each stage is boxed, so that a connection pays only for the one that it is in.
    if let Some(conversation) = Box::pin(begin(&broker, socket, arrival)).await {
        let _open = broker.conversations.subscribe();
        let mut wire = conversation.await;
        Box::pin(wire.part()).await;
    }
}

async fn begin(
    broker: &Arc<Broker>,
    socket: Box<dyn Socket>,
    arrival: Arrival,
) -> Option<Pin<Box<impl Future<Output = Wire> + use<>>>> {
    let mut login = Login::new(broker, &arrival);
    let mut wire = Wire::new(socket, Connection::new(engine_config(broker, login.mechanisms()), arrival.since));
    if let Some((open, admitted)) = arrival.seat.attend(greet(&mut wire, &mut login, &arrival)).await? {
        let is_qpid_jms = super::qpid_jms::is_qpid_jms(&open);
        let hangs_up = admitted.is_err() && broker.rabbitmq_compat && retries_refused_vhost(&open);
        match join(broker, &mut wire, &arrival, open, admitted).await {
            Ok((client, profile, notices)) => {
                wire.engine.accept_open();
                let conversation = Conversation::new(broker.clone(), client, profile, is_qpid_jms, wire, notices);
                return Some(Box::pin(conversation.run()));
            }
            Err(error) => {
                log_ratelimited!(20, info, peer = %arrival.peer, error = ?error.to_string(), "refused a connection");
                if hangs_up {
                    return None;
                }
                wire.engine.refuse_open(error);
            }
        }
    }
    arrival.seat.attend(wire.part()).await;
    None
}

/// Goes as far as the client's open. A client that needs TLS gets there without logging in, to be told so.
async fn greet(
    wire: &mut Wire,
    login: &mut Login<'_>,
    arrival: &Arrival,
) -> Option<(RemoteOpen, Result<Admitted, Error>)> {
    let mut admitted = None;
    loop {
        match wire.engine.poll_event() {
            Some(Event::Login(_)) if arrival.lacks_tls() => wire.engine.answer_login(true),
            Some(Event::Login(credentials)) => match login.step(credentials, wire.engine.sasl_hostname()).await {
                Step::Challenge(challenge) => wire.engine.challenge_login(challenge.as_bytes()),
                Step::Accept(who, last_message) => {
                    wire.engine.accept_login_with(last_message.as_deref().map(str::as_bytes));
                    admitted = Some(who);
                }
                Step::Refuse => wire.engine.answer_login(false),
                Step::TryLater => wire.engine.close(Some(over_limit("too many logins are waiting"))),
            },
            Some(Event::Open(open)) => {
                let admitted = match admitted {
                    Some(admitted) => login.enter(admitted, open.hostname.as_deref()).await,
                    None => Err(unauthorized("this broker requires TLS: connect to its AMQPS port")),
                };
                return Some((open, admitted));
            }
            Some(Event::Closed { error }) => log_fault(arrival.peer, error),
            Some(_) => {}
            None if wire.engine.is_closed() || wire.ended => return None,
            None => poll_fn(|cx| wire.poll_exchange(cx, true)).await,
        }
    }
}

async fn join(
    broker: &Arc<Broker>,
    wire: &mut Wire,
    arrival: &Arrival,
    open: RemoteOpen,
    admitted: Result<Admitted, Error>,
) -> Result<(Arc<Client>, Arc<Profile>, mpsc::UnboundedReceiver<Notice>), Error> {
    let Admitted { profile, proof } = admitted?;
    if open.container_id.len() > MAX_NAME_BYTES {
        return Err(invalid(format!("the container id is longer than {MAX_NAME_BYTES} bytes")));
    }
    check_namespace(&open, &profile)?;
    wire.charge_to(broker.memory.open_account(arrival.has_tls())?);
    arrival.seat.leave();
    let (mailbox, notices) = mpsc::unbounded_channel();
    let identity = Arc::new(Identity {
        stream: broker.cluster.new_stream(),
        node: broker.node,
        peer: arrival.peer,
        namespace: profile.namespace.clone(),
        profile: profile.name.clone(),
        jms: open.desired_capabilities.iter().any(|desired| desired == SOLE_CONNECTION),
        container_id: open.container_id,
        since_unix_ms: unix_ms(),
        vhost: vhost_in(open.hostname.as_deref()).map(str::to_owned),
    });
    let client = Arc::new(Client { identity, proof, mailbox });
    broker.join(&client).await?;
    Ok((client, profile, notices))
}

/// An open broker ignores the namespace in a user's name, so without this a client could not tell where it is.
fn check_namespace(open: &RemoteOpen, profile: &Profile) -> Result<(), Error> {
    let expected = open.properties.iter().find(|(key, _)| key == EXPECTED_NAMESPACE);
    match expected.is_some_and(|(_, expected)| expected.value().as_text() != Some(&profile.namespace)) {
        true => Err(unauthorized(format!(
            "this login is in the namespace {}. To reach another, log in as one of its ClientProfiles",
            profile.namespace
        ))),
        false => Ok(()),
    }
}

fn engine_config(broker: &Broker, mechanisms: Vec<Mechanism>) -> Config {
    let prefixes = [("topic-prefix", "topic://"), ("queue-prefix", "queue://")];
    let properties = product_properties(broker).into_iter().chain(prefixes);
    Config {
        container_id: broker.node_name.clone(),
        offered_capabilities: ["ANONYMOUS-RELAY", "SHARED-SUBS", "DELAYED_DELIVERY", "LINK_PAIR_V1_0", SOLE_CONNECTION]
            .map(Into::into)
            .into(),
        properties: properties.map(|(key, value)| (key.into(), value.into())).collect(),
        mechanisms,
        open_timeout: LOGIN_TIMEOUT,
        ..Config::default()
    }
}
