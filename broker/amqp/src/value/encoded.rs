use serde::{Deserialize, Serialize};

use super::write::{Write, compound};
use super::{Descriptor, Entries, Value, code};

/// An owned value in its AMQP encoding, so that what a client sent can be echoed byte for byte.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Encoded(pub(super) Vec<u8>);

impl Encoded {
    /// `None` unless `bytes` is exactly one value.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Value::split(bytes).filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value.to_encoded())
    }

    pub fn value(&self) -> Value<'_> {
        Value::split(&self.0).map_or(Value::NULL, |(value, _)| value)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn null() -> Self {
        Value::NULL.to_encoded()
    }

    pub fn bool(value: bool) -> Self {
        Self::build(|out| out.bool(value))
    }

    /// A boolean in its two-byte form.
    pub fn wide_bool(value: bool) -> Self {
        Self(vec![code::BOOLEAN, value.into()])
    }

    pub fn uint(value: u32) -> Self {
        Self::build(|out| out.uint(value))
    }

    pub fn ulong(value: u64) -> Self {
        Self::build(|out| out.ulong(value))
    }

    pub fn long(value: i64) -> Self {
        Self([&[code::LONG][..], &value.to_be_bytes()].concat())
    }

    pub fn timestamp(unix_ms: i64) -> Self {
        Self([&[code::TIMESTAMP][..], &unix_ms.to_be_bytes()].concat())
    }

    pub fn string(value: &str) -> Self {
        Self::build(|out| out.string(value))
    }

    pub fn symbol(value: &str) -> Self {
        Self::build(|out| out.symbol(value))
    }

    pub fn binary(value: &[u8]) -> Self {
        Self::build(|out| out.binary(value))
    }

    pub fn list(items: &[Self]) -> Self {
        Self::build(|out| out.list(items.len(), |out| items.iter().for_each(|item| out.value(item.value()))))
    }

    pub fn map(entries: &[(Self, Self)]) -> Self {
        Self::build(|out| out.map(entries.iter().map(|(key, value)| (key.value(), value.value()))))
    }

    pub fn string_array(items: &[impl AsRef<str>]) -> Self {
        Self::array(code::STRING32, items.iter().map(|item| item.as_ref().as_bytes()))
    }

    pub(crate) fn map_array<'a>(maps: impl Iterator<Item = Entries<'a>>) -> Self {
        let contents = |entries: Entries<'_>| {
            let mut contents = (2 * entries.clone().count() as u32).to_be_bytes().to_vec();
            entries.flat_map(<[_; 2]>::from).for_each(|value| contents.value(value));
            contents
        };
        Self::array(code::MAP32, maps.map(contents))
    }

    /// An array of a type whose values start with a size of four bytes.
    fn array(element: u8, items: impl Iterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::build(|out| {
            compound(out, [code::ARRAY8, code::ARRAY32], |out| {
                out.push(element);
                items.fold(0, |count, item| {
                    out.extend_from_slice(&(item.as_ref().len() as u32).to_be_bytes());
                    out.extend_from_slice(item.as_ref());
                    count + 1
                })
            });
        })
    }

    pub fn described(descriptor: Descriptor<'_>, value: &Self) -> Self {
        Self::build(|out| {
            out.push(code::DESCRIBED);
            match descriptor {
                Descriptor::Code(code) => out.ulong(code),
                Descriptor::Symbol(symbol) => out.symbol(symbol),
                Descriptor::Other => out.null(),
            }
            out.value(value.value());
        })
    }

    fn build(write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut out = Vec::new();
        write(&mut out);
        Self(out)
    }
}
