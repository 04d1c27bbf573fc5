//! The clients and the promises of two streams: one that keeps everything, and one with tight retention.

mod administrator;
pub(crate) mod checkers;
pub(crate) mod history;
mod publishers;
mod readers;
mod reading;
mod replaying;
pub(crate) mod resources;

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use self::history::{NAMES, Stream};
use super::clients::Context;

const PAUSE: Duration = Duration::from_millis(800);
const PUBLISHERS: usize = 3;
const PASSING_READERS: usize = 2;
const REPLAYERS: usize = 2;

/// They begin once the cluster's version allows streams. Returns once they have gone, and retention has emptied the
/// trimmed stream.
pub async fn run_clients(context: Context) {
    while context.history.lock().keys.in_force_from.is_none() {
        sleep(PAUSE).await;
    }
    let (mut publishers, mut others) = (JoinSet::new(), JoinSet::new());
    for _ in 0..PUBLISHERS {
        publishers.spawn(publishers::publish(context.clone()));
    }
    for stream in Stream::ALL {
        others.spawn(readers::follow(context.clone(), stream));
    }
    for _ in 0..PASSING_READERS {
        others.spawn(readers::read_in_passing(context.clone()));
    }
    for name in 0..NAMES.len() {
        others.spawn(readers::read_by_name(context.clone(), name));
    }
    others.spawn(administrator::move_readers(context.clone()));
    others.spawn(administrator::sample(context.clone()));
    let replayers = JoinSet::from_iter((0..REPLAYERS).map(|_| replaying::replay(context.clone())));
    publishers.join_all().await;
    let now = context.now();
    context.history.lock().streams.published_until = Some(now);
    replayers.join_all().await;
    readers::read_what_is_left(&context).await;
    others.join_all().await;
}
