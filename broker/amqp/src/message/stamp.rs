//! What the broker changes in a message on its way out: the header and the annotations.

use std::collections::HashSet;

use bytes::Bytes;

use super::{Header, Section};
use crate::value::Kind;
use crate::value::write::{Write, compound};
use crate::{Encoded, Entries, Value, code};

/// A descriptor, and what widening a map adds.
const SECTION_OVERHEAD_BYTES: usize = 9;

/// The annotation with a message's place in the stream that it was read from.
pub const STREAM_OFFSET: &str = "x-stream-offset";

/// The header fields and annotations that the broker sets for one delivery of a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp<'a> {
    pub delivery_count: u32,
    pub first_acquirer: bool,
    /// How long the message has left. It lowers a TTL that the header has, and adds none.
    pub remaining_ms: Option<u32>,
    /// An encoded map to merge into the message annotations.
    pub annotations: Option<&'a [u8]>,
    /// An encoded map of a few annotations, each for a message that lacks it.
    pub defaults: Option<&'a [u8]>,
    /// For the annotation [`STREAM_OFFSET`], which replaces the message's own.
    pub offset: Option<u64>,
}

impl Stamp<'_> {
    /// The stamped message is what this appends to `head`, followed by the part of `message` that it returns.
    #[inline]
    pub(crate) fn apply<'m>(&self, message: &'m [u8], head: &mut Vec<u8>) -> &'m [u8] {
        let (old, after_header) = Header::split(message).unwrap_or((Header::default(), message));
        // Many clients read a TTL of zero as none.
        let ttl_ms = old.ttl_ms.map(|ttl_ms| self.remaining_ms.map_or(ttl_ms, |left_ms| ttl_ms.min(left_ms.max(1))));
        let new = Header { delivery_count: self.delivery_count, first_acquirer: self.first_acquirer, ttl_ms, ..old };
        let mut rest = message;
        // Without a header, first-acquirer reads as false, which is always safe.
        if new != old && (after_header.len() < message.len() || self.delivery_count > 0) {
            new.write(head);
            rest = after_header;
        }
        // Delivery annotations are meant for the next hop alone, and that was this broker.
        if let Some(dropped) = Section::first(after_header).filter(|next| next.kind == Kind::DeliveryAnnotations) {
            head.extend_from_slice(&rest[..rest.len() - after_header.len()]);
            rest = dropped.rest;
        }
        match *self {
            Self { annotations: None, defaults: None, offset: None, .. } => rest,
            Self { annotations: None, offset: Some(offset), .. } => annotate_offset(rest, offset, self.defaults, head),
            _ => annotate(rest, self, head),
        }
    }
}

/// Does what [`annotate`] would, without allocating or hashing, since every delivery from a stream comes this way.
#[inline]
fn annotate_offset<'m>(message: &'m [u8], offset: u64, defaults: Option<&[u8]>, head: &mut Vec<u8>) -> &'m [u8] {
    let (before, old, after) = split_at_annotations(message);
    head.extend_from_slice(before);
    head.descriptor(Kind::MessageAnnotations);
    compound(head, [code::MAP8, code::MAP32], |out| {
        let mut count = 2;
        for (key, value) in old.clone().filter(|(key, _)| key.text_bytes() != Some(STREAM_OFFSET.as_bytes())) {
            count += 2;
            out.value(key);
            out.value(value);
        }
        out.extend_from_slice(&[code::SYMBOL8, STREAM_OFFSET.len() as u8]);
        out.extend_from_slice(STREAM_OFFSET.as_bytes());
        out.push(code::LONG);
        out.extend_from_slice(&offset.to_be_bytes());
        for (key, value) in defaults.map(entries).unwrap_or_default() {
            if old.clone().all(|(other, _)| other.text_bytes() != key.text_bytes()) {
                count += 2;
                out.value(key);
                out.value(value);
            }
        }
        count
    });
    after
}

/// The message, with an encoded map merged into its annotations.
pub fn annotated(message: &[u8], annotations: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(message.len() + annotations.len() + SECTION_OVERHEAD_BYTES);
    let rest = annotate(message, &Stamp { annotations: Some(annotations), ..Stamp::default() }, &mut out);
    out.extend_from_slice(rest);
    out
}

fn annotate<'m>(message: &'m [u8], stamp: &Stamp<'_>, head: &mut Vec<u8>) -> &'m [u8] {
    let (before, old, after) = split_at_annotations(message);
    head.extend_from_slice(before);
    head.descriptor(Kind::MessageAnnotations);
    let with_offset = stamp.offset.map(|offset| {
        let entry = (Encoded::symbol(STREAM_OFFSET), Encoded::long(offset.cast_signed()));
        merge_annotations(stamp.annotations, Encoded::map(&[entry]).as_bytes())
    });
    let new = with_offset.as_deref().or(stamp.annotations);
    let [new, defaults] = [new, stamp.defaults].map(|map| map.map(entries).unwrap_or_default());
    write_merged(old, new, defaults, head);
    after
}

/// What comes before the message annotations, their entries, and what follows. Without any, it is where they belong.
#[inline]
fn split_at_annotations(message: &[u8]) -> (&[u8], Entries<'_>, &[u8]) {
    let before = |rest: &[u8]| &message[..message.len() - rest.len()];
    let (mut unread, mut place) = (message, None);
    while let Some(Section { kind, contents, rest }) = Section::first(unread) {
        match kind {
            Kind::MessageAnnotations => return (before(unread), contents.as_map().unwrap_or_default(), rest),
            Kind::Header | Kind::DeliveryAnnotations => {}
            _ => _ = place.get_or_insert(unread),
        }
        unread = rest;
    }
    let place = place.unwrap_or(unread);
    (before(place), Entries::default(), place)
}

/// Merges two encoded maps into one. Where both have a key, `new` wins.
pub fn merge_annotations(old: Option<&[u8]>, new: &[u8]) -> Bytes {
    let mut merged = Vec::new();
    write_merged(old.map(entries).unwrap_or_default(), entries(new), Entries::default(), &mut merged);
    merged.into()
}

fn entries(map: &[u8]) -> Entries<'_> {
    Value::split(map).and_then(|(value, _)| value.as_map()).unwrap_or_default()
}

fn write_merged<'a>(old: Entries<'a>, new: Entries<'a>, defaults: Entries<'a>, out: &mut Vec<u8>) {
    let replacing = if old.clone().next().is_some() { new.clone() } else { Entries::default() };
    let replaced: HashSet<Key<'_>> = replacing.map(|(key, _)| Key::of(key)).collect();
    let merged = old.filter(|(key, _)| !replaced.contains(&Key::of(*key))).chain(new);
    let lacking = defaults.filter(|(key, _)| merged.clone().all(|(other, _)| other.as_text() != key.as_text()));
    out.map(merged.clone().chain(lacking));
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
