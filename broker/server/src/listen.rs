//! Accepts sockets, no more at a time than the limit.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::limits::{ACCEPT_RETRY, MAX_SOCKETS};

/// Runs `serve` in a task for each socket, which counts against the limit for as long as its permit lives.
pub(crate) async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream, SocketAddr, OwnedSemaphorePermit) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let room = Arc::new(Semaphore::new(MAX_SOCKETS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((socket, peer)) => {
                // We batch by ourselves. A socket that refuses this is already dead, and its first read says so.
                let _ = socket.set_nodelay(true);
                tokio::spawn(serve(socket, peer, permit));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
