//! RabbitMQ's management link: queues, exchanges and bindings, as requests in the manner of HTTP.
//!
//! ```text
//! request ─▶ fields, arguments ─▶ Change ─▶ registry: queues, exchanges ─▶ topology
//!                  └─▶ what only reads, or purges, on the client's own pod ─▶ reply
//! ```

mod arguments;
mod bindings;
mod exchanges;
mod greeting;
mod labels;
mod queues;
mod reply;

use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::message::Body;
use moorline_amqp::{Encoded, Error, Sections, Value};
use moorline_metadata::{Exchange, ExchangeBinding};
use moorline_model::ClusterVersion;
use moorline_routing::rabbitmq::Fields;
use moorline_routing::{BindingDestination, ManagementPath};
use serde::{Deserialize, Serialize};

use self::arguments::QueueDefinition;
pub(crate) use self::exchanges::kind_of;
pub(crate) use self::greeting::product_properties;
pub(crate) use self::labels::{Label, shortened};
pub(crate) use self::queues::check_not_exclusive;
use self::reply::Reply;
use crate::access::Profile;
use crate::broker::Broker;
use crate::clients::Identity;
use crate::limits::MAX_ARGUMENT_BYTES;
use crate::refusal::{invalid, over_limit};
use crate::registry::{Call, Registry};

/// What a request asks of the topology. The answer says whether anything changed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manage {
    client: Arc<Identity>,
    change: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Change {
    PutQueue { name: String, definition: Box<QueueDefinition> },
    DeleteQueue { name: String },
    PutExchange { name: String, exchange: Exchange },
    DeleteExchange { name: String },
    Bind { queue: String, binding: ExchangeBinding },
    Unbind { queue: String, binding: ExchangeBinding },
    // Since version 2.
    BindExchange { exchange: String, binding: ExchangeBinding },
    UnbindExchange { exchange: String, binding: ExchangeBinding },
}

/// Who asks.
pub(crate) struct Caller<'a> {
    pub broker: &'a Arc<Broker>,
    pub client: &'a Arc<Identity>,
    pub profile: &'a Profile,
}

impl Caller<'_> {
    /// The encoded reply to an encoded request.
    pub async fn answer(&self, request: &[u8]) -> Vec<u8> {
        let reply = self.perform(request).await.unwrap_or_else(|error| {
            tracing::debug!(peer = %self.client.peer, error = ?error.to_string(), "refused a management request");
            Reply::from(error)
        });
        reply.encode(Sections::new(request).properties().message_id())
    }

    async fn perform(&self, request: &[u8]) -> Result<Reply, Error> {
        let properties = Sections::new(request).properties();
        let method = properties.subject().ok_or_else(|| invalid("a request has its method as the subject"))?;
        let path = properties.to().ok_or_else(|| invalid("a request has its path in `to`"))?;
        let body = || match Sections::new(request).body() {
            Body::Value(value) => Fields::of(value, "the body"),
            Body::Absent => Fields::of(Value::NULL, "the body"),
            Body::Binary(_) | Body::Text(_) => Err(invalid("the body must be a map")),
        };
        let change = match (method, ManagementPath::parse(path).map_err(invalid)?) {
            ("GET", ManagementPath::Queue(name)) => return Ok(Reply::ok(self.describe_queue(&name).await?)),
            ("PUT", ManagementPath::Queue(name)) => return self.put_queue(name, &body()?).await,
            ("DELETE", ManagementPath::Queue(name)) => return self.delete_queue(name).await,
            ("DELETE", ManagementPath::Messages(name)) => return self.purge_queue(&name).await,
            ("PUT", ManagementPath::Exchange(name)) => return self.put_exchange(name, &body()?).await,
            ("DELETE", ManagementPath::Exchange(name)) => Change::DeleteExchange { name },
            ("GET", ManagementPath::BindingSearch(path)) => return self.list_bindings(&path).map(Reply::ok),
            ("POST", ManagementPath::Bindings) => self.binding(&body()?)?,
            ("DELETE", ManagementPath::Binding(path)) => match (self.find_binding(&path)?, path.destination) {
                (Some(binding), BindingDestination::Queue(queue)) => Change::Unbind { queue, binding },
                (Some(binding), BindingDestination::Exchange(exchange)) => Change::UnbindExchange { exchange, binding },
                (None, _) => return Ok(Reply::DONE),
            },
            _ => return Ok(Reply::wrong_method()),
        };
        self.change(change).await.map(|_| Reply::DONE)
    }

    async fn change(&self, change: Change) -> Result<bool, Error> {
        self.broker.call(Manage { client: self.client.clone(), change }).await
    }
}

impl Call for Manage {
    type Answer = bool;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<bool, Error> {
        let (client, profile) = (&*self.client, &*registry.profile_of(&self.client)?);
        // The client's pod goes on to read the result, even if another client made the change a moment ago.
        registry.awaits_pods = true;
        match self.change.clone() {
            Change::PutQueue { name, definition } => registry.put_queue(client, profile, &name, *definition).await,
            Change::DeleteQueue { name } => registry.delete_queue(client, profile, &name).await,
            Change::PutExchange { name, exchange } => registry.put_exchange(profile, name, exchange).await,
            Change::DeleteExchange { name } => registry.delete_exchange(profile, name).await,
            Change::Bind { queue, binding } => registry.bind(client, profile, &queue, binding).await,
            Change::Unbind { queue, binding } => registry.unbind(client, profile, &queue, binding).await,
            Change::BindExchange { exchange, binding } => registry.bind_exchange(profile, exchange, binding).await,
            Change::UnbindExchange { exchange, binding } => registry.unbind_exchange(profile, exchange, binding).await,
        }
    }
}

/// Refuses `what`, if there is any, until every pod can store it.
fn check_version(broker: &Broker, what: Option<&str>) -> Result<(), Error> {
    let version = broker.cluster.version();
    let Some(what) = what.filter(|_| version < ClusterVersion::SECOND) else { return Ok(()) };
    Err(invalid(format!("{what} needs a newer cluster version than {version}: finish the upgrade first")))
}

/// A map with string keys, as replies have them.
fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Encoded)>) -> Encoded {
    Encoded::map(&entries.into_iter().map(|(key, value)| (Encoded::string(key), value)).collect::<Vec<_>>())
}

/// The map in order of key, so that equal maps are stored alike. An empty one takes no bytes.
fn stored(arguments: &Fields) -> Result<Bytes, Error> {
    let encoded = map(arguments.entries().map(|(key, value)| (key, value.to_encoded())));
    match encoded.as_bytes() {
        _ if arguments.keys().next().is_none() => Ok(Bytes::new()),
        bytes if bytes.len() <= MAX_ARGUMENT_BYTES => Ok(Bytes::copy_from_slice(bytes)),
        _ => Err(over_limit(format!("the arguments take more than the limit of {MAX_ARGUMENT_BYTES} bytes"))),
    }
}

/// Arguments as they were stored, where no bytes mean none.
fn stored_map(bytes: &[u8]) -> Encoded {
    Encoded::from_bytes(bytes).unwrap_or_else(|| map([]))
}
