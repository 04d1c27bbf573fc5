//! What the broker has to know of every message that it takes in.

use super::{Header, Section};
use crate::Value;
use crate::kind::Kind;

/// Read in one pass, since every message pays for it. Whatever is malformed reads as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub header: Header,
    /// From `x-opt-delivery-time`.
    pub due_unix_ms: Option<u64>,
    /// From `x-opt-jms-dest`.
    pub jms_destination: Option<i64>,
    /// Of whatever type, because some decoders take any. An empty one names no one.
    pub user_id: Option<Value<'a>>,
    pub to: Option<Value<'a>>,
    /// The absolute expiry time.
    pub expiry_unix_ms: Option<u64>,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn read(message: &'a [u8]) -> Self {
        let (header, mut unread) = Header::split(message).unwrap_or((Header::default(), message));
        let mut envelope = Self { header, ..Self::default() };
        while let Some(Section { kind, contents, rest }) = Section::first(unread) {
            unread = rest;
            match kind {
                Kind::MessageAnnotations => envelope.read_annotations(contents),
                Kind::Properties => envelope.read_properties(contents),
                _ => {}
            }
        }
        envelope
    }

    fn read_annotations(&mut self, map: Value<'a>) {
        for (key, value) in map.as_map().unwrap_or_default() {
            match key.text_bytes() {
                Some(b"x-opt-delivery-time") => self.due_unix_ms = instant(value),
                Some(b"x-opt-jms-dest") => self.jms_destination = value.as_i64(),
                _ => {}
            }
        }
    }

    fn read_properties(&mut self, list: Value<'a>) {
        let mut fields = list.as_list().unwrap_or_default();
        self.user_id = fields.nth(1).filter(|id| !id.is_null() && id.as_binary().is_none_or(|id| !id.is_empty()));
        self.to = fields.next();
        self.expiry_unix_ms = fields.nth(5).and_then(instant);
    }
}

/// The `x-opt-delivery-time` in an encoded map of annotations.
pub fn due_unix_ms(annotations: &[u8]) -> Option<u64> {
    let mut envelope = Envelope::default();
    envelope.read_annotations(Value::split(annotations)?.0);
    envelope.due_unix_ms
}

/// Zero means none, and a time before the epoch is simply long past.
fn instant(value: Value<'_>) -> Option<u64> {
    value.as_i64().filter(|&unix_ms| unix_ms != 0).map(|unix_ms| unix_ms.max(1).unsigned_abs())
}
