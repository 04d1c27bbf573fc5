use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::queues::{Client, PodContext, work};
use crate::{one_in, up_to};

const WINDOW_BATCHES: usize = 4;
const BATCH_MESSAGES: u32 = 4;
pub const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Returns once producing is over and all that it sent is answered.
pub async fn produce(context: PodContext, shard: usize) {
    let mut client = Client::connect(&context, &work(shard));
    let mut next_turn = Instant::now();
    while *context.producing.borrow() || client.unanswered() > 0 {
        tokio::select! {
            biased;
            Some(event) = client.events.recv() => client.note(&event),
            () = sleep_until(next_turn) => {
                // Bursts leave several batches under way at once.
                next_turn = Instant::now() + if one_in(3) { Duration::from_millis(1) } else { up_to(LONGEST_PAUSE) };
                if *context.producing.borrow() && client.unanswered() < WINDOW_BATCHES {
                    client.send(shard, fastrand::u32(1..=BATCH_MESSAGES), None);
                    if one_in(200) {
                        client = Client::connect(&context, &work(shard));
                    }
                }
            }
        }
    }
}
