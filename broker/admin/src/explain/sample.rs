//! The message that a question is about.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use moorline_amqp::{Descriptor, Encoded, message};
use moorline_model::Error;
use serde_json::Value;

use super::Question;

const PROPERTIES: u64 = 0x73;
const APPLICATION_PROPERTIES: u64 = 0x74;
const AMQP_VALUE: u64 = 0x77;
const DOUBLE: u8 = 0x82;

pub(crate) fn encode(
    Question { subject, application_properties, body, message, .. }: &Question,
) -> Result<Vec<u8>, Error> {
    if let Some(text) = message {
        if subject.is_some() || application_properties.is_some() || body.is_some() {
            return Err(Error::invalid("give either message, or subject, applicationProperties and body"));
        }
        let bytes = STANDARD.decode(text).map_err(|error| Error::invalid(format!("message is not Base64: {error}")))?;
        return message::validate(&bytes).map(|()| bytes).map_err(|error| Error::invalid(error.description));
    }
    let entries = application_properties.iter().flatten().map(|(name, value)| {
        let unfit = || Error::invalid(format!("the property {name:?} has to be a string, a number, a boolean or null"));
        Ok((Encoded::string(name), scalar(value).ok_or_else(unfit)?))
    });
    let entries = entries.collect::<Result<Vec<_>, Error>>()?;
    let fields = |subject: &str| [Encoded::null(), Encoded::null(), Encoded::null(), Encoded::string(subject)];
    let sections = [
        (PROPERTIES, subject.as_deref().map(|subject| Encoded::list(&fields(subject)))),
        (APPLICATION_PROPERTIES, Some(Encoded::map(&entries))),
        (AMQP_VALUE, body.as_deref().map(Encoded::string)),
    ];
    let section = |(code, value): (u64, Option<Encoded>)| Some(Encoded::described(Descriptor::Code(code), &value?));
    Ok(sections.into_iter().filter_map(section).flat_map(|section| section.as_bytes().to_vec()).collect())
}

fn scalar(value: &Value) -> Option<Encoded> {
    match value {
        Value::Null => Some(Encoded::null()),
        Value::Bool(value) => Some(Encoded::bool(*value)),
        Value::String(text) => Some(Encoded::string(text)),
        Value::Number(number) => (number.as_i64().map(Encoded::long))
            .or_else(|| number.as_u64().map(Encoded::ulong))
            .or_else(|| Encoded::from_bytes(&[&[DOUBLE][..], &number.as_f64()?.to_be_bytes()].concat())),
        Value::Array(_) | Value::Object(_) => None,
    }
}
