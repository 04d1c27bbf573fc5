//! RabbitMQ's exchange types, its built-in exchanges, and an exchange's arguments.

use moorline_amqp::{Data, Error, Sections};
use moorline_model::{ExchangeKind, ExchangeSpec, HashInput, HashProperty};

use super::{Fields, invalid};
use crate::limits::MAX_DURATION_HOURS;

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
pub const HASH_HEADER: &str = "hash-header";
pub const HASH_PROPERTY: &str = "hash-property";
/// The type of an exchange that delays, and the argument that says how it routes.
pub const DELAYED_EXCHANGE: &str = "x-delayed-message";
pub const DELAYED_TYPE: &str = "x-delayed-type";

const HASH_PROPERTIES: [(&str, HashProperty); 3] = [
    ("message_id", HashProperty::MessageId),
    ("correlation_id", HashProperty::CorrelationId),
    ("timestamp", HashProperty::CreationTime),
];

/// Every queue is as near as any other here, so a random one need not be local.
const EXCHANGE_TYPES: [(&str, ExchangeKind); 7] = [
    ("direct", ExchangeKind::Direct),
    ("fanout", ExchangeKind::Fanout),
    ("topic", ExchangeKind::Topic),
    ("headers", ExchangeKind::Headers),
    ("x-consistent-hash", ExchangeKind::ConsistentHash),
    ("x-random", ExchangeKind::Random),
    ("x-local-random", ExchangeKind::Random),
];

pub fn is_exchange_type(name: &str) -> bool {
    name == DELAYED_EXCHANGE || kind_named(name).is_some()
}

fn kind_named(name: &str) -> Option<ExchangeKind> {
    EXCHANGE_TYPES.into_iter().find_map(|(known, kind)| (known == name).then_some(kind))
}

pub fn type_name(kind: ExchangeKind) -> &'static str {
    EXCHANGE_TYPES.into_iter().find_map(|(name, known)| (known == kind).then_some(name)).expect("every kind has a name")
}

/// The topic of an exchange with this name. That is the name, with what would be a wildcard percent-encoded.
pub fn exchange_topic(name: &str) -> String {
    let last = name.matches('/').count();
    let level = |(depth, level): (usize, &str)| match level.strip_suffix('*') {
        Some(start) => format!("{start}%2A"),
        None if level == ">" && depth == last => "%3E".to_owned(),
        None => level.to_owned(),
    };
    Vec::from_iter(name.split('/').enumerate().map(level)).join("/")
}

/// The values of `hash-header` and `hash-property` that ask for this.
pub fn hash_arguments(input: Option<&HashInput>) -> [Option<&str>; 2] {
    match input {
        None => [None, None],
        Some(HashInput::Header(name)) => [Some(name), None],
        Some(HashInput::Property(property)) => {
            [None, HASH_PROPERTIES.into_iter().find_map(|(name, known)| (known == *property).then_some(name))]
        }
    }
}

/// How long a delayed exchange holds this message back, by its header `x-delay`: a number, or a string of one.
pub fn delay_ms(message: &[u8]) -> Option<u64> {
    let delay_ms = match Sections::new(message).routing_header("x-delay")?.data() {
        Data::Unsigned(ms) => ms,
        Data::Signed(ms) => ms.try_into().ok()?,
        Data::Float(ms) => ms as u64,
        Data::Double(ms) => ms as u64,
        Data::String(text) | Data::Symbol(text) => text.parse().ok()?,
        _ => return None,
    };
    Some(delay_ms.min(MAX_DURATION_HOURS * 3_600_000)).filter(|&ms| ms > 0)
}

/// Also returns the arguments that have no effect.
pub fn exchange_spec<'a>(
    r#type: &str,
    internal: bool,
    arguments: &Fields<'a>,
) -> Result<(ExchangeSpec, Vec<&'a str>), Error> {
    let (delayed, mut known) = (r#type == DELAYED_EXCHANGE, vec![ALTERNATE_EXCHANGE]);
    let kind = if delayed {
        known.push(DELAYED_TYPE);
        let missing = || invalid(format!("`{DELAYED_TYPE}` must be an existing exchange type, such as direct"));
        arguments.text(DELAYED_TYPE)?.and_then(kind_named).ok_or_else(missing)?
    } else {
        let names = || EXCHANGE_TYPES.map(|(name, _)| name).join(", ");
        kind_named(r#type).ok_or_else(|| invalid(format!("`type` must be one of {}, {DELAYED_EXCHANGE}", names())))?
    };
    let alternate = arguments.text(ALTERNATE_EXCHANGE)?.map(str::to_owned);
    let mut spec = ExchangeSpec { r#type: kind, internal, alternate, hash: None, delayed };
    if kind == ExchangeKind::ConsistentHash {
        spec.hash = match (arguments.text(HASH_HEADER)?, arguments.choice(HASH_PROPERTY, &HASH_PROPERTIES)?) {
            (Some(_), Some(_)) => return Err(invalid(format!("give `{HASH_HEADER}` or `{HASH_PROPERTY}`, not both"))),
            (header, property) => {
                header.map(|name| HashInput::Header(name.into())).or(property.map(HashInput::Property))
            }
        };
        known.extend([HASH_HEADER, HASH_PROPERTY]);
    }
    Ok((spec, arguments.keys().filter(|key| !known.contains(key)).collect()))
}
