//! Joins the group keys that a queue's leader reports to the links that the coordinator knows.

use moorline_core::{Broker, slot_of};
use moorline_metadata::QueueRecord;
use moorline_model::admin::{BlockingKeyView, KeyConsumer};
use moorline_model::{ClusterVersion, Error};
use moorline_queue::{BlockingKey, ConsumerId, PipelineId};
use moorline_registry::ListLinks;

/// Empty while no leader is within reach.
pub(super) async fn blocking_keys(
    broker: &Broker,
    record: &QueueRecord,
    shows_keys: bool,
) -> Result<Vec<BlockingKeyView>, Error> {
    let node = &broker.node;
    // Version 1 has no groups, and its pods do not know the call.
    if node.cluster.version() < ClusterVersion::SECOND {
        return Ok(Vec::new());
    }
    let keys = node.group(record.group).blocking_keys(record.id).await.unwrap_or_default();
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let attached = node.call(ListLinks { queue: Some(record.id), ..Default::default() }).await?;
    let pods = node.cluster.pods();
    let consumer_of = |(pipeline, consumer): (PipelineId, ConsumerId)| {
        let (client, links) = attached.iter().find(|(client, _)| client.pipeline == pipeline)?;
        let (_, link) = links.iter().find(|(link, _)| link.slot() == slot_of(consumer))?;
        let connection = client.view(&pods);
        Some(KeyConsumer {
            connection: connection.id,
            connected_unix_ms: connection.since_unix_ms,
            container_id: connection.container_id,
            link_name: link.name.clone(),
        })
    };
    let view = |BlockingKey { key, consumer, waiting, unacknowledged, delayed, held_since_unix_ms }| BlockingKeyView {
        key: shows_keys.then_some(key),
        consumer: consumer.and_then(consumer_of),
        waiting,
        unacknowledged,
        delayed,
        held_since_unix_ms,
    };
    Ok(keys.into_iter().map(view).collect())
}
