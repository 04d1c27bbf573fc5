//! Takes a socket as far as an open connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use moorline_amqp::{Config, Connection, Event, Mechanism, RemoteOpen};
use moorline_core::limits::MAX_NAME_BYTES;
use moorline_core::{Admitted, Broker, Credentials, Joined, Login, LoginStep, Methods, Opening, Origin, Session, join};
use moorline_metadata::Profile;
use moorline_model::extensions::EXPECTED_NAMESPACE;
use moorline_model::{Error, Protocol};
use moorline_net::limits::LOGIN_TIMEOUT;
use moorline_net::{Arrival, Socket, source_of};
use moorline_runtime::log_ratelimited;
use rustc_hash::FxHashMap;

use crate::Transport;
use crate::compat::qpid_jms;
use crate::compat::rabbitmq::{retries_refused_vhost, vhost_in};
use crate::connection::{OpenConnection, log_fault};
use crate::peer::Peer;

const SOLE_CONNECTION: &str = "sole-connection-for-container";

/// Serves one client until it has gone. `first_bytes` have been read from the socket already.
pub async fn serve(broker: Arc<Broker>, socket: Box<dyn Socket>, first_bytes: &[u8], arrival: Arrival) {
    // Each stage is boxed, so that a connection pays only for the one that it is in.
    if let Some(connection) = Box::pin(begin(&broker, socket, first_bytes, arrival)).await {
        let _open = broker.delay_stop();
        let mut transport = connection.await;
        Box::pin(transport.close()).await;
    }
}

async fn begin(
    broker: &Arc<Broker>,
    socket: Box<dyn Socket>,
    first_bytes: &[u8],
    arrival: Arrival,
) -> Option<Pin<Box<impl Future<Output = Transport> + use<>>>> {
    let Arrival { peer, since, common_name, .. } = arrival.clone();
    let origin = Origin { peer, source: source_of(peer.ip()), common_name, deadline: since + LOGIN_TIMEOUT };
    let mut login = Login::new(broker, &origin);
    let mut transport =
        Transport::new(socket, Connection::new(engine_config(broker, mechanisms(&login, &arrival)), arrival.since));
    transport.take_in(first_bytes);
    if let Some((open, admitted)) = arrival.permit.unless_evicted(log_in(&mut transport, &mut login, &arrival)).await? {
        let is_qpid_jms = qpid_jms::is_qpid_jms(&open);
        let hangs_up = admitted.is_err() && broker.settings.rabbitmq_compat && retries_refused_vhost(&open);
        match open_connection(broker, &mut transport, &arrival, open, admitted).await {
            Ok(joined) => {
                transport.engine.accept_open();
                let (rabbitmq_receivers, reader_lookups) = (FxHashMap::default(), FxHashMap::default());
                let peer = Peer { transport, is_qpid_jms, rabbitmq_receivers, reader_lookups, answers_close: false };
                let connection = OpenConnection::new(Session::new(broker.clone(), joined, peer));
                return Some(Box::pin(connection.run()));
            }
            Err(error) => {
                log_ratelimited!(20, info, peer = %arrival.peer, error = ?error.to_string(), "refused a connection");
                if hangs_up {
                    return None;
                }
                transport.engine.refuse_open(error.into());
            }
        }
    }
    arrival.permit.unless_evicted(transport.close()).await;
    None
}

/// Goes as far as the client's open. A client that needs TLS gets there without logging in, to be told so.
async fn log_in(
    transport: &mut Transport,
    login: &mut Login<'_>,
    arrival: &Arrival,
) -> Option<(RemoteOpen, Result<Admitted, Error>)> {
    let mut admitted = None;
    loop {
        match transport.engine.poll_event() {
            Some(Event::Login(_)) if arrival.lacks_tls() => transport.engine.answer_login(true),
            Some(Event::Login(credentials)) => {
                match login.step(credentials_of(credentials), vhost_in(transport.engine.sasl_hostname())).await {
                    LoginStep::Challenge(challenge) => transport.engine.challenge_login(challenge.as_bytes()),
                    LoginStep::Accept(who, last_message) => {
                        transport.engine.accept_login_with(last_message.as_deref().map(str::as_bytes));
                        admitted = Some(who);
                    }
                    LoginStep::AcceptToken => transport.engine.answer_login(true),
                    LoginStep::Refuse => transport.engine.answer_login(false),
                    LoginStep::TryLater(why) => transport.engine.close(Some(Error::over_limit(why).into())),
                }
            }
            Some(Event::Open(open)) => {
                let vhost = vhost_in(open.hostname.as_deref());
                let admitted = match admitted {
                    Some(admitted) => login.enter(admitted, vhost).await,
                    None if arrival.lacks_tls() => {
                        Err(Error::unauthorized("this broker requires TLS: connect to its AMQPS port"))
                    }
                    None => login.enter_with_token(vhost),
                };
                return Some((open, admitted));
            }
            Some(Event::Closed { error }) => log_fault(arrival.peer, error),
            Some(_) => {}
            None if transport.engine.is_closed() || transport.ended => return None,
            None => poll_fn(|cx| transport.poll_exchange(cx, true)).await,
        }
    }
}

/// Clients take the strongest mechanism on offer and try no other, so each is offered only where it can succeed.
fn mechanisms(login: &Login, arrival: &Arrival) -> Vec<Mechanism> {
    if arrival.lacks_tls() {
        return vec![Mechanism::Anonymous];
    }
    let Methods { certificate, scram, token, anonymous } = login.methods();
    let offers = [
        (Mechanism::External, certificate),
        (Mechanism::ScramSha256, scram),
        (Mechanism::Plain, true),
        (Mechanism::XOAuth2, token),
        (Mechanism::Anonymous, anonymous),
    ];
    offers.into_iter().filter_map(|(mechanism, offered)| offered.then_some(mechanism)).collect()
}

fn credentials_of(sasl: moorline_amqp::Credentials) -> Credentials {
    use moorline_amqp::Credentials as Sasl;
    match sasl {
        Sasl::Anonymous | Sasl::NoSasl => Credentials::Anonymous,
        Sasl::External { act_as } => Credentials::Certificate { act_as },
        Sasl::Plain { user, password } => Credentials::Password { user, password },
        Sasl::Token { user, token } => Credentials::Token { user, token },
        Sasl::Scram(message) => Credentials::Scram(message),
    }
}

async fn open_connection(
    broker: &Broker,
    transport: &mut Transport,
    arrival: &Arrival,
    open: RemoteOpen,
    admitted: Result<Admitted, Error>,
) -> Result<Joined, Error> {
    let admitted = admitted?;
    if open.container_id.len() > MAX_NAME_BYTES {
        return Err(Error::invalid(format!("the container id is longer than {MAX_NAME_BYTES} bytes")));
    }
    check_namespace(&open, &admitted.profile)?;
    transport.charge_to(broker.memory.open_account(&admitted.profile.namespace, arrival.has_tls())?);
    arrival.permit.release();
    let opening = Opening {
        peer: arrival.peer,
        has_client_id: open.desired_capabilities.iter().any(|desired| desired == SOLE_CONNECTION),
        vhost: vhost_in(open.hostname.as_deref()).map(str::to_owned),
        container_id: open.container_id,
        protocol: Protocol::Amqp10,
    };
    join(broker, admitted, opening).await
}

/// An open broker ignores the namespace in a user's name, so without this a client could not tell where it is.
fn check_namespace(open: &RemoteOpen, profile: &Profile) -> Result<(), Error> {
    let expected = open.properties.iter().find(|(key, _)| key == EXPECTED_NAMESPACE);
    match expected.is_some_and(|(_, expected)| expected.value().as_text() != Some(&profile.namespace)) {
        true => Err(Error::unauthorized(format!(
            "this login is in the namespace {}. To reach another, log in as one of its ClientProfiles",
            profile.namespace
        ))),
        false => Ok(()),
    }
}

fn engine_config(broker: &Broker, mechanisms: Vec<Mechanism>) -> Config {
    let prefixes = [("topic-prefix", "topic://"), ("queue-prefix", "queue://")];
    let properties = broker.settings.product_properties().into_iter().chain(prefixes);
    Config {
        container_id: broker.settings.node_name.clone(),
        offered_capabilities: ["ANONYMOUS-RELAY", "SHARED-SUBS", "DELAYED_DELIVERY", "LINK_PAIR_V1_0", SOLE_CONNECTION]
            .map(Into::into)
            .into(),
        properties: properties.map(|(key, value)| (key.into(), value.into())).collect(),
        mechanisms,
        open_timeout: LOGIN_TIMEOUT,
        ..Config::default()
    }
}
