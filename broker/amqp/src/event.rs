//! What a connection tells the application.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
pub use moorline_model::{LinkId, ScopeId as SessionId};
use serde::{Deserialize, Serialize};

use crate::{Attach, Control, Encoded, Error, TransactionId};

/// Something that the client did. While an event awaits its answer, no further frame is decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Answer with `answer_login`, `accept_login_with` or `challenge_login`.
    Login(Credentials),
    /// Answer with `accept_open` or `refuse_open`.
    Open(RemoteOpen),
    /// Answer with `accept_attach` or `refuse_attach`.
    Attach { link: LinkId, attach: Box<Attach> },
    /// A whole, valid message. Unless it is settled, it awaits `settle_incoming`. Numbers count from 0 on each link.
    ///
    /// The payload shares the buffer that it was read into, so copy what is to be kept for long.
    Message { link: LinkId, number: u64, settled: bool, payload: Bytes, transaction: Option<TransactionId> },
    /// What a message on a link to the coordinator says. It is numbered like any other.
    Control { link: LinkId, number: u64, control: Control },
    /// Work in a transaction was lost before it could be reported, so the transaction must not commit.
    TransactionFailed { transaction: TransactionId, error: Error },
    /// A message was malformed. It has been rejected, or dropped if the client had settled it, and its credit has been
    /// given back. It has no number.
    Malformed { link: LinkId, error: Error },
    /// The client changed a link's credit or asked for a drain, or what kept the link from sending has cleared.
    Credit { link: LinkId },
    /// The client decided on deliveries. Each token is reported once. If `awaits_settlement`, the client keeps them
    /// until `settle_outgoing`.
    Settled {
        link: LinkId,
        tokens: Range<u64>,
        outcome: Outcome,
        awaits_settlement: bool,
        transaction: Option<TransactionId>,
    },
    /// A link has gone, and with it its unsettled deliveries.
    Detach { link: LinkId, cause: DetachCause },
    /// A session has ended. Its links' `Detach` events have come before.
    SessionEnded { session: SessionId },
    /// The client closed the connection, broke the protocol or timed out. Every link is lost. Write the remaining
    /// output, then close the socket. This does not follow the application's own `close` or refusal.
    Closed { error: Option<Error> },
}

impl Event {
    pub(crate) fn link(&self) -> Option<LinkId> {
        match self {
            Self::Attach { link, .. }
            | Self::Message { link, .. }
            | Self::Control { link, .. }
            | Self::Malformed { link, .. }
            | Self::Credit { link }
            | Self::Settled { link, .. }
            | Self::Detach { link, .. } => Some(*link),
            Self::Login(_)
            | Self::Open(_)
            | Self::TransactionFailed { .. }
            | Self::SessionEnded { .. }
            | Self::Closed { .. } => None,
        }
    }
}

/// Why a link has gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DetachCause {
    /// A closing detach. Answer with `answer_detach`.
    Closed,
    /// A detach that does not close. Answer with `answer_detach`.
    Suspended,
    /// The link's session ended. No answer is needed.
    SessionEnded,
    /// The engine detached the link with this error. No answer is needed.
    Failed(Error),
}

/// Who the client says it is.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Plain {
        user: String,
        password: String,
    },
    /// A bearer token, by XOAUTH2. The user may be empty.
    Token {
        user: String,
        token: String,
    },
    /// The client's first SCRAM-SHA-256 message, or its answer to `challenge_login`.
    Scram(Vec<u8>),
    /// Its certificate says who it is. It may also name whom it means to be.
    External {
        act_as: String,
    },
    Anonymous,
    /// The client skipped SASL.
    NoSasl,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token { user, .. } => f.debug_struct("Token").field("user", user).finish_non_exhaustive(),
            Self::Plain { user, .. } => f.debug_struct("Plain").field("user", user).finish_non_exhaustive(),
            Self::Scram(_) => f.write_str("Scram(..)"),
            Self::External { act_as } => f.debug_struct("External").field("act_as", act_as).finish(),
            Self::Anonymous => f.write_str("Anonymous"),
            Self::NoSasl => f.write_str("NoSasl"),
        }
    }
}

/// The client's open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RemoteOpen {
    pub container_id: String,
    pub hostname: Option<String>,
    pub desired_capabilities: Vec<String>,
    pub properties: Vec<(String, Encoded)>,
}

/// How a delivery ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Accepted,
    Rejected(Option<Error>),
    Released,
    Modified {
        failed: bool,
        undeliverable_here: bool,
        /// An encoded map.
        annotations: Option<Bytes>,
    },
}

/// Why a message was not sent. Nothing has changed, and no credit is spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("the message has {size_bytes} bytes and the receiver takes at most {max_bytes}")]
    TooLarge { size_bytes: u64, max_bytes: u64 },
    /// `can_send` is false.
    #[error("the link cannot send now")]
    Blocked,
}
