//! Parses the address that a client wrote into a name and a type.

use std::borrow::Cow;

use moorline_model::{DEAD_MESSAGE_QUEUE, ExchangeKind};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::limits::{MAX_KEY_BYTES, MAX_NAME_BYTES, MAX_TOPIC_LEVELS};

pub const TEMPORARY_QUEUE_PREFIX: &str = "#P2P/QTMP/";
pub const TEMPORARY_TOPIC_PREFIX: &str = "#P2P/TTMP/";
/// The prefix by which RabbitMQ's clients name a temporary queue, in place of [`TEMPORARY_QUEUE_PREFIX`].
pub(crate) const REPLY_TO_PREFIX: &str = "amq.rabbitmq.reply-to.";
pub(crate) const DURABLE_QUEUE_PREFIX: &str = "#P2P/QUE/";
pub const RESERVED_PREFIX: &str = "#P2P/";

/// Where an address was written. A message's `to` counts as a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Target,
}

/// The type of node that a client asks for outside the address, in a capability or an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeType {
    Queue,
    Topic,
    TemporaryQueue,
    TemporaryTopic,
}

impl NodeType {
    /// From a terminus capability.
    pub fn from_capability(capability: &str) -> Option<Self> {
        match capability {
            "queue" => Some(Self::Queue),
            "topic" => Some(Self::Topic),
            "temporary-queue" => Some(Self::TemporaryQueue),
            "temporary-topic" => Some(Self::TemporaryTopic),
            _ => None,
        }
    }

    /// From the annotation `x-opt-jms-dest`.
    pub fn from_jms_dest(code: i64) -> Option<Self> {
        match code {
            0 => Some(Self::Queue),
            1 => Some(Self::Topic),
            2 => Some(Self::TemporaryQueue),
            3 => Some(Self::TemporaryTopic),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AddressKind {
    Queue,
    Topic,
    TemporaryQueue,
    TemporaryTopic,
    /// A topic written with `dsub://`.
    DurableSubscription,
    /// The name starts with `#`: a topic, unless a queue has exactly this name.
    TopicUnlessQueue,
    /// A topic if a Topic has this address, and otherwise a queue.
    Untyped,
    Management,
}

/// The spellings that change what a link does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    Plain,
    /// Written with `topic://`.
    TopicPrefix,
    /// One of RabbitMQ's addresses that never create a node: all of them but `/queue/…`.
    RabbitMq,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address<'a> {
    /// A temporary node keeps its `#P2P/…` prefix; `#P2P/QUE/name` is just `name`.
    pub name: Cow<'a, str>,
    pub kind: AddressKind,
    pub form: Form,
    /// The `KEY` of `/exchanges/X/KEY`, which stands in for the subject.
    pub key: Option<Cow<'a, str>>,
    /// Whether this is one of RabbitMQ's older addresses: `/queue/…`, `/amq/queue/…`, `/exchange/…` or `/topic/…`.
    #[serde(default)]
    pub v1: bool,
}

/// What is wrong with an address, a topic or a topic pattern. It never repeats the text, which may be huge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    #[error("the name is empty")]
    Empty,
    #[error("the name is longer than the limit of {MAX_NAME_BYTES} bytes")]
    TooLong,
    #[error("the name has a control character at byte {0}")]
    ControlCharacter(usize),
    #[error("the topic has more than the limit of {MAX_TOPIC_LEVELS} levels")]
    TooManyLevels,
    #[error("the routing key is longer than the limit of {MAX_KEY_BYTES} bytes")]
    KeyTooLong,
    #[error("the address is not UTF-8 once it is percent-decoded")]
    NotUtf8,
    #[error("dsub:// names a subscription, which can only be consumed; send to topic:// instead")]
    SubscriptionAsTarget,
    #[error("a durable queue's name cannot start with {RESERVED_PREFIX}")]
    Reserved,
    #[error("/queue needs a name: write /queue/NAME, or leave the address out and give each message a `to`")]
    QueueBySubject,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prefix {
    Queue,
    Topic,
    DurableSubscription,
}

impl<'a> Address<'a> {
    /// Allocates only for RabbitMQ's forms.
    pub fn parse(raw: &'a str, side: Side, mut hint: Option<NodeType>) -> Result<Self, AddressError> {
        let (mut prefix, mut name) = split_prefix(strip_host(raw));
        // Qpid JMS puts `topic://` before a topic's name, even one that says it is a queue's or a stream's.
        if prefix == Some(Prefix::Topic)
            && let Some(queue) = strip_any_case(name, "queue://")
        {
            (prefix, name, hint) = (Some(Prefix::Queue), queue, None);
        }
        let subscribes = prefix == Some(Prefix::DurableSubscription);
        if subscribes && side == Side::Target {
            return Err(AddressError::SubscriptionAsTarget);
        }
        let form = if prefix == Some(Prefix::Topic) { Form::TopicPrefix } else { Form::Plain };
        let plain = |name: &'a str, kind| Self { name: name.into(), kind, form, key: None, v1: false };

        let mut address = if let Some(queue) = name.strip_prefix(DURABLE_QUEUE_PREFIX) {
            plain(queue, AddressKind::Queue)
        } else if name == DEAD_MESSAGE_QUEUE {
            plain(name, AddressKind::Queue)
        } else if name.starts_with('#') {
            plain(name, temporary_kind(name).unwrap_or(AddressKind::TopicUnlessQueue))
        } else if let Some(address) = Self::parse_rabbitmq(name)? {
            address
        } else if let Some(address) = Self::parse_v1(name)? {
            address
        } else if subscribes {
            plain(name, AddressKind::Topic)
        } else {
            plain(name, declared_kind(hint, prefix))
        };

        if subscribes && matches!(address.kind, AddressKind::Topic | AddressKind::TopicUnlessQueue) {
            address.kind = AddressKind::DurableSubscription;
        }
        // Otherwise a temporary queue could be reached as a durable one, past the check of its owner.
        if address.kind == AddressKind::Queue && address.name.starts_with(RESERVED_PREFIX) {
            return Err(AddressError::Reserved);
        }
        validate_name(&address.name)?;
        Ok(address)
    }

    pub fn into_owned(self) -> Address<'static> {
        let own = |text: Cow<str>| Cow::Owned(text.into_owned());
        Address { name: own(self.name), kind: self.kind, form: self.form, key: self.key.map(own), v1: self.v1 }
    }

    /// Whether it has any of RabbitMQ's forms.
    pub fn is_rabbitmqs(&self) -> bool {
        self.form == Form::RabbitMq || self.v1
    }

    /// Whether the address starts like one of RabbitMQ's forms but is not one. RabbitMQ creates no queue of such a
    /// name.
    pub fn is_unknown_path(&self) -> bool {
        // Stripping a URL's host also strips the first slash.
        let starts = ["/", "queues/", "exchanges/"];
        self.kind == AddressKind::Untyped && starts.iter().any(|start| self.name.starts_with(start))
    }

    /// Makes `/exchanges/X` route by the empty key, as in RabbitMQ, and not by each message's subject.
    pub fn default_to_empty_key(&mut self) {
        if self.form == Form::RabbitMq && self.kind == AddressKind::Topic && !self.v1 {
            self.key.get_or_insert_default();
        }
    }

    fn parse_rabbitmq(path: &'a str) -> Result<Option<Self>, AddressError> {
        let (name, kind, key) = if let Some(queue) = path.strip_prefix("/queues/") {
            (queue, AddressKind::Queue, None)
        } else if let Some(rest) = path.strip_prefix("/exchanges/") {
            let (exchange, key) = rest.split_once('/').map_or((rest, None), |(exchange, key)| (exchange, Some(key)));
            (exchange, AddressKind::Topic, key)
        } else if path == "/management" {
            (path, AddressKind::Management, None)
        } else {
            return Ok(None);
        };
        let name = decode(name, MAX_NAME_BYTES, AddressError::TooLong)?;
        let name = if kind == AddressKind::Queue { own_queue_name(name) } else { name };
        let key = key.map(|key| decode(key, MAX_KEY_BYTES, AddressError::KeyTooLong)).transpose()?;
        Ok(Some(Self { kind: temporary_kind(&name).unwrap_or(kind), name, form: Form::RabbitMq, key, v1: false }))
    }

    /// Parses RabbitMQ's older addresses. In these only a slash is escaped, and an empty key means no key.
    fn parse_v1(path: &'a str) -> Result<Option<Self>, AddressError> {
        let ((name, key), kind, form) = if let Some(queue) = path.strip_prefix("/queue/") {
            ((queue, ""), AddressKind::Queue, Form::Plain)
        } else if let Some(queue) = path.strip_prefix("/amq/queue/") {
            ((queue, ""), AddressKind::Queue, Form::RabbitMq)
        } else if let Some(rest) = path.strip_prefix("/exchange/") {
            (rest.split_once('/').unwrap_or((rest, "")), AddressKind::Topic, Form::RabbitMq)
        } else if let Some(key) = path.strip_prefix("/topic/") {
            (("amq.topic", key), AddressKind::Topic, Form::RabbitMq)
        } else {
            return if path == "/queue" { Err(AddressError::QueueBySubject) } else { Ok(None) };
        };
        let [name, key] = [name, key].map(|text| Cow::from(text.replace("%2F", "/")));
        if key.len() > MAX_KEY_BYTES {
            return Err(AddressError::KeyTooLong);
        }
        let (kind, key) = (temporary_kind(&name).unwrap_or(kind), Some(key).filter(|key| !key.is_empty()));
        Ok(Some(Self { name, kind, form, key, v1: true }))
    }
}

/// Translates the name that RabbitMQ's clients use for a queue into this broker's.
pub fn own_queue_name(name: Cow<'_, str>) -> Cow<'_, str> {
    name.strip_prefix(REPLY_TO_PREFIX).map(|id| format!("{TEMPORARY_QUEUE_PREFIX}{id}").into()).unwrap_or(name)
}

/// The type of the built-in exchange with this name.
pub fn built_in_kind(name: &str) -> Option<ExchangeKind> {
    match name {
        "amq.direct" => Some(ExchangeKind::Direct),
        "amq.fanout" => Some(ExchangeKind::Fanout),
        "amq.topic" => Some(ExchangeKind::Topic),
        "amq.headers" | "amq.match" => Some(ExchangeKind::Headers),
        _ => None,
    }
}

/// Whether it is the name of a temporary queue or topic.
pub fn is_temporary_name(name: &str) -> bool {
    temporary_kind(name).is_some()
}

fn temporary_kind(name: &str) -> Option<AddressKind> {
    if name.starts_with(TEMPORARY_QUEUE_PREFIX) {
        Some(AddressKind::TemporaryQueue)
    } else {
        name.starts_with(TEMPORARY_TOPIC_PREFIX).then_some(AddressKind::TemporaryTopic)
    }
}

fn declared_kind(hint: Option<NodeType>, prefix: Option<Prefix>) -> AddressKind {
    match (hint, prefix) {
        (Some(NodeType::TemporaryQueue), _) => AddressKind::TemporaryQueue,
        (Some(NodeType::TemporaryTopic), _) => AddressKind::TemporaryTopic,
        (Some(NodeType::Queue), _) | (None, Some(Prefix::Queue)) => AddressKind::Queue,
        (Some(NodeType::Topic), _) | (None, Some(_)) => AddressKind::Topic,
        (None, None) => AddressKind::Untyped,
    }
}

pub(crate) fn decode(text: &str, max_bytes: usize, too_long: AddressError) -> Result<Cow<'_, str>, AddressError> {
    if text.len() > max_bytes * "%00".len() {
        return Err(too_long);
    }
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| AddressError::NotUtf8)?;
    if decoded.len() > max_bytes { Err(too_long) } else { Ok(decoded) }
}

fn strip_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn strip_host(raw: &str) -> &str {
    match strip_any_case(raw, "amqp://").or_else(|| strip_any_case(raw, "amqps://")) {
        Some(rest) => rest.split_once('/').map_or("", |(_host, path)| path),
        None => raw,
    }
}

pub(crate) fn split_prefix(text: &str) -> (Option<Prefix>, &str) {
    [("queue://", Prefix::Queue), ("topic://", Prefix::Topic), ("dsub://", Prefix::DurableSubscription)]
        .into_iter()
        .find_map(|(spelling, prefix)| Some((Some(prefix), strip_any_case(text, spelling)?)))
        .unwrap_or((None, text))
}

pub(crate) fn validate_name(name: &str) -> Result<(), AddressError> {
    if name.is_empty() {
        return Err(AddressError::Empty);
    }
    if name.len() > MAX_NAME_BYTES {
        return Err(AddressError::TooLong);
    }
    name.find(char::is_control).map_or(Ok(()), |at| Err(AddressError::ControlCharacter(at)))
}
