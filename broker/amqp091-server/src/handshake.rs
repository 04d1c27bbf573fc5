//! Takes a socket as far as an open connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use moorline_amqp091::{Code, Config, Connection, Event, Fault, Field, Hello, Mechanism};
use moorline_core::limits::MAX_NAME_BYTES;
use moorline_core::{Admitted, Broker, Credentials, Joined, Login, LoginStep, Methods, Opening, Origin, Session, join};
use moorline_metadata::check_version;
use moorline_model::names::{is_label, stem};
use moorline_model::{Error, ErrorKind, Protocol};
use moorline_net::limits::LOGIN_TIMEOUT;
use moorline_net::{Arrival, Socket, source_of};
use moorline_runtime::{log_ratelimited, now};

use crate::Transport;
use crate::connection::OpenConnection;
use crate::faults::connection_fault;
use crate::peer::{Habits, Peer};

/// What a client has said by the time of its open.
struct Introduction {
    admitted: Admitted,
    vhost: String,
    /// As it logged in.
    user: Option<String>,
    /// For people who list connections.
    name: String,
    habits: Habits,
}

/// Serves one client, whose protocol header has been read, until it has gone.
pub async fn serve(broker: Arc<Broker>, socket: Box<dyn Socket>, arrival: Arrival) {
    let peer = arrival.peer;
    // Each stage is boxed, so that a connection pays only for the one that it is in.
    if let Some(connection) = Box::pin(begin(&broker, socket, arrival)).await {
        let _open = broker.delay_stop();
        let mut transport = connection.await;
        if let Some(fault) = transport.engine.fault() {
            log_ratelimited!(100, info, %peer, error = ?fault.to_string(), "a connection closed with an error");
        }
        Box::pin(transport.close()).await;
    }
}

async fn begin(
    broker: &Arc<Broker>,
    socket: Box<dyn Socket>,
    arrival: Arrival,
) -> Option<Pin<Box<impl Future<Output = Transport> + use<>>>> {
    let Arrival { peer, since, common_name, .. } = arrival.clone();
    let origin = Origin { peer, source: source_of(peer.ip()), common_name, deadline: since + LOGIN_TIMEOUT };
    let mut login = Login::before_vhost(broker, &origin);
    let mut transport = Transport::new(socket, Connection::new(engine_config(broker, &login, &origin), now()));
    if let Some(Introduction { admitted, vhost, user, name, habits }) =
        arrival.permit.unless_evicted(log_in(&mut transport, &mut login, &arrival)).await?
    {
        let profile = &admitted.profile;
        let own_names = [format!("{}@{}", profile.name, profile.namespace), profile.name.clone()];
        let user_names = user.into_iter().chain(own_names.into_iter().filter(|_| !profile.name.is_empty())).collect();
        let opening =
            Opening { peer, container_id: name, has_client_id: false, vhost: Some(vhost), protocol: Protocol::Amqp091 };
        match open_connection(broker, &mut transport, &arrival, admitted, opening).await {
            Ok(joined) => {
                transport.engine.accept_open(user_names);
                let peer = Peer::new(transport, habits, joined.requester(broker));
                return Some(Box::pin(OpenConnection::new(Session::new(broker.clone(), joined, peer)).run()));
            }
            Err(error) if error.kind == ErrorKind::ConnectionClosed => transport.engine.close(connection_fault(error)),
            Err(error) => transport.engine.close(Fault::new(Code::NotAllowed, error)),
        }
    }
    if let Some(fault) = transport.engine.fault() {
        log_ratelimited!(20, info, %peer, error = ?fault.to_string(), "refused a connection");
    }
    arrival.permit.unless_evicted(transport.close()).await;
    None
}

/// Goes as far as the client's open.
async fn log_in(transport: &mut Transport, login: &mut Login<'_>, arrival: &Arrival) -> Option<Introduction> {
    let Event::Login(hello) = next_event(transport).await? else { return None };
    let (name, habits) = (name_of(&hello), habits_of(&hello));
    let (user, credentials) = match hello.credentials {
        moorline_amqp091::Credentials::Anonymous => (None, Credentials::Anonymous),
        moorline_amqp091::Credentials::External => (None, Credentials::Certificate { act_as: String::new() }),
        moorline_amqp091::Credentials::Password { user, password } => {
            (Some(user.clone()), Credentials::Password { user: imported_name(&user), password })
        }
    };
    let refused = |why: &str| {
        let text = format!("Login was refused using authentication mechanism {}. {why}.", hello.mechanism.name());
        Err(Fault::new(Code::AccessRefused, text))
    };
    let admitted = match arrival.lacks_tls() {
        true => refused("This broker requires TLS: connect to its AMQPS port"),
        false => match login.step(credentials, None).await {
            LoginStep::Accept(admitted, _) => Ok(Some(admitted)),
            LoginStep::AcceptToken => Ok(None),
            LoginStep::TryLater(why) => Err(Fault::new(Code::ConnectionForced, why)),
            LoginStep::Refuse | LoginStep::Challenge(_) => refused("For details see the broker logfile"),
        },
    };
    let admitted = admitted.map_err(|fault| transport.engine.close(fault)).ok()?;
    transport.engine.accept_login();

    let Event::Open { vhost } = next_event(transport).await? else { return None };
    let entered = match admitted {
        Some(admitted) => login.enter(admitted, Some(&vhost)).await,
        None => login.enter_with_token(Some(&vhost)),
    };
    let refusal = |error| Fault::new(Code::NotAllowed, format!("access to vhost '{vhost}' refused: {error}"));
    let admitted = entered.map_err(|error| transport.engine.close(refusal(error).during((10, 40)))).ok()?;
    Some(Introduction { admitted, vhost, user, name, habits })
}

async fn next_event(transport: &mut Transport) -> Option<Event> {
    loop {
        match transport.engine.poll_event() {
            Some(Event::Closed { .. }) => transport.engine.answer_close(),
            Some(event) => return Some(event),
            None if transport.engine.is_closed() || transport.ended => return None,
            None => poll_fn(|cx| transport.poll_exchange(cx, true)).await,
        }
    }
}

async fn open_connection(
    broker: &Broker,
    transport: &mut Transport,
    arrival: &Arrival,
    admitted: Admitted,
    opening: Opening,
) -> Result<Joined, Error> {
    check_version(broker.node.cluster.version(), Some("AMQP 0-9-1"))?;
    transport.charge_to(broker.memory.open_account(&admitted.profile.namespace, arrival.has_tls())?);
    arrival.permit.release();
    join(broker, admitted, opening).await
}

/// RabbitMQ's users may have names that no resource can. They reach the profile that `moorline import` made of them.
fn imported_name(user: &str) -> String {
    let valid =
        |name: &str| if name.is_empty() || name.split('.').all(is_label) { name.to_owned() } else { stem(name) };
    match user.rsplit_once('@') {
        Some((name, namespace)) if is_label(namespace) => format!("{}@{namespace}", valid(name)),
        _ => valid(user),
    }
}

fn name_of(hello: &Hello) -> String {
    let text = |name| hello.properties.get(name).and_then(Field::as_text);
    let name = text("connection_name").or(text("product")).unwrap_or_default();
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

fn habits_of(hello: &Hello) -> Habits {
    Habits {
        hears_cancels: hello.has_capability("consumer_cancel_notify"),
        hears_blocked: hello.has_capability("connection.blocked"),
        changes_running_prefetch: hello.properties.get("product").and_then(Field::as_text) == Some("py-amqp"),
    }
}

/// Clients take the first mechanism on offer that they have credentials for, so each is offered only where it can succeed.
fn engine_config(broker: &Broker, login: &Login, origin: &Origin) -> Config {
    let Methods { certificate, anonymous, .. } = login.methods();
    let offers = [
        (Mechanism::Plain, true),
        (Mechanism::AmqPlain, true),
        (Mechanism::External, certificate),
        (Mechanism::Anonymous, anonymous),
    ];
    let properties = broker.settings.product_properties().into_iter().chain([("platform", "Rust")]);
    Config {
        properties: properties.map(|(key, value)| (key.into(), value.into())).collect(),
        mechanisms: offers.into_iter().filter_map(|(mechanism, offered)| offered.then_some(mechanism)).collect(),
        open_timeout: origin.deadline.saturating_duration_since(now()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_no_profile_can_have_is_read_as_import_writes_it() {
        let names = ["shop", "a.b@staging", "", "Order_Service", "Order_Service@staging", "svc@corp.com"];
        let imported = ["shop", "a.b@staging", "", "order-service", "order-service@staging", "svc-corp-com"];
        assert_eq!(names.map(imported_name), imported);
    }
}
