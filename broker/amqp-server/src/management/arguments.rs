//! What a request to put a queue asks for.

use moorline_amqp::Encoded;
use moorline_metadata::Managed;
use moorline_model::Error;
use moorline_queue::StreamId;
use moorline_registry::QueueDefinition;
use moorline_routing::rabbitmq::{Fields, QUEUE_TYPE, has_effect, queue_policy};

use super::stored;

/// Also returns the arguments that have no effect.
pub(super) fn read_queue<'a>(
    name: &str,
    body: &Fields<'a>,
    connection: StreamId,
) -> Result<(QueueDefinition, Vec<&'a str>), Error> {
    let mut arguments = body.arguments()?;
    arguments.fault = moorline_routing::rabbitmq::conflict;
    if arguments.text(QUEUE_TYPE)? == Some("stream") {
        return Err(Error::conflict("this broker has no streams; declare a quorum queue instead"));
    }
    let quorum = arguments.choice(QUEUE_TYPE, &[("classic", false), ("quorum", true)])?.unwrap_or(false);
    let (exclusive, auto_delete) = (body.flag("exclusive")? == Some(true), body.flag("auto_delete")? == Some(true));
    let durable = body.flag("durable")?.unwrap_or(true) && !exclusive;
    if quorum && (auto_delete || !durable) {
        return Err(Error::invalid("a quorum queue is durable, and neither exclusive nor auto-delete"));
    }
    let asked = queue_policy(name, &arguments)?;
    let ignored = arguments.keys().filter(|key| !has_effect(key, &asked)).collect();

    let classic = Encoded::string("classic");
    let mut shown = arguments.clone();
    shown.set_default(QUEUE_TYPE, &classic);
    let managed = Managed {
        quorum,
        auto_delete,
        owner: exclusive.then_some(connection),
        expires_ms: arguments.positive("x-expires")?,
        arguments: stored(&shown)?,
    };
    Ok((QueueDefinition { asked, managed, durable, server_named: false }, ignored))
}
