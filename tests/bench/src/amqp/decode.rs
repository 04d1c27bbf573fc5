//! Reads frames in place, without allocating.

const NULL: &[u8] = &[0x40];
/// No field that the generator reads lies further into a performative.
const FIELDS_READ: usize = 10;

/// Splits the first value off `bytes`.
#[inline]
pub fn split_value(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let size = match *bytes.first()? {
        0x00 => return split_described(bytes),
        0x40..=0x4f => 1,
        constructor @ 0x50..=0x9f => 1 + (1 << ((constructor >> 4) - 5)),
        0xa0..=0xaf | 0xc0..=0xcf | 0xe0..=0xef => 2 + usize::from(*bytes.get(1)?),
        0xb0..=0xbf | 0xd0..=0xdf | 0xf0..=0xff => 5 + u32::from_be_bytes(*bytes[1..].first_chunk()?) as usize,
        _ => return None,
    };
    bytes.split_at_checked(size)
}

fn split_described(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (_, rest) = split_value(described(bytes)?.1)?;
    Some(bytes.split_at(bytes.len() - rest.len()))
}

/// The numeric descriptor that `bytes` begin with, and all that follows it.
#[inline]
pub fn described(bytes: &[u8]) -> Option<(u64, &[u8])> {
    match bytes {
        [0x00, 0x53, code, rest @ ..] => Some((u64::from(*code), rest)),
        [0x00, 0x80, rest @ ..] => rest.split_first_chunk().map(|(code, rest)| (u64::from_be_bytes(*code), rest)),
        _ => None,
    }
}

/// The bytes of a string or of a binary.
pub fn contents(value: &[u8]) -> Option<&[u8]> {
    match value.first()? {
        0xa0 | 0xa1 => value.get(2..),
        0xb0 | 0xb1 => value.get(5..),
        _ => None,
    }
}

/// The value that an encoded map has for a short string.
pub fn map_entry<'a>(map: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let mut items = match map.first()? {
        0xc1 => map.get(3..)?,
        0xd1 => map.get(9..)?,
        _ => return None,
    };
    loop {
        let (found, rest) = split_value(items)?;
        let (value, rest) = split_value(rest)?;
        if found.get(2..) == Some(key.as_bytes()) {
            return Some(value);
        }
        items = rest;
    }
}

/// The letters of a broker's error, without the encoding around them.
pub fn readable(bytes: &[u8]) -> String {
    let words = bytes.split(|byte| !byte.is_ascii_graphic()).filter(|word| !word.is_empty());
    words.map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ")
}

pub struct Performative<'a> {
    pub code: u64,
    fields: [&'a [u8]; FIELDS_READ],
    pub payload: &'a [u8],
}

impl<'a> Performative<'a> {
    #[inline]
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let (code, rest) = described(body)?;
        let (list, payload) = split_value(rest)?;
        let mut items = match list[0] {
            0x45 => &[],
            0xc0 => list.get(3..)?,
            0xd0 => list.get(9..)?,
            _ => return None,
        };
        let mut fields = [NULL; FIELDS_READ];
        for field in &mut fields {
            if items.is_empty() {
                break;
            }
            (*field, items) = split_value(items)?;
        }
        Some(Self { code, fields, payload })
    }

    /// `None` if the field is null or absent.
    pub fn field(&self, position: usize) -> Option<&'a [u8]> {
        Some(self.fields[position]).filter(|&field| field != NULL)
    }

    #[inline]
    pub fn number(&self, position: usize) -> Option<u32> {
        match *self.fields[position] {
            [0x43] => Some(0),
            [0x50 | 0x52, value] => Some(value.into()),
            [0x70, a, b, c, d] => Some(u32::from_be_bytes([a, b, c, d])),
            _ => None,
        }
    }

    #[inline]
    pub fn flag(&self, position: usize) -> bool {
        matches!(self.fields[position], [0x41] | [0x56, 1])
    }

    pub fn readable(&self) -> String {
        readable(&self.fields.iter().filter(|&&field| field != NULL).copied().collect::<Vec<_>>().concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amqp::encode::{Value, composite};

    #[test]
    fn fields_are_found_after_long_and_nested_values() {
        let long = "x".repeat(300);
        let fields = [composite(1 << 40, [Value::Text(&long)]), Value::Null, Value::Uint(7), Value::Bool(true)];
        let bytes = [composite(0x14, fields).encode(), b"payload".to_vec()].concat();
        let parsed = Performative::parse(&bytes).unwrap();
        assert_eq!((parsed.code, parsed.field(1), parsed.number(2), parsed.flag(3)), (0x14, None, Some(7), true));
        assert_eq!((parsed.field(4), parsed.payload), (None, &b"payload"[..]));
        assert!(Performative::parse(&bytes[..200]).is_none());
    }
}
