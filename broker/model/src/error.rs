//! Why the broker refuses a request. Each front end says it in its own protocol's terms.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    /// For the client's user. It names the cause and, where there is one, the remedy.
    pub description: String,
    /// The name of the queue, for [`ErrorKind::QueueFull`].
    pub queue: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Invalid,
    /// It cannot be decoded.
    Malformed,
    NotFound,
    Unauthorized,
    /// No profile could have the right to do this.
    NotAllowed,
    NotImplemented,
    /// Another client has it to itself.
    Locked,
    ClientIdInUse,
    /// What exists differs from what the request needs.
    Conflict,
    OverLimit,
    QueueFull,
    MessageTooLarge,
    /// The link's queue or subscription has been removed.
    Deleted,
    /// Another connection has attached a link of the same name.
    Stolen,
    /// The broker ends the link, and the client may attach it again on another connection.
    LinkClosed,
    /// The broker ends the connection, and the client may connect again.
    ConnectionClosed,
    UnknownTransaction,
    TransactionTimeout,
    /// There is no coordinator. Trying again later, or on another pod, may work.
    Unavailable,
    Internal,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, description: impl fmt::Display) -> Self {
        Self { kind, description: description.to_string(), queue: None }
    }

    pub fn invalid(description: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, description)
    }

    pub fn not_found(description: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NotFound, description)
    }

    pub fn unauthorized(description: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unauthorized, description)
    }

    pub fn locked(description: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Locked, description)
    }

    pub fn conflict(description: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Conflict, description)
    }

    pub fn over_limit(description: impl fmt::Display) -> Self {
        Self::new(ErrorKind::OverLimit, description)
    }

    pub fn unavailable(description: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, description)
    }

    pub fn internal(description: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, description)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl std::error::Error for Error {}
