//! AMQP over WebSocket: binary messages carry the same bytes as TCP would.

use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::header::UPGRADE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::guard::is_from_another_site;
use super::{Peer, Problem, Readiness, Ready};
use crate::connection;
use crate::limits::{FAREWELL, WEBSOCKET_MESSAGE_BYTES, WEBSOCKET_PIPE_BYTES};

const SUBPROTOCOL: &str = "amqp";

/// Takes upgrade requests, whatever their path, and passes the others on.
pub(super) async fn intercept(State(readiness): State<Arc<Readiness>>, request: Request, next: Next) -> Response {
    if request.headers().get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        upgrade(&readiness, request).await.into_response()
    } else {
        next.run(request).await
    }
}

async fn upgrade(readiness: &Arc<Readiness>, request: Request) -> Result<Response, Problem> {
    let (mut parts, _) = request.into_parts();
    let Ready(broker) = Ready::from_request_parts(&mut parts, readiness).await?;
    // Browsers let any page open a WebSocket to any address.
    if is_from_another_site(&parts.headers) && broker.directory.read().open_profile().is_some() {
        let why = "a broker with no ClientProfile takes WebSockets only from pages on localhost";
        return Err(Problem(StatusCode::FORBIDDEN, why.to_owned()));
    }
    let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &()).await;
    let upgrade = upgrade.map_err(|fault| Problem(fault.status(), fault.body_text()))?.protocols([SUBPROTOCOL]);
    let (Some(_), Some(peer)) = (upgrade.selected_protocol(), parts.extensions.remove::<Peer>()) else {
        return Err(Problem(StatusCode::BAD_REQUEST, format!("ask for the WebSocket subprotocol `{SUBPROTOCOL}`")));
    };
    let limited = upgrade.max_message_size(WEBSOCKET_MESSAGE_BYTES).max_frame_size(WEBSOCKET_MESSAGE_BYTES);
    Ok(limited.read_buffer_size(WEBSOCKET_PIPE_BYTES / 4).on_upgrade(move |socket| async move {
        let (ours, theirs) = tokio::io::duplex(WEBSOCKET_PIPE_BYTES);
        let relay = tokio::spawn(relay(socket, ours));
        connection::serve(broker, Box::new(theirs), peer.address).await;
        tokio::time::sleep(FAREWELL).await;
        // A client that does not read would keep it for ever.
        relay.abort();
        drop(peer);
    }))
}

async fn relay(socket: WebSocket, pipe: DuplexStream) {
    let ((mut to_client, mut from_client), (mut from_broker, mut to_broker)) = (socket.split(), tokio::io::split(pipe));
    let inward = async {
        loop {
            match from_client.next().await {
                Some(Ok(Message::Binary(bytes))) if to_broker.write_all(&bytes).await.is_ok() => {}
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                _ => break drop(to_broker.shutdown().await),
            }
        }
    };
    let outward = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(WEBSOCKET_PIPE_BYTES / 4);
            let read = from_broker.read_buf(&mut buffer).await.is_ok_and(|count| count > 0);
            if !read || to_client.send(Message::Binary(buffer.split().freeze())).await.is_err() {
                break drop(to_client.close().await);
            }
        }
    };
    tokio::join!(inward, outward);
}
