//! AMQP values, read in place.
//!
//! A [`Value`] is only delimited. Nothing inside it is looked at until it is asked for, one level at a time, so no
//! input can make reading recurse or allocate.

pub mod code;
mod descriptor;
mod encoded;
mod items;
mod kind;
pub(crate) mod scan;
#[cfg(test)]
mod tests;
mod usual;
pub(crate) mod write;

pub use descriptor::Descriptor;
pub use encoded::Encoded;
pub use items::{Entries, Items};
pub(crate) use kind::Kind;
pub(crate) use usual::Usual;

/// Any AMQP value, borrowed from its encoding. Two values are equal if their encodings are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    /// Any descriptors, then the format code. The elements of an array share one.
    constructor: &'a [u8],
    code: u8,
    body: &'a [u8],
}

/// What a [`Value`] holds, without the differences of width.
#[derive(Clone, Debug)]
pub enum Data<'a> {
    Null,
    Bool(bool),
    /// A ubyte, ushort, uint or ulong.
    Unsigned(u64),
    /// A byte, short, int or long.
    Signed(i64),
    Float(f32),
    Double(f64),
    Char(char),
    /// Milliseconds since the Unix epoch.
    Timestamp(i64),
    Uuid([u8; 16]),
    String(&'a str),
    Symbol(&'a str),
    Binary(&'a [u8]),
    List(Items<'a>),
    Map(Entries<'a>),
    Array(Items<'a>),
    Described(Descriptor<'a>, Value<'a>),
    /// A decimal, an unknown type, or something unreadable such as text that is not UTF-8.
    Other,
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value { constructor: &[code::NULL], code: code::NULL, body: &[] };

    /// The value that `bytes` starts with, and what follows it. `None` if it is cut short or is not a value.
    #[inline(always)]
    pub fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (constructor, code, rest) = split_constructor(bytes)?;
        let (body, rest) = split_body(code, rest)?;
        Some((Self { constructor, code, body }, rest))
    }

    /// As `split` and then `as_described`, for a descriptor that is one byte's number.
    #[inline(always)]
    pub(crate) fn split_numbered(bytes: &'a [u8]) -> Option<(u8, Self, &'a [u8])> {
        let [code::DESCRIBED, code::SMALL_ULONG, number, code, ref rest @ ..] = *bytes else { return None };
        let (body, rest) = split_body(code, rest)?;
        Some((number, Self { constructor: &bytes[3..4], code, body }, rest))
    }

    pub fn data(self) -> Data<'a> {
        self.read().unwrap_or(Data::Other)
    }

    fn read(self) -> Option<Data<'a>> {
        if self.is_described() {
            return self.as_described().map(|(descriptor, value)| Data::Described(descriptor, value));
        }
        let body = self.body;
        Some(match self.code {
            code::NULL => Data::Null,
            code::TRUE | code::FALSE | code::BOOLEAN => Data::Bool(self.as_bool()?),
            code::BYTE | code::SMALL_INT | code::SMALL_LONG => Data::Signed(i8::from_be_bytes(fixed(body)?).into()),
            code::SHORT => Data::Signed(i16::from_be_bytes(fixed(body)?).into()),
            code::INT => Data::Signed(i32::from_be_bytes(fixed(body)?).into()),
            code::LONG => Data::Signed(i64::from_be_bytes(fixed(body)?)),
            code::FLOAT => Data::Float(f32::from_be_bytes(fixed(body)?)),
            code::DOUBLE => Data::Double(f64::from_be_bytes(fixed(body)?)),
            code::CHAR => Data::Char(char::from_u32(u32::from_be_bytes(fixed(body)?))?),
            code::TIMESTAMP => Data::Timestamp(i64::from_be_bytes(fixed(body)?)),
            code::UUID => Data::Uuid(fixed(body)?),
            code::STRING8 | code::STRING32 => Data::String(self.as_text()?),
            code::SYMBOL8 | code::SYMBOL32 => Data::Symbol(self.as_text()?),
            code::BINARY8 | code::BINARY32 => Data::Binary(self.as_binary()?),
            code::LIST0 | code::LIST8 | code::LIST32 => Data::List(self.as_list()?),
            code::MAP8 | code::MAP32 => Data::Map(self.as_map()?),
            code::ARRAY8 | code::ARRAY32 => Data::Array(Items::of_array(self.code, body)?),
            _ => Data::Unsigned(self.as_unsigned()?),
        })
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.plain_code() == code::NULL
    }

    #[inline]
    pub fn as_bool(self) -> Option<bool> {
        match (self.plain_code(), self.body) {
            (code::TRUE, _) | (code::BOOLEAN, [1]) => Some(true),
            (code::FALSE, _) | (code::BOOLEAN, [0]) => Some(false),
            _ => None,
        }
    }

    /// An integer of any type, unless it is negative.
    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        self.as_unsigned().or_else(|| match self.data() {
            Data::Signed(number) => number.try_into().ok(),
            _ => None,
        })
    }

    /// An integer of any type or a timestamp, if it fits.
    pub fn as_i64(self) -> Option<i64> {
        match self.data() {
            Data::Signed(number) | Data::Timestamp(number) => Some(number),
            Data::Unsigned(number) => number.try_into().ok(),
            _ => None,
        }
    }

    #[inline]
    fn as_unsigned(self) -> Option<u64> {
        match self.plain_code() {
            code::UINT0 | code::ULONG0 => Some(0),
            code::UBYTE | code::SMALL_UINT | code::SMALL_ULONG => self.body.first().map(|&byte| byte.into()),
            code::USHORT => Some(u16::from_be_bytes(fixed(self.body)?).into()),
            code::UINT => Some(u32::from_be_bytes(fixed(self.body)?).into()),
            code::ULONG => Some(u64::from_be_bytes(fixed(self.body)?)),
            _ => None,
        }
    }

    /// A string or a symbol.
    #[inline]
    pub fn as_text(self) -> Option<&'a str> {
        str::from_utf8(self.text_bytes()?).ok()
    }

    #[inline]
    pub fn text_bytes(self) -> Option<&'a [u8]> {
        match self.plain_code() {
            code::STRING8 | code::SYMBOL8 => self.body.get(1..),
            code::STRING32 | code::SYMBOL32 => self.body.get(4..),
            _ => None,
        }
    }

    #[inline]
    pub fn as_binary(self) -> Option<&'a [u8]> {
        match self.plain_code() {
            code::BINARY8 => self.body.get(1..),
            code::BINARY32 => self.body.get(4..),
            _ => None,
        }
    }

    #[inline]
    pub fn as_list(self) -> Option<Items<'a>> {
        match self.plain_code() {
            code::LIST0 => Some(Items::default()),
            code::LIST8 | code::LIST32 => Items::of_compound(self.code, self.body),
            _ => None,
        }
    }

    #[inline]
    pub fn as_map(self) -> Option<Entries<'a>> {
        match self.plain_code() {
            code::MAP8 | code::MAP32 => Items::of_compound(self.code, self.body).map(Entries),
            _ => None,
        }
    }

    /// The outermost descriptor and the value that it describes.
    #[inline]
    pub fn as_described(self) -> Option<(Descriptor<'a>, Value<'a>)> {
        if let [code::DESCRIBED, code::SMALL_ULONG, number, constructor @ ..] = self.constructor {
            return Some((Descriptor::Code((*number).into()), Self { constructor, ..self }));
        }
        let (descriptor, value) = self.split_descriptor()?;
        let known = descriptor.as_unsigned().map(Descriptor::Code).or(descriptor.as_text().map(Descriptor::Symbol));
        Some((known.unwrap_or(Descriptor::Other), value))
    }

    fn split_descriptor(self) -> Option<(Value<'a>, Value<'a>)> {
        let (descriptor, constructor) = Self::split(self.constructor.strip_prefix(&[code::DESCRIBED])?)?;
        Some((descriptor, Self { constructor, ..self }))
    }

    /// Checks the structure of the whole value, which is required before it is passed to another client.
    pub fn check(self) -> Result<(), crate::Error> {
        scan::check(self)
    }

    /// A copy of the raw encoding.
    pub fn to_encoded(self) -> Encoded {
        Encoded([self.constructor, self.body].concat())
    }

    pub(crate) fn encoded_len(self) -> usize {
        self.constructor.len() + self.body.len()
    }

    #[inline]
    fn is_described(self) -> bool {
        self.constructor.len() > 1
    }

    /// The format code, with all described values alike.
    #[inline]
    pub fn plain_code(self) -> u8 {
        if self.is_described() { code::DESCRIBED } else { self.code }
    }
}

#[inline]
fn fixed<const N: usize>(body: &[u8]) -> Option<[u8; N]> {
    body.try_into().ok()
}

/// The constructor that `bytes` starts with, its format code, and what follows.
#[inline(always)]
fn split_constructor(bytes: &[u8]) -> Option<(&[u8], u8, &[u8])> {
    match bytes {
        [code, rest @ ..] if *code != code::DESCRIBED => Some((&bytes[..1], *code, rest)),
        [_, code::SMALL_ULONG, _, code, rest @ ..] if *code != code::DESCRIBED => Some((&bytes[..4], *code, rest)),
        _ => split_long_constructor(bytes),
    }
}

/// Descriptors may themselves be described. Counting those still to be read avoids recursion.
fn split_long_constructor(bytes: &[u8]) -> Option<(&[u8], u8, &[u8])> {
    let mut rest = bytes;
    let mut descriptors_owed = 0_usize;
    loop {
        let code = *rest.split_off_first()?;
        if code == code::DESCRIBED {
            descriptors_owed += 1;
        } else if descriptors_owed == 0 {
            return Some((&bytes[..bytes.len() - rest.len()], code, rest));
        } else {
            rest = split_body(code, rest)?.1;
            descriptors_owed -= 1;
        }
    }
}

/// The high half of a format code gives the width, even of a type that we do not know.
#[inline(always)]
fn split_body(code: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let len = match code >> 4 {
        0x4 => 0,
        0x5 => 1,
        0x6 => 2,
        0x7 => 4,
        0x8 => 8,
        0x9 => 16,
        0xa | 0xc | 0xe => 1 + usize::from(*bytes.first()?),
        0xb | 0xd | 0xf => (u32::from_be_bytes(*bytes.first_chunk()?) as usize).checked_add(4)?,
        _ => return None,
    };
    bytes.split_at_checked(len)
}
