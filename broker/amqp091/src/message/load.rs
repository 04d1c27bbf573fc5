//! From a stored message to a delivery.

use std::borrow::Cow;

use moorline_amqp::message::{Parts, Payload, STREAM_OFFSET};
use moorline_amqp::{Data, Entries, Items, Value};

use super::annotations::{self, header_name};
use super::deaths::Deaths;
use super::fields::seconds;
use super::headers::{Addition, Additions};
use super::ids::Text;
use super::plain::Plain;
use super::properties::Properties;
use super::{expiration, reply_to};
use crate::limits::{MAX_FRAME_BYTES, MAX_SHORT_STRING_BYTES};
use crate::table;

/// The `type` of a message whose body is sections in AMQP 1.0's encoding.
const ENCODED_BODY: &[u8] = b"amqp-1.0";
const DEATH_EXCHANGES: [&str; 2] = ["x-first-death-exchange", "x-last-death-exchange"];

/// What a queue or a stream knows of a message beside its stored bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Redelivery<'a> {
    /// An encoded map to merge into the message annotations.
    pub annotations: Option<&'a [u8]>,
    /// For the header `x-delivery-count`.
    pub delivery_count: Option<u32>,
    /// For the header `x-stream-offset`.
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loaded<'a> {
    pub exchange: &'a str,
    /// `None` if the message did not come through an exchange, not even the default one.
    pub routing_key: Option<&'a str>,
    pub body: Cow<'a, [u8]>,
}

/// Appends a content header's flags and property list to `properties`.
///
/// It is safe on any bytes. Whatever is malformed, or has no place in 0-9-1, is left out.
#[inline]
pub fn load<'a>(message: &'a [u8], redelivery: Redelivery, properties: &mut Vec<u8>) -> Loaded<'a> {
    if let Redelivery { annotations: None, delivery_count: None, offset } = redelivery
        && let Some(plain) = Plain::read(message)
    {
        plain.write_properties(offset, properties);
        return Loaded { exchange: plain.exchange, routing_key: Some(plain.routing_key), body: plain.body.into() };
    }
    load_any(message, redelivery, properties)
}

pub(super) fn load_any<'a>(message: &'a [u8], redelivery: Redelivery, properties: &mut Vec<u8>) -> Loaded<'a> {
    let parts = Parts::read(message);
    let known = Known::read(parts.annotations.clone());
    let (body, is_encoded) = match parts.payload.clone() {
        Payload::Data(body) => (body, false),
        Payload::Encoded(sections) => (sections.into(), true),
    };
    write_properties(&parts, &known, is_encoded, redelivery, properties);
    Loaded { exchange: known.exchange, routing_key: known.routing_key, body }
}

#[inline]
fn write_properties(parts: &Parts, known: &Known, is_encoded: bool, redelivery: Redelivery, out: &mut Vec<u8>) {
    let [durable, priority, header_ttl] = fields(parts.header.clone());
    let [message_id, user_id, _, _, reply_to, correlation_id, content_type, content_encoding, _, created, group_id] =
        fields(parts.properties.clone());
    let original = original(parts.delivery_annotations.clone());
    let mut additions = Additions::default();

    let (mut message_id_text, mut correlation_id_text) = (None, None);
    let mut properties = original.unwrap_or_else(|| Properties {
        content_type: content_type.and_then(Value::text_bytes),
        content_encoding: content_encoding.and_then(Value::text_bytes),
        headers: parts.application_properties.as_ref().map(|_| table::Entries::default()),
        delivery_mode: durable.and_then(Value::as_bool).map(|durable| 1 + u8::from(durable)),
        priority: priority.and_then(|priority| priority.as_u64()?.try_into().ok()),
        timestamp: created.and_then(Value::as_i64).map(seconds),
        r#type: known.r#type,
        app_id: group_id.and_then(Value::text_bytes),
        ..Properties::default()
    });
    if original.is_none() {
        properties.message_id = id(message_id, &mut message_id_text, b"x-message-id", &mut additions);
        properties.correlation_id = id(correlation_id, &mut correlation_id_text, b"x-correlation-id", &mut additions);
    }
    if is_encoded {
        properties.r#type = Some(ENCODED_BODY);
    }
    properties.user_id = user_id.and_then(|id| id.as_binary().or(id.text_bytes()));
    let reply_to = reply_to.and_then(Value::text_bytes).and_then(reply_to::queue_of);
    properties.reply_to = reply_to.as_deref();

    // A dead letter has lost its TTL, and so loses the original's expiration too.
    let ttl_ms = known.ttl_ms.or(header_ttl.and_then(Value::as_u64).filter(|&ttl_ms| ttl_ms > 0));
    let ttl_text = ttl_ms.map(Text::of_number);
    let as_sent = properties.expiration.filter(|text| ttl_ms.is_some() && expiration::parse(text).ok() == ttl_ms);
    properties.expiration = as_sent.or(ttl_text.as_ref().map(Text::as_bytes));

    let original_headers = original.map(|original| original.headers.unwrap_or_default());
    if let Some(headers) = original_headers.filter(|_| known.is_amended) {
        additions.annotate(parts.annotations.clone());
        additions.drop_unchanged(headers);
    }
    add_history(parts, known, redelivery, &mut additions);
    properties.write(out, |out| match original_headers {
        Some(headers) => additions.write_after_original(headers, out),
        None => {
            let annotations = if known.has_headers { parts.annotations.clone() } else { Entries::default() };
            additions.write_after_sections(parts.application_properties.clone().unwrap_or_default(), annotations, out);
        }
    });
}

/// Sets the headers that tell of deaths, earlier deliveries and the place in a stream.
#[inline]
fn add_history<'a>(parts: &Parts<'a>, known: &Known<'a>, redelivery: Redelivery<'a>, additions: &mut Additions<'a>) {
    if let Some(annotations) = redelivery.annotations.and_then(|map| Value::split(map)?.0.as_map()) {
        additions.annotate(annotations);
    }
    if let Some(count) = redelivery.delivery_count {
        additions.set(b"x-delivery-count", Addition::Long(count.into()));
    }
    if let Some(offset) = redelivery.offset {
        additions.set(STREAM_OFFSET.as_bytes(), Addition::Long(offset.cast_signed()));
    }
    if let Some(deaths) = known.deaths.and_then(|it| Deaths::read(it, known.exchange, known.routing_key, known.cc)) {
        for (name, exchange) in DEATH_EXCHANGES.into_iter().zip(deaths.exchanges()) {
            if parts.annotations.clone().get(name).is_none() {
                additions.set(name.as_bytes(), Addition::Text(exchange));
            }
        }
        additions.set(b"x-death", Addition::Deaths(deaths));
    }
}

/// The message annotations that have a meaning here, read in one pass.
#[derive(Default)]
struct Known<'a> {
    exchange: &'a str,
    routing_key: Option<&'a str>,
    r#type: Option<&'a [u8]>,
    ttl_ms: Option<u64>,
    cc: Option<Value<'a>>,
    deaths: Option<Value<'a>>,
    /// Some annotation is shown as a header.
    has_headers: bool,
    /// The annotations may not be those that `store` wrote.
    is_amended: bool,
}

impl<'a> Known<'a> {
    #[inline]
    fn read(annotations: Entries<'a>) -> Self {
        let mut known = Self::default();
        let name_in =
            |value: Value<'a>| value.as_text().map(|it| &it[..it.floor_char_boundary(MAX_SHORT_STRING_BYTES)]);
        for (key, value) in annotations {
            // `store` writes the routing key last. Only a death and a redrive write it again.
            known.is_amended |= known.routing_key.is_some();
            match key.text_bytes().unwrap_or_default() {
                annotations::EXCHANGE => known.exchange = name_in(value).unwrap_or_default(),
                annotations::ROUTING_KEY => known.routing_key = name_in(value),
                annotations::TYPE => known.r#type = value.text_bytes(),
                annotations::TTL => known.ttl_ms = value.as_u64(),
                annotations::DEATHS => (known.deaths, known.is_amended) = (Some(value), true),
                annotations::REDRIVES => (known.has_headers, known.is_amended) = (true, true),
                annotations::EXTRA_KEYS => (known.cc, known.has_headers) = (Some(value), true),
                name => known.has_headers |= header_name(name).is_some(),
            }
        }
        known
    }
}

/// The first fields of a list.
#[inline(always)]
fn fields<const N: usize>(list: Items<'_>) -> [Option<Value<'_>>; N] {
    let mut fields = [None; N];
    fields.iter_mut().zip(list).for_each(|(field, value)| *field = Some(value));
    fields
}

#[inline]
fn original(mut delivery_annotations: Entries<'_>) -> Option<Properties<'_>> {
    let (_, original) = delivery_annotations.find(|(key, _)| key.text_bytes() == Some(annotations::ORIGINAL))?;
    Properties::read(original.as_binary().filter(|bytes| bytes.len() <= MAX_FRAME_BYTES)?).ok()
}

/// An id as a short string, which may be put in `text`. One that is binary or too long becomes a header instead.
#[inline]
fn id<'a: 't, 't>(
    id: Option<Value<'a>>,
    text: &'t mut Option<Text>,
    header: &'a [u8],
    additions: &mut Additions<'a>,
) -> Option<&'t [u8]> {
    let id = id.filter(|id| !id.is_null())?;
    if let Some(short) = id.text_bytes().filter(|text| text.len() <= MAX_SHORT_STRING_BYTES) {
        return Some(short);
    }
    match id.data() {
        Data::Uuid(uuid) => *text = Some(Text::of_uuid(uuid)),
        Data::Unsigned(number) => *text = Some(Text::of_number(number)),
        _ => additions.set(header, Addition::Value(id)),
    }
    text.as_ref().map(Text::as_bytes)
}
