use super::write::Write;
use super::{Descriptor, Value, code};

/// An owned value in its AMQP encoding, so that what a client sent can be echoed byte for byte.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

    pub fn uint(value: u32) -> Self {
        Self::build(|out| out.uint(value))
    }

    pub fn ulong(value: u64) -> Self {
        Self::build(|out| out.ulong(value))
    }

    pub fn long(value: i64) -> Self {
        Self([&[code::LONG][..], &value.to_be_bytes()].concat())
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
