//! Reads a source's filter set into the [`FilterSpec`] that is stored.

use moorline_amqp::{Data, Descriptor, Encoded, Value};
use moorline_model::FilterSpec;

use super::error::{FilterError, quote};
use super::{check_sizes, headers, properties};
use crate::limits::MAX_STREAM_VALUES;
use crate::rabbitmq::OFFSET_SPEC;

/// What an attach offers to say that it applies filter expressions.
pub const FILTER_CAPABILITIES: [&str; 2] = ["AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"];

const FIRST_CODE: u64 = 0x0000_468C_0000_0000;

#[derive(Clone, Copy)]
enum Kind {
    Direct,
    Topic,
    Headers,
    NoLocal,
    Selector,
    XPath,
    Properties,
    ApplicationProperties,
    Sql,
    StreamValues,
    MatchUnfiltered,
}

/// In the order of their codes.
const KINDS: [(Kind, &str); 6] = [
    (Kind::Direct, "apache.org:legacy-amqp-direct-binding:string"),
    (Kind::Topic, "apache.org:legacy-amqp-topic-binding:string"),
    (Kind::Headers, "apache.org:legacy-amqp-headers-binding:map"),
    (Kind::NoLocal, "apache.org:no-local-filter:list"),
    (Kind::Selector, "apache.org:selector-filter:string"),
    (Kind::XPath, "apache.org:xquery-filter:string"),
];

const EXPRESSION_KINDS: [(u64, (Kind, &str)); 3] = [
    (0x173, (Kind::Properties, "amqp:properties-filter")),
    (0x174, (Kind::ApplicationProperties, "amqp:application-properties-filter")),
    (0x120, (Kind::Sql, "amqp:sql-filter")),
];

/// Returns the filters that are known by their descriptors, as a spec and as they were sent, for the attach's answer.
///
/// This is quick. The syntax of selectors, filter expressions and XPath is checked by [`Filter::compile`](super::Filter::compile).
pub fn read_filters(filters: &[(String, Encoded)]) -> Result<(FilterSpec, Vec<(String, Encoded)>), FilterError> {
    let mut spec = FilterSpec::default();
    let mut applied = Vec::new();
    for (key, filter) in filters {
        let (descriptor, value) = match filter.value().as_described() {
            Some(described) => described,
            // Where a reader of a stream starts chooses no messages, so it is no part of a spec.
            None if filter.value().is_null() || key == OFFSET_SPEC => continue,
            // RabbitMQ's older form has the descriptor as the key.
            None if stream_kind(key).is_some() => (Descriptor::Symbol(key), filter.value()),
            // Ignoring the filter would deliver messages that the client meant to exclude.
            None => {
                let remedy = "give it a descriptor, such as apache.org:selector-filter:string";
                return Err(FilterError(format!("filter {} is not a described value: {remedy}", quote(key))));
            }
        };
        let Some(kind) = kind(descriptor) else { continue };
        add(&mut spec, kind, value)
            .and_then(|()| check_sizes(&spec))
            .map_err(|error| FilterError(format!("filter {}: {error}", quote(key))))?;
        applied.push((key.clone(), filter.clone()));
    }
    // Alone it has no effect, and should not make the link a filtered one.
    spec.match_unfiltered &= !spec.stream_values.is_empty();
    Ok((spec, applied))
}

fn kind(descriptor: Descriptor) -> Option<Kind> {
    let mut numbered = (FIRST_CODE..).zip(KINDS).chain(EXPRESSION_KINDS);
    match (numbered.find(|&(code, (_, symbol))| descriptor.is(code, symbol)), descriptor) {
        (Some((_, (kind, _))), _) => Some(kind),
        (None, Descriptor::Symbol(symbol)) => stream_kind(symbol),
        (None, _) => None,
    }
}

/// RabbitMQ's own filters have no codes.
fn stream_kind(symbol: &str) -> Option<Kind> {
    match symbol {
        "rabbitmq:stream-filter" => Some(Kind::StreamValues),
        "rabbitmq:stream-match-unfiltered" => Some(Kind::MatchUnfiltered),
        _ => None,
    }
}

fn add(spec: &mut FilterSpec, kind: Kind, value: Value) -> Result<(), FilterError> {
    let text = || value.as_text().ok_or_else(|| FilterError("its value must be a string".to_owned()));
    match kind {
        Kind::Direct => spec.subjects.extend([text()?.to_owned()]),
        Kind::Topic => spec.subject_patterns.extend([text()?.to_owned()]),
        Kind::Headers => spec.headers.extend([headers::read(value)?]),
        // Clients disagree on this filter's value, so it is ignored.
        Kind::NoLocal => spec.no_local = true,
        Kind::Selector => spec.selectors.extend(FilterSpec::from_selector(Some(text()?)).selectors),
        Kind::XPath => spec.xpaths.extend([text()?.to_owned()]),
        Kind::Properties => properties::read(&mut spec.properties, value)?,
        Kind::ApplicationProperties => properties::read(&mut spec.application_properties, value)?,
        Kind::Sql => spec.sql.extend([text()?.to_owned()]),
        Kind::StreamValues => spec.stream_values.extend(stream_values(value)?.into_iter().map(str::to_owned)),
        Kind::MatchUnfiltered => {
            spec.match_unfiltered = value.as_bool().ok_or_else(|| FilterError("its value must be a boolean".into()))?;
        }
    }
    Ok(())
}

fn stream_values(value: Value<'_>) -> Result<Vec<&str>, FilterError> {
    let values: Option<Vec<_>> = match value.data() {
        Data::List(items) | Data::Array(items) => items.take(MAX_STREAM_VALUES + 1).map(Value::as_text).collect(),
        _ => value.as_text().map(|text| vec![text]),
    };
    // A spec with no values would take every message, where an empty list asks for none.
    match values.filter(|values| !values.is_empty()) {
        Some(values) if values.len() <= MAX_STREAM_VALUES => Ok(values),
        Some(_) => Err(FilterError(format!("it has more than the limit of {MAX_STREAM_VALUES} values"))),
        None => Err(FilterError("its value must be a string, or a list of one or more".to_owned())),
    }
}
