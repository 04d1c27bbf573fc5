//! The server side of AMQP 0-9-1, as RabbitMQ speaks it. It does no I/O and is told the time.

mod fault;
pub mod limits;
mod method;
mod reply;
mod table;
mod wire;

pub use fault::{Code, Fault, MethodId};
pub use method::{Acknowledgement, Binding, Consume, DeclareExchange, DeclareQueue, Method, Topology, Verdict};
pub use reply::Reply;
pub use table::{Entries, Field, Items, Table};
