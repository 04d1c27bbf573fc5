//! The fields that the broker reads from every published message.

use bytes::Bytes;

use super::{Header, KeyFields, Section, hidden, merge_annotations};
use crate::value::Kind;
use crate::{Encoded, Value};

/// The annotation for a TTL that the header cannot hold: 0, which there means none, or more than 32 bits of milliseconds.
pub(super) const TTL: &str = "x-opt-ttl";

/// Read in one pass, since every message pays for it. Whatever is malformed reads as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub header: Header,
    /// From `x-opt-delivery-time`.
    pub due_unix_ms: Option<u64>,
    /// From `x-opt-delivery-delay`.
    pub delay_ms: Option<u64>,
    /// From `x-opt-ttl`.
    pub annotated_ttl_ms: Option<u64>,
    /// A delivery time or delay is present, but is not an integer or a timestamp.
    pub has_unreadable_time: bool,
    /// `x-cc`, or [`hidden::EXTRA_KEYS`] in its place, of whatever type.
    pub extra_keys: Option<Value<'a>>,
    /// From `x-opt-jms-dest`.
    pub jms_destination: Option<i64>,
    /// Kept whatever its type, because some decoders accept any. An empty one counts as absent.
    pub user_id: Option<Value<'a>>,
    pub to: Option<Value<'a>>,
    /// The absolute expiry time.
    pub expiry_unix_ms: Option<u64>,
    /// It has a `group-id`, or a property that is a key in a queue with the default settings.
    pub has_key: bool,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn read(message: &'a [u8]) -> Self {
        let (header, mut unread) = Header::split(message).unwrap_or((Header::default(), message));
        let mut envelope = Self { header, ..Self::default() };
        let mut delivery_annotations = None;
        while let Some(Section { kind, contents, rest }) = Section::first(unread) {
            unread = rest;
            match kind {
                Kind::DeliveryAnnotations => delivery_annotations = Some(contents),
                Kind::MessageAnnotations => envelope.read_annotations(contents),
                Kind::Properties => envelope.read_properties(contents),
                Kind::ApplicationProperties => envelope.has_key |= contents.as_map().unwrap_or_default().any(is_key),
                _ => {}
            }
        }
        if let Some(keys) = delivery_annotations.and_then(|map| hidden::get(map, hidden::EXTRA_KEYS)) {
            envelope.extra_keys = Some(keys);
        }
        envelope
    }

    /// The message's own TTL. Several clients send a header's TTL of 0 for none, so only the annotation can say 0.
    #[inline]
    pub fn ttl_ms(&self) -> Option<u64> {
        self.annotated_ttl_ms.or(self.header.ttl_ms.filter(|&ttl_ms| ttl_ms > 0).map(u64::from))
    }

    /// When the message should be delivered, if that is not at once. A delivery time takes precedence over a delay.
    #[inline]
    pub fn due(&self, unix_ms: impl FnOnce() -> u64) -> Option<u64> {
        self.due_unix_ms.or_else(|| Some(self.delay_ms?.saturating_add(unix_ms()).min(i64::MAX.unsigned_abs())))
    }

    fn read_annotations(&mut self, map: Value<'a>) {
        for (key, value) in map.as_map().unwrap_or_default() {
            match key.text_bytes() {
                Some(b"x-opt-delivery-time" | b"x-opt-delivery-delay") if value.as_i64().is_none() => {
                    self.has_unreadable_time |= !value.is_null();
                }
                Some(b"x-opt-delivery-time") => self.due_unix_ms = instant(value),
                Some(b"x-opt-delivery-delay") => {
                    self.delay_ms = value.as_i64().filter(|&delay_ms| delay_ms > 0).map(i64::unsigned_abs)
                }
                Some(key) if key == TTL.as_bytes() => self.annotated_ttl_ms = value.as_u64(),
                Some(b"x-cc") => self.extra_keys = Some(value).filter(|value| !value.is_null()),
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
        self.has_key |= fields.nth(1).is_some_and(|group_id| !group_id.is_null());
    }
}

/// An outcome's encoded annotations with the `x-opt-delivery-time` that their `x-opt-delivery-delay` comes to. `None`
/// if they have no delay, or a time already.
pub fn with_delivery_time(annotations: &[u8], unix_ms: impl FnOnce() -> u64) -> Option<Bytes> {
    let mut envelope = Envelope::default();
    envelope.read_annotations(Value::split(annotations)?.0);
    let due = envelope.due(unix_ms).filter(|_| envelope.due_unix_ms.is_none())?;
    let time = Encoded::map(&[(Encoded::symbol("x-opt-delivery-time"), Encoded::long(due.cast_signed()))]);
    Some(merge_annotations(Some(annotations), time.as_bytes()))
}

fn is_key((name, _): (Value, Value)) -> bool {
    name.text_bytes()
        .is_some_and(|name| name == KeyFields::GROUP_ID.as_bytes() || name == KeyFields::DUPLICATE_ID.as_bytes())
}

/// Zero means none, and a time before the epoch is simply long past.
fn instant(value: Value<'_>) -> Option<u64> {
    value.as_i64().filter(|&unix_ms| unix_ms != 0).map(|unix_ms| unix_ms.max(1).unsigned_abs())
}
