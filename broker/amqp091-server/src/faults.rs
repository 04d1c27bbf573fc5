//! The broker's errors as AMQP 0-9-1's faults, where no queue or exchange has to be named.

use moorline_amqp091::{Code, Fault};
use moorline_model::{Error, ErrorKind};

/// The broker closes the connection. Clients take 320 as the sign to connect again.
pub(crate) fn connection_fault(error: Error) -> Fault {
    let code = match error.kind {
        ErrorKind::OverLimit => Code::ResourceError,
        ErrorKind::Internal => Code::InternalError,
        _ => Code::ConnectionForced,
    };
    Fault::new(code, error)
}

/// A request on a channel has failed.
pub(crate) fn channel_fault(error: Error) -> Fault {
    let code = match error.kind {
        ErrorKind::Unauthorized | ErrorKind::NotAllowed => Code::AccessRefused,
        ErrorKind::NotFound | ErrorKind::Deleted => Code::NotFound,
        ErrorKind::Locked => Code::ResourceLocked,
        ErrorKind::Unavailable | ErrorKind::LinkClosed | ErrorKind::ConnectionClosed | ErrorKind::Internal => {
            return connection_fault(error);
        }
        _ => Code::PreconditionFailed,
    };
    Fault::new(code, error)
}
