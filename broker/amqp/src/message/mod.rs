//! Messages, which stay the bytes that they arrived as.

mod death;
mod envelope;
mod header;
pub mod hidden;
mod key_fields;
mod parts;
mod redrive;
mod rejection;
mod sections;
mod stamp;
#[cfg(test)]
mod tests;
mod view;
#[cfg(test)]
mod view_tests;

pub use death::{Death, EXCHANGE, ExchangeRoute, ROUTING_KEY, has_died_of, times_died_of, would_loop};
pub use envelope::{Envelope, with_delivery_time};
pub use header::Header;
pub use key_fields::KeyFields;
pub use parts::{Parts, Payload};
pub use redrive::{LastDeath, redriven_message};
pub use rejection::{rejection_annotations, split_rejection};
pub use sections::{Body, Properties, Sections};
pub use stamp::{STREAM_OFFSET, Stamp, annotated, merge_annotations};
pub use view::{BodyEncoding, View};

use crate::value::Kind;
use crate::{Error, Value};

/// Checks that a message is a series of known, well-delimited sections with a readable header.
///
/// It does not look inside the other sections, so whatever they hold is forwarded untouched. A message needs no body,
/// nor any section at all.
pub fn validate(message: &[u8]) -> Result<(), Error> {
    let (mut rest, mut has_properties) = (Header::split_usual(message).map_or(message, |(_, rest)| rest), false);
    while !rest.is_empty() {
        let offset = message.len() - rest.len();
        let Some(Section { kind, contents, rest: after }) = Section::first(rest) else {
            return Err(match Value::split(rest) {
                Some(_) => not_a_section(offset),
                None => Error::decode(format!("the message section at byte {offset} is cut short or is not AMQP")),
            });
        };
        let well_typed = match kind {
            Kind::Header if offset > 0 => return Err(Error::decode("the header is not the message's first section")),
            Kind::Header => Header::read(contents).is_some(),
            Kind::Data => contents.as_binary().is_some(),
            // Decoders differ on which of two properties sections counts, so the one that is checked might not be the
            // one that is read.
            Kind::Properties if std::mem::replace(&mut has_properties, true) => {
                return Err(Error::decode(format!("the message has a second properties section, at byte {offset}")));
            }
            Kind::Properties | Kind::AmqpSequence => contents.as_list().is_some(),
            Kind::DeliveryAnnotations | Kind::MessageAnnotations | Kind::ApplicationProperties | Kind::Footer => {
                contents.as_map().is_some()
            }
            Kind::AmqpValue => true,
            _ => return Err(not_a_section(offset)),
        };
        if !well_typed && !contents.is_null() {
            return Err(Error::decode(format!("the message's {kind} section, at byte {offset}, is malformed")));
        }
        rest = after;
    }
    Ok(())
}

fn not_a_section(offset: usize) -> Error {
    Error::decode(format!("the value at byte {offset} of the message is not a message section"))
}

/// One section of a message.
#[derive(Clone, Copy)]
struct Section<'a> {
    kind: Kind,
    contents: Value<'a>,
    /// The message after this section.
    rest: &'a [u8],
}

impl<'a> Section<'a> {
    #[inline(always)]
    fn first(bytes: &'a [u8]) -> Option<Self> {
        match Value::split_numbered(bytes) {
            Some((number, contents, rest)) => Some(Self { kind: Kind::numbered(number)?, contents, rest }),
            None if bytes.is_empty() => None,
            None => Self::first_of_any_form(bytes),
        }
    }

    #[cold]
    fn first_of_any_form(bytes: &'a [u8]) -> Option<Self> {
        let (section, rest) = Value::split(bytes)?;
        Kind::of(section).map(|(kind, contents)| Self { kind, contents, rest })
    }

    fn all(bytes: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::successors(Self::first(bytes), |section| Self::first(section.rest))
    }
}
