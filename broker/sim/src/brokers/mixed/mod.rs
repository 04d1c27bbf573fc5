//! The clients and the promises of the *mixed* queue, which clients of AMQP 0-9-1 and 1.0 share.

pub(crate) mod checkers;
mod consumers;
pub(crate) mod history;
mod publishers;

use std::time::Duration;

use moorline_model::Resource;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::clients::Context;
use super::resources::queue;

const QUEUE: &str = "mixed";
const MAX_PRIORITY: u8 = 10;
const PAUSE: Duration = Duration::from_millis(800);

/// It has the grouped queue's shard, so the absences from that queue's leader hold for it too.
pub fn plain_queue() -> Resource {
    queue_with(json!({}))
}

/// The queue with the settings that need cluster version 2. One that `drops` messages is for sabotage.
pub fn full_queue(drops: bool) -> Resource {
    let limits = if drops { json!({"maxMessages": 1, "overflow": "DropOldest"}) } else { json!({}) };
    queue_with(json!({"maxPriority": MAX_PRIORITY, "limits": limits}))
}

fn queue_with(mut policy: Value) -> Resource {
    policy["deliveryLimit"] = json!(-1);
    queue(QUEUE, json!({"policy": policy}))
}

/// They begin once the cluster's version lets 0-9-1 clients in. Returns once they have gone, and the queue is empty.
pub async fn run_clients(context: Context) {
    while context.history.lock().keys.in_force_from.is_none() {
        sleep(PAUSE).await;
    }
    let mut clients = JoinSet::new();
    clients.spawn(publishers::publish_with_confirms(context.clone()));
    clients.spawn(publishers::publish_on_1_0(context.clone()));
    clients.spawn(consumers::consume(context.clone()));
    clients.spawn(consumers::consume_on_1_0(context.clone()));
    clients.spawn(consumers::get_and_transact(context.clone()));
    clients.join_all().await;
    consumers::take_what_is_left(&context).await;
}

/// The mark finds the number in a body that has crossed protocols, and so may be wrapped in AMQP 1.0's encoding.
fn body_of(message: usize) -> String {
    format!("#{message}")
}

fn number_in(body: &str) -> usize {
    body.rsplit_once('#').and_then(|(_, number)| number.parse().ok()).expect("a body ends in its number")
}
