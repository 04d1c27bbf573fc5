//! The property filters of AMQP Filter Expressions: maps of values that a message's fields must all match.

use std::collections::BTreeMap;

use moorline_amqp::{Data, Value};
use moorline_model::{FilterSpec, Scalar};

use super::error::{FilterError, quote, within};
use super::headers::scalar;
use crate::limits::MAX_PROPERTY_FILTER_ENTRIES;
use crate::selector::Selector;

type Entries = BTreeMap<String, Scalar>;

/// Reads a filter into `entries`, which is where a spec keeps the one filter of that kind.
pub(super) fn read(entries: &mut Entries, value: Value) -> Result<(), FilterError> {
    let fault = |message: &str| FilterError(message.to_owned());
    if !entries.is_empty() {
        return Err(fault("a link takes one filter of this kind: put all the entries in one map"));
    }
    for (key, value) in value.as_map().ok_or_else(|| fault("its value must be a map"))? {
        let name = key.as_text().ok_or_else(|| fault("its keys must be strings or symbols"))?;
        let wanted = match value.data() {
            // Only a string has modifiers.
            Data::Symbol(text) if text.starts_with('&') => Scalar::Text(format!("&{text}")),
            Data::Timestamp(unix_ms) => Scalar::Integer(unix_ms),
            Data::Uuid(bytes) => Scalar::Binary(bytes.into()),
            Data::List(_) | Data::Map(_) | Data::Array(_) | Data::Described(..) => {
                return Err(FilterError(format!("the value of {} must be of a simple type", quote(name))));
            }
            _ => scalar(value),
        };
        if entries.insert(name.to_owned(), wanted).is_some() {
            return Err(FilterError(format!("it names {} twice", quote(name))));
        }
        check(entries)?;
    }
    if entries.is_empty() { Err(fault("its map is empty: leave the filter out to get every message")) } else { Ok(()) }
}

pub(super) fn check(entries: &Entries) -> Result<(), FilterError> {
    within(entries.len(), MAX_PROPERTY_FILTER_ENTRIES, "a property filter", "entries")
}

/// A selector for each entry of both filters.
pub(super) fn compile(spec: &FilterSpec) -> impl Iterator<Item = Result<Selector, FilterError>> {
    let fault = |kind, name, fault| FilterError(format!("the {kind} filter is wrong at {}: {fault}", quote(name)));
    let fields = (spec.properties.iter())
        .map(move |(name, wanted)| Selector::of_property(name, wanted).map_err(|it| fault("properties", name, it)));
    fields.chain(spec.application_properties.iter().map(move |(name, wanted)| {
        Selector::of_application_property(name, wanted).map_err(|it| fault("application properties", name, it))
    }))
}
