//! Gives a client to the front end of the protocol that its first bytes name.

use std::sync::Arc;

use moorline_amqp091::PROTOCOL_HEADERS;
use moorline_core::Broker;
use moorline_net::{Arrival, Socket};
use tokio::io::AsyncReadExt;

/// Serves one client until it has gone. The AMQP 1.0 front end answers every header that is unknown.
pub async fn serve_client(broker: Arc<Broker>, mut socket: Box<dyn Socket>, arrival: Arrival) {
    // Each part is boxed, so that a connection's task has no room for those that it is not in.
    let Some((header, length)) = Box::pin(arrival.in_time(read_header(&mut socket))).await.flatten() else { return };
    match PROTOCOL_HEADERS.contains(&header) {
        true => Box::pin(moorline_amqp091_server::serve(broker, socket, arrival)).await,
        false => Box::pin(moorline_amqp_server::serve(broker, socket, &header[..length], arrival)).await,
    }
}

/// No more is awaited once the bytes differ, so a stranger's short request is answered at once.
async fn read_header(socket: &mut Box<dyn Socket>) -> Option<([u8; 8], usize)> {
    let (mut header, mut length) = ([0; 8], 0);
    while length < header.len() && PROTOCOL_HEADERS.iter().any(|known| known.starts_with(&header[..length])) {
        length += socket.read(&mut header[length..]).await.ok().filter(|&count| count > 0)?;
    }
    Some((header, length))
}
