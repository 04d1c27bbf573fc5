use crate::Value;
use crate::kind::Kind;
use crate::value::write::Write;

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
    #[inline]
    pub(super) fn read(contents: Value<'_>) -> Option<Self> {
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
        out.composite(Kind::Header, 5, |out| {
            out.bool(self.durable);
            out.ubyte(self.priority);
            out.optional(self.ttl_ms, Write::uint);
            out.bool(self.first_acquirer);
            out.uint(self.delivery_count);
        });
    }
}
