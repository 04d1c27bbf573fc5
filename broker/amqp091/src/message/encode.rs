//! Writes fields as values of AMQP 1.0.

use std::collections::BTreeSet;

use bytes::{BufMut, BytesMut};
use moorline_amqp::{Encoded, code};

use crate::table::{Field, Table};

/// The descriptors of a message's sections.
pub(super) const HEADER: u8 = 0x70;
pub(super) const DELIVERY_ANNOTATIONS: u8 = 0x71;
pub(super) const MESSAGE_ANNOTATIONS: u8 = 0x72;
pub(super) const PROPERTIES: u8 = 0x73;
pub(super) const APPLICATION_PROPERTIES: u8 = 0x74;
pub(super) const DATA: u8 = 0x75;

pub(super) const LIST: [u8; 2] = [code::LIST8, code::LIST32];
pub(super) const MAP: [u8; 2] = [code::MAP8, code::MAP32];
/// The code, size and count of a list or a map, in its narrow and its wide form.
const NARROW_HEAD_BYTES: usize = 3;
const WIDE_HEAD_BYTES: usize = 9;
/// IEEE 754's decimal64 with a binary coefficient: the bias of its exponent, and the bits below that.
const DECIMAL_BIAS: u64 = 398;
const DECIMAL_COEFFICIENT_BITS: u32 = 53;

/// A table as a map with strings for keys. Its values convert as headers do, so that a binding matches them. A name
/// that is repeated, or is not UTF-8, is left out.
pub fn arguments(table: &Table) -> Encoded {
    let (mut out, mut seen) = (BytesMut::new(), BTreeSet::new());
    out.compound(MAP, |out| {
        for (name, field) in table.entries().filter(|(name, _)| is_utf8(name) && seen.insert(*name)) {
            out.string(name);
            out.field(field);
        }
        2 * seen.len()
    });
    Encoded::from_bytes(&out).expect("one map was written")
}

#[inline]
pub(super) fn is_utf8(bytes: &[u8]) -> bool {
    bytes.is_ascii() || str::from_utf8(bytes).is_ok()
}

/// Appends values to a buffer. Strings and symbols have to be UTF-8.
pub(super) trait Encode {
    fn variable_head(&mut self, codes: [u8; 2], len: usize);
    fn string(&mut self, text: &[u8]);
    fn symbol(&mut self, text: &[u8]);
    fn binary(&mut self, bytes: &[u8]);
    fn fixed<const N: usize>(&mut self, code: u8, bytes: [u8; N]);
    fn descriptor(&mut self, section: u8);
    /// A list or a map of the values that `contents` writes and counts.
    fn compound(&mut self, codes: [u8; 2], contents: impl FnOnce(&mut Self) -> usize) -> usize;
    /// Returns whether the value converts back to the same field. So does `timestamp`.
    fn field(&mut self, field: Field) -> bool;
    fn timestamp(&mut self, seconds: u64) -> bool;
}

impl Encode for BytesMut {
    #[inline]
    fn variable_head(&mut self, [narrow, wide]: [u8; 2], len: usize) {
        match u8::try_from(len) {
            Ok(len) => self.extend_from_slice(&[narrow, len]),
            Err(_) => self.fixed(wide, (len as u32).to_be_bytes()),
        }
    }

    #[inline]
    fn string(&mut self, text: &[u8]) {
        self.variable_head([code::STRING8, code::STRING32], text.len());
        self.extend_from_slice(text);
    }

    #[inline]
    fn symbol(&mut self, text: &[u8]) {
        self.variable_head([code::SYMBOL8, code::SYMBOL32], text.len());
        self.extend_from_slice(text);
    }

    #[inline]
    fn binary(&mut self, bytes: &[u8]) {
        self.variable_head([code::BINARY8, code::BINARY32], bytes.len());
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn fixed<const N: usize>(&mut self, code: u8, bytes: [u8; N]) {
        self.extend_from_slice(&[code]);
        self.extend_from_slice(&bytes);
    }

    #[inline]
    fn descriptor(&mut self, section: u8) {
        self.extend_from_slice(&[code::DESCRIBED, code::SMALL_ULONG, section]);
    }

    /// Starts in the narrow form, which nearly always fits, and widens in place if it does not.
    #[inline]
    fn compound(&mut self, [narrow, wide]: [u8; 2], contents: impl FnOnce(&mut Self) -> usize) -> usize {
        let start = self.len();
        self.extend_from_slice(&[narrow, 0, 0]);
        let count = contents(self);
        let (first, end) = (start + NARROW_HEAD_BYTES, self.len());
        // Every value takes a byte, so the count fits if the size does.
        if let Ok(size) = u8::try_from(end - first + 1) {
            self[start + 1..first].copy_from_slice(&[size, count as u8]);
        } else {
            self.put_bytes(0, WIDE_HEAD_BYTES - NARROW_HEAD_BYTES);
            self.copy_within(first..end, start + WIDE_HEAD_BYTES);
            let head = &mut self[start..start + WIDE_HEAD_BYTES];
            head[0] = wide;
            head[1..5].copy_from_slice(&((end - first + size_of::<u32>()) as u32).to_be_bytes());
            head[5..].copy_from_slice(&(count as u32).to_be_bytes());
        }
        count
    }

    fn field(&mut self, field: Field) -> bool {
        let mut is_exact = true;
        match field {
            Field::Void => self.fixed(code::NULL, []),
            Field::Bool(value) => self.fixed(if value { code::TRUE } else { code::FALSE }, []),
            Field::I8(number) => self.fixed(code::BYTE, number.to_be_bytes()),
            Field::U8(number) => self.fixed(code::UBYTE, number.to_be_bytes()),
            Field::I16(number) => self.fixed(code::SHORT, number.to_be_bytes()),
            Field::U16(number) => self.fixed(code::USHORT, number.to_be_bytes()),
            Field::I32(number @ -128..=127) => self.fixed(code::SMALL_INT, [number as u8]),
            Field::I32(number) => self.fixed(code::INT, number.to_be_bytes()),
            Field::U32(number) => self.fixed(code::UINT, number.to_be_bytes()),
            Field::I64(number @ -128..=127) => self.fixed(code::SMALL_LONG, [number as u8]),
            Field::I64(number) => self.fixed(code::LONG, number.to_be_bytes()),
            Field::F32(number) => self.fixed(code::FLOAT, number.to_be_bytes()),
            Field::F64(number) => self.fixed(code::DOUBLE, number.to_be_bytes()),
            Field::Timestamp(seconds) => is_exact = self.timestamp(seconds),
            Field::Binary(bytes) => self.binary(bytes),
            Field::Text(text) if is_utf8(text) && !text.contains(&0) => self.string(text),
            Field::Text(bytes) => {
                self.binary(bytes);
                is_exact = false;
            }
            Field::Decimal { scale, value } => {
                let (sign, coefficient) = (u64::from(value >> 31) << 63, value.cast_signed().unsigned_abs());
                let exponent = (DECIMAL_BIAS - u64::from(scale)) << DECIMAL_COEFFICIENT_BITS;
                self.fixed(code::DECIMAL64, (sign | exponent | u64::from(coefficient)).to_be_bytes());
                is_exact = false;
            }
            Field::Array(items) => {
                self.compound(LIST, |out| {
                    items.fold(0, |count, item| {
                        is_exact &= out.field(item);
                        count + 1
                    })
                });
            }
            Field::Table(entries) => {
                self.compound(MAP, |out| {
                    entries.fold(0, |count, (name, field)| {
                        if !is_utf8(name) {
                            is_exact = false;
                            return count;
                        }
                        out.symbol(name);
                        is_exact &= out.field(field);
                        count + 2
                    })
                });
            }
        }
        is_exact
    }

    fn timestamp(&mut self, seconds: u64) -> bool {
        let unix_ms = seconds.checked_mul(1000).and_then(|unix_ms| i64::try_from(unix_ms).ok());
        self.fixed(code::TIMESTAMP, unix_ms.unwrap_or(i64::MAX).to_be_bytes());
        unix_ms.is_some()
    }
}
