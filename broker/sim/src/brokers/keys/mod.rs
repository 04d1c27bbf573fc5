//! The clients and the promises of the three queues that go by a message's key: groups, deduplication and last values.

pub(crate) mod checkers;
mod consumers;
pub(crate) mod history;
mod publishers;
pub(crate) mod resources;

use tokio::task::JoinSet;

use self::history::Feature;
use super::clients::Context;

const PUBLISHERS_OF_EACH_QUEUE: usize = 2;
const GROUP_CONSUMERS: usize = 3;

/// Returns once they have all gone, and what they left in the queues has been read.
pub async fn run_clients(context: Context) {
    let mut clients = JoinSet::new();
    for feature in Feature::ALL.repeat(PUBLISHERS_OF_EACH_QUEUE) {
        clients.spawn(publishers::publish(context.clone(), feature));
    }
    for _ in 0..GROUP_CONSUMERS {
        clients.spawn(consumers::consume_groups(context.clone()));
    }
    clients.spawn(consumers::consume_deduplicated(context.clone()));
    clients.spawn(consumers::watch_last_values(context.clone(), true));
    clients.spawn(consumers::watch_last_values(context.clone(), false));
    clients.join_all().await;
    consumers::take_what_is_left(&context).await;
}
