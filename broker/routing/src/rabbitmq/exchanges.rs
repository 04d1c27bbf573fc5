//! RabbitMQ's exchange types, its built-in exchanges, and an exchange's arguments.

use moorline_amqp::Error;
use moorline_model::{ExchangeKind, ExchangeSpec, HashInput, HashProperty};

use super::{Fields, invalid};

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
const HASH_HEADER: &str = "hash-header";
const HASH_PROPERTY: &str = "hash-property";

/// Every queue is as near as any other here, so a random one need not be local.
pub const EXCHANGE_TYPES: [(&str, ExchangeKind); 7] = [
    ("direct", ExchangeKind::Direct),
    ("fanout", ExchangeKind::Fanout),
    ("topic", ExchangeKind::Topic),
    ("headers", ExchangeKind::Headers),
    ("x-consistent-hash", ExchangeKind::ConsistentHash),
    ("x-random", ExchangeKind::Random),
    ("x-local-random", ExchangeKind::Random),
];

/// The type of the built-in exchange with this name.
pub fn built_in_kind(name: &str) -> Option<ExchangeKind> {
    match name {
        "amq.direct" => Some(ExchangeKind::Direct),
        "amq.fanout" => Some(ExchangeKind::Fanout),
        "amq.topic" => Some(ExchangeKind::Topic),
        "amq.headers" | "amq.match" => Some(ExchangeKind::Headers),
        _ => None,
    }
}

/// Also returns the arguments that have no effect.
pub fn exchange_spec<'a>(
    kind: ExchangeKind,
    internal: bool,
    arguments: &Fields<'a>,
) -> Result<(ExchangeSpec, Vec<&'a str>), Error> {
    use HashProperty::{CorrelationId, CreationTime, MessageId};
    let alternate = arguments.text(ALTERNATE_EXCHANGE)?.map(str::to_owned);
    let (mut spec, mut known) =
        (ExchangeSpec { r#type: kind, internal, alternate, hash: None }, vec![ALTERNATE_EXCHANGE]);
    if kind == ExchangeKind::ConsistentHash {
        let properties = [("message_id", MessageId), ("correlation_id", CorrelationId), ("timestamp", CreationTime)];
        spec.hash = match (arguments.text(HASH_HEADER)?, arguments.choice(HASH_PROPERTY, &properties)?) {
            (Some(_), Some(_)) => return Err(invalid(format!("give `{HASH_HEADER}` or `{HASH_PROPERTY}`, not both"))),
            (header, property) => {
                header.map(|name| HashInput::Header(name.into())).or(property.map(HashInput::Property))
            }
        };
        known.extend([HASH_HEADER, HASH_PROPERTY]);
    }
    Ok((spec, arguments.keys().filter(|key| !known.contains(key)).collect()))
}
