//! Message and correlation ids, which a JMS client shows as strings of its own making.

use std::fmt::{self, Write};

use moorline_amqp::{Data, Value};
use smallvec::SmallVec;

use super::Operand;
use crate::budget::{Budget, OutOfSteps};

const STEPS_PER_HEX_BYTE: usize = 4;
/// Strings that start like this are escaped, so that the client does not take them for another type.
const JMS_TYPE_PREFIXES: [&str; 5] =
    ["ID:AMQP_UUID:", "ID:AMQP_ULONG:", "ID:AMQP_BINARY:", "ID:AMQP_STRING:", "ID:AMQP_NO_PREFIX:"];

/// An id with two spellings: its own, and the one that JMS shows.
#[derive(Clone, Copy)]
pub(super) enum Id<'a> {
    Unprefixed(&'a str),
    Escaped(&'a str),
    Ulong(u64),
    Uuid(u128),
    Binary(&'a [u8]),
}

impl<'a> Id<'a> {
    pub(super) fn of_message(value: Value<'a>) -> Operand<'a> {
        match Self::of_correlation(value) {
            Operand::Text(text) if !text.starts_with("ID:") => Operand::Id(Self::Unprefixed(text)),
            operand => operand,
        }
    }

    pub(super) fn of_correlation(value: Value<'a>) -> Operand<'a> {
        Operand::Id(match value.data() {
            Data::String(text) if JMS_TYPE_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) => {
                Self::Escaped(text)
            }
            Data::String(text) | Data::Symbol(text) => return Operand::Text(text),
            Data::Unsigned(number) => Self::Ulong(number),
            Data::Uuid(bytes) => Self::Uuid(u128::from_be_bytes(bytes)),
            Data::Binary(bytes) => Self::Binary(bytes),
            _ => return Operand::Other,
        })
    }

    /// Whether `test` holds for either spelling.
    pub(super) fn any_spelling(
        self,
        budget: &mut Budget,
        mut test: impl FnMut(&str, &mut Budget) -> Result<bool, OutOfSteps>,
    ) -> Result<bool, OutOfSteps> {
        let mut shown = Spelling::default();
        let (written, has_own_text) = match self {
            Self::Unprefixed(text) | Self::Escaped(text) => {
                budget.spend_on_bytes(text.len())?;
                let kind = if matches!(self, Self::Escaped(_)) { "STRING" } else { "NO_PREFIX" };
                (write!(shown, "ID:AMQP_{kind}:{text}"), true)
            }
            Self::Ulong(number) => (write!(shown, "ID:AMQP_ULONG:{number}"), false),
            Self::Uuid(bits) => {
                let [a, b, c, d] = [96, 80, 64, 48].map(|shift| (bits >> shift) as u32);
                let (b, c, d, e) = (b as u16, c as u16, d as u16, bits & ((1 << 48) - 1));
                (write!(shown, "ID:AMQP_UUID:{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}"), true)
            }
            Self::Binary(bytes) => {
                budget.spend(bytes.len() * STEPS_PER_HEX_BYTE)?;
                shown.0.extend_from_slice(b"ID:AMQP_BINARY:");
                (bytes.iter().try_for_each(|byte| write!(shown, "{byte:02X}")), false)
            }
        };
        let Some(shown) = written.ok().and_then(|()| str::from_utf8(&shown.0).ok()) else { return Ok(false) };
        let own = shown.splitn(3, ':').nth(2).filter(|_| has_own_text);
        Ok(test(shown, budget)? || own.map_or(Ok(false), |own| test(own, budget))?)
    }
}

/// Holds an ordinary id without allocating.
#[derive(Default)]
struct Spelling(SmallVec<[u8; 128]>);

impl Write for Spelling {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
