//! Bindings on application properties.

use std::collections::BTreeMap;

use moorline_amqp::{Data, Value};
use moorline_model::{HeadersBinding, Scalar};

use super::error::{FilterError, quote, within};
use crate::Message;
use crate::budget::{Budget, OutOfSteps};
use crate::limits::MAX_HEADERS_PROPERTIES;

/// Reads a headers binding from a map of properties. Its `x-match` says whether all or any must match, and whether
/// those that start with `x-` count.
pub fn read(value: Value) -> Result<HeadersBinding, FilterError> {
    let fault = |message: &str| FilterError(message.to_owned());
    let entries = value.as_map().ok_or_else(|| fault("a headers binding's value must be a map"))?;
    let (any, with_x) = match entries.clone().get("x-match").map(Value::as_text) {
        None | Some(Some("all")) => (false, false),
        Some(Some("any")) => (true, false),
        Some(Some("all-with-x")) => (false, true),
        Some(Some("any-with-x")) => (true, true),
        _ => return Err(fault("x-match must be all, any, all-with-x or any-with-x")),
    };
    let mut binding = HeadersBinding { any, ..HeadersBinding::default() };
    for (key, value) in entries {
        match key.as_text().ok_or_else(|| fault("a headers binding's keys must be strings or symbols"))? {
            "x-match" => {}
            name if name.starts_with("x-") && !with_x => {}
            name => {
                if binding.properties.insert(name.to_owned(), scalar(value)).is_some() {
                    return Err(FilterError(format!("a headers binding names {} twice", quote(name))));
                }
                check(&binding)?;
            }
        }
    }
    Ok(binding)
}

pub(super) fn check(binding: &HeadersBinding) -> Result<(), FilterError> {
    within(binding.properties.len(), MAX_HEADERS_PROPERTIES, "a headers binding", "properties")
}

pub(super) fn bytes(properties: &BTreeMap<String, Scalar>) -> usize {
    let value_bytes = |value: &Scalar| match value {
        Scalar::Text(text) => text.len(),
        Scalar::Binary(bytes) | Scalar::Encoded(bytes) => bytes.len(),
        _ => size_of::<u64>(),
    };
    properties.iter().map(|(name, value)| name.len() + value_bytes(value)).sum()
}

pub(super) fn matches(binding: &HeadersBinding, message: &Message, budget: &mut Budget) -> Result<bool, OutOfSteps> {
    for (name, wanted) in &binding.properties {
        let found = message.read(budget)?.routing_header(name);
        if found.is_some_and(|found| satisfies(found, wanted)) == binding.any {
            return Ok(binding.any);
        }
    }
    Ok(!binding.any)
}

/// Copies only values of rare types, and only when the binding asks for one.
fn satisfies(found: Value, wanted: &Scalar) -> bool {
    match wanted {
        Scalar::Present => true,
        Scalar::Text(text) => found.as_text() == Some(text),
        Scalar::Binary(bytes) => found.as_binary() == Some(bytes),
        Scalar::Encoded(bytes) => found.to_encoded().as_bytes() == bytes,
        _ => fixed_width(&found.data()).as_ref() == Some(wanted),
    }
}

pub(super) fn scalar(value: Value) -> Scalar {
    match value.data() {
        Data::Null => Scalar::Present,
        Data::String(text) | Data::Symbol(text) => Scalar::Text(text.to_owned()),
        Data::Binary(bytes) => Scalar::Binary(bytes.to_owned()),
        data => fixed_width(&data).unwrap_or_else(|| Scalar::Encoded(value.to_encoded().as_bytes().to_owned())),
    }
}

fn fixed_width(data: &Data) -> Option<Scalar> {
    // Adding zero turns -0.0 into 0.0, so that equal numbers have equal bits.
    let float = |value: f64| Scalar::Float((value + 0.0).to_bits());
    Some(match *data {
        Data::Bool(value) => Scalar::Bool(value),
        Data::Signed(value) => Scalar::Integer(value),
        Data::Unsigned(value) => value.try_into().map_or(Scalar::Large(value), Scalar::Integer),
        Data::Float(value) => float(value.into()),
        Data::Double(value) => float(value),
        _ => return None,
    })
}
