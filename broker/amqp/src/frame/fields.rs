//! Reading the fields of a composite type, in order.

use crate::limits::MAX_FIELD_ENTRIES;
use crate::value::Kind;
use crate::{Data, Encoded, Error, Items, Value, condition};

/// Null and missing fields are alike. Errors name the type and the field.
pub(crate) struct Fields<'a> {
    pub kind: Kind,
    items: Items<'a>,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn of(value: Value<'a>) -> Option<Self> {
        let (kind, list) = Kind::of(value)?;
        Some(Self { kind, items: list.as_list()? })
    }

    #[inline]
    pub fn skip(&mut self, count: usize) {
        for _ in 0..count {
            self.items.next();
        }
    }

    #[inline]
    pub fn value(&mut self) -> Option<Value<'a>> {
        self.items.next().filter(|value| !value.is_null())
    }

    #[inline]
    pub fn read<T>(&mut self, name: &str, read: impl FnOnce(Value<'a>) -> Option<T>) -> Result<Option<T>, Error> {
        self.value().map(|value| read(value).ok_or_else(|| self.invalid(name))).transpose()
    }

    #[inline]
    pub fn require<T>(&mut self, name: &str, read: impl FnOnce(Value<'a>) -> Option<T>) -> Result<T, Error> {
        self.read(name, read)?.ok_or_else(|| self.missing(name))
    }

    #[inline]
    pub fn number<T: TryFrom<u64>>(&mut self, name: &str) -> Result<Option<T>, Error> {
        self.read(name, number)
    }

    #[inline]
    pub fn required_number(&mut self, name: &str) -> Result<u32, Error> {
        self.require(name, number)
    }

    #[inline]
    pub fn flag(&mut self, name: &str) -> Result<bool, Error> {
        Ok(self.read(name, Value::as_bool)?.unwrap_or(false))
    }

    /// A string or a symbol: clients differ on which they use.
    pub fn text(&mut self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.read(name, Value::as_text)?.map(str::to_owned))
    }

    /// One symbol, or an array or list of them.
    pub fn symbols(&mut self, name: &str) -> Result<Vec<String>, Error> {
        let symbol = |value: Value<'_>| value.as_text().map(str::to_owned);
        match self.value().map(|value| (value, value.data())) {
            None => Ok(Vec::new()),
            Some((_, Data::Array(items) | Data::List(items))) => self.collect(name, items.map(symbol)),
            Some((single, _)) => self.collect(name, std::iter::once(symbol(single))),
        }
    }

    /// A map with string or symbol keys.
    pub fn map(&mut self, name: &str) -> Result<Vec<(String, Encoded)>, Error> {
        let entries = self.read(name, Value::as_map)?.unwrap_or_default();
        self.collect(name, entries.map(|(key, value)| Some((key.as_text()?.to_owned(), value.to_encoded()))))
    }

    /// As [`Self::map`], for properties, which may be ignored. An entry with another kind of key is skipped.
    pub fn properties(&mut self) -> Result<Vec<(String, Encoded)>, Error> {
        let entries = self.read("properties", Value::as_map)?.unwrap_or_default();
        let named = entries.filter_map(|(key, value)| Some((key.as_text()?.to_owned(), value.to_encoded())));
        self.collect("properties", named.map(Some))
    }

    pub fn composite(&mut self, name: &str) -> Result<Option<Self>, Error> {
        self.read(name, Self::of)
    }

    fn collect<T>(&self, name: &str, entries: impl Iterator<Item = Option<T>>) -> Result<Vec<T>, Error> {
        let entries: Option<Vec<T>> = entries.take(MAX_FIELD_ENTRIES + 1).collect();
        let entries = entries.ok_or_else(|| self.invalid(name))?;
        if entries.len() > MAX_FIELD_ENTRIES {
            let description = format!("{}: {name} has more than {MAX_FIELD_ENTRIES} entries", self.kind);
            return Err(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
        }
        Ok(entries)
    }

    #[cold]
    pub fn invalid(&self, name: &str) -> Error {
        Error::decode(format!("{}: {name} has the wrong type or is out of range", self.kind))
    }

    #[cold]
    fn missing(&self, name: &str) -> Error {
        Error::new(condition::INVALID_FIELD, format!("{}: {name} is missing", self.kind))
    }
}

#[inline]
fn number<T: TryFrom<u64>>(value: Value<'_>) -> Option<T> {
    value.as_u64()?.try_into().ok()
}
