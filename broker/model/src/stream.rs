//! A stream's settings, and how a reader says where it starts. All of it is since version 2.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A message's place in its stream, counted from 0.
pub type Offset = u64;

/// When a stream drops its oldest messages. The default keeps everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Retention {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u64>,
}

/// Where in a stream to start reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Start {
    /// The oldest message that is kept.
    First,
    /// The newest message.
    Last,
    /// The first message that arrives from now on.
    #[default]
    Next,
    /// An offset outside the stream means its nearer end.
    Offset(Offset),
    /// The first message that arrived at or after this Unix time, in milliseconds.
    Time(u64),
}

/// Names a reader whose position its stream stores. Like a durable subscription, it may belong to a client ID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReaderName {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
}

/// Quoted, since both parts are a client's text.
impl fmt::Display for ReaderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)?;
        self.client_id.iter().try_for_each(|client_id| write!(f, " of the client {client_id:?}"))
    }
}
