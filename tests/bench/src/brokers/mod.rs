//! Starts the brokers on loopback, each with a fresh data folder, and stops them when dropped.

mod cgroup;
mod meter;
mod moorline;
mod page_cache;
mod pods;
mod process;
mod rabbitmq;
mod single_entries;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Result, ensure};

pub use self::meter::{Meter, await_rest};
pub use self::moorline::{Launcher, Moorline};
pub use self::page_cache::evict_from_page_cache;
pub use self::pods::Pods;
pub use self::process::{Process, Signal};
pub use self::rabbitmq::RabbitMq;
pub use self::single_entries::append_single_entries;
use crate::amqp::Endpoint;
use crate::amqp091::{self, QueueType};
use crate::limits::PORTS;

/// The durable queues that scenarios use.
pub const WARM_UP_QUEUE: &str = "warm-up";
pub const FLOWING_QUEUE: &str = "flowing";
pub const BACKLOG_QUEUE: &str = "backlog";
pub const SUBSCRIBERS: usize = 10;
/// The nodes of a cluster, each of which holds every queue.
pub const MEMBERS: usize = 3;

pub trait Broker {
    fn endpoint(&self) -> &Endpoint;
    /// The process that clients reach.
    fn process(&self) -> &Process;
    /// Every process whose CPU time counts.
    fn pids(&self) -> Vec<u32> {
        vec![self.process().id()]
    }
    /// A shell command to run beside each measurement.
    fn profiler(&self) -> Option<&str> {
        None
    }
    /// Declares a queue that syncs every message before its confirm, and gives its address.
    fn durable_queue(&self, name: &str) -> Result<String>;
    /// Declares a durable queue for AMQP 0-9-1 clients, and gives its name.
    fn amqp091_queue(&self, name: &str, queue_type: QueueType) -> Result<String> {
        amqp091::declare(self.endpoint(), name, queue_type).map(|()| name.into())
    }
    /// Declares a stream that keeps everything, and gives its address.
    fn stream(&self, name: &str) -> Result<String>;
    /// Where the process that clients reach stores its messages.
    fn data_folder(&self) -> PathBuf;
    /// An address to publish to, and one for each of the subscribers that it feeds.
    fn fan_out(&self) -> (String, Vec<String>);
}

/// Each port is given out once.
fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    static NEXT: AtomicU16 = AtomicU16::new(PORTS.start);
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed)).take_while(|port| PORTS.contains(port));
    let addresses = ports.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let free: Vec<_> = addresses.filter(|address| TcpListener::bind(address).is_ok()).take(count).collect();
    ensure!(free.len() == count, "too few of the ports {PORTS:?} are free");
    Ok(free)
}
