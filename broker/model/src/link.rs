//! How a front end names the parts of a connection. Pods send these to each other by field name.

use std::num::NonZero;

use serde::{Deserialize, Serialize};

/// Names a link: one producer or consumer of a connection. A connection never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkId {
    pub serial: u64,
    /// A small index that no other live link of the connection has. Later links reuse it.
    pub slot: u32,
}

impl LinkId {
    #[inline]
    pub fn slot(self) -> usize {
        self.slot as usize
    }
}

/// Names a set of links that end together, such as an AMQP session. A connection never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScopeId(pub u64);

/// What a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    #[default]
    #[serde(rename = "1.0")]
    Amqp10,
    #[serde(rename = "0-9-1")]
    Amqp091,
}

impl Protocol {
    pub fn version(self) -> &'static str {
        match self {
            Self::Amqp10 => "1.0",
            Self::Amqp091 => "0-9-1",
        }
    }
}

/// What the client does on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    Sender,
    Receiver,
}

/// Names a transaction on its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionId(pub NonZero<u64>);

impl TransactionId {
    pub const FIRST: Self = Self(NonZero::<u64>::MIN);

    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}
