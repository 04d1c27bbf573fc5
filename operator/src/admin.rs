//! A client of one broker pod's admin API.

use std::net::SocketAddr;

use anyhow::{Context, anyhow, bail};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Method, Request};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use moorline_model::admin::{Applied, Changes, Failure, Listing, RESOURCES_PATH};
use serde::de::DeserializeOwned;

use crate::bounds::{ADMIN_CONNECT_TIMEOUT, ADMIN_REQUEST_TIMEOUT, MAX_ADMIN_ANSWER_BYTES};
use crate::status::{NotReady, Reason};

pub struct Admin {
    client: Client<HttpConnector, Full<Bytes>>,
    address: SocketAddr,
    token: String,
}

impl Admin {
    pub fn new(address: SocketAddr, token: String) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(ADMIN_CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        Self { client: Client::builder(TokioExecutor::new()).build(connector), address, token }
    }

    pub async fn list(&self) -> Result<Listing, NotReady> {
        self.call(Method::GET, Vec::new()).await
    }

    pub async fn change(&self, changes: &Changes) -> Result<Applied, NotReady> {
        self.call(Method::POST, serde_json::to_vec(changes).expect("changes are plain data")).await
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, body: Vec<u8>) -> Result<T, NotReady> {
        let answer = tokio::time::timeout(ADMIN_REQUEST_TIMEOUT, self.exchange(method, body)).await;
        let answer = answer.unwrap_or_else(|_| Err(anyhow!("no answer in {ADMIN_REQUEST_TIMEOUT:?}")));
        answer.map_err(|error| Reason::BrokerUnavailable.because(format!("the admin API failed: {error:#}")))
    }

    async fn exchange<T: DeserializeOwned>(&self, method: Method, body: Vec<u8>) -> anyhow::Result<T> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{RESOURCES_PATH}", self.address))
            .header(AUTHORIZATION, format!("Bearer {}", self.token))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body))?;
        let (head, body) = self.client.request(request).await?.into_parts();
        let body =
            Limited::new(body, MAX_ADMIN_ANSWER_BYTES).collect().await.map_err(|error| anyhow!(error))?.to_bytes();
        if !head.status.is_success() {
            let cause = serde_json::from_slice(&body).map(|Failure { error }| format!(": {error}")).unwrap_or_default();
            bail!("{}{cause}", head.status);
        }
        serde_json::from_slice(&body).context("its answer is not one that this operator knows")
    }
}
