//! What the cluster needs of the network between pods.

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

/// An ordered stream of bytes to another pod, which has proved that it belongs to the cluster.
pub trait Pipe: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Pipe for T {}

pub trait Network: Send + Sync + 'static {
    /// `address` is an entry of the list of peers. The caller bounds the wait.
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Pipe>>>;

    /// The next pipe that another pod has opened.
    fn accept(&self) -> BoxFuture<'_, Box<dyn Pipe>>;
}
