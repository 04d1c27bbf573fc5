//! Gives a client to the front end of the protocol that its first bytes name.

use std::sync::Arc;

use moorline_amqp091::PROTOCOL_HEADERS;
use moorline_core::Broker;
use moorline_net::{Arrival, Socket};
use tokio::io::AsyncReadExt;

/// Serves one client until it has gone. The AMQP 1.0 front end answers every header that is unknown.
pub async fn serve_client(broker: Arc<Broker>, mut socket: Box<dyn Socket>, arrival: Arrival) {
    let (mut header, mut length) = ([0; 8], 0);
    // No more is awaited once the bytes differ, so a stranger's short request is answered at once.
    while length < header.len() && PROTOCOL_HEADERS.iter().any(|known| known.starts_with(&header[..length])) {
        match arrival.in_time(socket.read(&mut header[length..])).await {
            Some(Ok(count @ 1..)) => length += count,
            _ => return,
        }
    }
    match PROTOCOL_HEADERS.contains(&header) {
        true => moorline_amqp091_server::serve(broker, socket, arrival).await,
        false => moorline_amqp_server::serve(broker, socket, &header[..length], arrival).await,
    }
}
