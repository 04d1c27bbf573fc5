//! A small AMQP 0-9-1 client that runs on the simulated clock. It has one channel, and shares no code with the broker.

mod client;
mod frames;

pub use client::{Client, Delivery, Event, Message};
pub use frames::Argument;
