//! The headers of a delivery: the publisher's own, and then those that the broker sets, which replace their namesakes.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use bytes::BytesMut;
use moorline_amqp::{Entries, Value};

use super::annotations::{CC, header_name, is_extension, is_reserved};
use super::deaths::Deaths;
use super::encode::Encode;
use super::fields::{FieldWriter, name_of};
use super::properties::copy_entries;
use crate::limits::MAX_CONVERTED_HEADERS;
use crate::table;

/// The headers that the broker sets. The usual delivery has none, and then this allocates nothing.
#[derive(Default)]
pub(super) struct Additions<'a>(BTreeMap<&'a [u8], Addition<'a>>);

pub(super) enum Addition<'a> {
    Value(Value<'a>),
    Text(&'a [u8]),
    Long(i64),
    Deaths(Deaths<'a>),
}

impl<'a> Additions<'a> {
    pub fn set(&mut self, name: &'a [u8], addition: Addition<'a>) {
        self.0.insert(name, addition);
    }

    /// Sets the headers that show these annotations.
    pub fn annotate(&mut self, annotations: Entries<'a>) {
        for (name, value) in as_headers(annotations).filter(|&(name, _)| name != CC).take(MAX_CONVERTED_HEADERS) {
            self.set(name, Addition::Value(value));
        }
    }

    /// Drops those that only say what the original headers do, which keeps the original's type and place.
    pub fn drop_unchanged(&mut self, original: table::Entries) {
        let mut converted = BytesMut::new();
        for (name, field) in original.filter(|(name, _)| !is_reserved(name)) {
            if let Some(Addition::Value(value)) = self.0.get(name) {
                converted.clear();
                converted.field(field);
                if Value::split(&converted).is_some_and(|(converted, _)| converted == *value) {
                    self.0.remove(name);
                }
            }
        }
    }

    /// Appends the original headers, and then these.
    #[inline]
    pub fn write_after_original(&self, original: table::Entries, out: &mut Vec<u8>) {
        if self.0.is_empty() {
            return out.extend_from_slice(original.0);
        }
        copy_entries(original, out, |name| !self.0.contains_key(name));
        self.write(&mut FieldWriter::new(out));
    }

    /// Appends a message's application properties and annotations, and then these. An annotation replaces an
    /// application property of its name.
    pub fn write_after_sections(&self, application_properties: Entries, annotations: Entries, out: &mut Vec<u8>) {
        let mut writer = FieldWriter::new(out);
        let annotated = LazyCell::new(|| -> BTreeSet<_> {
            as_headers(annotations.clone()).take(MAX_CONVERTED_HEADERS).map(|(name, _)| name).collect()
        });
        let is_annotated = |name| (is_extension(name) || name == CC) && annotated.contains(name);
        let properties = application_properties.filter_map(|(key, value)| Some((name_of(key)?, value)));
        for (name, value) in properties.filter(|&(name, _)| !is_annotated(name)).chain(as_headers(annotations.clone()))
        {
            if !self.0.contains_key(name) {
                writer.header(name, value);
            }
        }
        self.write(&mut writer);
    }

    #[inline]
    fn write(&self, writer: &mut FieldWriter) {
        for (name, addition) in &self.0 {
            match addition {
                Addition::Value(value) => writer.header(name, *value),
                Addition::Text(text) => writer.header_with(name, |writer| writer.text(text)),
                Addition::Long(number) => writer.header_with(name, |writer| writer.long(*number)),
                Addition::Deaths(deaths) => writer.header_with(name, |writer| deaths.write(writer)),
            }
        }
    }
}

fn as_headers(annotations: Entries<'_>) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    annotations.filter_map(|(key, value)| Some((header_name(name_of(key)?)?, value)))
}
