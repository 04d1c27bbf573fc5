//! Why a broker cannot start, or has to stop.

use std::net::SocketAddr;

use moorline_net::ListenError;
use moorline_node::ClusterError;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    #[error("{0}")]
    Config(String),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("{0} is not a loopback address, and there is no ClientProfile; add one, or pass --allow-anyone")]
    Unguarded(SocketAddr),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Storage(#[from] ClusterError),
}

impl ServerError {
    /// The pod is no longer one of its cluster's. Nothing is wrong with it, so it can stop in good order.
    pub fn is_dismissal(&self) -> bool {
        matches!(self, Self::Storage(ClusterError::Left))
    }
}
