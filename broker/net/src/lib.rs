//! The sockets: ports, TLS, the limit on sockets that have not logged in, and the connections between pods.

mod handshake_limiter;
pub mod limits;
mod listen;
mod peers;
mod tls;

pub use handshake_limiter::{HandshakeLimiter, Permit, source_of};
pub use listen::{Arrival, ListenError, Metered, Port, Security, Socket, names_loopback};
pub use peers::peer_network;
pub use tls::{Tls, TlsFiles};
