//! The admin API as the commands use it: with the namespace that the user means, and failures as exit codes.

use std::fmt::Display;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http_body_util::BodyExt;
use moorline_admin_client::names::{ADMIN_PORT, HTTPS_PORT};
use moorline_admin_client::{Answer, Authorization, Body, Client, Error, Method, StatusCode};
use moorline_model::is_token;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Exit;
use crate::limits::{MAX_ANSWER_BYTES, REQUEST_TIMEOUT};
use crate::target::Endpoint;

pub struct Admin {
    client: Client<Endpoint>,
    namespace: Option<String>,
}

/// The next piece of a streamed answer. An answer that is cut short is an error, and not an end.
pub async fn next_chunk(answer: &mut Answer) -> anyhow::Result<Option<Bytes>> {
    while let Some(frame) = answer.body_mut().frame().await {
        let frame = frame.context("the broker's answer broke off").map_err(|error| Exit::Unavailable.because(error))?;
        if let Ok(data) = frame.into_data() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

impl Admin {
    pub(crate) fn new(endpoint: Endpoint, authorization: Option<Authorization>, namespace: Option<String>) -> Self {
        Self { client: Client::new(endpoint, authorization, MAX_ANSWER_BYTES), namespace }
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
        &self.client.dialer().place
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
    pub async fn request(&self, method: Method, path: &str, content_type: &str, body: Body) -> anyhow::Result<Answer> {
        self.client.request(method, path, content_type, body).await.map_err(|error| self.explain(error))
    }

    /// Reads a whole answer as JSON.
    pub async fn read<T: DeserializeOwned>(&self, answer: Answer) -> anyhow::Result<T> {
        self.client.read(answer).await.map_err(|error| self.explain(error))
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> anyhow::Result<T> {
        self.client.call(method, path, body, REQUEST_TIMEOUT).await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::BadRequest(_) => Exit::Usage.because(error),
            Error::Dial(error) => error,
            Error::NotHttp => {
                self.unavailable(format!("{error}. The admin API's is {ADMIN_PORT}, or {HTTPS_PORT} with https://"))
            }
            Error::Transport(error) => self.unavailable(error),
            Error::Timeout(waited) => self.unavailable(format!("it has said nothing for {waited:?}")),
            Error::Refused { status, cause } => self.refusal(status, cause),
            Error::UnknownAnswer(error) => anyhow!(error)
                .context(format!("{} gave an answer that this version of moorline does not know", self.place())),
        }
    }

    fn refusal(&self, status: StatusCode, cause: Option<String>) -> anyhow::Error {
        let cause = cause.unwrap_or_else(|| format!("{} answered {status}", self.place()));
        match status {
            StatusCode::UNAUTHORIZED => Exit::Denied.because(match self.client.authorization() {
                Some(Authorization::Basic { user, .. }) => format!("{} does not let {user:?} in: {cause}", self.place()),
                Some(Authorization::Bearer(token)) if is_token(token) => {
                    format!("{} does not take this token: {cause}", self.place())
                }
                token => format!(
                    "{} {}; name its file with --token-file, or log in as a ClientProfile with --user. Unless the broker \
                     was given a token, it is admin-token in its data folder",
                    self.place(),
                    if token.is_some() { "does not take this admin token" } else { "needs its admin token" }
                ),
            }),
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
