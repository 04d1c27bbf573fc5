//! What a client's declaration of a queue asks for, on the management link or in AMQP 0-9-1.

use moorline_amqp::Encoded;
use moorline_metadata::{Lifetime, Managed, Storage};
use moorline_model::{Error, Policy};
use moorline_queue::PipelineId;
use moorline_routing::rabbitmq::{self, Fields, QUEUE_TYPE, has_effect, max_priority, queue_policy};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueDefinition {
    pub asked: Policy,
    pub managed: Managed,
    pub durable: bool,
    /// The broker chose its name.
    pub server_named: bool,
}

/// What a declaration says beside its name and its arguments.
#[derive(Clone, Copy, Default)]
pub struct QueueProperties {
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection, if the queue is exclusive.
    pub owner: Option<PipelineId>,
    pub amqp091: bool,
}

impl QueueDefinition {
    /// Also returns the arguments that have no effect.
    pub fn read<'a>(
        name: &str,
        QueueProperties { durable, auto_delete, owner, amqp091 }: QueueProperties,
        mut arguments: Fields<'a>,
    ) -> Result<(Self, Vec<&'a str>), Error> {
        arguments.fault = rabbitmq::conflict;
        if arguments.text(QUEUE_TYPE)? == Some("stream") {
            return Err(Error::conflict("this broker has no streams; declare a quorum queue instead"));
        }
        let quorum = arguments.choice(QUEUE_TYPE, &[("classic", false), ("quorum", true)])?.unwrap_or(false);
        let mut asked = queue_policy(name, &arguments)?;
        if amqp091 && !quorum {
            asked.max_priority = max_priority(&arguments)?;
        }
        let ignored = arguments.keys().filter(|key| !has_effect(key, &asked)).collect();

        let (expires_ms, classic) = (arguments.positive("x-expires")?, Encoded::string("classic"));
        let mut shown = arguments.clone();
        shown.set_default(QUEUE_TYPE, &classic);
        let managed = Managed { quorum, auto_delete, owner, expires_ms, arguments: shown.to_stored()?.into(), amqp091 };
        Ok((Self { asked, managed, durable: durable && owner.is_none(), server_named: false }, ignored))
    }

    pub fn lifetime(&self) -> Lifetime {
        self.managed.lifetime(if self.durable { Storage::Durable } else { Storage::Transient })
    }
}
