//! A small AMQP 1.0 client that runs on the simulated clock. It has one session, and sends text.

mod client;
mod frames;

pub use client::{Client, Delivery, Failure, Link, Login};
pub use frames::{KEY_PROPERTY, Message, Terminus};
