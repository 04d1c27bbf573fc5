//! Turns some of a stream's messages into the copies that one step stores.

use moorline_amqp::message::{STREAM_OFFSET, annotated};
use moorline_amqp::{Encoded, Envelope};
use moorline_core::delivery_options_of;
use moorline_model::admin::ReplayProgress;
use moorline_model::{Offset, QueueId};
use moorline_node::StreamChunk;
use moorline_queue::{Batch, DeliveryOptions, Route};
use moorline_runtime::unix_ms;
use tokio::time::Instant;

use crate::messages::Selector;

pub(super) struct Chosen {
    pub copies: Vec<MessageCopy>,
    /// Once all the copies are stored.
    pub progress: ReplayProgress,
}

pub(super) struct MessageCopy {
    pub bytes: Vec<u8>,
    delivery_options: DeliveryOptions,
    /// Its `next` is this message's offset.
    pub progress_before: ReplayProgress,
}

impl Chosen {
    /// Goes on from `progress` through the chunk. It stops at `end`, or at the deadline once it has seen a message.
    pub async fn among(
        chunk: &StreamChunk,
        mut progress: ReplayProgress,
        end: Offset,
        selector: &Selector,
        deadline: Instant,
    ) -> Self {
        let first = chunk.first.min(end);
        progress.missed += first - progress.next;
        progress.next = first;
        let (mut copies, now_unix_ms) = (Vec::new(), unix_ms());
        for ((offset, message), &arrived_unix_ms) in (first..end).zip(chunk.messages.iter()).zip(&chunk.unix_ms) {
            if selector.matches(&chunk.messages.data().slice_ref(message)).await {
                if let Some(delivery_options) = options_of_copy(message, arrived_unix_ms, now_unix_ms) {
                    let bytes = with_offset(message, offset);
                    let progress_before = progress;
                    progress.copied += 1;
                    progress.bytes += bytes.len() as u64;
                    copies.push(MessageCopy { bytes, delivery_options, progress_before });
                } else {
                    progress.expired += 1;
                }
            }
            progress.next = offset + 1;
            if Instant::now() >= deadline {
                break;
            }
        }
        Self { copies, progress }
    }

    /// Ends the step before the copy at this position.
    pub fn truncate(&mut self, position: usize) {
        if let Some(first_left) = self.copies.get(position) {
            self.progress = first_left.progress_before;
            self.copies.truncate(position);
        }
    }

    pub fn batch(&self, target: QueueId) -> Batch {
        let route = (!self.copies.is_empty()).then(|| Route::new(target, 0..self.copies.len() as u32));
        let mut batch = Batch::new(0, self.copies.iter().map(|copy| &copy.bytes).collect(), Vec::from_iter(route));
        let unusual = (0..).zip(&self.copies).filter(|(_, copy)| copy.delivery_options != DeliveryOptions::default());
        batch.delivery_options = unusual.map(|(place, copy)| (place..place + 1, copy.delivery_options)).collect();
        batch
    }
}

/// A TTL starts afresh, and a delay counts from the arrival in the stream. `None` if the absolute expiry time has passed:
/// that is in the bare message, which no broker may change, so the copy would only be dead-lettered.
fn options_of_copy(message: &[u8], arrived_unix_ms: u64, now_unix_ms: u64) -> Option<DeliveryOptions> {
    let envelope = Envelope::read(message);
    let due_unix_ms = envelope.due(|| arrived_unix_ms).filter(|&due_unix_ms| due_unix_ms > now_unix_ms);
    let is_alive = envelope.expiry_unix_ms.is_none_or(|expiry_unix_ms| expiry_unix_ms > now_unix_ms);
    is_alive.then(|| DeliveryOptions { due_unix_ms, ..delivery_options_of(&envelope) })
}

fn with_offset(message: &[u8], offset: Offset) -> Vec<u8> {
    let entry = (Encoded::symbol(STREAM_OFFSET), Encoded::long(offset.cast_signed()));
    annotated(message, Encoded::map(&[entry]).as_bytes())
}
