//! Messages, which stay the bytes that they arrived as.

mod header;
mod sections;
mod stamp;
#[cfg(test)]
mod tests;

pub use header::Header;
pub use sections::{Body, Properties, Sections};
pub use stamp::{Stamp, merge_annotations};

use crate::kind::Kind;
use crate::{Error, Value};

/// Checks that a message is a series of known, well-delimited sections with a readable header.
///
/// It does not look inside the other sections, so whatever they hold is forwarded untouched. A message needs no body,
/// nor any section at all.
pub fn validate(message: &[u8]) -> Result<(), Error> {
    let mut rest = message;
    while !rest.is_empty() {
        let offset = message.len() - rest.len();
        let Some((section, after)) = Value::split(rest) else {
            return Err(Error::decode(format!("the message section at byte {offset} is cut short or is not AMQP")));
        };
        let Some((kind, contents)) = Kind::of(section) else { return Err(not_a_section(offset)) };
        let well_typed = match kind {
            Kind::Header if offset > 0 => return Err(Error::decode("the header is not the message's first section")),
            Kind::Header => Header::read(contents).is_some(),
            Kind::Data => contents.as_binary().is_some(),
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
    #[inline]
    fn first(bytes: &'a [u8]) -> Option<Self> {
        let (section, rest) = Value::split(bytes)?;
        Kind::of(section).map(|(kind, contents)| Self { kind, contents, rest })
    }

    fn all(bytes: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::successors(Self::first(bytes), |section| Self::first(section.rest))
    }
}
