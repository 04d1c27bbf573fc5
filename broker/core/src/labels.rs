//! The annotations `x-exchange` and `x-routing-key`, which tell how a message came to its queue.

use bytes::Bytes;
use moorline_amqp::message::{ExchangeRoute, annotated};
use moorline_amqp::{Encoded, Sections};
use moorline_routing::{Address, AddressKind, Form};

/// Stored with each message that is sent to `/exchanges/…`, since its dead letter will need the key.
pub(crate) enum Label {
    Fixed(Encoded),
    /// The address has no key, so the subject is the key.
    BySubject {
        exchange: String,
    },
}

impl Label {
    pub fn of(address: &Address) -> Option<Self> {
        (address.form == Form::RabbitMq && address.kind == AddressKind::Topic).then(|| match &address.key {
            Some(key) => Self::Fixed(ExchangeRoute { exchange: &address.name, key }.annotations()),
            None => Self::BySubject { exchange: address.name.to_string() },
        })
    }

    pub fn put_on(&self, message: &[u8]) -> Bytes {
        match self {
            Self::Fixed(annotations) => annotated(message, annotations.as_bytes()),
            Self::BySubject { exchange } => {
                let key = Sections::new(message).properties().subject().unwrap_or_default();
                annotated(message, ExchangeRoute { exchange, key: shortened(key) }.annotations().as_bytes())
            }
        }
        .into()
    }
}

/// A subject may be as long as a message, and a key may not.
pub fn shortened(key: &str) -> &str {
    &key[..key.floor_char_boundary(moorline_routing::limits::MAX_KEY_BYTES)]
}
