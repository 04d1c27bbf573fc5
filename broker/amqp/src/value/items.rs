//! Iteration over lists, maps and arrays.

use super::{Value, code, split_body, split_constructor};
use crate::limits::MAX_ZERO_WIDTH_ELEMENTS;

/// The elements of a list or an array. Iteration ends early at a malformed element.
#[derive(Clone, Debug, Default)]
pub struct Items<'a> {
    /// The constructor and format code that the elements of an array share.
    shared: Option<(&'a [u8], u8)>,
    remaining: u32,
    bytes: &'a [u8],
}

impl<'a> Items<'a> {
    #[inline]
    pub(super) fn of_compound(code: u8, body: &'a [u8]) -> Option<Self> {
        let (remaining, bytes) = match (code, body) {
            (code::LIST8 | code::MAP8 | code::ARRAY8, [_, count, bytes @ ..]) => (u32::from(*count), bytes),
            (code::LIST32 | code::MAP32 | code::ARRAY32, [_, _, _, _, a, b, c, d, bytes @ ..]) => {
                (u32::from_be_bytes([*a, *b, *c, *d]), bytes)
            }
            _ => return None,
        };
        Some(Self { shared: None, remaining, bytes })
    }

    pub(super) fn of_array(code: u8, body: &'a [u8]) -> Option<Self> {
        let items = Self::of_compound(code, body)?;
        // Some clients leave the constructor out of an empty array.
        if items.is_finished() {
            return Some(items);
        }
        let (constructor, code, bytes) = split_constructor(items.bytes)?;
        if is_zero_width(code) && items.remaining > MAX_ZERO_WIDTH_ELEMENTS {
            return None;
        }
        Some(Self { shared: Some((constructor, code)), remaining: items.remaining, bytes })
    }

    /// How many more elements the encoding claims to have.
    pub(crate) fn claimed(&self) -> u32 {
        self.remaining
    }

    /// Whether every claimed element has been read, with no bytes left over.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.remaining == 0 && self.bytes.is_empty()
    }

    /// The constructor of an array's elements, as a value without a body.
    pub(super) fn prototype(&self) -> Option<Value<'a>> {
        self.shared.map(|(constructor, code)| Value { constructor, code, body: &[] })
    }
}

pub(super) fn is_zero_width(code: u8) -> bool {
    code >> 4 == code::NULL >> 4
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        let remaining = self.remaining.checked_sub(1)?;
        let (value, rest) = match self.shared {
            None => Value::split(self.bytes)?,
            Some((constructor, code)) => {
                let (body, rest) = split_body(code, self.bytes)?;
                (Value { constructor, code, body }, rest)
            }
        };
        self.remaining = remaining;
        self.bytes = rest;
        Some(value)
    }
}

/// The keys and values of a map. Iteration ends early at a malformed entry.
#[derive(Clone, Debug, Default)]
pub struct Entries<'a>(pub(super) Items<'a>);

impl<'a> Entries<'a> {
    /// The value under a string or symbol key.
    pub fn get(mut self, key: &str) -> Option<Value<'a>> {
        self.find(|(candidate, _)| candidate.text_bytes() == Some(key.as_bytes())).map(|(_, value)| value)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (Value<'a>, Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?, self.0.next()?))
    }
}
