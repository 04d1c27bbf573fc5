//! A client of one broker pod's admin API.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::anyhow;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Method, Request, StatusCode};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use moorline_model::admin::{Applied, Changes, Failure, Listing, RESOURCES_PATH};
use moorline_model::membership::{CLUSTER_PATH, ClusterView, Resize};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::bounds::{
    ADMIN_CONNECT_TIMEOUT, ADMIN_IDLE_TIMEOUT, ADMIN_LIST_TIMEOUT, ADMIN_REQUEST_TIMEOUT, MAX_ADMIN_ANSWER_BYTES,
};
use crate::metrics::{Source, count_error};
use crate::names::HTTPS_PORT;
use crate::pinning;
use crate::status::{NotReady, Reason};

/// The way to any pod of one Broker. It keeps its connections.
#[derive(Clone)]
pub struct Access {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    token: String,
    fingerprints: Vec<String>,
}

#[derive(Clone)]
pub struct Admin {
    access: Access,
    address: SocketAddr,
}

impl Access {
    /// `last` itself, if it has these credentials.
    pub fn renew(last: Option<Self>, token: &str, fingerprints: Vec<String>) -> Self {
        if let Some(last) = last.filter(|last| last.token == token && last.fingerprints == fingerprints) {
            return last;
        }
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(ADMIN_CONNECT_TIMEOUT));
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let tls = HttpsConnectorBuilder::new().with_tls_config(pinning::client_config(fingerprints.clone()));
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(ADMIN_IDLE_TIMEOUT);
        Self {
            client: client.build(tls.https_only().enable_http1().wrap_connector(tcp)),
            token: token.into(),
            fingerprints,
        }
    }

    pub fn pod(&self, ip: IpAddr) -> Admin {
        Admin { access: self.clone(), address: SocketAddr::new(ip, HTTPS_PORT) }
    }
}

impl Admin {
    pub async fn list(&self) -> Result<Listing, NotReady> {
        self.get(RESOURCES_PATH, ADMIN_LIST_TIMEOUT).await
    }

    pub async fn change(&self, changes: &Changes) -> Result<Applied, NotReady> {
        self.call(Method::POST, RESOURCES_PATH, Some(json!(changes)), ADMIN_REQUEST_TIMEOUT).await
    }

    pub async fn resize(&self, size: u32) -> Result<ClusterView, NotReady> {
        match self.send(Method::PUT, CLUSTER_PATH, Some(json!(Resize { size })), ADMIN_REQUEST_TIMEOUT).await? {
            (StatusCode::CONFLICT, body) => {
                Err(Reason::ScaleRefused.because(format!("the broker refuses replicas: {size}{}", cause(&body))))
            }
            answer => read(answer),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, patience: Duration) -> Result<T, NotReady> {
        self.call(Method::GET, path, None, patience).await
    }

    /// An empty answer reads as `()`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        patience: Duration,
    ) -> Result<T, NotReady> {
        read(self.send(method, path, body, patience).await?)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        patience: Duration,
    ) -> Result<(StatusCode, Bytes), NotReady> {
        let exchange = async {
            let request = Request::builder()
                .method(method)
                .uri(format!("https://{}{path}", self.address))
                .header(AUTHORIZATION, format!("Bearer {}", self.access.token))
                .header(CONTENT_TYPE, "application/json")
                .body(Full::from(body.map(|body| body.to_string()).unwrap_or_default()))?;
            let (head, body) = self.access.client.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_ADMIN_ANSWER_BYTES).collect().await.map_err(|error| anyhow!(error))?;
            Ok((head.status, body.to_bytes()))
        };
        let answer = tokio::time::timeout(patience, exchange).await;
        answer
            .unwrap_or_else(|_| Err(anyhow!("no answer in {patience:?}")))
            .map_err(|error| failed(format!("{error:#}")))
    }
}

fn read<T: DeserializeOwned>((status, body): (StatusCode, Bytes)) -> Result<T, NotReady> {
    if !status.is_success() {
        return Err(failed(format!("{status}{}", cause(&body))));
    }
    serde_json::from_slice(if body.is_empty() { b"null" } else { &body[..] })
        .map_err(|error| failed(format!("its answer is not one that this operator knows: {error}")))
}

fn cause(body: &[u8]) -> String {
    serde_json::from_slice(body).map(|Failure { error }| format!(": {error}")).unwrap_or_default()
}

fn failed(cause: String) -> NotReady {
    count_error(Source::Broker);
    Reason::BrokerUnavailable.because(format!("the admin API failed: {cause}"))
}
