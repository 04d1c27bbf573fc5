//! The HTTP listeners: probes, metrics, the admin API and AMQP over WebSocket.

mod admin;
mod guard;
mod metrics;
mod websocket;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use moorline_model::admin::{Failure, MAX_REQUEST_BYTES};
use tokio::net::TcpListener;
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::guard::AdminAccess;
use crate::broker::Broker;
use crate::limits::HTTP_HEAD_TIMEOUT;
use crate::listen;

/// The listener starts before the broker, so that probes are answered during a long recovery.
#[derive(Default)]
pub(crate) struct Readiness {
    broker: OnceLock<Arc<Broker>>,
    stopping: AtomicBool,
}

impl Readiness {
    pub fn serve(&self, broker: Arc<Broker>) {
        self.broker.get_or_init(|| broker);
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
        let stopping = readiness.stopping.load(Ordering::Relaxed);
        let why = if stopping { "the broker is stopping" } else { "the broker is starting" };
        let broker = readiness.broker.get().filter(|_| !stopping).cloned();
        broker.map(Self).ok_or_else(|| Problem(StatusCode::SERVICE_UNAVAILABLE, why.to_owned()))
    }
}

struct Problem(StatusCode, String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(Failure { error: self.1 })).into_response()
    }
}

/// Where a request came from. A WebSocket keeps this, and so its place among the listener's sockets.
#[derive(Clone)]
struct Peer {
    address: SocketAddr,
    _permit: Arc<OwnedSemaphorePermit>,
}

pub(crate) async fn serve_admin(
    listener: TcpListener,
    readiness: Arc<Readiness>,
    access: AdminAccess,
    websocket: bool,
) {
    let api = admin::routes()
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .route_layer(middleware::from_fn_with_state(access, guard::admit));
    let mut routes = api
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(|_: Ready| async { "ready\n" }))
        .route("/metrics", get(metrics::scrape))
        .fallback(|| async { Problem(StatusCode::NOT_FOUND, "there is nothing at this path".to_owned()) });
    if websocket {
        routes = routes.layer(middleware::from_fn_with_state(readiness.clone(), websocket::intercept));
    }
    serve(listener, routes.with_state(readiness)).await;
}

pub(crate) async fn serve_websocket(listener: TcpListener, readiness: Arc<Readiness>) {
    let refuse = || async { Problem(StatusCode::UPGRADE_REQUIRED, "this port serves AMQP over WebSocket".to_owned()) };
    serve(
        listener,
        Router::new().fallback(refuse).layer(middleware::from_fn_with_state(readiness, websocket::intercept)),
    )
    .await;
}

async fn serve(listener: TcpListener, routes: Router) {
    listen::accept(listener, move |socket, address, permit| {
        let (routes, peer) = (TowerToHyperService::new(routes.clone()), Peer { address, _permit: Arc::new(permit) });
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer.clone());
            routes.call(request)
        });
        async move {
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HTTP_HEAD_TIMEOUT);
            if let Err(error) = http.serve_connection(TokioIo::new(socket), service).with_upgrades().await {
                tracing::debug!(peer = %address, %error, "an HTTP connection failed");
            }
        }
    })
    .await;
}
