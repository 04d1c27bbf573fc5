//! The two streams, a queue that shares a topic with them, and one that a stream is replayed into.

use std::time::Duration;

use moorline_model::Resource;
use serde_json::json;

use super::history::Stream;
use crate::brokers::resources::{queue, stream};

pub const TOPIC: &str = "topic://events";
/// It is emptied only at the end, so it needs bodies that the streams have dropped or compacted.
pub const QUEUE: &str = "beside-streams";
pub const REPLAY_TARGET: &str = "replayed";
/// The traffic is such that each of the two limits is reached at times.
pub const MAX_AGE: Duration = Duration::from_secs(4);
pub const MAX_BYTES: u64 = 4096;

/// For sabotage: a retention other than the checkers expect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WrongRetention {
    KeepsTooLittle,
    KeepsTooLong,
}

pub fn address(stream: Stream) -> &'static str {
    match stream {
        Stream::Whole => "whole",
        Stream::Trimmed => "trimmed",
    }
}

/// They need cluster version 2.
pub fn streams_and_queue(wrong: Option<WrongRetention>) -> Vec<Resource> {
    let retention = |max_age: Duration, bytes: u64| json!({"maxAgeMs": max_age.as_millis() as u64, "maxBytes": bytes});
    let trimmed = match wrong {
        None => retention(MAX_AGE, MAX_BYTES),
        Some(WrongRetention::KeepsTooLittle) => retention(MAX_AGE, MAX_BYTES / 4),
        Some(WrongRetention::KeepsTooLong) => retention(3 * MAX_AGE, MAX_BYTES),
    };
    let subscriptions = json!([{"topic": "events"}]);
    vec![
        stream(address(Stream::Whole), json!({"subscriptions": subscriptions})),
        stream(address(Stream::Trimmed), json!({"subscriptions": subscriptions, "retention": trimmed})),
        queue(QUEUE, json!({"subscriptions": subscriptions, "policy": {"deliveryLimit": -1}})),
        queue(REPLAY_TARGET, json!({"policy": {"deliveryLimit": -1, "shard": 1}})),
    ]
}
