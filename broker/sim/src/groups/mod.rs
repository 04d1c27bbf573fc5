//! Clients that speak to the groups directly, and the promises that the groups make to them.

pub(crate) mod auditor;
pub(crate) mod checkers;
pub(crate) mod consumer;
pub(crate) mod history;
pub(crate) mod producer;
pub(crate) mod queues;
pub(crate) mod redriver;
