//! The operator's own `/healthz` and `/readyz`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::cache::Cache;
use crate::names::Name;
use crate::status;

/// Readiness waits for the first listings and for `awaited` to be Ready. Once reached, it stays.
pub async fn serve(listener: TcpListener, cache: Arc<Cache>, awaited: Option<Name>) {
    let reached = Arc::new(AtomicBool::new(false));
    let readiness = move || {
        let broker_is_ready = |name| cache.broker(name).is_some_and(|broker| status::is_ready(&broker));
        let ready = cache.is_complete() && awaited.as_ref().is_none_or(broker_is_ready);
        let ready = reached.fetch_or(ready, Ordering::Relaxed) || ready;
        std::future::ready(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let routes = Router::new().route("/healthz", get(StatusCode::OK)).route("/readyz", get(readiness));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "cannot serve the probes");
    }
}
