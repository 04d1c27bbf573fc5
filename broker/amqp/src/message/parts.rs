//! A message's sections, for a front end that converts all of them to another protocol.

use std::borrow::Cow;

use super::Section;
use crate::value::Kind;
use crate::{Entries, Items};

/// Read in one pass. Whatever is malformed reads as absent, and of a repeated section the first counts.
#[derive(Clone, Debug)]
pub struct Parts<'a> {
    pub header: Items<'a>,
    pub delivery_annotations: Entries<'a>,
    pub annotations: Entries<'a>,
    pub properties: Items<'a>,
    pub application_properties: Option<Entries<'a>>,
    pub payload: Payload<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// The data sections, joined. It is empty if there is no body.
    Data(Cow<'a, [u8]>),
    /// An amqp-value or amqp-sequences as they are encoded, to the end of the message.
    Encoded(&'a [u8]),
}

impl<'a> Parts<'a> {
    #[inline]
    pub fn read(message: &'a [u8]) -> Self {
        let (mut header, mut properties, mut payload, mut unread) = (None, None, None, message);
        let (mut delivery_annotations, mut annotations, mut application_properties) = (None, None, None);
        while let Some(Section { kind, contents, rest }) = Section::first(unread) {
            let (list, map) = (|| contents.as_list(), || contents.as_map());
            let data = || contents.as_binary().unwrap_or_default();
            match (kind, &mut payload) {
                (Kind::Header, _) => header = header.or_else(list),
                (Kind::DeliveryAnnotations, _) => delivery_annotations = delivery_annotations.or_else(map),
                (Kind::MessageAnnotations, _) => annotations = annotations.or_else(map),
                (Kind::Properties, _) => properties = properties.or_else(list),
                (Kind::ApplicationProperties, _) => application_properties = application_properties.or_else(map),
                (Kind::Data, None) => payload = Some(Payload::Data(data().into())),
                (Kind::Data, Some(Payload::Data(joined))) => joined.to_mut().extend_from_slice(data()),
                (Kind::AmqpValue | Kind::AmqpSequence, None) => payload = Some(Payload::Encoded(unread)),
                _ => {}
            }
            unread = rest;
        }
        Self {
            header: header.unwrap_or_default(),
            delivery_annotations: delivery_annotations.unwrap_or_default(),
            annotations: annotations.unwrap_or_default(),
            properties: properties.unwrap_or_default(),
            application_properties,
            payload: payload.unwrap_or(Payload::Data(Cow::Borrowed(&[]))),
        }
    }
}
