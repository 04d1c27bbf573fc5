//! What exists, and where a message goes. Nothing here does I/O or reads a clock.

pub mod limits;
mod topology;

pub use topology::{
    Creation, DataGroup, Declaration, Ending, Exchange, ExchangeBinding, ExchangeKind, Holder, Lifetime, Managed,
    Placement, PlacementCommand, QueueKey, QueueName, QueueRecord, Replica, SaltSeed, Source, TopicRecord, Topology,
    TopologyCommand, Update, queue_key,
};
