use super::Section;
use crate::Value;
use crate::value::write::Write;
use crate::value::{Kind, Usual, code};

const DEFAULT_PRIORITY: u8 = 4;

/// A message's header, with the specification's defaults for what is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub durable: bool,
    pub priority: u8,
    pub ttl_ms: Option<u32>,
    pub first_acquirer: bool,
    pub delivery_count: u32,
}

impl Default for Header {
    fn default() -> Self {
        Self { durable: false, priority: DEFAULT_PRIORITY, ttl_ms: None, first_acquirer: false, delivery_count: 0 }
    }
}

impl Header {
    /// The header that a message starts with and what follows it, if it is written in the usual way.
    #[inline(always)]
    pub(crate) fn split_usual(message: &[u8]) -> Option<(Self, &[u8])> {
        let (mut fields, rest) = Usual::split(Kind::Header, message)?;
        let (durable, priority) = (fields.flag()?, fields.number()?.map_or(Ok(DEFAULT_PRIORITY), u8::try_from).ok()?);
        let (ttl_ms, first_acquirer, delivery_count) =
            (fields.number()?, fields.flag()?, fields.number()?.unwrap_or(0));
        fields.end()?;
        Some((Self { durable, priority, ttl_ms, first_acquirer, delivery_count }, rest))
    }

    /// The header that a message starts with, and what follows it. One that is malformed has the defaults.
    #[inline(always)]
    pub(super) fn split(message: &[u8]) -> Option<(Self, &[u8])> {
        Self::split_usual(message).or_else(|| {
            let section = Section::first(message).filter(|section| section.kind == Kind::Header)?;
            Some((Self::read(section.contents).unwrap_or_default(), section.rest))
        })
    }

    /// The priority that a message's header has, without the default for one that has none.
    pub fn stated_priority(message: &[u8]) -> Option<u8> {
        let section = Section::first(message).filter(|section| section.kind == Kind::Header)?;
        section.contents.as_list()?.nth(1)?.as_u64()?.try_into().ok()
    }

    /// The same for `durable`.
    pub(super) fn stated_durable(message: &[u8]) -> Option<bool> {
        Section::first(message).filter(|section| section.kind == Kind::Header)?.contents.as_list()?.next()?.as_bool()
    }

    /// Writes the header of a dead letter, which keeps only these two fields.
    pub(super) fn write_for_letter(durable: Option<bool>, priority: Option<u8>, out: &mut Vec<u8>) {
        out.composite(Kind::Header, 5, |out| {
            out.optional(durable, Write::bool);
            out.optional(priority, Write::ubyte);
            out.optional(None, Write::uint);
            out.bool(false);
            out.uint(0);
        });
    }

    pub(crate) fn read(contents: Value<'_>) -> Option<Self> {
        let mut fields = contents.as_list()?;
        let mut header = Self::default();
        for (position, field) in fields.by_ref().enumerate() {
            match position {
                _ if field.is_null() => {}
                0 => header.durable = field.as_bool()?,
                1 => header.priority = field.as_u64()?.try_into().ok()?,
                2 => header.ttl_ms = Some(field.as_u64()?.try_into().ok()?),
                3 => header.first_acquirer = field.as_bool()?,
                4 => header.delivery_count = field.as_u64()?.try_into().ok()?,
                _ => {}
            }
        }
        fields.is_finished().then_some(header)
    }

    #[inline]
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        if let Self { durable, priority, ttl_ms: None, first_acquirer, delivery_count: 0 } = *self {
            let flag = |set| if set { code::TRUE } else { code::FALSE };
            #[rustfmt::skip]
            return out.extend_from_slice(&[
                code::DESCRIBED, code::SMALL_ULONG, Kind::Header as u8, code::LIST8, 7, 5,
                flag(durable), code::UBYTE, priority, code::NULL, flag(first_acquirer), code::UINT0,
            ]);
        }
        out.composite(Kind::Header, 5, |out| {
            out.bool(self.durable);
            out.ubyte(self.priority);
            out.optional(self.ttl_ms, Write::uint);
            out.bool(self.first_acquirer);
            out.uint(self.delivery_count);
        });
    }
}
