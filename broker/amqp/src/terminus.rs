//! What a client asks for when it attaches a link, and what we answer.

pub use moorline_model::Role;
use serde::{Deserialize, Serialize};

use crate::limits::MAX_MESSAGE_BYTES;
use crate::{Encoded, Outcome, SessionId};

/// The client's attach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attach {
    pub name: String,
    pub session: SessionId,
    /// The client's role.
    pub role: Role,
    pub sender_settle_mode: SenderSettleMode,
    pub receiver_settle_mode: ReceiverSettleMode,
    pub source: Option<Terminus>,
    pub target: Option<Terminus>,
    /// The target is a transaction coordinator. Only its capabilities are set.
    pub coordinator: bool,
    pub desired_capabilities: Vec<String>,
    pub properties: Vec<(String, Encoded)>,
}

/// Our side of a link that we accept. The client's own terminus and its settle modes are echoed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttachReply {
    /// The source if the client receives, the target if it sends.
    pub terminus: Terminus,
    pub offered_capabilities: Vec<String>,
    pub properties: Vec<(String, Encoded)>,
    /// Lowers the limit on the client's messages from [`MAX_MESSAGE_BYTES`].
    pub max_message_bytes: Option<u64>,
}

impl AttachReply {
    pub(crate) fn message_limit_bytes(&self) -> u64 {
        // On the wire, zero would mean no limit.
        self.max_message_bytes.unwrap_or(u64::MAX).clamp(1, MAX_MESSAGE_BYTES as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SenderSettleMode {
    Unsettled = 0,
    Settled = 1,
    Mixed = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReceiverSettleMode {
    First = 0,
    Second = 1,
}

/// A source or a target. A target has no distribution mode, filters or outcomes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminus {
    pub address: Option<String>,
    pub durable: Durability,
    pub expiry_policy: ExpiryPolicy,
    pub timeout_seconds: u32,
    pub dynamic: bool,
    pub node_properties: Vec<(String, Encoded)>,
    pub distribution_mode: Option<String>,
    pub filters: Vec<(String, Encoded)>,
    pub default_outcome: Option<Outcome>,
    pub outcomes: Vec<String>,
    pub capabilities: Vec<String>,
}

impl Terminus {
    pub fn has_capability(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|offered| offered == capability)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    #[default]
    None = 0,
    Configuration = 1,
    UnsettledState = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExpiryPolicy {
    LinkDetach,
    #[default]
    SessionEnd,
    ConnectionClose,
    Never,
}
