//! HTTP/1.1 requests to one broker, over connections that the caller knows how to open.

use std::fmt::Debug;
use std::io;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use moorline_model::admin::Failure;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

/// A connection that has been idle for longer is not used again, since the broker may be closing it.
const REUSE_WINDOW: Duration = Duration::from_secs(5);
/// The most that is read of the body of a refusal.
const MAX_REFUSAL_BYTES: usize = 1 << 20;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
/// A successful answer whose body has yet to be read.
pub type Answer = Response<Incoming>;

pub trait Socket: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin> Socket for T {}

/// Opens connections to one port of a broker.
pub trait Dial {
    /// `HOST:PORT`, for the `Host` header.
    fn authority(&self) -> String;

    fn dial(&self) -> impl Future<Output = anyhow::Result<Box<dyn Socket>>>;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("bad token or name: {0}")]
    BadRequest(hyper::http::Error),
    /// The error of [`Dial::dial`], unchanged.
    #[error("{0:#}")]
    Dial(anyhow::Error),
    #[error("that port does not speak HTTP")]
    NotHttp,
    /// The connection broke, or the answer was too large.
    #[error("{0:#}")]
    Transport(anyhow::Error),
    #[error("no answer in {0:?}")]
    Timeout(Duration),
    /// `cause` is the broker's explanation, if it gave one.
    #[error("{status}{}", cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default())]
    Refused { status: StatusCode, cause: Option<String> },
    #[error("{0}")]
    UnknownAnswer(serde_json::Error),
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        if error.is_parse() { Self::NotHttp } else { Self::Transport(error.into()) }
    }
}

pub enum Authorization {
    Bearer(String),
    /// A ClientProfile, with its password or a token.
    Basic {
        user: String,
        password: String,
    },
}

impl Authorization {
    fn header(&self) -> String {
        match self {
            Self::Bearer(token) => format!("Bearer {token}"),
            Self::Basic { user, password } => format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))),
        }
    }
}

/// Concurrent requests each get a connection, and later ones use those again.
pub struct Client<D> {
    dialer: D,
    authorization: Option<Authorization>,
    max_answer_bytes: usize,
    /// Each open connection, and when its last answer began.
    connections: Mutex<Vec<(SendRequest<Body>, Instant)>>,
}

pub fn whole_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed_body(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

impl<D: Dial> Client<D> {
    /// `max_answer_bytes` bounds the answers that are read as JSON. Streamed ones have no bound.
    pub fn new(dialer: D, authorization: Option<Authorization>, max_answer_bytes: usize) -> Self {
        Self { dialer, authorization, max_answer_bytes, connections: Mutex::default() }
    }

    pub fn dialer(&self) -> &D {
        &self.dialer
    }

    pub fn authorization(&self) -> Option<&Authorization> {
        self.authorization.as_ref()
    }

    /// Closes the connections that have been idle for too long, and returns whether any is left.
    pub fn prune_connections(&self) -> bool {
        let mut connections = self.connections.lock();
        connections.retain(|(sender, used)| !sender.is_closed() && used.elapsed() < REUSE_WINDOW);
        !connections.is_empty()
    }

    /// Sends `json`, which may be empty, and reads the whole answer within `timeout`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        json: Vec<u8>,
        timeout: Duration,
    ) -> Result<T, Error> {
        let exchange =
            async { self.read(self.request(method, path, "application/json", whole_body(json)).await?).await };
        tokio::time::timeout(timeout, exchange).await.map_err(|_| Error::Timeout(timeout))?
    }

    /// Returns once the head of a successful answer has come, however long that takes.
    pub async fn request(&self, method: Method, path: &str, content_type: &str, body: Body) -> Result<Answer, Error> {
        let mut request = Request::builder().method(method).uri(path);
        request = request.header(HOST, self.dialer.authority()).header(CONTENT_TYPE, content_type);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization.header());
        }
        let (sender, answer) = self.send(request.body(body).map_err(Error::BadRequest)?).await?;
        self.connections.lock().push((sender, Instant::now()));
        let status = answer.status();
        if status.is_success() {
            return Ok(answer);
        }
        let body = read_body(answer, MAX_REFUSAL_BYTES).await;
        let failure = body.ok().and_then(|body| serde_json::from_slice::<Failure>(&body).ok());
        Err(Error::Refused { status, cause: failure.map(|failure| failure.error) })
    }

    /// Reads a whole answer as JSON. An empty one reads as `()`.
    pub async fn read<T: DeserializeOwned>(&self, answer: Answer) -> Result<T, Error> {
        let body = read_body(answer, self.max_answer_bytes).await?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body[..] }).map_err(Error::UnknownAnswer)
    }

    async fn send(&self, mut request: Request<Body>) -> Result<(SendRequest<Body>, Answer), Error> {
        if let Some(mut sender) = self.take_idle_connection() {
            match sender.try_send_request(request).await {
                Ok(answer) => return Ok((sender, answer)),
                // The request comes back only if none of it was written, so sending it again repeats nothing.
                Err(mut error) => request = error.take_message().ok_or_else(|| error.into_error())?,
            }
        }
        let socket = self.dialer.dial().await.map_err(Error::Dial)?;
        let (mut sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let answer = sender.send_request(request).await?;
        Ok((sender, answer))
    }

    fn take_idle_connection(&self) -> Option<SendRequest<Body>> {
        self.prune_connections();
        let mut connections = self.connections.lock();
        let latest = connections.iter().rposition(|(sender, _)| sender.is_ready())?;
        Some(connections.remove(latest).0)
    }
}

async fn read_body(answer: Answer, max_bytes: usize) -> Result<Bytes, Error> {
    let body = Limited::new(answer.into_body(), max_bytes).collect().await;
    Ok(body.map_err(|error| Error::Transport(anyhow::Error::from_boxed(error)))?.to_bytes())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;

    /// A broker in memory that gives the same answer to every request.
    struct Mock {
        answer: String,
        requests_per_connection: usize,
        dials: AtomicUsize,
    }

    impl Dial for Mock {
        fn authority(&self) -> String {
            "broker:1".into()
        }

        async fn dial(&self) -> anyhow::Result<Box<dyn Socket>> {
            self.dials.fetch_add(1, Relaxed);
            let (ours, theirs) = tokio::io::duplex(4096);
            let (answer, mut left) = (self.answer.clone(), self.requests_per_connection);
            tokio::spawn(async move {
                let mut lines = BufReader::new(theirs).lines();
                while left > 0
                    && let Ok(Some(line)) = lines.next_line().await
                {
                    if line.is_empty() {
                        lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
                        left -= 1;
                    }
                }
            });
            Ok(Box::new(ours))
        }
    }

    fn client(status: u16, body: &str, requests_per_connection: usize) -> Client<Mock> {
        let answer = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        Client::new(Mock { answer, requests_per_connection, dials: AtomicUsize::new(0) }, None, 4)
    }

    async fn get(client: &Client<Mock>) -> Result<u32, String> {
        let answer = client.call(Method::GET, "/", Vec::new(), Duration::from_secs(60)).await;
        // Lets the connection's task see the end of the answer, or of the socket.
        tokio::time::sleep(Duration::from_millis(5)).await;
        answer.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_connection_is_used_again_until_the_broker_closes_it() {
        let client = client(200, "7", 2);
        for dials in [1, 1, 2] {
            assert_eq!((get(&client).await, client.dialer.dials.load(Relaxed)), (Ok(7), dials));
        }
    }

    #[tokio::test]
    async fn concurrent_requests_each_get_a_connection_and_keep_it() {
        let client = client(200, "7", usize::MAX);
        for _ in 0..2 {
            assert_eq!(tokio::join!(get(&client), get(&client)), (Ok(7), Ok(7)));
            assert_eq!(client.dialer.dials.load(Relaxed), 2);
        }
    }

    #[tokio::test]
    async fn a_refusal_has_the_brokers_explanation_if_it_gave_one() {
        assert_eq!(get(&client(409, r#"{"error": "taken"}"#, 1)).await, Err("409 Conflict: taken".into()));
        assert_eq!(get(&client(502, "<html>", 1)).await, Err("502 Bad Gateway".into()));
    }

    #[tokio::test]
    async fn an_answer_over_the_limit_is_an_error() {
        assert_eq!(get(&client(200, "12345", 1)).await, Err("length limit exceeded".into()));
    }
}
