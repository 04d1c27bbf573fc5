//! Writing values.

use super::Kind;
use super::{Value, code};

/// The code, size and count of a list, map or array in its wide form.
const WIDE_HEAD_BYTES: usize = 9;

/// Appends values to a buffer.
pub(crate) trait Write {
    fn null(&mut self);
    fn bool(&mut self, value: bool);
    fn ubyte(&mut self, value: u8);
    fn uint(&mut self, value: u32);
    fn ulong(&mut self, value: u64);
    fn binary(&mut self, value: &[u8]);
    fn string(&mut self, value: &str);
    fn symbol(&mut self, value: &str);
    /// An array of symbols, or null for none.
    fn symbols(&mut self, values: &[String]);
    fn value(&mut self, value: Value<'_>);
    fn descriptor(&mut self, kind: Kind);
    /// A list of the `count` values that `items` writes.
    fn list(&mut self, count: usize, items: impl FnOnce(&mut Self));
    fn map<'a>(&mut self, entries: impl Iterator<Item = (Value<'a>, Value<'a>)>);

    #[inline]
    fn composite(&mut self, kind: Kind, count: usize, fields: impl FnOnce(&mut Self)) {
        self.descriptor(kind);
        self.list(count, fields);
    }

    #[inline]
    fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        match value {
            Some(value) => write(self, value),
            None => self.null(),
        }
    }
}

impl Write for Vec<u8> {
    #[inline]
    fn null(&mut self) {
        self.push(code::NULL);
    }

    #[inline]
    fn bool(&mut self, value: bool) {
        self.push(if value { code::TRUE } else { code::FALSE });
    }

    #[inline]
    fn ubyte(&mut self, value: u8) {
        self.extend_from_slice(&[code::UBYTE, value]);
    }

    #[inline]
    fn uint(&mut self, value: u32) {
        match value.to_be_bytes() {
            [0, 0, 0, 0] => self.push(code::UINT0),
            [0, 0, 0, low] => self.extend_from_slice(&[code::SMALL_UINT, low]),
            [a, b, c, d] => self.extend_from_slice(&[code::UINT, a, b, c, d]),
        }
    }

    fn ulong(&mut self, value: u64) {
        match u8::try_from(value) {
            Ok(small) => self.extend_from_slice(&[code::SMALL_ULONG, small]),
            Err(_) => {
                self.push(code::ULONG);
                self.extend_from_slice(&value.to_be_bytes());
            }
        }
    }

    fn binary(&mut self, value: &[u8]) {
        variable(self, [code::BINARY8, code::BINARY32], value);
    }

    fn string(&mut self, value: &str) {
        variable(self, [code::STRING8, code::STRING32], value.as_bytes());
    }

    fn symbol(&mut self, value: &str) {
        variable(self, [code::SYMBOL8, code::SYMBOL32], value.as_bytes());
    }

    fn symbols(&mut self, values: &[String]) {
        if values.is_empty() {
            return self.null();
        }
        let narrow = values.iter().all(|value| value.len() <= u8::MAX.into());
        compound(self, [code::ARRAY8, code::ARRAY32], |out| {
            out.push(if narrow { code::SYMBOL8 } else { code::SYMBOL32 });
            for value in values {
                let len = (value.len() as u32).to_be_bytes();
                out.extend_from_slice(if narrow { &len[3..] } else { &len });
                out.extend_from_slice(value.as_bytes());
            }
            values.len()
        });
    }

    #[inline]
    fn value(&mut self, value: Value<'_>) {
        self.extend_from_slice(value.constructor);
        self.extend_from_slice(value.body);
    }

    #[inline]
    fn descriptor(&mut self, kind: Kind) {
        self.extend_from_slice(&[code::DESCRIBED, code::SMALL_ULONG, kind as u8]);
    }

    #[inline]
    fn list(&mut self, count: usize, items: impl FnOnce(&mut Self)) {
        if count == 0 {
            return self.push(code::LIST0);
        }
        compound(self, [code::LIST8, code::LIST32], |out| {
            items(out);
            count
        });
    }

    fn map<'a>(&mut self, entries: impl Iterator<Item = (Value<'a>, Value<'a>)>) {
        compound(self, [code::MAP8, code::MAP32], |out| {
            entries.fold(0, |count, (key, value)| {
                out.value(key);
                out.value(value);
                count + 2
            })
        });
    }
}

fn variable(out: &mut Vec<u8>, [narrow, wide]: [u8; 2], bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(len) => out.extend_from_slice(&[narrow, len]),
        Err(_) => {
            out.push(wide);
            out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
        }
    }
    out.extend_from_slice(bytes);
}

/// Starts in the narrow form, which nearly always fits, and widens afterwards if it does not.
#[inline]
pub(crate) fn compound(out: &mut Vec<u8>, [narrow, wide]: [u8; 2], contents: impl FnOnce(&mut Vec<u8>) -> usize) {
    let start = out.len();
    out.extend_from_slice(&[narrow, 0, 0]);
    let first_item = out.len();
    let count = contents(out);
    let len = out.len() - first_item;
    if let (Ok(size), Ok(count)) = (u8::try_from(len + 1), u8::try_from(count)) {
        out[start + 1..first_item].copy_from_slice(&[size, count]);
    } else {
        let mut head = [wide; WIDE_HEAD_BYTES];
        head[1..5].copy_from_slice(&(len as u32 + 4).to_be_bytes());
        head[5..].copy_from_slice(&(count as u32).to_be_bytes());
        out.splice(start..first_item, head);
    }
}
