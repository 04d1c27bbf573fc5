//! The annotations `x-exchange` and `x-routing-key`, which tell how a message came to its queue.

use bytes::Bytes;
use moorline_amqp::message::{Passage, annotated};
use moorline_amqp::{Encoded, Sections, Terminus};
use moorline_routing::{Address, AddressKind, Form, Side};

use crate::broker::Broker;
use crate::registry::VOLATILE_QUEUE;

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
            Some(key) => Self::Fixed(Passage { exchange: &address.name, key }.annotations()),
            None => Self::BySubject { exchange: address.name.to_string() },
        })
    }

    pub fn put_on(&self, message: &[u8]) -> Bytes {
        match self {
            Self::Fixed(annotations) => annotated(message, annotations.as_bytes()),
            Self::BySubject { exchange } => {
                let key = Sections::new(message).properties().subject().unwrap_or_default();
                annotated(message, Passage { exchange, key: shortened(key) }.annotations().as_bytes())
            }
        }
        .into()
    }
}

/// A subject may be as long as a message, and a key may not.
pub(crate) fn shortened(key: &str) -> &str {
    &key[..key.floor_char_boundary(moorline_routing::limits::MAX_KEY_BYTES)]
}

/// What a consumer of `/queues/Q` is told of the messages that have no label. RabbitMQ's clients count on one.
pub(crate) fn default_labels(broker: &Broker, source: Option<&Terminus>) -> Option<Bytes> {
    let source = source.filter(|_| broker.rabbitmq_compat)?;
    let address = source.address.as_deref().and_then(|address| Address::parse(address, Side::Source, None).ok());
    let key = match &address {
        Some(address) if address.form == Form::RabbitMq => &address.name,
        _ if source.has_capability(VOLATILE_QUEUE) => "",
        _ => return None,
    };
    Some(Bytes::copy_from_slice(Passage { exchange: "", key }.annotations().as_bytes()))
}
