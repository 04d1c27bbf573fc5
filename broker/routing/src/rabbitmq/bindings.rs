//! From an exchange's type and a binding to a subscription.

use moorline_amqp::{Error, Value};
use moorline_model::{ExchangeKind, Subscription};

use super::invalid;
use crate::limits::MAX_WEIGHT;
use crate::{Filter, read_headers_binding};

/// To RabbitMQ, a message without a key has the empty one.
pub(super) const EMPTY_KEY: &str = "JMSType IS NULL OR JMSType = ''";

/// `topic` is the exchange's, and `arguments` is a map.
pub fn binding_subscription(
    topic: &str,
    kind: ExchangeKind,
    key: &str,
    arguments: Value,
) -> Result<Subscription, Error> {
    let mut subscription = Subscription { topic: topic.to_owned(), ..Subscription::default() };
    let Subscription { filter, weight, .. } = &mut subscription;
    match kind {
        ExchangeKind::Fanout => {}
        ExchangeKind::Direct | ExchangeKind::Topic if key.is_empty() => filter.selectors = [EMPTY_KEY.into()].into(),
        ExchangeKind::Direct => filter.subjects = [key.to_owned()].into(),
        ExchangeKind::Topic => filter.subject_patterns = [key.to_owned()].into(),
        ExchangeKind::Headers => filter.headers = [read_headers_binding(arguments).map_err(invalid)?].into(),
        ExchangeKind::ConsistentHash => {
            let wrong = || invalid("the key of a binding to a consistent-hash exchange is its weight: 1 or more");
            *weight = Some(key.parse().ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight)).ok_or_else(wrong)?);
        }
        ExchangeKind::Random => *weight = Some(1),
    }
    Filter::compile(filter).map_err(invalid)?;
    Ok(subscription)
}
