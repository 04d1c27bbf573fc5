//! Queues of the type `stream` become Streams.

use moorline_model::{Policy, Retention, StreamSpec};
use moorline_routing::rabbitmq::{Fields, STREAM_SETTINGS, stream_settings};

use super::Vhost;
use super::definitions::Table;

impl Vhost<'_> {
    /// Without its address and subscriptions. An argument that cannot work costs the stream only that argument.
    pub(super) fn stream_spec(&mut self, subject: &str, arguments: Table) -> StreamSpec {
        let (mut retention, mut policy) = (Retention::default(), Policy::default());
        for (key, value) in arguments.0 {
            if !STREAM_SETTINGS.contains(&key.as_str()) {
                self.remark(subject, format!("loses {key}: it has no equivalent"));
                continue;
            }
            let alone = Table([(key.clone(), value)].into_iter().collect()).to_amqp();
            match Fields::of(alone.value(), "the arguments").and_then(|fields| stream_settings(&fields)) {
                Ok((Retention { max_age_ms, max_bytes }, placement)) => {
                    retention.max_age_ms = retention.max_age_ms.or(max_age_ms);
                    retention.max_bytes = retention.max_bytes.or(max_bytes);
                    policy = policy.or(&placement);
                }
                Err(error) => self.remark(subject, format!("loses {key}: {}", error.description)),
            }
        }
        StreamSpec { retention, policy: policy.into(), ..StreamSpec::default() }
    }
}
