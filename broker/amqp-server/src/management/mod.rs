//! RabbitMQ's management link: queues, exchanges and bindings, as requests in the manner of HTTP.

mod links;
mod reply;

use moorline_amqp::message::Body;
use moorline_amqp::{Encoded, Sections, Value};
use moorline_core::{Requester, Session};
use moorline_metadata::{Exchange, ExchangeBinding};
use moorline_model::Error;
use moorline_model::admin::QueueLive;
use moorline_net::source_of;
use moorline_registry::{Management, QueueDefinition, QueueProperties};
use moorline_routing::limits::MAX_KEY_BYTES;
use moorline_routing::rabbitmq::{Fields, QUEUE_TYPE, exchange_spec};
use moorline_routing::{BindingDestination, BindingPath, ManagementPath};
use ring::digest::{SHA256, digest};

pub(crate) use self::links::ManagementLinks;
use self::reply::Reply;
use crate::peer::Peer;

const TOKENS_PATH: &str = "/auth/tokens";

/// The encoded reply to an encoded request.
async fn answer(requester: &Requester, request: &[u8]) -> Vec<u8> {
    let reply = perform(requester, request).await.unwrap_or_else(|error| {
        tracing::debug!(peer = %requester.client.peer, error = ?error.to_string(), "refused a management request");
        Reply::from(error)
    });
    reply.encode(Sections::new(request).properties().message_id())
}

/// The new token, if this is a request to refresh the connection's.
fn token_in(request: &[u8]) -> Option<String> {
    let properties = Sections::new(request).properties();
    (properties.subject()? == "PUT" && properties.to()? == TOKENS_PATH).then_some(())?;
    let token = match Sections::new(request).body() {
        Body::Binary(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Body::Text(text) => text.to_owned(),
        Body::Value(_) | Body::Absent => String::new(),
    };
    Some(token)
}

async fn refresh_token(session: &mut Session<Peer>, request: &[u8], token: &str) -> Vec<u8> {
    let source = source_of(session.requester().client.peer.ip());
    let reply = session.refresh_token(source, token).await.map_or_else(Reply::from, |()| Reply::DONE);
    reply.encode(Sections::new(request).properties().message_id())
}

async fn perform(requester: &Requester, request: &[u8]) -> Result<Reply, Error> {
    let properties = Sections::new(request).properties();
    let method = properties.subject().ok_or_else(|| Error::invalid("a request has its method as the subject"))?;
    let path = properties.to().ok_or_else(|| Error::invalid("a request has its path in `to`"))?;
    let body = || match Sections::new(request).body() {
        Body::Value(value) => Ok(Fields::of(value, "the body")?),
        Body::Absent => Ok(Fields::of(Value::NULL, "the body")?),
        Body::Binary(_) | Body::Text(_) => Err(Error::invalid("the body must be a map")),
    };
    let change = match (method, ManagementPath::parse(path).map_err(Error::invalid)?) {
        ("GET", ManagementPath::Queue(name)) => return describe_queue(requester, &name).await.map(Reply::ok),
        ("PUT", ManagementPath::Queue(name)) => return put_queue(requester, name, &body()?).await,
        ("DELETE", ManagementPath::Queue(name)) => return requester.delete_queue(name, false).await.map(message_count),
        ("DELETE", ManagementPath::Messages(name)) => {
            return requester.purge_queue(&name).await.map(message_count);
        }
        ("PUT", ManagementPath::Exchange(name)) => return put_exchange(requester, name, &body()?).await,
        ("DELETE", ManagementPath::Exchange(name)) => Management::DeleteExchange { name },
        ("GET", ManagementPath::BindingSearch(path)) => return list_bindings(requester, &path).map(Reply::ok),
        ("POST", ManagementPath::Bindings) => read_binding(requester, &body()?)?,
        ("DELETE", ManagementPath::Binding(path)) => {
            let bindings = requester.bindings(&path.exchange, &path.destination, &path.key)?;
            match (bindings.into_iter().find(|binding| digest_of(binding) == path.digest), path.destination) {
                (Some(binding), BindingDestination::Queue(queue)) => Management::Unbind { queue, binding },
                (Some(binding), BindingDestination::Exchange(exchange)) => {
                    Management::UnbindExchange { exchange, binding }
                }
                (None, _) => return Ok(Reply::DONE),
            }
        }
        _ => return Ok(Reply::wrong_method()),
    };
    requester.change(change).await.map(|_| Reply::DONE)
}

async fn put_queue(requester: &Requester, name: String, body: &Fields<'_>) -> Result<Reply, Error> {
    let properties = QueueProperties {
        durable: body.flag("durable")?.unwrap_or(true),
        auto_delete: body.flag("auto_delete")? == Some(true),
        owner: (body.flag("exclusive")? == Some(true)).then_some(requester.client.pipeline),
        amqp091: false,
    };
    let (definition, ignored) = QueueDefinition::read(&name, properties, body.arguments()?)?;
    let lasting = definition.stream.map(|_| "a stream").or(definition.managed.quorum.then_some("a quorum queue"));
    if let Some(what) = lasting.filter(|_| properties.auto_delete || !definition.durable) {
        return Err(Error::invalid(format!("{what} is durable, and neither exclusive nor auto-delete")));
    }
    let (name, created) = requester.put_queue(name, definition, &ignored).await?;
    describe_queue(requester, &name).await.map(if created { Reply::created } else { Reply::ok })
}

/// Clients cast these fields unchecked, so their types matter. The JavaScript client even needs a boolean to have two
/// bytes.
async fn describe_queue(requester: &Requester, name: &str) -> Result<Encoded, Error> {
    let (record, live) = requester.describe_queue(name).await?;
    let of_queue = if record.is_quorum() { "quorum" } else { "classic" };
    let (lifetime, kind) = (record.lifetime(), Encoded::string(if record.is_stream() { "stream" } else { of_queue }));
    let arguments =
        record.managed().map_or_else(|| map([(QUEUE_TYPE, kind.clone())]), |made| stored_map(&made.arguments));
    Ok(map([
        ("name", Encoded::string(name)),
        ("vhost", Encoded::string(requester.client.vhost.as_ref().unwrap_or(&record.key.namespace))),
        ("type", kind),
        ("durable", Encoded::wide_bool(lifetime.is_durable())),
        ("auto_delete", Encoded::wide_bool(lifetime.ends_with_consumers)),
        ("exclusive", Encoded::wide_bool(lifetime.owner.is_some())),
        ("arguments", arguments),
        ("leader", Encoded::string(&live.leader)),
        ("replicas", Encoded::string_array(&live.members)),
        ("message_count", Encoded::ulong(ready(&live))),
        ("consumer_count", Encoded::uint(live.consumers.try_into().unwrap_or(u32::MAX))),
    ]))
}

/// RabbitMQ does not count what consumers hold.
fn ready(live: &QueueLive) -> u64 {
    live.messages.saturating_sub(live.unacknowledged)
}

fn message_count(ready: u64) -> Reply {
    Reply::ok(map([("message_count", Encoded::ulong(ready))]))
}

/// Every exchange is durable, as in RabbitMQ since it keeps its topology in a Raft log.
async fn put_exchange(requester: &Requester, name: String, body: &Fields<'_>) -> Result<Reply, Error> {
    let (kind, arguments) = (body.text("type")?.unwrap_or("direct"), body.arguments()?);
    let (spec, ignored) = exchange_spec(kind, body.flag("internal")? == Some(true), &arguments)?;
    let exchange = Exchange { auto_delete: body.flag("auto_delete")? == Some(true), ..spec.into() };
    requester.put_exchange(name, exchange, &ignored).await.map(|()| Reply::DONE)
}

fn read_binding(requester: &Requester, body: &Fields) -> Result<Management, Error> {
    let key = body.text("binding_key")?.unwrap_or_default();
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::invalid(format!("`binding_key` is longer than the limit of {MAX_KEY_BYTES} bytes")));
    }
    let binding = ExchangeBinding {
        exchange: body.required_text("source")?.to_owned(),
        key: key.to_owned(),
        arguments: body.arguments()?.to_stored()?.into(),
        profile: requester.profile.name.clone(),
    };
    if let Some(exchange) = body.text("destination_exchange")? {
        requester.check_version(Some("a binding between exchanges"))?;
        return Ok(Management::BindExchange { exchange: exchange.to_owned(), binding });
    }
    Ok(Management::Bind { queue: body.required_text("destination_queue")?.to_owned(), binding })
}

fn list_bindings(requester: &Requester, path: &BindingPath) -> Result<Encoded, Error> {
    let (field, destination) = match &path.destination {
        BindingDestination::Queue(name) => ("destination_queue", name),
        BindingDestination::Exchange(name) => ("destination_exchange", name),
    };
    let describe = |binding: ExchangeBinding| {
        let location = BindingPath { digest: digest_of(&binding), ..path.clone() }.location();
        map([
            ("source", Encoded::string(&path.exchange)),
            (field, Encoded::string(destination)),
            ("binding_key", Encoded::string(&path.key)),
            ("arguments", stored_map(&binding.arguments)),
            ("location", Encoded::string(&location)),
        ])
    };
    let bindings = requester.bindings(&path.exchange, &path.destination, &path.key)?;
    Ok(Encoded::list(&bindings.into_iter().map(describe).collect::<Vec<_>>()))
}

const DIGEST_BYTES: usize = 12;

fn digest_of(binding: &ExchangeBinding) -> String {
    if binding.arguments.is_empty() {
        return String::new();
    }
    digest(&SHA256, &binding.arguments).as_ref()[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A map with string keys, as replies have them.
fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Encoded)>) -> Encoded {
    Encoded::map(&entries.into_iter().map(|(key, value)| (Encoded::string(key), value)).collect::<Vec<_>>())
}

/// Arguments as they were stored, where no bytes mean none.
fn stored_map(bytes: &[u8]) -> Encoded {
    Encoded::from_bytes(bytes).unwrap_or_else(|| map([]))
}
