//! Field tables, read in place, with RabbitMQ's type letters and not the specification's.

use bytes::Bytes;

use crate::fault::{Code, Fault};
use crate::limits::MAX_NESTING_LEVELS;
use crate::wire::Reader;

/// A table that has been checked to its full depth.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table(Bytes);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        value: u32,
    },
    /// It need not be UTF-8.
    Text(&'a [u8]),
    Binary(&'a [u8]),
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    Array(Items<'a>),
    Table(Entries<'a>),
    Void,
}

/// A table's encoded entries. Iterating stops at the first that is malformed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entries<'a>(pub(crate) &'a [u8]);

/// The same for an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Items<'a>(pub(crate) &'a [u8]);

impl Table {
    /// `entries` is a table without its size.
    pub fn from_entries(entries: &[u8]) -> Result<Self, Fault> {
        Entries(entries).check().map(|()| Self(Bytes::copy_from_slice(entries)))
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Self, Fault> {
        Self::from_entries(reader.long_string()?)
    }

    pub fn entries(&self) -> Entries<'_> {
        Entries(&self.0)
    }

    pub fn get(&self, name: &str) -> Option<Field<'_>> {
        self.entries().get(name)
    }
}

impl<'a> Entries<'a> {
    pub fn get(mut self, name: &str) -> Option<Field<'a>> {
        self.find_map(|(key, field)| (key == name.as_bytes()).then_some(field))
    }

    pub(crate) fn check(self) -> Result<(), Fault> {
        Field::Table(self).check(MAX_NESTING_LEVELS)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (&'a [u8], Field<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut reader = Reader(Some(self.0).filter(|rest| !rest.is_empty())?);
        let entry = (reader.short_string().ok()?, Field::read(&mut reader).ok()?);
        self.0 = reader.0;
        Some(entry)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut reader = Reader(Some(self.0).filter(|rest| !rest.is_empty())?);
        let item = Field::read(&mut reader).ok()?;
        self.0 = reader.0;
        Some(item)
    }
}

impl<'a> Field<'a> {
    /// Does not look inside a table or an array.
    #[inline]
    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, Fault> {
        Ok(match reader.u8()? {
            b't' => Self::Bool(reader.u8()? != 0),
            b'b' => Self::I8(reader.u8()?.cast_signed()),
            b'B' => Self::U8(reader.u8()?),
            b's' => Self::I16(reader.u16()?.cast_signed()),
            b'u' => Self::U16(reader.u16()?),
            b'I' => Self::I32(reader.u32()?.cast_signed()),
            b'i' => Self::U32(reader.u32()?),
            b'l' | b'L' => Self::I64(reader.u64()?.cast_signed()),
            b'f' => Self::F32(f32::from_bits(reader.u32()?)),
            b'd' => Self::F64(f64::from_bits(reader.u64()?)),
            b'D' => Self::Decimal { scale: reader.u8()?, value: reader.u32()? },
            b'S' => Self::Text(reader.long_string()?),
            b'x' => Self::Binary(reader.long_string()?),
            b'T' => Self::Timestamp(reader.u64()?),
            b'A' => Self::Array(Items(reader.long_string()?)),
            b'F' => Self::Table(Entries(reader.long_string()?)),
            b'V' => Self::Void,
            other => {
                let text = format!("a table has a field of the unknown type {:?}", char::from(other));
                return Err(Fault::new(Code::SyntaxError, text));
            }
        })
    }

    /// An integer of any width.
    pub fn as_i64(self) -> Option<i64> {
        match self {
            Self::I8(number) => Some(number.into()),
            Self::U8(number) => Some(number.into()),
            Self::I16(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I64(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_text(self) -> Option<&'a str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    fn check(self, levels: usize) -> Result<(), Fault> {
        let (Self::Table(Entries(contents)) | Self::Array(Items(contents))) = self else { return Ok(()) };
        let too_deep = || Fault::precondition(format!("a table nests deeper than {MAX_NESTING_LEVELS} levels"));
        let (mut reader, levels) = (Reader(contents), levels.checked_sub(1).ok_or_else(too_deep)?);
        while !reader.0.is_empty() {
            if matches!(self, Self::Table(_)) {
                reader.short_string()?;
            }
            Self::read(&mut reader)?.check(levels)?;
        }
        Ok(())
    }
}
