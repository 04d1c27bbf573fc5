//! From a published message to its stored form.

use std::collections::BTreeSet;

use bytes::{BufMut, BytesMut};
use moorline_amqp::code;
use moorline_amqp::message::hidden;

use super::annotations::{self, BCC, CC, is_extension, is_reserved};
use super::encode::{
    APPLICATION_PROPERTIES, DATA, DELIVERY_ANNOTATIONS, Encode, HEADER, LIST, MAP, MESSAGE_ANNOTATIONS, PROPERTIES,
    is_utf8,
};
use super::properties::{Properties, copy_entries};
use super::{expiration, ids, reply_to};
use crate::fault::Fault;
use crate::limits::{MAX_CONVERTED_HEADERS_BYTES, MAX_SHORT_STRING_BYTES};
use crate::table::{Entries, Field, Items};

/// Where a message was published to.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
}

/// Appends the stored message, up to where the bytes of its body go. After a fault `out` is as it was.
pub fn store(route: Route, properties: &Properties, body_bytes: usize, out: &mut BytesMut) -> Result<(), Fault> {
    let start = out.len();
    let ttl_ms = properties.expiration.map(expiration::parse).transpose()?;
    // A header cannot hold more, and its TTL of 0 means none.
    let header_ttl_ms = ttl_ms.and_then(|ttl_ms| u32::try_from(ttl_ms).ok()).filter(|&ttl_ms| ttl_ms > 0);
    let mut conversion = Conversion::new(properties);

    conversion.header(header_ttl_ms, out);
    let after_header = out.len();
    let annotated = conversion.annotations(route, ttl_ms.filter(|_| header_ttl_ms.is_none()), out);
    annotated.inspect_err(|_| out.truncate(start))?;
    conversion.properties(out);
    conversion.application_properties(out);
    if !conversion.is_exact || conversion.has_group {
        let end = out.len();
        conversion.delivery_annotations(out);
        out[after_header..].rotate_left(end - after_header);
    }
    out.descriptor(DATA);
    out.variable_head([code::BINARY8, code::BINARY32], body_bytes);
    Ok(())
}

/// Where a header is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    ApplicationProperty,
    Annotation,
    /// Where exchanges see it and consumers on 1.0 do not.
    Hidden,
    /// `CC` and `BCC`.
    Keys,
    /// The name is not UTF-8, so only the original has it.
    Nowhere,
}

impl Place {
    #[inline]
    fn of(name: &[u8], field: Field) -> Self {
        match (name, field) {
            (CC | BCC, _) => Self::Keys,
            _ if !is_utf8(name) => Self::Nowhere,
            _ if is_extension(name) && !is_reserved(name) => Self::Annotation,
            _ if is_extension(name) => Self::Hidden,
            // An application property has to be of a simple type.
            (_, Field::Array(_) | Field::Table(_)) => Self::Hidden,
            _ => Self::ApplicationProperty,
        }
    }
}

struct Conversion<'p, 'a> {
    properties: &'p Properties<'a>,
    /// Whether the sections so far convert back to the same bytes.
    is_exact: bool,
    has_group: bool,
    has_application_properties: bool,
    has_hidden_headers: bool,
    cc: Option<Items<'a>>,
    bcc: Option<Items<'a>>,
}

impl<'p, 'a> Conversion<'p, 'a> {
    #[inline]
    fn new(properties: &'p Properties<'a>) -> Self {
        let is_exact = properties.cluster_id.is_none()
            && matches!(properties.delivery_mode, None | Some(1 | 2))
            && properties.expiration.is_none_or(expiration::is_canonical)
            // Converting back is bounded, and must have room for what the broker adds.
            && properties.headers.is_none_or(|headers| headers.0.len() <= MAX_CONVERTED_HEADERS_BYTES / 2);
        Self {
            properties,
            is_exact,
            has_group: false,
            // An empty section stands for an empty table.
            has_application_properties: properties.headers.is_some_and(|headers| headers.0.is_empty()),
            has_hidden_headers: false,
            cc: None,
            bcc: None,
        }
    }

    #[inline]
    fn header(&self, ttl_ms: Option<u32>, out: &mut BytesMut) {
        let durable = match self.properties.delivery_mode {
            None => code::NULL,
            Some(2) => code::TRUE,
            Some(_) => code::FALSE,
        };
        out.descriptor(HEADER);
        if (self.properties.priority, ttl_ms) == (None, None) {
            return out.extend_from_slice(&[code::LIST8, 2, 1, durable]);
        }
        out.compound(LIST, |out| {
            let mut list = ListWriter { out, count: 0 };
            list.at(0).put_u8(durable);
            if let Some(priority) = self.properties.priority {
                list.at(1).fixed(code::UBYTE, [priority]);
            }
            if let Some(ttl_ms) = ttl_ms {
                list.at(2).fixed(code::UINT, ttl_ms.to_be_bytes());
            }
            list.count
        });
    }

    /// The routing key comes last. Merging appends, so `load` can tell that the broker has added nothing since.
    #[inline]
    fn annotations(&mut self, route: Route, ttl_ms: Option<u64>, out: &mut BytesMut) -> Result<(), Fault> {
        let mut outcome = Ok(());
        out.descriptor(MESSAGE_ANNOTATIONS);
        out.compound(MAP, |out| {
            let mut map = MapWriter { out, count: 0 };
            if let Some(headers) = self.properties.headers {
                outcome = self.annotate_headers(headers, &mut map);
            }
            if let Some(text) = self.text(self.properties.r#type) {
                map.under(annotations::TYPE).string(text);
            }
            if let Some(ttl_ms) = ttl_ms {
                map.under(annotations::TTL).fixed(code::ULONG, ttl_ms.to_be_bytes());
            }
            map.under(annotations::EXCHANGE).string(route.exchange.as_bytes());
            map.under(annotations::ROUTING_KEY).string(route.routing_key.as_bytes());
            map.count
        });
        outcome
    }

    /// Writes the headers that are annotations, and notes which other kinds there are.
    fn annotate_headers(&mut self, headers: Entries<'a>, map: &mut MapWriter) -> Result<(), Fault> {
        let mut names = Names::default();
        for (name, field) in headers {
            match Place::of(name, field) {
                Place::ApplicationProperty => {
                    // Loading puts application properties before annotations.
                    self.is_exact &= map.count == 0;
                    self.has_application_properties = true;
                }
                Place::Hidden => (self.has_hidden_headers, self.is_exact) = (true, false),
                Place::Annotation if names.insert(name) => self.is_exact &= map.under(name).field(field),
                Place::Keys if names.insert(name) => {
                    let Field::Array(items) = field else { return Err(not_an_array(name, field)) };
                    if name == CC {
                        self.cc = Some(items);
                        self.is_exact &= write_keys(items, map.under(annotations::EXTRA_KEYS));
                    } else {
                        (self.bcc, self.is_exact) = (Some(items), false);
                    }
                }
                Place::Annotation | Place::Keys | Place::Nowhere => self.is_exact = false,
            }
        }
        Ok(())
    }

    #[inline]
    fn properties(&mut self, out: &mut BytesMut) {
        let (given, start) = (self.properties, out.len());
        out.descriptor(PROPERTIES);
        let count = out.compound(LIST, |out| {
            let mut list = ListWriter { out, count: 0 };
            if let Some(id) = self.text(given.message_id) {
                self.is_exact &= write_id(id, list.at(0));
            }
            if let Some(user_id) = given.user_id {
                list.at(1).binary(user_id);
            }
            if let Some(queue) = given.reply_to {
                reply_to::write_address(queue, list.at(4));
            }
            if let Some(id) = self.text(given.correlation_id) {
                self.is_exact &= write_id(id, list.at(5));
            }
            if let Some(content_type) = self.text(given.content_type) {
                list.at(6).symbol(content_type);
            }
            if let Some(content_encoding) = self.text(given.content_encoding) {
                list.at(7).symbol(content_encoding);
            }
            if let Some(seconds) = given.timestamp {
                self.is_exact &= list.at(9).timestamp(seconds);
            }
            if let Some(app_id) = self.text(given.app_id) {
                list.at(10).string(app_id);
                self.has_group = true;
            }
            list.count
        });
        if count == 0 {
            out.truncate(start);
        }
    }

    #[inline]
    fn application_properties(&mut self, out: &mut BytesMut) {
        if self.has_application_properties {
            out.descriptor(APPLICATION_PROPERTIES);
            self.is_exact &= self.write_headers(Place::ApplicationProperty, out);
        }
    }

    fn delivery_annotations(&self, out: &mut BytesMut) {
        out.descriptor(DELIVERY_ANNOTATIONS);
        out.compound(MAP, |out| {
            let mut map = MapWriter { out, count: 0 };
            // Otherwise all that one application sends would go to one consumer.
            if self.has_group {
                map.under(hidden::NO_GROUP.as_bytes()).put_u8(code::TRUE);
            }
            if let Some(bcc) = self.bcc {
                write_keys(self.cc.unwrap_or_default().chain(bcc), map.under(hidden::EXTRA_KEYS.as_bytes()));
            }
            if self.has_hidden_headers {
                self.write_headers(Place::Hidden, map.under(hidden::HEADERS.as_bytes()));
            }
            if !self.is_exact {
                map.under(annotations::ORIGINAL).binary(&self.original());
            }
            map.count
        });
    }

    /// Without `BCC`, and without the two properties that always come from the properties section.
    fn original(&self) -> Vec<u8> {
        let headers = self.properties.headers.unwrap_or_default();
        let mut original = Vec::with_capacity(headers.0.len() + MAX_SHORT_STRING_BYTES);
        Properties { user_id: None, reply_to: None, ..*self.properties }.write(&mut original, |out| match self.bcc {
            None => out.extend_from_slice(headers.0),
            Some(_) => copy_entries(headers, out, |name| name != BCC),
        });
        original
    }

    /// Writes a map of the headers that belong in `place`, and returns whether it is exact. Of a repeated name the
    /// first counts.
    fn write_headers(&self, place: Place, out: &mut BytesMut) -> bool {
        let (mut names, mut is_exact) = (Names::default(), true);
        out.compound(MAP, |out| {
            let headers = self.properties.headers.unwrap_or_default();
            headers.filter(|&(name, field)| Place::of(name, field) == place).fold(0, |count, (name, field)| {
                if !names.insert(name) {
                    is_exact = false;
                    return count;
                }
                out.string(name);
                is_exact &= out.field(field);
                count + 2
            })
        });
        is_exact
    }

    /// A property that is not UTF-8 is left to the original.
    #[inline]
    fn text(&mut self, property: Option<&'a [u8]>) -> Option<&'a [u8]> {
        let text = property.filter(|bytes| is_utf8(bytes));
        self.is_exact &= text.is_some() == property.is_some();
        text
    }
}

/// Returns whether the id converts back to the same text.
#[inline]
fn write_id(id: &[u8], out: &mut BytesMut) -> bool {
    let uuid = ids::parse_urn(id);
    match uuid {
        Some(uuid) => out.fixed(code::UUID, uuid),
        None => out.string(id),
    }
    uuid.is_none() || !id.iter().any(u8::is_ascii_uppercase)
}

/// Writes a list of the items that can be routing keys, and returns whether all can. RabbitMQ ignores the others too.
fn write_keys<'a>(items: impl Iterator<Item = Field<'a>>, out: &mut BytesMut) -> bool {
    let mut is_exact = true;
    out.compound(LIST, |out| {
        items.fold(0, |count, item| {
            let key = item.as_text().filter(|key| key.len() <= MAX_SHORT_STRING_BYTES);
            is_exact &= key.is_some();
            count + usize::from(key.inspect(|key| out.string(key.as_bytes())).is_some())
        })
    });
    is_exact
}

/// RabbitMQ's text, with its names for the types.
#[cold]
fn not_an_array(name: &[u8], field: Field) -> Fault {
    let kind = match field {
        Field::Bool(_) => "bool",
        Field::I8(_) => "byte",
        Field::U8(_) => "unsignedbyte",
        Field::I16(_) => "short",
        Field::U16(_) => "unsignedshort",
        Field::I32(_) => "signedint",
        Field::U32(_) => "unsignedint",
        Field::I64(_) => "long",
        Field::F32(_) => "float",
        Field::F64(_) => "double",
        Field::Decimal { .. } => "decimal",
        Field::Text(_) => "longstr",
        Field::Binary(_) => "binary",
        Field::Timestamp(_) => "timestamp",
        Field::Array(_) => "array",
        Field::Table(_) => "table",
        Field::Void => "void",
    };
    Fault::precondition(format!("invalid message: {{unacceptable_type_in_header,\"{}\",{kind}}}", name.escape_ascii()))
}

/// Writes a list's fields in order of position, and so no nulls after the last.
struct ListWriter<'o> {
    out: &'o mut BytesMut,
    count: usize,
}

impl ListWriter<'_> {
    #[inline]
    fn at(&mut self, position: usize) -> &mut BytesMut {
        self.out.put_bytes(code::NULL, position - self.count);
        self.count = position + 1;
        self.out
    }
}

/// Writes a map with symbols for keys.
struct MapWriter<'o> {
    out: &'o mut BytesMut,
    count: usize,
}

impl MapWriter<'_> {
    #[inline]
    fn under(&mut self, key: &[u8]) -> &mut BytesMut {
        self.out.symbol(key);
        self.count += 2;
        self.out
    }
}

/// A set of header names, which allocates only for unusually many.
#[derive(Default)]
struct Names<'a> {
    first: [Option<&'a [u8]>; 24],
    further: BTreeSet<&'a [u8]>,
}

impl<'a> Names<'a> {
    /// Whether the name is new.
    #[inline]
    fn insert(&mut self, name: &'a [u8]) -> bool {
        match self.first.iter_mut().find(|slot| slot.is_none_or(|known| known == name)) {
            Some(slot) => slot.replace(name).is_none(),
            None => self.further.insert(name),
        }
    }
}
