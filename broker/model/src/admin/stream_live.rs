//! What the broker writes into a Stream's `status.live`.

use serde::{Deserialize, Serialize};

use crate::Offset;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamLive {
    pub messages: u64,
    pub bytes: u64,
    /// Both are unset while the stream is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_offset: Option<Offset>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_offset: Option<Offset>,
    /// Those that are attached, with a name or without.
    pub readers: u64,
    /// Those whose position is stored, attached or not.
    pub named_readers: u64,
    /// Of the named readers that are furthest behind, the furthest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lags: Vec<ReaderLag>,
    /// Pod names.
    pub leader: String,
    pub members: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReaderLag {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// How many of the kept messages it has yet to acknowledge.
    pub lag: u64,
}
