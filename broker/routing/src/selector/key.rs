//! Keys: hashes of a field with its value, by which a queue finds the selectors that wait for that value.
//!
//! Values that a selector takes for equal have equal keys. Pods compare the keys that other pods have made, so the hash
//! must never change.

use moorline_amqp::Value;
use xxhash_rust::xxh64::xxh64;

use super::field::{Field, operand};
use super::number::Comparison;
use super::{Expression, Operand, Selector};
use crate::budget::{Budget, OutOfSteps};
use crate::limits::KEY_STEPS;
use crate::message::Message;

/// Besides the application properties. A field's place here is part of its keys.
const KEYED_FIELDS: [Field; 6] =
    [Field::CorrelationId, Field::MessageId, Field::Subject, Field::GroupId, Field::To, Field::ReplyTo];

impl Selector {
    /// A key that every message has which this selector takes, if it demands that a field equals a literal.
    pub(crate) fn key(&self) -> Option<u64> {
        key_of(&self.0)
    }
}

fn key_of(expression: &Expression) -> Option<u64> {
    let sides = match expression {
        Expression::And(parts) => return parts.iter().find_map(key_of),
        Expression::Compare(Comparison::Equal, sides) => &**sides,
        _ => return None,
    };
    let ([Expression::Field(field), literal] | [literal, Expression::Field(field)]) = sides else { return None };
    let seed = match field {
        Field::Property(name) => xxh64(name.as_bytes(), 0),
        _ => KEYED_FIELDS.iter().position(|keyed| keyed == field)? as u64,
    };
    match literal {
        Expression::Text(text) => key(seed, Operand::Text(text)),
        Expression::Number(number) => key(seed, Operand::Number(*number)),
        Expression::Bool(truth) => key(seed, Operand::Bool(*truth)),
        _ => None,
    }
}

/// All the keys of an encoded message. `None` if it has too much metadata to read them quickly.
pub fn keys_of(message: &[u8]) -> Option<Vec<u64>> {
    read_keys(&Message::new(message, None), &mut Budget::new(KEY_STEPS)).ok()
}

fn read_keys(message: &Message, budget: &mut Budget) -> Result<Vec<u64>, OutOfSteps> {
    let properties = message.read(budget)?.application_properties();
    let named = |(name, value): (Value, Value)| key(xxh64(name.as_text()?.as_bytes(), 0), operand(value));
    let mut keys: Vec<_> = properties.filter_map(named).collect();
    for (seed, field) in (0..).zip(&KEYED_FIELDS) {
        let value = field.read(message, budget)?;
        keys.extend(key(seed, value));
        if let Operand::Id(id) = value {
            id.any_spelling(budget, |text, _| {
                keys.extend(key(seed, Operand::Text(text)));
                Ok(false)
            })?;
        }
    }
    Ok(keys)
}

fn key(seed: u64, value: Operand) -> Option<u64> {
    match value {
        Operand::Text(text) => Some(xxh64(text.as_bytes(), seed)),
        Operand::Bool(truth) => Some(xxh64(&[truth.into()], seed)),
        // Adding zero makes the two zeros one.
        _ => value.number().map(|number| xxh64(&(number.approximate() + 0.0).to_le_bytes(), seed)),
    }
}
