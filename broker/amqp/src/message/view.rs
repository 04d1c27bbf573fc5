//! A message as JSON, for peeking.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::death::DEATHS;
use super::{Body, Section, Sections};
use crate::limits::{MAX_NESTING_LEVELS, SHOWN_METADATA_BYTES, SHOWN_VALUE_BYTES, SHOWN_VALUES};
use crate::value::Kind;
use crate::{Data, Descriptor, Encoded, Value};

const PROPERTIES: [&str; 13] = [
    "messageId",
    "userId",
    "to",
    "subject",
    "replyTo",
    "correlationId",
    "contentType",
    "contentEncoding",
    "absoluteExpiryTime",
    "creationTime",
    "groupId",
    "groupSequence",
    "replyToGroupId",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub delivery_count: u32,
    /// The size of the whole message, in bytes.
    pub size: usize,
    pub durable: bool,
    pub priority: u8,
    pub ttl_ms: Option<u32>,
    pub subject: Json,
    pub message_id: Json,
    pub properties: Map<String, Json>,
    pub application_properties: Map<String, Json>,
    /// The message annotations, without the record of deaths.
    pub annotations: Map<String, Json>,
    /// The record of deaths, latest first.
    pub deaths: Vec<Json>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub footer: Map<String, Json>,
    pub body: Json,
    pub body_encoding: BodyEncoding,
    /// Something is cut short, or left out.
    pub truncated: bool,
    /// About what this takes in memory.
    #[serde(skip)]
    pub weight_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BodyEncoding {
    /// A string, or bytes that are UTF-8.
    Text,
    Base64,
    /// Any other value, or sequences.
    Json,
    /// A value that is malformed, or too deep or too large for that: its AMQP encoding, in Base64.
    Amqp,
    None,
}

impl View {
    /// Safe on any bytes. The body is cut at `body_bytes`.
    pub fn of(message: &[u8], body_bytes: usize) -> Self {
        let (sections, mut metadata) = (Sections::new(message), Budget::new(body_bytes.max(SHOWN_METADATA_BYTES)));
        let find = |kind| Section::all(message).find(|section| section.kind == kind).map(|section| section.contents);
        let entries = |kind| find(kind).and_then(Value::as_map).unwrap_or_default();
        // The deaths come first, so that a small budget is spent on them.
        let deaths = match sections.annotation(DEATHS).map(|deaths| metadata.show(deaths)) {
            Some(Json::Array(deaths)) => deaths,
            other => other.into_iter().collect(),
        };
        let fields = PROPERTIES.into_iter().zip(find(Kind::Properties).and_then(Value::as_list).unwrap_or_default());
        let fields = fields.filter(|(_, value)| !value.is_null());
        let properties: Map<_, _> = fields.map(|(name, value)| (name.to_owned(), metadata.show(value))).collect();
        let application_properties =
            metadata.section(sections.hidden_headers().chain(entries(Kind::ApplicationProperties)));
        let annotations = entries(Kind::MessageAnnotations).filter(|(key, _)| key.as_text() != Some(DEATHS));
        let (annotations, footer) = (metadata.section(annotations), metadata.section(entries(Kind::Footer)));
        let mut content = Budget::new(body_bytes);
        let ((body, body_encoding), header) = (content.body(message), sections.header());
        Self {
            delivery_count: header.delivery_count,
            size: message.len(),
            durable: header.durable,
            priority: header.priority,
            ttl_ms: header.ttl_ms,
            subject: properties.get("subject").cloned().unwrap_or_default(),
            message_id: properties.get("messageId").cloned().unwrap_or_default(),
            properties,
            application_properties,
            annotations,
            deaths,
            footer,
            body,
            body_encoding,
            truncated: metadata.truncated || content.truncated,
            weight_bytes: size_of::<Self>() + metadata.weight_bytes() + content.weight_bytes(),
        }
    }
}

#[derive(Clone, Copy)]
struct Budget {
    most_bytes: usize,
    bytes: usize,
    values: usize,
    /// Values that were tried and thrown away count too, which bounds the work.
    tried: usize,
    truncated: bool,
}

impl Budget {
    fn new(most_bytes: usize) -> Self {
        Self { most_bytes, bytes: 0, values: 0, tried: 0, truncated: false }
    }

    fn weight_bytes(&self) -> usize {
        self.bytes + self.values * SHOWN_VALUE_BYTES
    }

    fn body(&mut self, message: &[u8]) -> (Json, BodyEncoding) {
        let sequences = Section::all(message).filter(|section| section.kind == Kind::AmqpSequence);
        match Sections::new(message).body() {
            Body::Absent => (Json::Null, BodyEncoding::None),
            Body::Text(text) => (self.text(text).into(), BodyEncoding::Text),
            Body::Binary(bytes) => match str::from_utf8(&bytes) {
                Ok(text) => (self.text(text).into(), BodyEncoding::Text),
                Err(_) => (self.base64(&bytes).into(), BodyEncoding::Base64),
            },
            Body::Value(_) if sequences.clone().nth(1).is_some() => {
                let mut lists = sequences.map(|section| section.contents.to_encoded());
                let shown: Vec<_> = lists.by_ref().take(SHOWN_VALUES).collect();
                self.truncated |= lists.next().is_some();
                self.structured(Encoded::list(&shown).value())
            }
            Body::Value(value) => self.structured(value),
        }
    }

    fn structured(&mut self, value: Value) -> (Json, BodyEncoding) {
        let before = *self;
        if let Some(json) = self.json(value, 0) {
            return (json, BodyEncoding::Json);
        }
        *self = Self { tried: self.tried, ..before };
        (self.base64(value.to_encoded().as_bytes()).into(), BodyEncoding::Amqp)
    }

    fn show(&mut self, value: Value) -> Json {
        match self.structured(value) {
            (encoded, BodyEncoding::Amqp) => json!({"amqp": encoded}),
            (json, _) => json,
        }
    }

    fn section<'a>(&mut self, entries: impl Iterator<Item = (Value<'a>, Value<'a>)>) -> Map<String, Json> {
        let mut shown = Map::new();
        for (key, value) in entries {
            if self.bytes >= self.most_bytes || self.values >= SHOWN_VALUES {
                self.truncated = true;
                break;
            }
            self.values += 2;
            let key = key.as_text().map(|key| self.text(key)).unwrap_or_else(|| as_key(self.show(key)));
            shown.insert(key, self.show(value));
        }
        shown
    }

    /// `None` if JSON cannot represent the value exactly.
    fn json(&mut self, value: Value, depth: usize) -> Option<Json> {
        (self.values, self.tried) = (self.values + 1, self.tried + 1);
        if depth > MAX_NESTING_LEVELS || (depth > 0 && self.tried > SHOWN_VALUES) {
            return None;
        }
        let float = |number: f64| if number.is_finite() { number.into() } else { number.to_string().into() };
        Some(match value.data() {
            Data::Null => Json::Null,
            Data::Bool(value) => value.into(),
            Data::Unsigned(number) => number.into(),
            Data::Signed(number) | Data::Timestamp(number) => number.into(),
            Data::Float(number) => float(number.to_string().parse().ok()?),
            Data::Double(number) => float(number),
            Data::Char(character) => character.to_string().into(),
            Data::Uuid(bytes) => {
                let hex = format!("{:032x}", u128::from_be_bytes(bytes));
                [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into()
            }
            Data::String(text) | Data::Symbol(text) => self.text(text).into(),
            Data::Binary(bytes) => json!({"base64": self.base64(bytes)}),
            Data::List(items) | Data::Array(items) => {
                let claimed = items.claimed() as usize;
                let shown = items.map(|item| self.json(item, depth + 1)).collect::<Option<Vec<_>>>()?;
                (shown.len() == claimed).then_some(shown)?.into()
            }
            Data::Map(entries) => {
                let mut shown = Map::new();
                for (key, value) in entries {
                    // A key that nests would be quoted again at each level, and double in size.
                    let key = as_key(self.json(key, MAX_NESTING_LEVELS)?);
                    if shown.insert(key, self.json(value, depth + 1)?).is_some() {
                        return None;
                    }
                }
                shown.into()
            }
            Data::Described(descriptor, described) => {
                let descriptor: Json = match descriptor {
                    Descriptor::Code(code) => code.into(),
                    Descriptor::Symbol(symbol) => {
                        // An array stores its descriptor once, but it is read and shown for each element.
                        self.tried += symbol.len() / SHOWN_VALUE_BYTES;
                        self.text(symbol).into()
                    }
                    Descriptor::Other => return None,
                };
                json!({"descriptor": descriptor, "value": self.json(described, depth + 1)?})
            }
            Data::Other => return None,
        })
    }

    fn text(&mut self, text: &str) -> String {
        text[..text.floor_char_boundary(self.take(text.len()))].to_owned()
    }

    fn base64(&mut self, bytes: &[u8]) -> String {
        STANDARD.encode(&bytes[..self.take(bytes.len())])
    }

    fn take(&mut self, wanted: usize) -> usize {
        let taken = wanted.min(self.most_bytes - self.bytes);
        self.truncated |= taken < wanted;
        self.bytes += taken;
        taken
    }
}

fn as_key(key: Json) -> String {
    if let Json::String(text) = key { text } else { key.to_string() }
}
