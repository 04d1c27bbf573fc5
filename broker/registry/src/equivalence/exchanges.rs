//! Compares a declaration with the exchange of its name.

use moorline_metadata::{Exchange, TopicRecord, exchange_kind};
use moorline_model::{ExchangeKind, HashInput};
use moorline_routing::rabbitmq::{
    ALTERNATE_EXCHANGE, DELAYED_EXCHANGE, DELAYED_TYPE, HASH_HEADER, HASH_PROPERTY, built_in_kind, hash_arguments,
    type_name,
};

use super::{Detail, Difference, Manifest};

pub fn exchange_difference(namespace: &str, name: &str, record: &TopicRecord, wanted: &Exchange) -> Option<Difference> {
    let (actual, kind) = (record.exchange.clone().unwrap_or_default(), exchange_kind(name, record));
    // A Topic without a type takes a binding's key for a pattern. AMQP 0-9-1's clients give one where it must not count.
    let ignores_keys = matches!(wanted.kind, ExchangeKind::Fanout | ExchangeKind::Headers);
    let suits_untyped = !(wanted.kind.has_weights() || (ignores_keys && wanted.is_from_amqp091()));
    let has_kind = kind.map_or(suits_untyped, |kind| kind == wanted.kind);
    if let Some(manifest) = Manifest::of_topic(namespace, record) {
        return of_resource(&manifest, (record.exchange.is_some(), has_kind), &actual, wanted);
    }

    let (received, current) = (type_name(wanted.kind), kind.map_or("topic", type_name));
    let shown = |exchange: &Exchange, name| Some(if exchange.delayed { DELAYED_EXCHANGE } else { name });
    let durable = if built_in_kind(name).is_some() { Some(true) } else { actual.durable };
    let ([received_header, received_property], [header, property]) =
        (hash_arguments(wanted.hash.as_ref()), hash_arguments(actual.hash.as_ref()));
    // The management link may leave an alternate out.
    let alternate_counts =
        (wanted.alternate.is_some() || wanted.is_from_amqp091()) && !gains_alternate(name, record, wanted);
    let differences = [
        Difference::of_text("type", shown(wanted, received), shown(&actual, current))
            .filter(|_| !has_kind || wanted.delayed != actual.delayed),
        Difference::of_text(DELAYED_TYPE, Some(received), Some(current)).filter(|_| !has_kind),
        wanted.durable.zip(durable).and_then(|(received, current)| Difference::of_flag("durable", received, current)),
        Difference::of_flag("auto_delete", wanted.auto_delete, actual.auto_delete),
        Difference::of_flag("internal", wanted.internal, actual.internal),
        Difference::of_text(HASH_HEADER, received_header, header),
        Difference::of_text(HASH_PROPERTY, received_property, property),
        Difference::of_text(ALTERNATE_EXCHANGE, wanted.alternate.as_deref(), actual.alternate.as_deref())
            .filter(|_| alternate_counts),
    ];
    differences.into_iter().flatten().next()
}

/// Its maker may give an exchange of the management link the alternate that it lacks, since cluster version 1 stored none.
pub(crate) fn gains_alternate(name: &str, record: &TopicRecord, wanted: &Exchange) -> bool {
    let is_own = |actual: &Exchange| actual.profile == wanted.profile && !actual.is_from_amqp091();
    record.resource.is_none()
        && built_in_kind(name).is_none()
        && record.exchange.as_ref().is_some_and(|actual| is_own(actual) && actual.alternate.is_none())
}

fn of_resource(
    manifest: &Manifest,
    (is_typed, has_kind): (bool, bool),
    actual: &Exchange,
    wanted: &Exchange,
) -> Option<Difference> {
    let kind = format!("exchange.type: {:?}", wanted.kind);
    let hash = match &wanted.hash {
        Some(HashInput::Header(name)) => (HASH_HEADER, format!("exchange.hashHeader: {name:?}")),
        Some(HashInput::Property(property)) => (HASH_PROPERTY, format!("exchange.hashProperty: {property:?}")),
        None => (HASH_HEADER, format!("exchange: {{type: {:?}}}", wanted.kind)),
    };
    let alternate = wanted.alternate.as_ref().filter(|_| wanted.alternate != actual.alternate);
    let lacking = [
        (!has_kind).then(|| ("type", kind.clone())),
        (wanted.delayed && !actual.delayed).then(|| ("type", "exchange.delayed: true".to_owned())),
        (wanted.internal != actual.internal).then(|| ("internal", format!("exchange.internal: {}", wanted.internal))),
        (wanted.hash != actual.hash).then_some(hash),
        alternate.map(|name| (ALTERNATE_EXCHANGE, format!("exchange.alternate: {name:?}"))),
    ];
    let (names, fields): (Vec<_>, Vec<_>) = lacking.into_iter().flatten().unzip();
    let Some(&name) = names.first() else {
        // `moorline import` makes resources of auto-delete exchanges, whose applications go on declaring them so.
        let remedy = || Detail::Remedy(format!("{manifest} declares it as lasting: ask for that, or remove it"));
        return (wanted.auto_delete && !wanted.is_from_amqp091())
            .then(|| Difference { name: "auto_delete", detail: remedy() });
    };
    // The other fields need a type beside them.
    let fields = (has_kind && !is_typed).then_some(kind).into_iter().chain(fields);
    Some(Difference { name, detail: Detail::Remedy(manifest.set(fields)) })
}
