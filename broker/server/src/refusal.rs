//! The errors that a link or a message is refused with.

use std::fmt::Display;

use moorline_amqp::{Error, condition};
use moorline_cluster::ClusterError;

pub(crate) fn not_found(description: impl Into<String>) -> Error {
    Error::new(condition::NOT_FOUND, description)
}

pub(crate) fn unauthorized(description: impl Into<String>) -> Error {
    Error::new(condition::UNAUTHORIZED_ACCESS, description)
}

pub(crate) fn locked(description: impl Into<String>) -> Error {
    Error::new(condition::RESOURCE_LOCKED, description)
}

pub(crate) fn over_limit(description: impl Into<String>) -> Error {
    Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description)
}

pub(crate) fn invalid(description: impl Display) -> Error {
    Error::new(condition::INVALID_FIELD, description.to_string())
}

pub(crate) fn not_implemented(description: impl Into<String>) -> Error {
    Error::new(condition::NOT_IMPLEMENTED, description)
}

/// The cause goes to the broker's log, as it stops. It names files, which are no client's business.
pub(crate) fn storage_failed(_: ClusterError) -> Error {
    Error::new(condition::INTERNAL_ERROR, "the broker's storage has failed, and it is stopping")
}
