//! The file that `rabbitmqctl export_definitions` and RabbitMQ's management API write.

use std::collections::BTreeMap;

use moorline_amqp::Encoded;
use serde::Deserialize;
use serde::de::{Deserializer, Error};
use serde_json::{Map, Value};

const DOUBLE_CODE: u8 = 0x82;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Definitions {
    pub vhosts: Vec<Vhost>,
    pub users: Vec<User>,
    pub permissions: Vec<Permission>,
    pub topic_permissions: Vec<TopicPermission>,
    pub policies: Vec<Policy>,
    pub parameters: Vec<Parameter>,
    pub global_parameters: Vec<GlobalParameter>,
    pub exchanges: Vec<Exchange>,
    pub queues: Vec<Queue>,
    pub bindings: Vec<Binding>,
    #[serde(flatten)]
    pub others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
pub struct Vhost {
    pub name: String,
    pub default_queue_type: Option<String>,
    #[serde(default)]
    pub metadata: Table,
}

#[derive(Deserialize)]
pub struct User {
    pub name: String,
    /// Only in files that people write. RabbitMQ exports a hash.
    pub password: Option<String>,
    /// A list, or in old files one string with commas.
    #[serde(default)]
    pub tags: Value,
    #[serde(default)]
    pub limits: Table,
}

#[derive(Deserialize)]
pub struct Permission {
    pub user: String,
    #[serde(default = "root")]
    pub vhost: String,
    pub configure: String,
    pub write: String,
    pub read: String,
}

#[derive(Deserialize)]
pub struct TopicPermission {
    pub user: String,
    #[serde(default = "root")]
    pub vhost: String,
    pub exchange: String,
    pub write: String,
    pub read: String,
}

#[derive(Deserialize)]
pub struct Policy {
    #[serde(default = "root")]
    pub vhost: String,
    #[serde(default)]
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: Option<String>,
    #[serde(default)]
    pub priority: i64,
    pub definition: Table,
}

/// Shovels, federation, a vhost's limits and operator policies.
#[derive(Deserialize)]
pub struct Parameter {
    #[serde(default = "root")]
    pub vhost: String,
    pub component: String,
    pub name: String,
    pub value: Value,
}

#[derive(Deserialize)]
pub struct GlobalParameter {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Exchange {
    #[serde(default = "root")]
    pub vhost: String,
    pub name: String,
    pub r#type: String,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub internal: bool,
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Deserialize)]
pub struct Queue {
    #[serde(default = "root")]
    pub vhost: String,
    pub name: String,
    pub r#type: Option<String>,
    pub durable: Option<bool>,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Deserialize)]
pub struct Binding {
    #[serde(default = "root")]
    pub vhost: String,
    pub source: String,
    pub destination: String,
    pub destination_type: DestinationType,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    Queue,
    Exchange,
}

/// The export of one vhost does not name it.
pub fn root() -> String {
    "/".into()
}

#[derive(Clone, Default)]
pub struct Table(pub Map<String, Value>);

/// To Erlang a table is a list of pairs, and some are exported as that.
impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Object(entries) => Ok(Self(entries)),
            pairs @ Value::Array(_) => match Vec::<(String, Value)>::deserialize(pairs) {
                Ok(pairs) => Ok(Self(pairs.into_iter().collect())),
                Err(_) => Err(D::Error::custom("expected an object, or a list of pairs")),
            },
            Value::Null => Ok(Self::default()),
            _ => Err(D::Error::custom("expected an object")),
        }
    }
}

impl Table {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    /// As a client would send it over the management link. No setting takes a list or a map, so one stands for all.
    pub fn to_amqp(&self) -> Encoded {
        let encode = |value: &Value| match value {
            Value::Null => Encoded::null(),
            Value::Bool(value) => Encoded::bool(*value),
            Value::String(text) => Encoded::string(text),
            Value::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(number), _) => Encoded::long(number),
                (_, Some(number)) => Encoded::ulong(number),
                _ => {
                    let bytes = [&[DOUBLE_CODE][..], &number.as_f64().unwrap_or_default().to_be_bytes()].concat();
                    Encoded::from_bytes(&bytes).expect("a double has eight bytes")
                }
            },
            Value::Array(_) | Value::Object(_) => Encoded::list(&[]),
        };
        Encoded::map(&self.0.iter().map(|(key, value)| (Encoded::string(key), encode(value))).collect::<Vec<_>>())
    }
}
