//! Whole brokers, AMQP clients that use them, and the promises that the brokers make to those.

pub(crate) mod checkers;
pub(crate) mod clients;
pub(crate) mod history;
pub(crate) mod keys;
pub(crate) mod mixed;
pub(crate) mod ports;
pub(crate) mod process;
pub(crate) mod resources;
pub(crate) mod streams;
