//! Finds and deletes a named reader for a client that knows only its name, as JMS does when it unsubscribes.

use moorline_metadata::Need;
use moorline_model::{Error, GroupId, QueueId, ReaderName};
use moorline_node::StreamSource;
use tokio::task::yield_now;

use crate::manage::Requester;

/// A name, and the streams that have a reader of that name.
pub struct FoundReader {
    name: ReaderName,
    streams: Vec<(GroupId, QueueId)>,
}

impl Requester {
    /// The first of the `names` that a stream has, among those that the client may read. The registry does not know the
    /// names, so each stream's leader is asked.
    pub async fn find_reader(&self, names: Vec<ReaderName>) -> Result<Option<FoundReader>, Error> {
        let mut found = Vec::from_iter(names.into_iter().map(|name| FoundReader { name, streams: Vec::new() }));
        let mut leaderless = Vec::new();
        for (group, queue) in self.readable_streams() {
            if leaderless.contains(&group) {
                continue;
            }
            let summary = self.broker.node.group(group).stream_summary(queue).await;
            leaderless.extend(summary.is_none().then_some(group));
            for (name, _) in summary.iter().flat_map(|summary| &summary.readers) {
                found.iter_mut().filter(|it| it.name == *name).for_each(|it| it.streams.push((group, queue)));
            }
            // A pod that leads answers without waiting, and a namespace may have thousands of streams.
            yield_now().await;
        }
        match found.into_iter().find(|reader| !reader.streams.is_empty()) {
            None if !leaderless.is_empty() => {
                Err(Error::unavailable("a stream that may have a reader of this name has no leader; try again"))
            }
            reader => Ok(reader),
        }
    }

    /// It waits for as long as one of the streams has no leader, and is safe to drop.
    pub async fn delete_reader(&self, FoundReader { name, streams }: FoundReader) -> Result<(), Error> {
        // The profile may have changed since the reader was found.
        let (node, readable) = (&self.broker.node, self.readable_streams());
        for (group, queue) in streams {
            if readable.contains(&(group, queue)) {
                StreamSource::new(node.group(group), queue).delete_reader(node.cluster.new_pipeline(), &name).await;
            } else if node.table.read().entry(queue).is_some() {
                return Err(Error::unauthorized(format!(
                    "the client may no longer read the stream of the reader {name}"
                )));
            }
        }
        Ok(())
    }

    fn readable_streams(&self) -> Vec<(GroupId, QueueId)> {
        let table = self.broker.node.table.read();
        let records = table.entries_in(&self.client.namespace).map(|entry| &entry.record);
        records
            .filter(|record| record.is_stream() && !record.is_retained())
            .filter(|record| self.profile.check(&Need::ConsumeQueue(record.key.name.to_string())).is_ok())
            .map(|record| (record.group, record.id))
            .collect()
    }
}
