//! Just enough of an AMQP 0-9-1 client: one channel a connection.

mod connection;
mod frame;

use anyhow::Result;

pub use self::connection::Connection;
pub use self::frame::{Arguments, Frame, Kind, begin_frame, end_frame};
use crate::amqp::Endpoint;

/// Each method's class and number.
pub mod method {
    pub type Id = [u16; 2];

    pub const CONNECTION_START: Id = [10, 10];
    pub const CONNECTION_START_OK: Id = [10, 11];
    pub const CONNECTION_TUNE: Id = [10, 30];
    pub const CONNECTION_TUNE_OK: Id = [10, 31];
    pub const CONNECTION_OPEN: Id = [10, 40];
    pub const CONNECTION_CLOSE: Id = [10, 50];
    pub const CHANNEL_OPEN: Id = [20, 10];
    pub const CHANNEL_CLOSE: Id = [20, 40];
    pub const QUEUE_DECLARE: Id = [50, 10];
    pub const BASIC_QOS: Id = [60, 10];
    pub const BASIC_CONSUME: Id = [60, 20];
    pub const BASIC_PUBLISH: Id = [60, 40];
    pub const BASIC_DELIVER: Id = [60, 60];
    pub const BASIC_ACK: Id = [60, 80];
    pub const BASIC_NACK: Id = [60, 120];
    pub const CONFIRM_SELECT: Id = [85, 10];
}

#[derive(Clone, Copy)]
pub enum QueueType {
    Quorum,
    Classic,
}

/// Declares a durable queue.
pub fn declare(endpoint: &Endpoint, name: &str, queue_type: QueueType) -> Result<()> {
    const DURABLE: u8 = 0b10;
    let queue_type = match queue_type {
        QueueType::Quorum => "quorum",
        QueueType::Classic => "classic",
    };
    let mut connection = Connection::open(endpoint)?;
    let arguments = Arguments::default().short(0).short_string(name).octet(DURABLE);
    connection.call(method::QUEUE_DECLARE, arguments.table(&[("x-queue-type", queue_type)]))?;
    connection.close()
}
