//! The habits of particular clients.

pub(crate) mod qpid_jms;
pub(crate) mod rabbitmq;
