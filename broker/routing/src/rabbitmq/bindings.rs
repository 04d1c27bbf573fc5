//! From an exchange's type and a binding to a filter.

use moorline_amqp::{Error, Value};
use moorline_model::{ExchangeKind, FilterSpec};

use super::invalid;
use crate::{Filter, read_headers_binding};

/// Each type's name, and its built-in exchange.
pub const EXCHANGE_KINDS: [(&str, &str, ExchangeKind); 4] = [
    ("direct", "amq.direct", ExchangeKind::Direct),
    ("fanout", "amq.fanout", ExchangeKind::Fanout),
    ("topic", "amq.topic", ExchangeKind::Topic),
    ("headers", "amq.match", ExchangeKind::Headers),
];

/// To RabbitMQ, a message without a key has the empty one.
const EMPTY_KEY: &str = "JMSType IS NULL OR JMSType = ''";

/// `arguments` is a map.
pub fn binding_filter(kind: ExchangeKind, key: &str, arguments: Value) -> Result<FilterSpec, Error> {
    let mut filter = FilterSpec::default();
    match kind {
        ExchangeKind::Fanout => {}
        ExchangeKind::Direct | ExchangeKind::Topic if key.is_empty() => filter.selectors = [EMPTY_KEY.into()].into(),
        ExchangeKind::Direct => filter.subjects = [key.to_owned()].into(),
        ExchangeKind::Topic => filter.subject_patterns = [key.to_owned()].into(),
        ExchangeKind::Headers => filter.headers = [read_headers_binding(arguments).map_err(invalid)?].into(),
    }
    Filter::compile(&filter).map(|_| filter).map_err(invalid)
}
