//! What a request to put a queue asks for.

use moorline_amqp::{Encoded, Error};
use moorline_metadata::Managed;
use moorline_model::Policy;
use moorline_queue::StreamId;
use moorline_routing::rabbitmq::{Fields, QUEUE_TYPE, has_effect, queue_policy};
use serde::{Deserialize, Serialize};

use super::reply::conflict;
use super::stored;
use crate::refusal::invalid;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct QueueDefinition {
    pub asked: Policy,
    pub managed: Managed,
    pub durable: bool,
    /// The broker chose its name.
    pub server_named: bool,
}

impl QueueDefinition {
    /// Also returns the arguments that have no effect.
    pub fn read<'a>(name: &str, body: &Fields<'a>, connection: StreamId) -> Result<(Self, Vec<&'a str>), Error> {
        let mut arguments = body.arguments()?;
        arguments.fault = conflict;
        if arguments.text(QUEUE_TYPE)? == Some("stream") {
            return Err(conflict("this broker has no streams; declare a quorum queue instead"));
        }
        let quorum = arguments.choice(QUEUE_TYPE, &[("classic", false), ("quorum", true)])?.unwrap_or(false);
        let (exclusive, auto_delete) = (body.flag("exclusive")? == Some(true), body.flag("auto_delete")? == Some(true));
        let durable = body.flag("durable")?.unwrap_or(true) && !exclusive;
        if quorum && (auto_delete || !durable) {
            return Err(invalid("a quorum queue is durable, and neither exclusive nor auto-delete"));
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
        Ok((Self { asked, managed, durable, server_named: false }, ignored))
    }
}
