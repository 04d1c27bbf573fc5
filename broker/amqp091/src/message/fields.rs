//! Writes values of AMQP 1.0 as fields.

use moorline_amqp::{Data, Value, code};

use super::ids::Text;
use crate::limits::{MAX_CONVERTED_HEADERS_BYTES, MAX_NESTING_LEVELS, MAX_SHORT_STRING_BYTES};

/// Appends the entries of a message's headers.
///
/// A few bytes of 1.0 can stand for many fields, so all writing is paid from one budget. What is taken back is not
/// refunded, which bounds the time too. Methods return `None` when the budget has no room.
pub(super) struct FieldWriter<'o> {
    out: &'o mut Vec<u8>,
    budget_bytes: usize,
    /// How many more tables and arrays may be opened.
    levels: usize,
}

impl<'o> FieldWriter<'o> {
    #[inline]
    pub fn new(out: &'o mut Vec<u8>) -> Self {
        Self { out, budget_bytes: MAX_CONVERTED_HEADERS_BYTES, levels: MAX_NESTING_LEVELS - 1 }
    }

    /// Leaves the header out if its name is too long, if 0-9-1 has no such type, or if it does not fit.
    #[inline]
    pub fn header(&mut self, name: &[u8], value: Value) {
        self.header_with(name, |writer| writer.value(value)?.then_some(()));
    }

    #[inline]
    pub fn header_with(&mut self, name: &[u8], field: impl FnOnce(&mut Self) -> Option<()>) {
        let start = self.out.len();
        if self.name(name).and_then(field).is_none() {
            self.out.truncate(start);
        }
    }

    #[inline]
    pub fn name(&mut self, name: &[u8]) -> Option<&mut Self> {
        self.put(&[u8::try_from(name.len()).ok()?], name)?;
        Some(self)
    }

    #[inline]
    pub fn long(&mut self, number: i64) -> Option<()> {
        self.put(b"l", &number.to_be_bytes())
    }

    pub fn timestamp(&mut self, unix_ms: i64) -> Option<()> {
        self.put(b"T", &seconds(unix_ms).to_be_bytes())
    }

    #[inline]
    pub fn text(&mut self, text: &[u8]) -> Option<()> {
        self.sized(b'S', text)
    }

    pub fn array(&mut self, items: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.nested(b'A', items)
    }

    pub fn table(&mut self, entries: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.nested(b'F', entries)
    }

    /// Writes nothing and returns `false` if the value has no counterpart.
    fn value(&mut self, value: Value) -> Option<bool> {
        if let Some(text) = value.text_bytes() {
            return self.text(text).map(|()| true);
        }
        let format = value.plain_code();
        // The elements of an array share a descriptor, which may be long and must not be read for each.
        if format == code::DESCRIBED {
            return Some(false);
        }
        match (format, value.data()) {
            (_, Data::Null) => self.put(b"V", &[]),
            (_, Data::Bool(value)) => self.put(b"t", &[value.into()]),
            (code::BYTE, Data::Signed(number)) => self.put(b"b", &(number as i8).to_be_bytes()),
            (code::SHORT, Data::Signed(number)) => self.put(b"s", &(number as i16).to_be_bytes()),
            (code::SMALL_INT | code::INT, Data::Signed(number)) => self.put(b"I", &(number as i32).to_be_bytes()),
            (_, Data::Signed(number)) => self.long(number),
            (code::UBYTE, Data::Unsigned(number)) => self.put(b"B", &(number as u8).to_be_bytes()),
            (code::USHORT, Data::Unsigned(number)) => self.put(b"u", &(number as u16).to_be_bytes()),
            (code::UINT0 | code::SMALL_UINT | code::UINT, Data::Unsigned(number)) => {
                self.put(b"i", &(number as u32).to_be_bytes())
            }
            (_, Data::Unsigned(number)) => self.long(number.cast_signed()),
            (_, Data::Float(number)) => self.put(b"f", &number.to_be_bytes()),
            (_, Data::Double(number)) => self.put(b"d", &number.to_be_bytes()),
            (_, Data::Timestamp(unix_ms)) => self.timestamp(unix_ms),
            (_, Data::Char(character)) => self.text(character.encode_utf8(&mut [0; 4]).as_bytes()),
            (_, Data::Uuid(uuid)) => self.text(Text::of_uuid(uuid).as_bytes()),
            (_, Data::Binary(bytes)) => self.sized(b'x', bytes),
            (_, Data::List(mut items) | Data::Array(mut items)) if self.levels > 0 => {
                self.array(|writer| items.try_for_each(|item| writer.value_or_void(item)))
            }
            (_, Data::Map(entries)) if self.levels > 0 => self.table(|writer| {
                let mut named = entries.filter_map(|(key, value)| Some((name_of(key)?, value)));
                named.try_for_each(|(name, value)| writer.name(name)?.value_or_void(value))
            }),
            _ => return Some(false),
        }?;
        Some(true)
    }

    fn value_or_void(&mut self, value: Value) -> Option<()> {
        if self.value(value)? { Some(()) } else { self.put(b"V", &[]) }
    }

    fn nested(&mut self, letter: u8, contents: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.sized(letter, &[])?;
        let start = self.out.len();
        self.levels -= 1;
        let written = contents(self);
        self.levels += 1;
        let size = ((self.out.len() - start) as u32).to_be_bytes();
        self.out[start - size.len()..start].copy_from_slice(&size);
        written
    }

    #[inline]
    fn sized(&mut self, letter: u8, bytes: &[u8]) -> Option<()> {
        let [a, b, c, d] = (bytes.len() as u32).to_be_bytes();
        self.put(&[letter, a, b, c, d], bytes)
    }

    #[inline(always)]
    fn put(&mut self, head: &[u8], rest: &[u8]) -> Option<()> {
        self.budget_bytes = self.budget_bytes.checked_sub(head.len() + rest.len())?;
        self.out.extend_from_slice(head);
        self.out.extend_from_slice(rest);
        Some(())
    }
}

/// A key that can be the name of a field.
#[inline]
pub(super) fn name_of(key: Value<'_>) -> Option<&[u8]> {
    key.text_bytes().filter(|name| name.len() <= MAX_SHORT_STRING_BYTES)
}

/// 0-9-1 has no time before the epoch.
pub(super) fn seconds(unix_ms: i64) -> u64 {
    unix_ms.max(0).unsigned_abs() / 1000
}
