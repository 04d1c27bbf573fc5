//! Chooses one of the subscribers that have a weight, by weighted rendezvous hashing.
//!
//! Each subscriber gets a score from its name and the message's hash, and the highest wins. A key therefore moves only
//! to a subscriber that has joined, or from one that has left, and is in the same place on every pod and after a
//! restore. Changing the hash or the score would move keys in an upgrade.

use std::sync::Arc;

use moorline_amqp::{Sections, Value};
use moorline_model::{ExchangeKind, HashInput, HashProperty, QueueId};
use xxhash_rust::xxh64::xxh64;

use super::Subscriber;
use crate::routing_table::RoutingTable;
use crate::topology::Exchange;

/// The message's hash. All messages that lack what is hashed have the same.
pub(super) fn seed(exchange: Option<&Exchange>, key: Option<&str>, message: &[u8], draw: u64) -> u64 {
    let sections = Sections::new(message);
    let value = match exchange.map(|exchange| (exchange.kind, &exchange.hash)) {
        Some((ExchangeKind::Random, _)) => return draw,
        Some((_, Some(HashInput::Header(name)))) => sections.routing_header(name),
        Some((_, Some(HashInput::Property(HashProperty::MessageId)))) => sections.properties().message_id(),
        Some((_, Some(HashInput::Property(HashProperty::CorrelationId)))) => sections.properties().correlation_id(),
        Some((_, Some(HashInput::Property(HashProperty::CreationTime)))) => {
            return xxh64(&sections.properties().creation_time().unwrap_or_default().to_be_bytes(), 0);
        }
        _ => return xxh64(key.or_else(|| sections.properties().subject()).unwrap_or_default().as_bytes(), 0),
    };
    hash_of(value.unwrap_or(Value::NULL))
}

/// The same for every encoding of a value.
fn hash_of(value: Value) -> u64 {
    match (value.as_text().map(str::as_bytes).or(value.as_binary()), value.as_i64()) {
        (Some(bytes), _) => xxh64(bytes, 0),
        (_, Some(number)) => xxh64(&number.to_be_bytes(), 0),
        _ => xxh64(value.to_encoded().as_bytes(), 0),
    }
}

pub(super) fn choose(
    table: &RoutingTable,
    seed: u64,
    queues: &[(QueueId, u32)],
    topics: &[(Arc<str>, u32)],
) -> Option<Subscriber> {
    let queues = queues.iter().filter_map(|&(queue, weight)| {
        // A retained queue has no consumer, and so no share.
        let record = &table.entry(queue).filter(|entry| !entry.record.is_retained())?.record;
        Some((score(&record.key.name.to_string(), weight, seed), Subscriber::Queue(queue)))
    });
    // A Topic may have a queue's name, and must not have its scores.
    let topics =
        topics.iter().map(|(address, weight)| (score(address, *weight, !seed), Subscriber::Topic(address.clone())));
    queues.chain(topics).max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, subscriber)| subscriber)
}

fn score(name: &str, weight: u32, seed: u64) -> f64 {
    let above_zero_and_below_one = ((xxh64(name.as_bytes(), seed) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    f64::from(weight) / -above_zero_and_below_one.ln()
}
