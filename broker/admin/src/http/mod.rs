//! The HTTP listeners: probes, metrics, the admin API and AMQP over WebSocket.

mod admin;
mod backup;
mod console;
mod guard;
mod metrics;
mod token;
mod tunnel;
mod websocket;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use moorline_core::Broker;
use moorline_model::admin::{AlarmReason, Failure, MAX_REQUEST_BYTES};
use moorline_net::Port;
use moorline_net::limits::{HANDSHAKE_BYTES, TLS_HANDSHAKE_BYTES};

use self::guard::Guard;
use self::metrics::Labelling;
pub use self::token::Tokens;
use crate::limits::{HTTP_BUFFER_BYTES, HTTP_HEAD_TIMEOUT};

/// The listener starts before the broker, so that probes are answered during a long recovery.
pub struct Readiness {
    labelling: Arc<tokio::sync::Mutex<Labelling>>,
    broker: OnceLock<Arc<Broker>>,
    stopping: AtomicBool,
}

impl Readiness {
    /// `max_labelled_queues` is how many queues have series of their own in this pod's metrics.
    pub fn new(max_labelled_queues: u32) -> Self {
        let labelling = Arc::new(Labelling::new(max_labelled_queues).into());
        Self { labelling, broker: OnceLock::new(), stopping: AtomicBool::new(false) }
    }

    pub fn serve(&self, broker: Arc<Broker>) {
        self.broker.get_or_init(|| broker);
    }

    fn broker(&self) -> Result<Arc<Broker>, Problem> {
        let stopping = self.stopping.load(Ordering::Relaxed);
        let why = if stopping {
            "the broker is stopping"
        } else {
            "the broker is starting: it reads its data, or waits for its peers"
        };
        let broker = self.broker.get().filter(|_| !stopping).cloned();
        broker.ok_or_else(|| Problem(StatusCode::SERVICE_UNAVAILABLE, why.to_owned()))
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

/// The broker, for a handler that needs it ready.
struct Ready(Arc<Broker>);

impl FromRequestParts<Arc<Readiness>> for Ready {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, readiness: &Arc<Readiness>) -> Result<Self, Problem> {
        readiness.broker().map(Self)
    }
}

/// The same, for one that answers from this pod's table.
struct Current(Arc<Broker>);

impl FromRequestParts<Arc<Readiness>> for Current {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, readiness: &Arc<Readiness>) -> Result<Self, Problem> {
        let broker = readiness.broker()?;
        broker.node.check_ready().map(|()| Self(broker)).map_err(|why| Problem(StatusCode::SERVICE_UNAVAILABLE, why))
    }
}

struct Problem(StatusCode, String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(Failure { error: self.1 })).into_response()
    }
}

pub async fn serve_admin(port: Port, readiness: Arc<Readiness>, tokens: Arc<Tokens>, websocket: bool) {
    let guard = Guard { tokens, on_loopback: port.address.ip().is_loopback(), readiness: readiness.clone() };
    let api = admin::routes()
        .merge(backup::routes())
        .merge(console::routes())
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .route_layer(middleware::from_fn_with_state(guard.clone(), guard::admit));
    let mut routes = api
        .merge(console::pages())
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::scrape).layer(Extension(guard)))
        .fallback(|| async { Problem(StatusCode::NOT_FOUND, "there is nothing at this path".to_owned()) });
    if websocket {
        routes = routes.layer(middleware::from_fn_with_state(readiness.clone(), websocket::intercept));
    }
    serve(port, routes.with_state(readiness)).await;
}

/// A pod whose replica is behind still serves clients, through the leaders. Anyone may ask, so this names no queue.
async fn ready(Current(broker): Current) -> &'static str {
    match broker.node.cluster.own_alarms().iter().any(|alarm| alarm.reason == AlarmReason::CannotCatchUp) {
        true => "ready, but a replica on this pod cannot catch up: see `moorline list members`\n",
        false => "ready\n",
    }
}

pub async fn serve_websocket(port: Port, readiness: Arc<Readiness>) {
    let refuse = || async { Problem(StatusCode::UPGRADE_REQUIRED, "this port serves AMQP over WebSocket".to_owned()) };
    serve(port, Router::new().fallback(refuse).layer(middleware::from_fn_with_state(readiness, websocket::intercept)))
        .await;
}

async fn serve(port: Port, routes: Router) {
    port.serve(|socket, arrival| async move {
        let (routes, peer, permit) = (TowerToHyperService::new(routes), arrival.peer, arrival.permit.clone());
        let weight_bytes =
            HANDSHAKE_BYTES + HTTP_BUFFER_BYTES + if arrival.has_tls() { TLS_HANDSHAKE_BYTES } else { 0 };
        permit.set_bytes(|_| weight_bytes);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            // Earlier requests have left nothing behind.
            arrival.permit.set_bytes(|_| weight_bytes);
            request.extensions_mut().insert(arrival.clone());
            routes.call(request)
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HTTP_HEAD_TIMEOUT).max_buf_size(HTTP_BUFFER_BYTES);
        if let Some(Err(error)) =
            permit.unless_evicted(http.serve_connection(TokioIo::new(socket), service).with_upgrades()).await
        {
            tracing::debug!(%peer, %error, "an HTTP connection failed");
        }
    })
    .await;
}
