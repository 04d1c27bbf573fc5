//! What a name in a selector stands for.

use moorline_amqp::{Data, Value};

use super::id::Id;
use super::{Number, Operand};
use crate::Message;
use crate::budget::{Budget, OutOfSteps};

const STREAM_FILTER_VALUE: &str = "x-stream-filter-value";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Field {
    Property(Box<str>),
    DeliveryMode,
    Durable,
    Priority,
    Ttl,
    FirstAcquirer,
    /// Counts earlier attempts, from 0.
    DeliveryCount,
    /// Counts this attempt too, from 1.
    JmsDeliveryCount,
    Redelivered,
    MessageId,
    UserId,
    To,
    Subject,
    ReplyTo,
    CorrelationId,
    ContentType,
    ContentEncoding,
    ExpiryTime,
    /// 0 if absent.
    JmsExpiration,
    CreationTime,
    /// 0 if absent.
    JmsTimestamp,
    GroupId,
    GroupSequence,
    ReplyToGroupId,
    /// These three are as they were sent, and not as JMS shows them.
    PlainMessageId,
    PlainUserId,
    PlainCorrelationId,
    /// The annotation, if it is text.
    StreamFilterValue,
}

impl Field {
    pub(super) fn named(name: &str) -> Self {
        let spelling = if name.starts_with("amqp.") { name.replace('-', "_") } else { name.to_owned() };
        match spelling.as_str() {
            "JMSDeliveryMode" | "amqp.delivery_mode" => Self::DeliveryMode,
            "amqp.durable" => Self::Durable,
            "JMSPriority" | "amqp.priority" => Self::Priority,
            "amqp.ttl" => Self::Ttl,
            "amqp.first_acquirer" => Self::FirstAcquirer,
            "amqp.delivery_count" => Self::DeliveryCount,
            "JMSXDeliveryCount" => Self::JmsDeliveryCount,
            "JMSRedelivered" | "amqp.redelivered" => Self::Redelivered,
            "JMSMessageID" | "amqp.message_id" => Self::MessageId,
            "JMSXUserID" | "amqp.user_id" => Self::UserId,
            "JMSDestination" | "amqp.to" => Self::To,
            "JMSType" | "amqp.subject" | "amqp.jms_type" => Self::Subject,
            "JMSReplyTo" | "amqp.reply_to" => Self::ReplyTo,
            "JMSCorrelationID" | "amqp.correlation_id" => Self::CorrelationId,
            "amqp.content_type" => Self::ContentType,
            "amqp.content_encoding" => Self::ContentEncoding,
            "amqp.absolute_expiry_time" => Self::ExpiryTime,
            "JMSExpiration" => Self::JmsExpiration,
            "amqp.creation_time" => Self::CreationTime,
            "JMSTimestamp" => Self::JmsTimestamp,
            "JMSXGroupID" | "amqp.group_id" => Self::GroupId,
            "JMSXGroupSeq" | "amqp.group_sequence" => Self::GroupSequence,
            "amqp.reply_to_group_id" => Self::ReplyToGroupId,
            _ => Self::Property(name.into()),
        }
    }

    /// A field of the properties section, by its name in the AMQP specification.
    pub(super) fn of_properties(name: &str) -> Option<Self> {
        Some(match name {
            "message-id" => Self::PlainMessageId,
            "user-id" => Self::PlainUserId,
            "to" => Self::To,
            "subject" => Self::Subject,
            "reply-to" => Self::ReplyTo,
            "correlation-id" => Self::PlainCorrelationId,
            "content-type" => Self::ContentType,
            "content-encoding" => Self::ContentEncoding,
            "absolute-expiry-time" => Self::ExpiryTime,
            "creation-time" => Self::CreationTime,
            "group-id" => Self::GroupId,
            "group-sequence" => Self::GroupSequence,
            "reply-to-group-id" => Self::ReplyToGroupId,
            _ => return None,
        })
    }

    pub(super) fn read<'a>(&self, message: &Message<'a>, budget: &mut Budget) -> Result<Operand<'a>, OutOfSteps> {
        let sections = message.read(budget)?;
        let (header, properties) = (|| sections.header(), || sections.properties());
        let text = |text: Option<&'a str>| text.map_or(Operand::Null, Operand::Text);
        let integer = |value: Option<i64>| value.map_or(Operand::Null, exact);
        Ok(match self {
            Self::Property(name) => sections.application_property(name).map_or(Operand::Null, operand),
            Self::DeliveryMode => Operand::Text(if header().durable { "PERSISTENT" } else { "NON_PERSISTENT" }),
            Self::Durable => Operand::Bool(header().durable),
            Self::Priority => exact(header().priority),
            Self::Ttl => integer(header().ttl_ms.map(i64::from)),
            Self::FirstAcquirer => Operand::Bool(header().first_acquirer),
            Self::DeliveryCount => exact(header().delivery_count),
            Self::JmsDeliveryCount => exact(i64::from(header().delivery_count) + 1),
            Self::Redelivered => Operand::Bool(header().delivery_count > 0),
            Self::MessageId => properties().message_id().map_or(Operand::Null, Id::of_message),
            Self::UserId => text(properties().user_id().and_then(|bytes| str::from_utf8(bytes).ok())),
            Self::To => text(properties().to()),
            Self::Subject => text(message.subject(budget)?),
            Self::ReplyTo => text(properties().reply_to()),
            Self::CorrelationId => properties().correlation_id().map_or(Operand::Null, Id::of_correlation),
            Self::ContentType => text(properties().content_type()),
            Self::ContentEncoding => text(properties().content_encoding()),
            Self::ExpiryTime => integer(properties().absolute_expiry_time()),
            Self::JmsExpiration => exact(properties().absolute_expiry_time().unwrap_or(0)),
            Self::CreationTime => integer(properties().creation_time()),
            Self::JmsTimestamp => exact(properties().creation_time().unwrap_or(0)),
            Self::GroupId => text(properties().group_id()),
            Self::GroupSequence => integer(properties().group_sequence().map(i64::from)),
            Self::ReplyToGroupId => text(properties().reply_to_group_id()),
            Self::PlainMessageId => properties().message_id().map_or(Operand::Null, operand),
            Self::PlainUserId => properties().user_id().map_or(Operand::Null, Operand::Binary),
            Self::PlainCorrelationId => properties().correlation_id().map_or(Operand::Null, operand),
            Self::StreamFilterValue => text(sections.annotation(STREAM_FILTER_VALUE).and_then(Value::as_text)),
        })
    }
}

pub(super) fn exact<'a>(value: impl Into<i128>) -> Operand<'a> {
    Operand::Number(Number::Exact(value.into()))
}

pub(super) fn operand(value: Value<'_>) -> Operand<'_> {
    match value.data() {
        Data::Null => Operand::Null,
        Data::Bool(value) => Operand::Bool(value),
        Data::Unsigned(value) => exact(value),
        Data::Signed(value) | Data::Timestamp(value) => exact(value),
        Data::Float(value) => Operand::Number(Number::Approximate(value.into())),
        Data::Double(value) => Operand::Number(Number::Approximate(value)),
        Data::String(text) | Data::Symbol(text) => Operand::Text(text),
        Data::Binary(bytes) => Operand::Binary(bytes),
        Data::Uuid(bytes) => Operand::Uuid(bytes),
        _ => Operand::Other,
    }
}
