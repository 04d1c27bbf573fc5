//! The HTTP listeners: probes, metrics, the admin API and AMQP over WebSocket.

mod api;
mod guard;
mod labelling;
mod metrics;
mod pages;
mod problem;
mod readiness;
mod router;
mod stream_labels;
mod team_limits;
mod token;
mod tunnel;
mod websocket;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Router, middleware};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;

use moorline_model::admin::AlarmReason;
use moorline_net::Port;
use moorline_net::limits::{HANDSHAKE_BYTES, TLS_HANDSHAKE_BYTES};

use self::guard::Guard;
use self::problem::Problem;
pub use self::readiness::Readiness;
use self::team_limits::Meter;
pub use self::token::Tokens;
use crate::limits::{HTTP_BUFFER_BYTES, HTTP_HEAD_TIMEOUT};

pub async fn serve_admin(port: Port, readiness: Arc<Readiness>, tokens: Arc<Tokens>, websocket: bool) {
    let guard = Guard { tokens, on_loopback: port.address.ip().is_loopback(), readiness: readiness.clone() };
    let mut routes = router::admin_api(&guard)
        .merge(pages::routes())
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready).with_state(readiness.clone()))
        .route("/metrics", get(metrics::scrape).with_state(guard))
        .fallback(|| async { Problem(StatusCode::NOT_FOUND, "there is nothing at this path".to_owned()) });
    if websocket {
        routes = routes.layer(middleware::from_fn_with_state(readiness, websocket::intercept));
    }
    serve(port, routes).await;
}

/// A pod whose replica is behind still serves clients, through the leaders. Anyone may ask, so this names no queue.
async fn ready(State(readiness): State<Arc<Readiness>>) -> Result<&'static str, Problem> {
    let broker = readiness.broker()?;
    broker.node.check_ready().map_err(|why| Problem(StatusCode::SERVICE_UNAVAILABLE, why))?;
    Ok(match broker.node.cluster.own_alarms().iter().any(|alarm| alarm.reason == AlarmReason::CannotCatchUp) {
        true => "ready, but a replica on this pod cannot catch up: see `moorline list members`\n",
        false => "ready\n",
    })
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
        let meter = Meter::default();
        let of_requests = meter.clone();
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            // Earlier requests have left nothing behind.
            arrival.permit.set_bytes(|_| weight_bytes);
            request.extensions_mut().insert(arrival.clone());
            request.extensions_mut().insert(of_requests.clone());
            routes.call(request)
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HTTP_HEAD_TIMEOUT).max_buf_size(HTTP_BUFFER_BYTES);
        let connection = http.serve_connection(TokioIo::new(socket), service).with_upgrades();
        if let Some(Some(Err(error))) = permit.unless_evicted(meter.unless_closed(connection)).await {
            tracing::debug!(%peer, %error, "an HTTP connection failed");
        }
    })
    .await;
}
