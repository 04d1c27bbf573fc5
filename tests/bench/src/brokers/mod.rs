//! Starts the brokers on loopback, each with a fresh data folder, and stops them when dropped.

mod moorline;
mod process;
mod rabbitmq;

use anyhow::Result;

pub use self::moorline::Moorline;
pub use self::process::Process;
pub use self::rabbitmq::RabbitMq;
use crate::amqp::Endpoint;

/// The durable queues that scenarios use. Each is used once.
pub const WARM_UP_QUEUE: &str = "warm-up";
pub const FLOWING_QUEUE: &str = "flowing";
pub const BACKLOG_QUEUE: &str = "backlog";
pub const SUBSCRIBERS: usize = 10;

pub trait Broker {
    fn endpoint(&self) -> &Endpoint;
    fn process(&self) -> &Process;
    /// The address of a queue that syncs every message before its confirm.
    fn durable_queue(&self, name: &str) -> Result<String>;
    /// An address to publish to, and one for each of the subscribers that it feeds.
    fn fan_out(&self) -> (String, Vec<String>);
}
