//! Reading the parts of a message that a filter or a setting asks for.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::{Header, Section, hidden};
use crate::value::Kind;
use crate::{Data, Entries, Items, Value};

/// A view of a message. Making one costs nothing: the sections are found on first use.
///
/// It is safe on any bytes. Whatever is malformed reads as absent.
#[derive(Clone, Debug)]
pub struct Sections<'a> {
    message: &'a [u8],
    index: OnceCell<Index<'a>>,
}

#[derive(Clone, Debug, Default)]
struct Index<'a> {
    delivery_annotations: Option<Value<'a>>,
    annotations: Option<Value<'a>>,
    properties: Option<Value<'a>>,
    application_properties: Option<Value<'a>>,
}

/// The body of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// The data sections, joined if there are several, or a binary amqp-value.
    Binary(Cow<'a, [u8]>),
    /// A string amqp-value.
    Text(&'a str),
    /// Any other amqp-value, or the first amqp-sequence.
    Value(Value<'a>),
    Absent,
}

impl<'a> Sections<'a> {
    pub fn new(message: &'a [u8]) -> Self {
        Self { message, index: OnceCell::new() }
    }

    pub fn header(&self) -> Header {
        Header::split(self.message).unwrap_or_default().0
    }

    /// The message annotation under a key.
    pub fn annotation(&self, key: &str) -> Option<Value<'a>> {
        self.index().annotations?.as_map()?.get(key)
    }

    pub fn properties(&self) -> Properties<'a> {
        Properties(self.index().properties.and_then(Value::as_list).unwrap_or_default())
    }

    pub fn application_property(&self, name: &str) -> Option<Value<'a>> {
        self.application_properties().get(name)
    }

    /// What RabbitMQ's exchanges call a header: an application property, or else an annotation that starts with `x-`,
    /// or else a header of another protocol that can be neither.
    pub fn routing_header(&self, name: &str) -> Option<Value<'a>> {
        let annotation = || name.starts_with("x-").then(|| self.annotation(name))?;
        self.application_property(name).or_else(annotation).or_else(|| self.hidden_headers().get(name))
    }

    pub(super) fn hidden_headers(&self) -> Entries<'a> {
        let headers = self.index().delivery_annotations.and_then(|map| hidden::get(map, hidden::HEADERS));
        headers.and_then(Value::as_map).unwrap_or_default()
    }

    pub fn application_properties(&self) -> Entries<'a> {
        self.index().application_properties.and_then(Value::as_map).unwrap_or_default()
    }

    pub fn body(&self) -> Body<'a> {
        let is_body = |section: &Section<'_>| matches!(section.kind, Kind::Data | Kind::AmqpValue | Kind::AmqpSequence);
        let Some(first) = Section::all(self.message).find(is_body) else { return Body::Absent };
        if first.kind == Kind::Data {
            let mut joined = Cow::Borrowed(first.contents.as_binary().unwrap_or_default());
            for section in Section::all(first.rest).filter(|section| section.kind == Kind::Data) {
                joined.to_mut().extend_from_slice(section.contents.as_binary().unwrap_or_default());
            }
            return Body::Binary(joined);
        }
        match first.contents.data() {
            Data::Binary(bytes) => Body::Binary(Cow::Borrowed(bytes)),
            Data::String(text) => Body::Text(text),
            _ => Body::Value(first.contents),
        }
    }

    fn index(&self) -> &Index<'a> {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for section in Section::all(self.message) {
                let slot = match section.kind {
                    Kind::DeliveryAnnotations => &mut index.delivery_annotations,
                    Kind::MessageAnnotations => &mut index.annotations,
                    Kind::Properties => &mut index.properties,
                    Kind::ApplicationProperties => &mut index.application_properties,
                    _ => continue,
                };
                slot.get_or_insert(section.contents);
            }
            index
        })
    }
}

/// The properties section. A field that is null, missing or of the wrong type is `None`.
#[derive(Clone, Debug)]
pub struct Properties<'a>(Items<'a>);

impl<'a> Properties<'a> {
    pub fn message_id(&self) -> Option<Value<'a>> {
        self.field(0)
    }

    pub fn user_id(&self) -> Option<&'a [u8]> {
        self.field(1)?.as_binary()
    }

    pub fn to(&self) -> Option<&'a str> {
        self.field(2)?.as_text()
    }

    pub fn subject(&self) -> Option<&'a str> {
        self.field(3)?.as_text()
    }

    pub fn reply_to(&self) -> Option<&'a str> {
        self.field(4)?.as_text()
    }

    pub fn correlation_id(&self) -> Option<Value<'a>> {
        self.field(5)
    }

    pub fn content_type(&self) -> Option<&'a str> {
        self.field(6)?.as_text()
    }

    pub fn content_encoding(&self) -> Option<&'a str> {
        self.field(7)?.as_text()
    }

    /// Milliseconds since the Unix epoch.
    pub fn absolute_expiry_time(&self) -> Option<i64> {
        self.field(8)?.as_i64()
    }

    /// Milliseconds since the Unix epoch.
    pub fn creation_time(&self) -> Option<i64> {
        self.field(9)?.as_i64()
    }

    pub fn group_id(&self) -> Option<&'a str> {
        self.field(10)?.as_text()
    }

    pub fn group_sequence(&self) -> Option<u32> {
        self.field(11)?.as_u64()?.try_into().ok()
    }

    pub fn reply_to_group_id(&self) -> Option<&'a str> {
        self.field(12)?.as_text()
    }

    fn field(&self, position: usize) -> Option<Value<'a>> {
        self.0.clone().nth(position).filter(|value| !value.is_null())
    }
}
