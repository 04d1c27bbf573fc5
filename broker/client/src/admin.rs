//! A client of the admin API.

use std::fmt::Display;
use std::io;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
pub use hyper::{Method, Response};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use moorline_model::admin::Failure;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::Exit;
use crate::limits::{MAX_ANSWER_BYTES, MAX_REFUSAL_BYTES, REQUEST_TIMEOUT, REUSE_WINDOW};
use crate::target::Endpoint;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub struct Admin {
    endpoint: Endpoint,
    token: Option<String>,
    namespace: Option<String>,
    last: Mutex<Option<(SendRequest<Body>, Instant)>>,
}

pub fn whole_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed_body(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

/// The next piece of a streamed answer. An answer that is cut short is an error, and not an end.
pub async fn next_chunk(answer: &mut Response<Incoming>) -> anyhow::Result<Option<Bytes>> {
    while let Some(frame) = answer.body_mut().frame().await {
        let frame = frame.context("the broker's answer broke off").map_err(|error| Exit::Unavailable.because(error))?;
        if let Ok(data) = frame.into_data() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

/// Text as one step of a path, or as a value in a query.
pub fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

/// `path`, with those parameters that have a value.
pub fn with_query(path: &str, parameters: &[(&str, Option<&str>)]) -> String {
    let pair = |(name, value): &(&str, Option<&str>)| value.map(|value| format!("{name}={}", encode(value)));
    let pairs: Vec<_> = parameters.iter().filter_map(pair).collect();
    if pairs.is_empty() { path.to_owned() } else { format!("{path}?{}", pairs.join("&")) }
}

impl Admin {
    pub(crate) fn new(endpoint: Endpoint, token: Option<String>, namespace: Option<String>) -> Self {
        Self { endpoint, token, namespace, last: Mutex::default() }
    }

    /// The namespace that the user means, or `None` for all.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace().is_none_or(|meant| meant == namespace)
    }

    /// Which broker this is, in words.
    pub fn place(&self) -> &str {
        &self.endpoint.place
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(Method::GET, path, Vec::new()).await
    }

    /// An empty answer reads as `()`.
    pub async fn delete<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(Method::DELETE, path, Vec::new()).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        self.call(Method::POST, path, serde_json::to_vec(body)?).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        self.call(Method::PUT, path, serde_json::to_vec(body)?).await
    }

    /// Returns once the head of a successful answer has come, however long that takes.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Body,
    ) -> anyhow::Result<Response<Incoming>> {
        let mut request = Request::builder().method(method).uri(path);
        request = request.header(HOST, self.endpoint.authority()).header(CONTENT_TYPE, content_type);
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(body).map_err(|error| Exit::Usage.because(format!("bad token or name: {error}")))?;
        let mut sender = self.sender().await?;
        let answer = sender.send_request(request).await.map_err(|error| match error.is_parse() {
            true => self.unavailable("that port does not speak HTTP. The admin API's is 8672, or 8671 with https://"),
            false => self.unavailable(anyhow!(error)),
        })?;
        *self.last.lock().expect("nothing panics under this lock") = Some((sender, Instant::now()));
        if answer.status().is_success() { Ok(answer) } else { Err(self.refusal(answer).await) }
    }

    /// Reads a whole answer as JSON.
    pub async fn read<T: DeserializeOwned>(&self, answer: Response<Incoming>) -> anyhow::Result<T> {
        let body = Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|error| self.unavailable(error))?.to_bytes();
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body[..] })
            .with_context(|| format!("{} gave an answer that this version of moorline does not know", self.place()))
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> anyhow::Result<T> {
        let exchange =
            async { self.read(self.request(method, path, "application/json", whole_body(body)).await?).await };
        let late = |_| self.unavailable(format!("it has said nothing for {REQUEST_TIMEOUT:?}"));
        timeout(REQUEST_TIMEOUT, exchange).await.map_err(late)?
    }

    async fn sender(&self) -> anyhow::Result<SendRequest<Body>> {
        let last = self.last.lock().expect("nothing panics under this lock").take();
        if let Some((sender, _)) = last.filter(|(sender, used)| sender.is_ready() && used.elapsed() < REUSE_WINDOW) {
            return Ok(sender);
        }
        let socket = TokioIo::new(self.endpoint.dial().await?);
        let (sender, connection) = handshake(socket).await.map_err(|error| self.unavailable(anyhow!(error)))?;
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn refusal(&self, answer: Response<Incoming>) -> anyhow::Error {
        let status = answer.status();
        let body = Limited::new(answer.into_body(), MAX_REFUSAL_BYTES).collect().await;
        let failure = body.ok().and_then(|body| serde_json::from_slice::<Failure>(&body.to_bytes()).ok());
        let cause = failure.map_or_else(|| format!("{} answered {status}", self.place()), |failure| failure.error);
        match status {
            StatusCode::UNAUTHORIZED => {
                let fault =
                    if self.token.is_some() { "does not take this admin token" } else { "needs its admin token" };
                Exit::Denied.because(format!(
                    "{} {fault}; name its file with --token-file. Unless the broker was given one, that is \
                     admin-token in its data folder",
                    self.place()
                ))
            }
            StatusCode::FORBIDDEN => Exit::Denied.because(cause),
            StatusCode::BAD_REQUEST => Exit::Usage.because(cause),
            StatusCode::NOT_FOUND => Exit::NotFound.because(cause),
            StatusCode::INSUFFICIENT_STORAGE => Exit::Refused.because(cause),
            StatusCode::INTERNAL_SERVER_ERROR => Exit::Failed.because(cause),
            StatusCode::TOO_MANY_REQUESTS => Exit::Unavailable.because(cause),
            _ if status.is_server_error() => Exit::Unavailable.because(cause),
            _ => Exit::Refused.because(cause),
        }
    }

    fn unavailable(&self, cause: impl Display) -> anyhow::Error {
        Exit::Unavailable.because(format!("no answer from {}: {cause:#}", self.place()))
    }
}
