//! What an administrator sees of a stream and of its named readers.

use std::collections::BTreeMap;

use moorline_metadata::QueueRecord;
use moorline_model::admin::{ReaderView, StreamView};
use moorline_model::{Error, ReaderName, Retention};
use moorline_queue::Depth;
use moorline_registry::ListLinks;
use moorline_runtime::unix_ms;
use moorline_stream::{NamedReader, Summary};

use crate::broker::Broker;

/// Without its readers.
pub fn stream_view(retention: Retention, depth: &Depth) -> StreamView {
    let extent = depth.stream.unwrap_or_default();
    // The index has no size for each message, so the unread ones are taken to be of the average size.
    let unread_bytes = u128::from(depth.bytes) * u128::from(extent.most_lag) / u128::from(depth.messages.max(1));
    let unread_age_ms = extent.oldest_unread_unix_ms.map_or(0, |since| unix_ms().saturating_sub(since));
    StreamView {
        retention,
        first_offset: extent.last().map(|_| extent.first),
        last_offset: extent.last(),
        next_offset: extent.end,
        named_readers: extent.named_readers,
        most_lag: extent.most_lag,
        most_missed: extent.most_missed,
        lag_share_of_retention: retention.share_taken(unread_bytes.try_into().unwrap_or(u64::MAX), unread_age_ms),
        readers: None,
    }
}

/// The furthest behind first. `None` while the stream has no leader within reach.
pub async fn reader_views(broker: &Broker, record: &QueueRecord) -> Result<Option<Vec<ReaderView>>, Error> {
    let Some(Summary { extent, mut readers }) = broker.node.group(record.group).stream_summary(record.id).await else {
        return Ok(None);
    };
    let attached = if readers.is_empty() { BTreeMap::new() } else { attached_readers(broker, record).await? };
    readers.sort_by_key(|(_, reader)| reader.position);
    let view = |(name, NamedReader { position, stored_unix_ms, .. })| {
        let (lag, missed, connection) = (extent.lag(position), extent.missed(position), attached.get(&name).copied());
        ReaderView { name, position, lag, missed, stored_unix_ms, connection }
    };
    Ok(Some(readers.into_iter().map(view).collect()))
}

/// The connection that has each name. While one link takes a name from another, the registry has both.
async fn attached_readers(broker: &Broker, record: &QueueRecord) -> Result<BTreeMap<ReaderName, u64>, Error> {
    let attached = broker.node.call(ListLinks { queue: Some(record.id), ..Default::default() }).await?;
    let mut links = Vec::from_iter(attached.into_iter().flat_map(|(_, links)| links).map(|(_, link)| link));
    links.sort_by_key(|link| link.since_unix_ms);
    Ok(links.into_iter().filter_map(|link| Some((link.reader?, link.connection))).collect())
}
