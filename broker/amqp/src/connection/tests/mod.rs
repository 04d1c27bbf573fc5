//! A scripted client drives the engine on a clock that jumps. fe2o3-amqp-types decodes all that the engine writes.

mod bad_input;
mod handshake;
mod links;
mod peer;
mod properties;
mod receiving;
mod sending;
mod settling;
mod timers;
mod transactions;
mod waking;
mod wire;
