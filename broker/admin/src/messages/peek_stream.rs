//! Shows a stream's messages from an offset or a time.

use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::message::{LastDeath, View};
use moorline_core::Broker;
use moorline_metadata::QueueRecord;
use moorline_model::admin::{MessagePage, MessageState, Peek, Peeked};
use moorline_model::{Error, Offset, Start};
use moorline_node::StreamSource;
use moorline_runtime::unix_ms;
use tokio::time::timeout;

use super::no_leader;
use super::peek::Search;
use crate::limits::{LEADER_TIMEOUT, STORAGE_TIMEOUT};

/// It ends with the newest message that there was when it began.
pub(super) async fn peek_stream(
    broker: &Arc<Broker>,
    record: &QueueRecord,
    asked: &Peek,
    mut search: Search<'_>,
) -> Result<MessagePage<View>, Error> {
    if asked.dead_letters {
        return Err(Error::invalid("a stream has no dead letters that wait: nothing dies in it"));
    }
    let start = match (asked.start, asked.after) {
        (Some(_), Some(_)) => return Err(Error::invalid("give `start` or `after`, and not both")),
        (Some(point), None) => point.resolve(unix_ms()),
        (None, after) => after.map_or(Start::First, |offset| Start::Offset(offset.saturating_add(1))),
    };
    let source = StreamSource::new(broker.node.group(record.group), record.id);
    let (end, _) = timeout(LEADER_TIMEOUT, source.seek(Start::Next)).await.map_err(|_| no_leader())??;
    let (mut from, _) = timeout(STORAGE_TIMEOUT, source.seek(start)).await.map_err(|_| no_leader())??;
    while from < end {
        let chunk = timeout(STORAGE_TIMEOUT, source.read(from)).await.map_err(|_| no_leader())??;
        if chunk.unix_ms.is_empty() {
            break;
        }
        for ((place, position), &arrived_unix_ms) in (0..).zip(chunk.first..end).zip(&chunk.unix_ms) {
            let bytes = Bytes::copy_from_slice(chunk.messages.get(place));
            if search.deaths.matches(LastDeath::of(&bytes)) && search.selector.matches(&bytes).await {
                search.add(Peeked {
                    position,
                    state: MessageState::Kept,
                    arrived_unix_ms,
                    due_unix_ms: None,
                    expires_unix_ms: None,
                    first_acquirer: false,
                    unfiltered: false,
                    message: View::of(&bytes, search.body_bytes),
                });
            }
            if search.is_over() {
                return Ok(search.into_page((position + 1 < end).then_some(position)));
            }
        }
        from = chunk.first + chunk.unix_ms.len() as Offset;
    }
    Ok(search.into_page(None))
}
