//! `moorline send` and `moorline receive`, which speak AMQP like any other client.

mod fields;
mod input;
mod receive;
mod sasl;
mod send;
mod tap;

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};

use fe2o3_amqp::connection::ConnectionHandle;

use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::Fields as Properties;
use fe2o3_amqp::types::sasl::SaslCode;
use fe2o3_amqp::{Connection, Session};
use moorline_admin_client::{Dial, Socket};
use moorline_amqp::condition;
use moorline_model::extensions::{CREATED_QUEUE, EXPECTED_NAMESPACE};
use moorline_model::is_token;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

pub(crate) use self::fields::Fields;
pub(crate) use self::input::read_whole;
pub use self::receive::Receive;
pub use self::send::Send;
use self::tap::Tap;
use crate::limits::{CONNECT_TIMEOUT, FRAME_BYTES, IDLE_TIMEOUT_MS};
use crate::target::{Endpoint, Login};
use crate::{Exit, Target, output};

struct AmqpClient {
    connection: ConnectionHandle<()>,
    session: SessionHandle<()>,
    errors: ErrorContext,
}

/// Turns the library's errors into what the broker said.
struct ErrorContext {
    tap: Tap,
    place: String,
}

impl AmqpClient {
    /// With a client ID it behaves as a JMS client, whose subscriptions are its own.
    async fn open(target: &Target, login: &Login, client_id: Option<&str>) -> anyhow::Result<Self> {
        let (endpoint, credentials) = target.amqp(login).await?;
        let (socket, tap) = Tap::insert(log_in(&endpoint, credentials.as_ref()).await?);
        let (errors, user) = (ErrorContext { tap, place: endpoint.place }, credentials.as_ref().map(|it| it.0.clone()));
        let own_id = format!("moorline-cli-{:016x}", RandomState::new().hash_one(std::process::id()));
        let mut builder = Connection::builder()
            .container_id(client_id.unwrap_or(&own_id))
            .hostname(endpoint.host.as_str())
            .max_frame_size(FRAME_BYTES)
            .idle_time_out(IDLE_TIMEOUT_MS);
        if let Some(namespace) = target.namespace().or_else(|| Some(user.as_deref()?.rsplit_once('@')?.1)) {
            builder = builder.properties(Properties::from_iter([(EXPECTED_NAMESPACE.into(), namespace.into())]));
        }
        if client_id.is_some() {
            builder = builder.add_desired_capabilities("sole-connection-for-container");
        }
        let mut connection = errors.hear(builder.open_with_stream(socket)).await?;
        let session = errors.hear(Session::begin(&mut connection)).await?;
        Ok(Self { connection, session, errors })
    }

    /// All that matters has been confirmed by now, so a failure is of no interest.
    async fn close(mut self) {
        let _ = self.errors.hear(self.session.end()).await;
        let _ = self.errors.hear(self.connection.close()).await;
    }
}

async fn log_in(endpoint: &Endpoint, credentials: Option<&(String, String)>) -> anyhow::Result<Box<dyn Socket>> {
    let (mut socket, place) = (endpoint.dial().await?, &endpoint.place);
    let outcome =
        timeout(CONNECT_TIMEOUT, sasl::log_in(&mut socket, credentials)).await.unwrap_or_else(|late| Err(late.into()));
    Err(match (outcome, credentials) {
        (Ok(Some(SaslCode::Ok)), _) => return Ok(socket),
        (Err(error), _) => Exit::Unavailable.because(format!("the connection to {place} failed: {error}")),
        (Ok(Some(SaslCode::SysTemp)), _) => Exit::Unavailable.because(format!("{place} cannot check a login just now")),
        (Ok(Some(_)), Some((_, secret))) if is_token(secret) => {
            Exit::Denied.because(format!("{place} does not take this token. Its log says why"))
        }
        (Ok(Some(_)), Some((user, _))) => {
            Exit::Denied.because(format!("{place} does not take this password for {user:?}"))
        }
        (Ok(None), Some(_)) => Exit::Denied.because(format!("{place} takes no password here; try its amqps:// port")),
        (Ok(_), None) => Exit::Denied.because(format!("{place} needs a login; give --user, and --password-file")),
    })
}

impl ErrorContext {
    /// Waits for an answer that a working broker gives at once.
    async fn hear<T, E: Display>(&self, answer: impl Future<Output = Result<T, E>>) -> anyhow::Result<T> {
        timeout(CONNECT_TIMEOUT, answer).await.map_err(|late| self.explain(late))?.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: impl Display) -> anyhow::Error {
        match self.tap.last_error() {
            Some((condition, description)) => refusal(&condition, &description),
            None => Exit::Unavailable.because(format!("the connection to {} failed: {error}", self.place)),
        }
    }
}

/// A typo in an address would otherwise pass for a queue that has no consumers, or no messages.
fn note_if_created(link: &Option<Properties>, address: &str) {
    if link.iter().flat_map(Properties::keys).any(|key| key.as_str() == CREATED_QUEUE) {
        output::note(format!(
            "note: there was no queue {address:?}, so the broker made one. A topic is written topic://NAME, and a \
             subscription is read with --durable"
        ));
    }
}

fn refusal(name: &str, description: &str) -> anyhow::Error {
    let exit = match name {
        condition::NOT_FOUND | condition::RESOURCE_DELETED => Exit::NotFound,
        condition::UNAUTHORIZED_ACCESS => Exit::Denied,
        condition::INTERNAL_ERROR | condition::CONNECTION_FORCED => Exit::Unavailable,
        condition::INVALID_FIELD => Exit::Usage,
        _ => Exit::Refused,
    };
    exit.because(format!("{description} ({name})"))
}

/// Ends once the user asks the process to stop. From this call on, a signal does nothing else.
fn interruption() -> anyhow::Result<impl Future<Output = anyhow::Error>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Exit::Interrupted.because("interrupted")
    })
}
