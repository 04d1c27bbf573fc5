//! Reads maps of named values, such as a request's body or a queue's arguments.

use std::collections::BTreeMap;

use moorline_amqp::{Encoded, Error, Value};

use super::invalid;
use crate::limits::MAX_ARGUMENT_BYTES;

#[derive(Clone)]
pub struct Fields<'a> {
    entries: BTreeMap<&'a str, Value<'a>>,
    /// What a value of the wrong type is answered with.
    pub fault: fn(String) -> Error,
}

impl<'a> Fields<'a> {
    /// Null reads as an empty map.
    pub fn of(value: Value<'a>, what: &str) -> Result<Self, Error> {
        value.check()?;
        let entries = value.as_map().or(value.is_null().then(Default::default));
        let named = |(key, value): (Value<'a>, _)| Some((key.as_text()?, value));
        let entries = entries.and_then(|entries| entries.map(named).collect());
        let entries = entries.ok_or_else(|| invalid(format!("{what} must be a map with strings for keys")))?;
        Ok(Self { entries, fault: invalid })
    }

    /// Reads what [`Self::to_stored`] wrote.
    pub fn from_stored(bytes: &'a [u8]) -> Self {
        let fields = Value::split(bytes).and_then(|(map, _)| Self::of(map, "").ok());
        fields.unwrap_or(Self { entries: BTreeMap::new(), fault: invalid })
    }

    /// The map in order of key, so that equal maps are stored alike. An empty one takes no bytes.
    pub fn to_stored(&self) -> Result<Vec<u8>, moorline_model::Error> {
        let entries: Vec<_> = self.entries().map(|(key, value)| (Encoded::string(key), value.to_encoded())).collect();
        match Encoded::map(&entries).as_bytes() {
            _ if entries.is_empty() => Ok(Vec::new()),
            bytes if bytes.len() <= MAX_ARGUMENT_BYTES => Ok(bytes.to_vec()),
            _ => Err(moorline_model::Error::over_limit(format!(
                "the arguments take more than the limit of {MAX_ARGUMENT_BYTES} bytes"
            ))),
        }
    }

    /// Null reads as absent.
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries.get(key).copied().filter(|value| !value.is_null())
    }

    pub fn arguments(&self) -> Result<Self, Error> {
        Self::of(self.entries.get("arguments").copied().unwrap_or(Value::NULL), "`arguments`")
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.entries.keys().copied()
    }

    pub fn set_default(&mut self, key: &'a str, value: &'a Encoded) {
        self.entries.entry(key).or_insert(value.value());
    }

    /// In order of key.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.entries.iter().map(|(key, value)| (*key, *value))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        self.read(key, "a boolean", Value::as_bool)
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>, Error> {
        self.read(key, "a string", Value::as_text)
    }

    pub fn required_text(&self, key: &str) -> Result<&'a str, Error> {
        self.text(key)?.ok_or_else(|| invalid(format!("the body needs `{key}`")))
    }

    pub fn integer(&self, key: &str) -> Result<Option<i64>, Error> {
        self.read(key, "an integer", Value::as_i64)
    }

    pub fn count(&self, key: &str) -> Result<Option<u64>, Error> {
        self.read(key, "an integer of at least 0", Value::as_u64)
    }

    pub fn positive(&self, key: &str) -> Result<Option<u64>, Error> {
        self.read(key, "an integer of at least 1", |value| value.as_u64().filter(|&number| number > 0))
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let chosen = |value: Value| Some(choices.iter().find(|(name, _)| Some(*name) == value.as_text())?.1);
        self.read(key, &format!("one of {}", names.join(", ")), chosen)
    }

    fn read<T>(&self, key: &str, what: &str, read: impl Fn(Value<'a>) -> Option<T>) -> Result<Option<T>, Error> {
        self.get(key)
            .map(|value| read(value).ok_or_else(|| (self.fault)(format!("`{key}` must be {what}"))))
            .transpose()
    }
}
