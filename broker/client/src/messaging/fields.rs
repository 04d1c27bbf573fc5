//! A message, from flags.

use std::time::Duration;

use clap::Args;
use fe2o3_amqp::types::messaging::message::__private::Serializable;
use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, Body, Data, Header, Message, MessageAnnotations, MessageId, Priority, Properties,
};
use fe2o3_amqp::types::primitives::{SimpleValue, Symbol, Timestamp, Value};

use crate::Exit;
use crate::words::{parse_duration, unix_ms};

const TYPES: &str =
    "string, symbol, bool, byte, short, int, long, ubyte, ushort, uint, ulong, float, double, timestamp";

#[derive(Args)]
#[command(next_help_heading = "The message")]
pub(crate) struct Fields {
    /// An application property. It is a string unless it has a type, as in total:int=5 or urgent:bool=true
    #[arg(short, long = "property", value_name = "NAME[:TYPE]=VALUE", value_parser = property)]
    properties: Vec<(String, SimpleValue)>,

    /// Its subject, which is also the JMS type and the routing key
    #[arg(long)]
    subject: Option<String>,

    /// Its id
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,

    /// The id of what it answers
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,

    /// Where answers should go
    #[arg(long, value_name = "ADDRESS")]
    reply_to: Option<String>,

    /// Such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,

    /// The group that it belongs to
    #[arg(long, value_name = "ID")]
    group_id: Option<String>,

    /// From 0 to 9, which comes first
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(..=9))]
    priority: u8,

    /// How long it may wait, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = ttl_ms)]
    ttl: Option<u32>,

    /// How long to hold it back
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,

    /// Send the body as bytes. Otherwise it is a string, if it is UTF-8
    #[arg(long)]
    binary: bool,
}

impl Fields {
    pub fn message(&self, body: Vec<u8>) -> Message<Body<Value>> {
        let bytes = |bytes: Vec<u8>| Body::Data(vec![Data(bytes.into())].into());
        let body = match String::from_utf8(body) {
            Ok(text) if !self.binary => Body::Value(AmqpValue(Value::String(text))),
            Ok(text) => bytes(text.into_bytes()),
            Err(error) => bytes(error.into_bytes()),
        };
        let now = i64::try_from(unix_ms()).unwrap_or_default();
        let schedule = |delay: Duration| {
            let due = now.saturating_add(delay.as_millis().try_into().unwrap_or(i64::MAX));
            MessageAnnotations([(Symbol::from("x-opt-delivery-time").into(), Value::Long(due))].into_iter().collect())
        };
        let properties = Properties {
            message_id: self.message_id.clone().map(MessageId::String),
            subject: self.subject.clone(),
            reply_to: self.reply_to.clone(),
            correlation_id: self.correlation_id.clone().map(MessageId::String),
            content_type: self.content_type.clone().map(Symbol::from),
            creation_time: Some(Timestamp::from_milliseconds(now)),
            group_id: self.group_id.clone(),
            ..Properties::default()
        };
        let own =
            (!self.properties.is_empty()).then(|| ApplicationProperties(self.properties.iter().cloned().collect()));
        Message {
            header: Some(Header {
                durable: true,
                priority: Priority(self.priority),
                ttl: self.ttl,
                ..Header::default()
            }),
            delivery_annotations: None,
            message_annotations: self.delay.map(schedule),
            properties: Some(properties),
            application_properties: own,
            body,
            footer: None,
        }
    }

    /// The bytes that `send` would send.
    pub fn encode(&self, body: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        serde_amqp::to_vec(&Serializable(self.message(body))).map_err(|error| Exit::Usage.because(error))
    }
}

fn property(text: &str) -> Result<(String, SimpleValue), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, or NAME:TYPE=VALUE")?;
    let (name, kind) = name.rsplit_once(':').unwrap_or((name, "string"));
    let typed = match kind {
        _ if name.is_empty() => return Err("the property has no name".to_owned()),
        "string" => Some(SimpleValue::String(value.to_owned())),
        "symbol" => value.is_ascii().then(|| SimpleValue::Symbol(value.into())),
        "bool" | "boolean" => value.parse().ok().map(SimpleValue::Bool),
        "byte" => value.parse().ok().map(SimpleValue::Byte),
        "short" => value.parse().ok().map(SimpleValue::Short),
        "int" => value.parse().ok().map(SimpleValue::Int),
        "long" => value.parse().ok().map(SimpleValue::Long),
        "ubyte" => value.parse().ok().map(SimpleValue::Ubyte),
        "ushort" => value.parse().ok().map(SimpleValue::Ushort),
        "uint" => value.parse().ok().map(SimpleValue::Uint),
        "ulong" => value.parse().ok().map(SimpleValue::Ulong),
        "float" => value.parse::<f32>().ok().map(|number| SimpleValue::Float(number.into())),
        "double" => value.parse::<f64>().ok().map(|number| SimpleValue::Double(number.into())),
        "timestamp" => {
            let written = || Some(value.parse::<k8s_openapi::jiff::Timestamp>().ok()?.as_millisecond());
            value.parse().ok().or_else(written).map(|ms| SimpleValue::Timestamp(Timestamp::from_milliseconds(ms)))
        }
        _ => return Err(format!("{kind:?} is not one of the types {TYPES}. A name with a colon needs its type")),
    };
    Ok((name.to_owned(), typed.ok_or_else(|| format!("{value:?} is not of the type {kind}"))?))
}

fn ttl_ms(text: &str) -> Result<u32, &'static str> {
    parse_duration(text)?.as_millis().try_into().map_err(|_| "a message's own TTL can be at most 1193h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_is_split_at_its_first_equals_sign_and_last_colon() {
        assert_eq!(property("a=b:int=5"), Ok(("a".into(), SimpleValue::String("b:int=5".into()))));
        assert_eq!(property("a:b:long=-5"), Ok(("a:b".into(), SimpleValue::Long(-5))));
        assert_eq!(property("at:timestamp=1970-01-01T00:00:01Z"), property("at:timestamp=1000"));
    }

    #[test]
    fn every_type_that_is_named_can_be_given_and_holds_only_its_own_values() {
        for kind in TYPES.split(", ") {
            assert!(["1", "true"].iter().any(|value| property(&format!("a:{kind}={value}")).is_ok()), "{kind}");
        }
        for bad in ["a:byte=128", "a:uint=-1", "a:bool=1", "a:symbol=é", "a:timestamp=noon", ":int=1"] {
            assert!(property(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_ttl_that_the_header_cannot_hold_is_refused() {
        assert_eq!(ttl_ms("1193h"), Ok(1193 * 3_600_000));
        assert!(ttl_ms("1194h").is_err());
    }
}
