//! The errors that a link or a message is refused with.

use std::fmt::Display;

use moorline_amqp::{Error, condition};
use moorline_node::ClusterError;

const NO_COORDINATOR: &str = "no-coordinator";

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

pub(crate) fn paused(place: &str) -> Error {
    Error::new(condition::PRECONDITION_FAILED, format!("{place} takes no messages for now: paused.ingress is set"))
}

pub(crate) fn nothing_to_filter(name: &str) -> Error {
    let description = format!(
        "the queue {name:?} keeps no message for a filter to read: leave the filter out, or raise its TTL or length from 0"
    );
    Error::new(condition::PRECONDITION_FAILED, description)
}

pub(crate) fn disk_full() -> Error {
    over_limit("the broker's disk is nearly full, or its backlog fills its memory; consume or purge its queues")
}

pub(crate) fn profile_removed(name: &str) -> Error {
    unauthorized(match name {
        "" => "the broker now has a ClientProfile, so clients have to log in".to_owned(),
        name => format!("the ClientProfile {name:?} has been removed"),
    })
}

/// No coordinator could be had. Trying again later, or on another pod, may work.
pub(crate) fn unavailable(description: impl Into<String>) -> Error {
    Error::new(condition::INTERNAL_ERROR, description).with_info("cause", NO_COORDINATOR)
}

pub(crate) fn is_unavailable(error: &Error) -> bool {
    error.info.iter().any(|(_, value)| value == NO_COORDINATOR)
}

/// A fatal cause goes to the broker's log, as it stops. It names files, which are no client's business.
pub(crate) fn storage_failed(error: ClusterError) -> Error {
    match error {
        ClusterError::NotLeading => unavailable(error.to_string()),
        ClusterError::NoLeader => Error::new(condition::INTERNAL_ERROR, error.to_string()),
        _ => Error::new(condition::INTERNAL_ERROR, "the broker's storage has failed, and it is stopping"),
    }
}
