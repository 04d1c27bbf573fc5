//! The figures for a Stream's `status.live`.

use std::cmp::Reverse;

use moorline_metadata::QueueRecord;
use moorline_model::admin::{QueueLive, ReaderLag, StreamLive};
use moorline_stream::{Extent, Summary};

use crate::broker::Broker;
use crate::limits::{STATUS_LAGS, STATUS_NAME_CHARS};

/// `counts` and `extent` are what the leader said of the stream. `None` if it has stopped answering since.
pub(crate) async fn stream_live(
    broker: &Broker,
    record: &QueueRecord,
    counts: QueueLive,
    extent: Extent,
) -> Option<StreamLive> {
    let lags = match extent.named_readers {
        0 => Vec::new(),
        _ => greatest_lags(broker.node.group(record.group).stream_summary(record.id).await?),
    };
    let QueueLive { messages, bytes, consumers, leader, members, .. } = counts;
    Some(StreamLive {
        messages,
        bytes,
        first_offset: extent.last().map(|_| extent.first),
        last_offset: extent.last(),
        readers: consumers,
        named_readers: extent.named_readers,
        lags,
        leader,
        members,
    })
}

/// Clients choose the number and the names of readers, and a status has to stay small.
fn greatest_lags(Summary { extent, mut readers }: Summary) -> Vec<ReaderLag> {
    readers.sort_by_key(|(_, reader)| Reverse(extent.lag(reader.position)));
    let shorten = |text: &str| text.chars().take(STATUS_NAME_CHARS).collect();
    let lags = readers.iter().take(STATUS_LAGS).map(|(who, reader)| ReaderLag {
        name: shorten(&who.name),
        client_id: who.client_id.as_deref().map(shorten),
        lag: extent.lag(reader.position),
    });
    lags.collect()
}

#[cfg(test)]
mod tests {
    use moorline_model::ReaderName;
    use moorline_stream::NamedReader;

    use super::*;

    #[test]
    fn only_the_readers_furthest_behind_are_named_and_briefly() {
        let reader = |position: u64| {
            let name = ReaderName { name: format!("{position}{}", "é".repeat(500)), client_id: None };
            (name, NamedReader { position, ..NamedReader::default() })
        };
        let extent = Extent { first: 0, end: 100, ..Extent::default() };
        let lags = greatest_lags(Summary { extent, readers: (50..80).rev().map(reader).collect() });
        assert_eq!(lags.iter().map(|it| it.lag).collect::<Vec<_>>(), (41..=50).rev().collect::<Vec<_>>());
        assert!(lags[0].name.starts_with("50é") && lags[0].name.chars().count() == STATUS_NAME_CHARS);
    }
}
