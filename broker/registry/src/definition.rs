//! What a client's declaration of a queue or a stream asks for, on the management link or in AMQP 0-9-1.

use moorline_amqp::Encoded;
use moorline_metadata::{Lifetime, Managed, Storage};
use moorline_model::{Error, Policy, Retention};
use moorline_queue::PipelineId;
use moorline_routing::rabbitmq::{
    self, Fields, QUEUE_TYPE, STREAM_SETTINGS, has_effect, max_priority, queue_policy, stream_settings,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueDefinition {
    pub asked: Policy,
    pub managed: Managed,
    pub durable: bool,
    /// The broker chose its name.
    pub server_named: bool,
    /// Set if it is a stream. Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<Retention>,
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
        let kind = arguments.choice(QUEUE_TYPE, &["classic", "quorum", "stream"].map(|kind| (kind, kind)))?;
        let quorum = kind == Some("quorum");
        let (stream, mut asked) = match kind {
            Some("stream") => stream_settings(&arguments).map(|(retention, asked)| (Some(retention), asked))?,
            _ => (None, queue_policy(name, &arguments)?),
        };
        if amqp091 && !quorum {
            asked.max_priority = max_priority(&arguments)?;
        }
        let has_effect = |key| if stream.is_some() { STREAM_SETTINGS.contains(&key) } else { has_effect(key, &asked) };
        let ignored = arguments.keys().filter(|key| !has_effect(key)).collect();

        let (expires_ms, classic) = (arguments.positive("x-expires")?, Encoded::string("classic"));
        let mut shown = arguments.clone();
        shown.set_default(QUEUE_TYPE, &classic);
        let managed = Managed { quorum, auto_delete, owner, expires_ms, arguments: shown.to_stored()?.into(), amqp091 };
        Ok((Self { asked, managed, durable: durable && owner.is_none(), server_named: false, stream }, ignored))
    }

    /// What it needs a cluster of version 2 for, if anything.
    pub fn setting_of_second_version(&self) -> Option<&'static str> {
        self.stream.map(|_| "a stream").or(self.asked.setting_of_second_version())
    }

    pub fn lifetime(&self) -> Lifetime {
        self.managed.lifetime(if self.durable { Storage::Durable } else { Storage::Transient })
    }
}
