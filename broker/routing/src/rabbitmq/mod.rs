//! What RabbitMQ's arguments and bindings mean here, for the management link, AMQP 0-9-1 and `moorline import`.

mod arguments;
mod bindings;
mod coverage;
mod exchanges;
mod fields;
mod streams;

use std::fmt::Display;

use moorline_amqp::{Error, condition};

pub use self::arguments::{
    QUEUE_TYPE, amqp091_policy, compared_arguments, default_policy, foreign_arguments, has_effect, max_priority,
    queue_policy,
};
pub use self::bindings::binding_subscription;
pub use self::coverage::{exclusion_of, is_covered};
pub use self::exchanges::{
    ALTERNATE_EXCHANGE, DELAYED_EXCHANGE, DELAYED_TYPE, HASH_HEADER, HASH_PROPERTY, delay_ms, exchange_spec,
    exchange_topic, hash_arguments, is_exchange_type, type_name,
};
pub use self::fields::Fields;
pub use self::streams::{
    MAX_AGE, MAX_LENGTH_BYTES, OFFSET_SPEC, START_FORMS, STREAM_ARGUMENTS, STREAM_SETTINGS, offset_spec, read_start,
    start_of, stream_settings,
};
pub use crate::address::built_in_kind;

fn invalid(description: impl Display) -> Error {
    Error::new(condition::INVALID_FIELD, description.to_string())
}

/// The request contradicts what exists, or itself.
pub fn conflict(description: impl Into<String>) -> Error {
    Error::new(condition::PRECONDITION_FAILED, description)
}
