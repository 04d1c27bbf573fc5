//! Redrives dead letters to another group. Every pod does so at once, and now and then one gives up half way.

use std::time::Duration;

use moorline_model::{ClusterVersion, DEAD_MESSAGE_QUEUE};
use moorline_queue::{Batch, QueueSection, Route, Seq};
use tokio::time::{sleep, timeout};

use super::queues::{PodContext, REDRIVEN};
use crate::{one_in, up_to};

const PAUSE: Duration = Duration::from_secs(2);
const LETTERS: u64 = 8;
/// About what a whole move takes.
const MOVE: Duration = Duration::from_millis(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// Returns once producing is over.
pub async fn redrive(context: PodContext) {
    while *context.producing.borrow() {
        if context.cluster.version() >= ClusterVersion::SECOND {
            _ = timeout(if one_in(20) { up_to(MOVE) } else { LONGEST_WAIT }, move_some(&context)).await;
        }
        sleep(up_to(PAUSE)).await;
    }
}

async fn move_some(context: &PodContext) -> Option<()> {
    let (source, target) = (&context.queues[DEAD_MESSAGE_QUEUE], &context.queues[REDRIVEN]);
    let group = context.cluster.group(source.group)?;
    let (mut positions, mut bodies) = (Vec::new(), Vec::new());
    for listed in group.listing(source.id, QueueSection::Messages, 0..Seq::MAX, LETTERS).await?.messages {
        let (first, batch) = group.bodies(listed.delivery.entry, listed.delivery.ordinal).await.ok()??;
        bodies.push(batch.get(listed.delivery.ordinal - first).to_vec());
        positions.push(listed.delivery.messages);
    }
    bodies.first()?;
    let copies = Batch::new(0, bodies.iter().collect(), vec![Route::new(target.id, 0..bodies.len() as u32)]);
    let refused = context.cluster.move_messages((source, target), positions, copies).await;
    context.history.lock().redrives += u32::from(refused.is_none());
    Some(())
}
