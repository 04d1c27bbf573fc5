//! A queue's counts as AMQP 0-9-1 reports them: exact at the moment of asking, through any pod.

use moorline_metadata::QueueRecord;
use moorline_model::{Error, GroupId, QueueId};
use moorline_registry::CountConsumers;

use crate::manage::Requester;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The messages that are not with a consumer, scheduled for later or expired.
    pub ready: u64,
    pub consumers: u64,
}

impl Requester {
    /// To have its own publishes and settlements counted, the caller syncs its session first.
    pub async fn counts(&self, record: &QueueRecord) -> Result<Counts, Error> {
        let consumers = self.broker.node.call(CountConsumers(Some(record.id)));
        let (consumers, ready) = tokio::join!(biased; consumers, self.ready_in(record.group, record.id));
        Ok(Counts { consumers: consumers?.get(&record.id).copied().unwrap_or(0), ready: ready? })
    }

    /// [`Counts::ready`] alone, for which only the queue's leader is asked. A queue that is gone has none.
    pub async fn ready_messages(&self, queue: QueueId) -> Result<u64, Error> {
        let group = self.broker.node.table.read().entry(queue).map(|entry| entry.record.group);
        let Some(group) = group else { return Ok(0) };
        self.ready_in(group, queue).await
    }

    async fn ready_in(&self, group: GroupId, queue: QueueId) -> Result<u64, Error> {
        let ready = self.broker.node.group(group).ready_messages(queue).await;
        ready.ok_or_else(|| Error::unavailable("the queue has no leader to count its messages; try again"))
    }
}
