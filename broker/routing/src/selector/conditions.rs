//! Selectors for the filters that come as values and not as text: property filters and stream filter values.

use std::collections::BTreeSet;

use moorline_model::Scalar;

use super::{Comparison, Expression, Field, Like, Number, Selector};

/// Why an entry of a property filter is invalid.
type Fault = &'static str;

impl Selector {
    /// One entry of an `amqp:properties-filter`.
    pub(crate) fn of_property(name: &str, wanted: &Scalar) -> Result<Self, Fault> {
        let field = Field::of_properties(name).ok_or("the properties section has no such field")?;
        // Clients in dynamic languages cannot always choose a type, so any that can equal the field will do.
        let (fits, fault) = match field {
            Field::PlainMessageId | Field::PlainCorrelationId => (
                matches!(wanted, Scalar::Text(_) | Scalar::Binary(_) | Scalar::Integer(0..) | Scalar::Large(_)),
                "it must be a ulong, a uuid, a binary or a string",
            ),
            Field::PlainUserId => (matches!(wanted, Scalar::Binary(_) | Scalar::Text(_)), "it must be a binary"),
            Field::ExpiryTime | Field::CreationTime => (matches!(wanted, Scalar::Integer(_)), "it must be a timestamp"),
            Field::GroupSequence => (matches!(wanted, Scalar::Integer(0..=0xFFFF_FFFF)), "it must be a uint"),
            _ => (matches!(wanted, Scalar::Text(_)), "it must be a string or a symbol"),
        };
        if fits { condition(field, name, wanted).map(Self) } else { Err(fault) }
    }

    /// One entry of an `amqp:application-properties-filter`.
    pub(crate) fn of_application_property(name: &str, wanted: &Scalar) -> Result<Self, Fault> {
        condition(Field::Property(name.into()), name, wanted).map(Self)
    }

    pub(crate) fn of_stream_values(values: &BTreeSet<String>, match_unfiltered: bool) -> Self {
        let value = || Box::new(Expression::Field(Field::StreamFilterValue));
        // As in RabbitMQ, an empty value is no value. It comes first, since the list has to be sorted.
        let listed = match_unfiltered.then(String::new).into_iter().chain(values.iter().cloned());
        let is_listed = Expression::In(value(), listed.collect());
        Self(if match_unfiltered { Expression::Or(vec![is_listed, Expression::IsNull(value())]) } else { is_listed })
    }
}

fn condition(field: Field, name: &str, wanted: &Scalar) -> Result<Expression, Fault> {
    let field = Expression::Field(field);
    let literal = match wanted {
        Scalar::Present => return Ok(Expression::HasProperty(name.into(), None)),
        Scalar::Encoded(bytes) => return Ok(Expression::HasProperty(name.into(), Some(bytes[..].into()))),
        Scalar::Bool(value) => Expression::Bool(*value),
        Scalar::Integer(value) => Expression::Number(Number::Exact((*value).into())),
        Scalar::Large(value) => Expression::Number(Number::Exact((*value).into())),
        Scalar::Float(bits) => Expression::Number(Number::Approximate(f64::from_bits(*bits))),
        Scalar::Binary(bytes) => Expression::Binary(bytes.clone()),
        Scalar::Text(text) => match text.strip_prefix('&') {
            None => Expression::Text(text.clone()),
            Some(escaped) if escaped.starts_with('&') => Expression::Text(escaped.to_owned()),
            Some(modified) => {
                let like = match modified.split_once(':') {
                    Some(("p", prefix)) => Like::prefix(prefix),
                    Some(("s", suffix)) => Like::suffix(suffix),
                    _ => return Err("a leading & must be &p: for a prefix, &s: for a suffix, or && for itself"),
                };
                return Ok(Expression::SqlLike(field.into(), like));
            }
        },
    };
    Ok(Expression::SqlCompare(Comparison::Equal, [field, literal].into()))
}
