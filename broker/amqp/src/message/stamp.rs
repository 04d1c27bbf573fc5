//! What the broker changes in a message on its way out: the header and the message annotations.

use std::collections::HashSet;

use bytes::Bytes;

use super::{Header, Section};
use crate::kind::Kind;
use crate::value::write::Write;
use crate::{Encoded, Entries, Value};

/// What one delivery of a message says about its history.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp<'a> {
    pub delivery_count: u32,
    pub first_acquirer: bool,
    /// An encoded map to merge into the message annotations.
    pub annotations: Option<&'a [u8]>,
}

impl Stamp<'_> {
    /// The stamped message is what this appends to `head`, followed by the part of `message` that it returns.
    #[inline]
    pub(crate) fn apply<'m>(&self, message: &'m [u8], head: &mut Vec<u8>) -> &'m [u8] {
        let section = Section::first(message).filter(|section| section.kind == Kind::Header);
        let old = section.and_then(|section| Header::read(section.contents)).unwrap_or_default();
        let new = Header { delivery_count: self.delivery_count, first_acquirer: self.first_acquirer, ..old };
        let mut rest = message;
        // Without a header, first-acquirer reads as false, which is never a lie.
        if new != old && (section.is_some() || self.delivery_count > 0) {
            new.write(head);
            rest = section.map_or(message, |section| section.rest);
        }
        match self.annotations {
            Some(annotations) => annotate(rest, annotations, head),
            None => rest,
        }
    }
}

fn annotate<'m>(message: &'m [u8], annotations: &[u8], head: &mut Vec<u8>) -> &'m [u8] {
    let existing = Section::all(message).find(|section| section.kind == Kind::MessageAnnotations);
    let comes_before = |section: &Section<'_>| match existing {
        Some(_) => section.kind != Kind::MessageAnnotations,
        None => matches!(section.kind, Kind::Header | Kind::DeliveryAnnotations),
    };
    let place = Section::all(message).take_while(comes_before).last().map_or(message, |section| section.rest);
    head.extend_from_slice(&message[..message.len() - place.len()]);
    head.descriptor(Kind::MessageAnnotations);
    let old = existing.and_then(|section| section.contents.as_map()).unwrap_or_default();
    write_merged(old, entries(annotations), head);
    existing.map_or(place, |section| section.rest)
}

/// Merges two encoded maps into one. Where both have a key, `new` wins.
pub fn merge_annotations(old: Option<&[u8]>, new: &[u8]) -> Bytes {
    let mut merged = Vec::new();
    write_merged(old.map(entries).unwrap_or_default(), entries(new), &mut merged);
    merged.into()
}

fn entries(map: &[u8]) -> Entries<'_> {
    Value::split(map).and_then(|(value, _)| value.as_map()).unwrap_or_default()
}

fn write_merged<'a>(old: Entries<'a>, new: Entries<'a>, out: &mut Vec<u8>) {
    let replaced: HashSet<Key<'_>> = new.clone().map(|(key, _)| Key::of(key)).collect();
    out.map(old.filter(|(key, _)| !replaced.contains(&Key::of(*key))).chain(new));
}

/// A key, without the differences of encoding.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Text(&'a str),
    Number(u64),
    Other(Encoded),
}

impl<'a> Key<'a> {
    fn of(key: Value<'a>) -> Self {
        let usual = key.as_text().map(Self::Text).or_else(|| key.as_u64().map(Self::Number));
        usual.unwrap_or_else(|| Self::Other(key.to_encoded()))
    }
}
