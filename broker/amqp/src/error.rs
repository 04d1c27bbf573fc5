//! The AMQP error, and the standard conditions.

use moorline_model::ErrorKind;
use serde::{Deserialize, Serialize};

/// An error as AMQP carries it in a close, an end, a detach or a rejection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{condition}: {description}")]
pub struct Error {
    /// A symbol, usually one of [`condition`].
    pub condition: String,
    /// Cut short on the wire where the peer's frames are too small for it.
    pub description: String,
    /// Keys and values are sent as symbols, but for the value of `queue`, which is a name and so a string.
    pub info: Vec<(String, String)>,
}

impl Error {
    pub fn new(condition: impl Into<String>, description: impl Into<String>) -> Self {
        Self { condition: condition.into(), description: description.into(), info: Vec::new() }
    }

    #[must_use]
    pub fn with_info(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.info.push((key.into(), value.into()));
        self
    }

    #[cold]
    pub(crate) fn decode(description: impl Into<String>) -> Self {
        Self::new(condition::DECODE_ERROR, description)
    }
}

/// How each kind of the broker's errors is said in AMQP: a condition, and for some an entry of the info map.
type Spelling = (ErrorKind, &'static str, Option<(&'static str, &'static str)>);

/// A kind with an entry comes before the plain one of the same condition, so that it is found first.
const SPELLINGS: [Spelling; 20] = [
    (ErrorKind::ClientIdInUse, condition::INVALID_FIELD, Some(("invalid-field", "container-id"))),
    // RabbitMQ's clients read this entry, and the queue's name beside it.
    (ErrorKind::QueueFull, condition::RESOURCE_LIMIT_EXCEEDED, Some(("reason", "maxlen"))),
    (ErrorKind::Unavailable, condition::INTERNAL_ERROR, Some(("cause", "no-coordinator"))),
    (ErrorKind::Invalid, condition::INVALID_FIELD, None),
    (ErrorKind::Malformed, condition::DECODE_ERROR, None),
    (ErrorKind::NotFound, condition::NOT_FOUND, None),
    (ErrorKind::Unauthorized, condition::UNAUTHORIZED_ACCESS, None),
    (ErrorKind::NotAllowed, condition::NOT_ALLOWED, None),
    (ErrorKind::NotImplemented, condition::NOT_IMPLEMENTED, None),
    (ErrorKind::Locked, condition::RESOURCE_LOCKED, None),
    (ErrorKind::Conflict, condition::PRECONDITION_FAILED, None),
    (ErrorKind::OverLimit, condition::RESOURCE_LIMIT_EXCEEDED, None),
    (ErrorKind::MessageTooLarge, condition::MESSAGE_SIZE_EXCEEDED, None),
    (ErrorKind::Deleted, condition::RESOURCE_DELETED, None),
    (ErrorKind::Stolen, condition::STOLEN, None),
    (ErrorKind::LinkClosed, condition::DETACH_FORCED, None),
    (ErrorKind::ConnectionClosed, condition::CONNECTION_FORCED, None),
    (ErrorKind::UnknownTransaction, condition::UNKNOWN_TRANSACTION, None),
    (ErrorKind::TransactionTimeout, condition::TRANSACTION_TIMEOUT, None),
    (ErrorKind::Internal, condition::INTERNAL_ERROR, None),
];

impl From<moorline_model::Error> for Error {
    fn from(moorline_model::Error { kind, description, queue }: moorline_model::Error) -> Self {
        let spelling = SPELLINGS.into_iter().find(|&(known, ..)| known == kind);
        let (_, condition, entry) = spelling.unwrap_or((kind, condition::INTERNAL_ERROR, None));
        let info = queue.as_deref().map(|name| ("queue", name)).into_iter().chain(entry);
        let info = info.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Self { condition: condition.to_owned(), description, info }
    }
}

/// A condition that has no kind of its own is about what the client sent.
impl From<Error> for moorline_model::Error {
    fn from(Error { condition, description, info }: Error) -> Self {
        let value_of = |key| info.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str());
        let fits = |(_, known, entry): &Spelling| {
            *known == condition && entry.is_none_or(|(key, value)| value_of(key) == Some(value))
        };
        let kind = SPELLINGS.into_iter().find(fits).map_or(ErrorKind::Invalid, |(kind, ..)| kind);
        Self { kind, description, queue: value_of("queue").map(Into::into) }
    }
}

/// The error conditions of the specification.
pub mod condition {
    pub const INTERNAL_ERROR: &str = "amqp:internal-error";
    pub const NOT_FOUND: &str = "amqp:not-found";
    pub const UNAUTHORIZED_ACCESS: &str = "amqp:unauthorized-access";
    pub const DECODE_ERROR: &str = "amqp:decode-error";
    pub const RESOURCE_LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
    pub const NOT_ALLOWED: &str = "amqp:not-allowed";
    pub const INVALID_FIELD: &str = "amqp:invalid-field";
    pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
    pub const RESOURCE_LOCKED: &str = "amqp:resource-locked";
    pub const PRECONDITION_FAILED: &str = "amqp:precondition-failed";
    pub const RESOURCE_DELETED: &str = "amqp:resource-deleted";
    pub const ILLEGAL_STATE: &str = "amqp:illegal-state";
    pub const FRAME_SIZE_TOO_SMALL: &str = "amqp:frame-size-too-small";
    pub const CONNECTION_FORCED: &str = "amqp:connection:forced";
    pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
    pub const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
    pub const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
    pub const DETACH_FORCED: &str = "amqp:link:detach-forced";
    pub const TRANSFER_LIMIT_EXCEEDED: &str = "amqp:link:transfer-limit-exceeded";
    pub const MESSAGE_SIZE_EXCEEDED: &str = "amqp:link:message-size-exceeded";
    pub const STOLEN: &str = "amqp:link:stolen";
    pub const UNKNOWN_TRANSACTION: &str = "amqp:transaction:unknown-id";
    pub const TRANSACTION_ROLLBACK: &str = "amqp:transaction:rollback";
    pub const TRANSACTION_TIMEOUT: &str = "amqp:transaction:timeout";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_survives_the_way_through_amqp() {
        for (kind, ..) in SPELLINGS {
            let error = moorline_model::Error { kind, description: "why".into(), queue: Some("orders".into()) };
            assert_eq!(moorline_model::Error::from(Error::from(error.clone())), error);
        }
    }
}
