//! AMQP over WebSocket: binary messages carry the same bytes as TCP would.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use moorline_net::Arrival;
use moorline_runtime::now;
use tungstenite::handshake::derive_accept_key;

use super::guard::is_from_another_site;
use super::problem::{Problem, forbidden};
use super::readiness::Readiness;
use super::tunnel::Tunnel;

const SUBPROTOCOL: &str = "amqp";

/// Takes upgrade requests, whatever their path, and passes the others on.
pub(super) async fn intercept(State(readiness): State<Arc<Readiness>>, request: Request, next: Next) -> Response {
    if lists(request.headers(), UPGRADE, "websocket") {
        upgrade(&readiness, request).await.into_response()
    } else {
        next.run(request).await
    }
}

async fn upgrade(readiness: &Arc<Readiness>, request: Request) -> Result<Response, Problem> {
    let bad = |why: &str| Problem(StatusCode::BAD_REQUEST, why.to_owned());
    let (mut parts, _) = request.into_parts();
    let broker = readiness.broker()?;
    let arrival = parts.extensions.remove::<Arrival>().expect("every request is given one");
    if arrival.lacks_tls() {
        return Err(forbidden("this broker requires TLS: use wss://"));
    }
    // Browsers let any page open a WebSocket to any address, and lend it their certificate.
    let foreign = is_from_another_site(&parts.headers);
    if foreign && broker.node.table.read().open_profile().is_some() {
        return Err(forbidden("a broker with no ClientProfile takes WebSockets only from pages on localhost"));
    }
    let common_name = arrival.common_name.clone().filter(|_| !foreign);

    let (headers, upgraded) = (&parts.headers, parts.extensions.remove::<OnUpgrade>());
    let well_formed = parts.method == Method::GET
        && lists(headers, CONNECTION, "upgrade")
        && lists(headers, SEC_WEBSOCKET_VERSION, "13");
    let (true, Some(key), Some(upgraded)) = (well_formed, headers.get(SEC_WEBSOCKET_KEY), upgraded) else {
        return Err(bad("a WebSocket needs a GET with Connection: upgrade, Sec-WebSocket-Version: 13 and a key"));
    };
    if !lists(headers, SEC_WEBSOCKET_PROTOCOL, SUBPROTOCOL) {
        return Err(bad(&format!("ask for the WebSocket subprotocol `{SUBPROTOCOL}`")));
    }
    tokio::spawn(async move {
        if let Ok(socket) = upgraded.await {
            let arrival = Arrival { since: now(), common_name, ..arrival };
            moorline_amqp_server::serve(broker, Box::new(Tunnel::new(TokioIo::new(socket))), &[], arrival).await;
        }
    });
    let accept = derive_accept_key(key.as_bytes());
    let headers = [
        (CONNECTION, "upgrade"),
        (UPGRADE, "websocket"),
        (SEC_WEBSOCKET_ACCEPT, &accept),
        (SEC_WEBSOCKET_PROTOCOL, SUBPROTOCOL),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers, Body::empty()).into_response())
}

fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|item| item.trim().eq_ignore_ascii_case(token))
}
