//! The connections between pods: TCP, and with a secret, mutual TLS.
//!
//! Each end first says whether it has a secret. That is only so that a mismatch can be named: an end that has one
//! never goes on without TLS.

mod secret;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use moorline_replication::{Network, Pipe};
use moorline_runtime::log_ratelimited;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;

use self::secret::Secret;
use crate::handshake_limiter::HandshakeLimiter;
use crate::limits::{PEER_HANDSHAKE_BYTES, PEER_HANDSHAKES, PEER_KEEP_ALIVE, PEER_SILENCE};
use crate::listen::{Arrival, ListenError, Metered, Port, Security};

const WITH_SECRET: [u8; 8] = *b"MOORTLS1";
const WITHOUT_SECRET: [u8; 8] = *b"MOORTCP1";

struct PeerNetwork {
    secret: Option<Secret>,
    accepted: Mutex<mpsc::Receiver<Box<dyn Pipe>>>,
    /// Dropping it closes the port.
    _listener: JoinSet<()>,
}

/// Takes the port for peers.
pub async fn peer_network(address: &str, secret: Option<&str>) -> Result<Arc<dyn Network>, ListenError> {
    Ok(Arc::new(PeerNetwork::bind(address, secret).await?.0))
}

impl PeerNetwork {
    async fn bind(address: &str, secret: Option<&str>) -> Result<(Self, SocketAddr), ListenError> {
        let port = Port::bind(address, &HandshakeLimiter::new(PEER_HANDSHAKE_BYTES, PEER_HANDSHAKES), &Security::Plain)
            .await?;
        let (local, secret) = (port.address, secret.map(Secret::new));
        check_reach(local, secret.as_ref()).map_err(|error| ListenError { address: address.to_owned(), error })?;
        let (arrivals, accepted) = mpsc::channel(PEER_HANDSHAKES);
        let (mut listener, ours) = (JoinSet::new(), secret.clone());
        listener.spawn(port.accept(|socket, arrival| receive(socket, arrival, ours, arrivals)));
        Ok((Self { secret, accepted: Mutex::new(accepted), _listener: listener }, local))
    }
}

impl Network for PeerNetwork {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Pipe>>> {
        let (address, secret) = (address.to_owned(), self.secret.clone());
        Box::pin(async move {
            dial(&address, secret).await.inspect_err(|error| {
                if error.kind() == io::ErrorKind::PermissionDenied {
                    log_ratelimited!(2, error, peer = address, "cannot link to a peer: {error}");
                }
            })
        })
    }

    fn accept(&self) -> BoxFuture<'_, Box<dyn Pipe>> {
        Box::pin(async { self.accepted.lock().await.recv().await.expect("the listener lives as long as this does") })
    }
}

/// Looks the name up afresh, since a pod's address changes.
async fn dial(address: &str, secret: Option<Secret>) -> io::Result<Box<dyn Pipe>> {
    let candidates: Vec<_> = lookup_host(address).await?.collect();
    candidates.iter().try_for_each(|&candidate| check_reach(candidate, secret.as_ref()))?;
    let mut stream = TcpStream::connect(&candidates[..]).await?;
    tune(&stream)?;
    exchange_preambles(&mut stream, secret.is_some()).await?;
    match secret {
        Some(secret) => secret.connect(stream).await,
        None => Ok(Box::new(stream)),
    }
}

async fn receive(mut socket: Metered, arrival: Arrival, secret: Option<Secret>, arrivals: mpsc::Sender<Box<dyn Pipe>>) {
    let handshake = async {
        tune(&socket.stream)?;
        exchange_preambles(&mut socket, secret.is_some()).await?;
        let pipe = match secret {
            Some(secret) => secret.accept(socket).await?,
            None => Box::new(socket),
        };
        // It keeps its permit until there is room for it, so that those who wait are bounded too.
        io::Result::Ok((arrivals.reserve().await, pipe))
    };
    match arrival.in_time(handshake).await {
        Some(Ok((Ok(room), pipe))) => {
            arrival.permit.release();
            room.send(pipe);
        }
        Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
            log_ratelimited!(2, error, peer = %arrival.peer, "refused a peer: {error}");
        }
        Some(Err(error)) => tracing::debug!(peer = %arrival.peer, %error, "a peer's handshake broke off"),
        Some(Ok(_)) | None => {}
    }
}

async fn exchange_preambles(stream: &mut impl Pipe, has_secret: bool) -> io::Result<()> {
    let (ours, mut theirs) = (if has_secret { WITH_SECRET } else { WITHOUT_SECRET }, [0; WITH_SECRET.len()]);
    stream.write_all(&ours).await?;
    stream.read_exact(&mut theirs).await?;
    match theirs {
        _ if theirs == ours => Ok(()),
        WITH_SECRET => Err(denied("it has a peer secret and this node has none; give all the same --peer-secret-file")),
        WITHOUT_SECRET => {
            Err(denied("it has no peer secret and this node has one; give all the same --peer-secret-file"))
        }
        _ => Err(denied("it does not speak Moorline's protocol for peers; check the ports in --peers")),
    }
}

fn check_reach(address: SocketAddr, secret: Option<&Secret>) -> io::Result<()> {
    if secret.is_some() || address.ip().is_loopback() {
        return Ok(());
    }
    Err(denied(&format!("the peer address {address} is not on loopback, so --peer-secret-file is needed")))
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PEER_KEEP_ALIVE).with_interval(PEER_KEEP_ALIVE))?;
    // Keep-alives are not sent while data waits to be acknowledged.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(PEER_SILENCE))?;
    Ok(())
}

fn denied(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}
