//! What RabbitMQ's arguments and bindings mean here, for the management link and for `moorline import`.

mod arguments;
mod bindings;
mod exchanges;
mod fields;

use std::fmt::Display;

use moorline_amqp::{Error, condition};

pub use self::arguments::{QUEUE_TYPE, default_policy, has_effect, queue_policy};
pub use self::bindings::binding_subscription;
pub use self::exchanges::{ALTERNATE_EXCHANGE, EXCHANGE_TYPES, built_in_kind, exchange_spec};
pub use self::fields::Fields;

fn invalid(description: impl Display) -> Error {
    Error::new(condition::INVALID_FIELD, description.to_string())
}

/// The request contradicts what exists, or itself.
pub fn conflict(description: impl Into<String>) -> Error {
    Error::new(condition::PRECONDITION_FAILED, description)
}
